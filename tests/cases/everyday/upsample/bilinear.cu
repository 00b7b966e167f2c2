// nvcc -ptx -arch=sm_80 bilinear.cu -o bilinear.ptx
// Twofold upsampling with half-pixel centres. One block an output row.
template <bool ClampSource>
__device__ void sample(const float* x, float* y, int h, int w) {
    int oy = blockIdx.x, ox = threadIdx.x;
    float sy = (oy + 0.5f) * 0.5f - 0.5f, sx = (ox + 0.5f) * 0.5f - 0.5f;
    if (ClampSource) sy = fmaxf(sy, 0.0f), sx = fmaxf(sx, 0.0f);
    int y0 = (int)sy, x0 = (int)sx, y1 = min(y0 + 1, h - 1), x1 = min(x0 + 1, w - 1);
    float fy = sy - y0, fx = sx - x0;
    float top = x[y0 * w + x0] + fx * (x[y0 * w + x1] - x[y0 * w + x0]);
    float bottom = x[y1 * w + x0] + fx * (x[y1 * w + x1] - x[y1 * w + x0]);
    y[oy * 2 * w + ox] = top + fy * (bottom - top);
}
extern "C" __global__ void bilinear(const float* x, float* y, int h, int w) { sample<true>(x, y, h, w); }
extern "C" __global__ void bilinear_unclamped(const float* x, float* y, int h, int w) { sample<false>(x, y, h, w); }

// One thread an input pixel, writing its four outputs with fixed weights.
extern "C" __global__ void fixed_weights(const float* x, float* y, int h, int w) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= h * w) return;
    int r = i / w, c = i % w;
    for (int a = 0; a < 2; ++a)
        for (int b = 0; b < 2; ++b) {
            int nr = min(max(r + 2 * a - 1, 0), h - 1), nc = min(max(c + 2 * b - 1, 0), w - 1);
            y[(2 * r + a) * 2 * w + 2 * c + b] =
                0.5625f * x[i] + 0.1875f * (x[nr * w + c] + x[r * w + nc]) + 0.0625f * x[nr * w + nc];
        }
}
