// nvcc -ptx -arch=sm_80 rope.cu -o rope.ptx
// In place; the block is the position, and element k pairs with element k + dim / 2.
extern "C" __global__ void rope_pairs(float* x, int dim) {
    float* row = x + blockIdx.x * dim;
    int k = threadIdx.x;
    float angle = blockIdx.x / powf(10000.0f, 2.0f * k / dim);
    float a = row[k], b = row[k + dim / 2];
    row[k] = a * cosf(angle) - b * sinf(angle);
    row[k + dim / 2] = a * sinf(angle) + b * cosf(angle);
}

extern "C" __global__ void rope_table(float* cos_table, float* sin_table, int dim) {
    int k = threadIdx.x, at = blockIdx.x * (dim / 2) + k;
    float freq = powf(10000.0f, -2.0f * k / dim);
    sincosf(blockIdx.x * freq, &sin_table[at], &cos_table[at]);
}

// One thread an element.
template <bool Barrier>
__device__ void rotate_half(float* x, const float* cos_table, const float* sin_table, int dim) {
    float* row = x + blockIdx.x * dim;
    int k = threadIdx.x, half = dim / 2, at = blockIdx.x * half + k % half;
    float own = row[k], other = k < half ? -row[k + half] : row[k - half];
    if (Barrier) __syncthreads();
    row[k] = own * cos_table[at] + other * sin_table[at];
}
extern "C" __global__ void rope_apply(float* x, const float* c, const float* s, int dim) { rotate_half<true>(x, c, s, dim); }
extern "C" __global__ void rope_apply_unsynced(float* x, const float* c, const float* s, int dim) { rotate_half<false>(x, c, s, dim); }
