// nvcc -ptx -arch=sm_80 attention_naive.cu -o attention_naive.ptx
// Attention from the definition. One block for each query (x) of each head (y), one thread for each dimension.
// Takes one float of dynamic shared memory for each key.
#include <math.h>

extern "C" __global__ void attention_naive(const float* q, const float* k, const float* v, float* o,
                                           int keys, float scale) {
    extern __shared__ float score[];
    int dim = blockDim.x, query = blockIdx.y * gridDim.x + blockIdx.x;
    k += blockIdx.y * keys * dim;
    v += blockIdx.y * keys * dim;
    for (int j = threadIdx.x; j < keys; j += dim) {
        float dot = 0.0f;
        for (int d = 0; d < dim; ++d) dot += q[query * dim + d] * k[j * dim + d];
        score[j] = scale * dot;
    }
    __syncthreads();
    float peak = -INFINITY, total = 0.0f, acc = 0.0f;
    for (int j = 0; j < keys; ++j) peak = fmaxf(peak, score[j]);
    __syncthreads();
    for (int j = threadIdx.x; j < keys; j += dim) score[j] = expf(score[j] - peak);
    __syncthreads();
    for (int j = 0; j < keys; ++j) {
        total += score[j];
        acc += score[j] * v[j * dim + threadIdx.x];
    }
    o[query * dim + threadIdx.x] = acc / total;
}
