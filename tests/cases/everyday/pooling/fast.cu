// nvcc -ptx -arch=sm_80 --use_fast_math fast.cu -o fast.ptx
// The mean of the row means of the window, cropped to the image.
extern "C" __global__ void avg_pool_separable(const float* x, float* y, int h, int w, int n) {
    int oh = (h + 1) / 2, ow = (w + 1) / 2;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        int ox = i % ow, oy = i / ow % oh, c = i / (ow * oh);
        int y0 = max(2 * oy - 1, 0), y1 = min(2 * oy + 2, h);
        int x0 = max(2 * ox - 1, 0), x1 = min(2 * ox + 2, w);
        float inv_w = 1.0f / (x1 - x0), total = 0.0f;
        for (int r = y0; r < y1; ++r) {
            float row = 0.0f;
            for (int s = x0; s < x1; ++s) row += x[(c * h + r) * w + s];
            total += row * inv_w;
        }
        y[i] = total / (y1 - y0);
    }
}
