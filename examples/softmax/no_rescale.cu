// nvcc -ptx -arch=sm_80 -lineinfo no_rescale.cu -o no_rescale.ptx && sed -i -E '/\.file/s|"[^"]*/|"|' no_rescale.ptx
#include <math.h>

// opt.cu with a fault: the sum is not rescaled when the maximum rises.
extern "C" __global__ void softmax(const float* x, float* y, int n) {
    x += threadIdx.x * n;
    y += threadIdx.x * n;
    float peak = -INFINITY, total = 0.0f;
    for (int i = 0; i < n; ++i) {
        float higher = fmaxf(peak, x[i]);
        total += expf(x[i] - higher);
        peak = higher;
    }
    for (int i = 0; i < n; ++i) y[i] = expf(x[i] - peak) / total;
}
