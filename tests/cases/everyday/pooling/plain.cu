// nvcc -ptx -arch=sm_80 plain.cu -o plain.ptx
// 3x3 windows, stride 2, padding 1. One block a channel, one thread an output.
extern "C" __global__ void max_pool(const float* x, float* y, int h, int w) {
    int c = blockIdx.x, oy = threadIdx.y, ox = threadIdx.x;
    float best = -INFINITY;
    for (int r = 2 * oy - 1; r <= 2 * oy + 1; ++r)
        for (int s = 2 * ox - 1; s <= 2 * ox + 1; ++s)
            if (r >= 0 && r < h && s >= 0 && s < w) {
                float v = x[(c * h + r) * w + s];
                if (v > best) best = v;
            }
    y[(c * blockDim.y + oy) * blockDim.x + ox] = best;
}

extern "C" __global__ void avg_pool(const float* x, float* y, int h, int w) {
    int c = blockIdx.x, oy = threadIdx.y, ox = threadIdx.x, count = 0;
    float sum = 0.0f;
    for (int r = 2 * oy - 1; r <= 2 * oy + 1; ++r)
        for (int s = 2 * ox - 1; s <= 2 * ox + 1; ++s)
            if (r >= 0 && r < h && s >= 0 && s < w) {
                sum += x[(c * h + r) * w + s];
                ++count;
            }
    y[(c * blockDim.y + oy) * blockDim.x + ox] = sum / count;
}

// 2x2 windows, stride 2, one thread a window. The first maximum takes the gradient.
extern "C" __global__ void max_pool_backward(const float* x, const float* dy, float* dx, int w) {
    int oy = blockIdx.x, ox = threadIdx.x, base = 2 * oy * w + 2 * ox, arg = 0;
    float best = x[base];
    for (int k = 1; k < 4; ++k) {
        float v = x[base + k / 2 * w + k % 2];
        if (v > best) { best = v; arg = k; }
    }
    for (int k = 0; k < 4; ++k) dx[base + k / 2 * w + k % 2] = k == arg ? dy[oy * (w / 2) + ox] : 0.0f;
}
