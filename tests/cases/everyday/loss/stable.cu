// nvcc -ptx -arch=sm_80 stable.cu -o stable.ptx
__device__ __forceinline__ float warp_sum(float v) {
    for (int o = 16; o > 0; o >>= 1) v += __shfl_xor_sync(0xffffffffu, v, o);
    return v;
}

// One warp a row, of at most 32 columns.
extern "C" __global__ void cross_entropy_lse(const float* z, const int* label, float* loss, int cols) {
    const float* row = z + blockIdx.x * cols;
    int lane = threadIdx.x;
    float m = lane < cols ? row[lane] : -INFINITY;
    for (int o = 16; o > 0; o >>= 1) m = fmaxf(m, __shfl_xor_sync(0xffffffffu, m, o));
    float sum = warp_sum(lane < cols ? expf(row[lane] - m) : 0.0f);
    if (lane == 0) loss[blockIdx.x] = m + logf(sum) - row[label[blockIdx.x]];
}

extern "C" __global__ void huber_branchless(const float* x, const float* t, float* loss, float delta, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float a = fabsf(t[i] - x[i]), q = fminf(a, delta);
        loss[i] = q * (a - 0.5f * q);
    }
}

extern "C" __global__ void bce_logits(const float* x, const float* t, float* loss, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        loss[i] = fmaxf(x[i], 0.0f) - x[i] * t[i] + log1pf(expf(-fabsf(x[i])));
}

extern "C" __global__ void bce_logits_no_abs(const float* x, const float* t, float* loss, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        loss[i] = fmaxf(x[i], 0.0f) - x[i] * t[i] + log1pf(expf(-x[i]));
}
