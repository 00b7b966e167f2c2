// nvcc -ptx -arch=sm_80 hgemm_naive.cu -o hgemm_naive.ptx
// C = A * B, row-major, from f16 to f32, where B is k x n. One thread per element.
#include <cuda_fp16.h>

extern "C" __global__ void hgemm_naive(const __half* a, const __half* b, float* c, int n, int k) {
    int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    float acc = 0.0f;
    for (int i = 0; i < k; ++i) acc += __half2float(a[row * k + i]) * __half2float(b[i * n + col]);
    c[row * n + col] = acc;
}
