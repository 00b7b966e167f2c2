// nvcc -ptx -arch=sm_89 fp8.cu -o fp8.ptx
#include <cuda_bf16.h>
#include <cuda_fp8.h>

extern "C" __global__ void to_fp8(const __nv_bfloat16* x, __nv_fp8_e4m3* q, float scale, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) q[i] = __nv_fp8_e4m3(__bfloat162float(x[i]) / scale);
}

extern "C" __global__ void to_fp8_pairs(const __nv_bfloat162* x, __nv_fp8x2_e4m3* q, float scale, int n) {
    float inv = 1.0f / scale;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float2 v = __bfloat1622float2(x[i]);
        q[i] = __nv_fp8x2_e4m3(make_float2(v.x * inv, v.y * inv));
    }
}
