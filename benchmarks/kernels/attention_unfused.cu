// nvcc -ptx -arch=sm_80 attention_unfused.cu -o attention_unfused.ptx
// softmax(scale * Q * K^T) * V in three launches, through a queries x keys matrix in global memory.
#include <math.h>

// One block per query, one thread per key.
extern "C" __global__ void scores(const float* q, const float* k, float* s, int dim, float scale) {
    float dot = 0.0f;
    for (int d = 0; d < dim; ++d) dot += q[blockIdx.x * dim + d] * k[threadIdx.x * dim + d];
    s[blockIdx.x * blockDim.x + threadIdx.x] = scale * dot;
}

// One thread per query, in place.
extern "C" __global__ void softmax(float* s, int keys) {
    float* row = s + threadIdx.x * keys;
    float peak = -INFINITY, total = 0.0f;
    for (int j = 0; j < keys; ++j) peak = fmaxf(peak, row[j]);
    for (int j = 0; j < keys; ++j) total += row[j] = expf(row[j] - peak);
    for (int j = 0; j < keys; ++j) row[j] /= total;
}

// One block per query, one thread per dimension.
extern "C" __global__ void weigh(const float* s, const float* v, float* o, int keys) {
    float acc = 0.0f;
    for (int j = 0; j < keys; ++j) acc += s[blockIdx.x * keys + j] * v[j * blockDim.x + threadIdx.x];
    o[blockIdx.x * blockDim.x + threadIdx.x] = acc;
}
