// nvcc -ptx -arch=sm_80 -lineinfo opt.cu -o opt.ptx && sed -i -E '/\.file/s|"[^"]*/|"|' opt.ptx
#include <math.h>

// Online softmax: one pass finds both the maximum and the sum. One thread per row.
extern "C" __global__ void softmax(const float* x, float* y, int n) {
    x += threadIdx.x * n;
    y += threadIdx.x * n;
    float peak = -INFINITY, total = 0.0f;
    for (int i = 0; i < n; ++i) {
        float higher = fmaxf(peak, x[i]);
        total = total * expf(peak - higher) + expf(x[i] - higher);
        peak = higher;
    }
    for (int i = 0; i < n; ++i) y[i] = expf(x[i] - peak) / total;
}
