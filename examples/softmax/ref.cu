// nvcc -ptx -arch=sm_80 -lineinfo ref.cu -o ref.ptx && sed -i -E '/\.file/s|"[^"]*/|"|' ref.ptx
#include <math.h>

// Softmax as it is defined. One thread per row.
extern "C" __global__ void softmax(const float* x, float* y, int n) {
    x += threadIdx.x * n;
    y += threadIdx.x * n;
    float total = 0.0f;
    for (int i = 0; i < n; ++i) total += expf(x[i]);
    for (int i = 0; i < n; ++i) y[i] = expf(x[i]) / total;
}
