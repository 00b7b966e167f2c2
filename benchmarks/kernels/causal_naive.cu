// nvcc -ptx -arch=sm_80 causal_naive.cu -o causal_naive.ptx
// Causal attention over f16, from the definition. One block per query, one thread per dimension.
// Takes one float of dynamic shared memory for each key.
#include <cuda_fp16.h>
#include <math.h>

extern "C" __global__ void causal_naive(const __half* q, const __half* k, const __half* v, __half* o, float scale) {
    extern __shared__ float score[];
    int query = blockIdx.x, dim = blockDim.x;
    for (int j = threadIdx.x; j <= query; j += dim) {
        float dot = 0.0f;
        for (int d = 0; d < dim; ++d) dot += __half2float(q[query * dim + d]) * __half2float(k[j * dim + d]);
        score[j] = scale * dot;
    }
    __syncthreads();
    float peak = -INFINITY, total = 0.0f, acc = 0.0f;
    for (int j = 0; j <= query; ++j) peak = fmaxf(peak, score[j]);
    __syncthreads();
    for (int j = threadIdx.x; j <= query; j += dim) score[j] = expf(score[j] - peak);
    __syncthreads();
    for (int j = 0; j <= query; ++j) {
        total += score[j];
        acc += score[j] * __half2float(v[j * dim + threadIdx.x]);
    }
    o[query * dim + threadIdx.x] = __float2half(acc / total);
}
