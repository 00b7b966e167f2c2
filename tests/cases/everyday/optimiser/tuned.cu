// nvcc -ptx -arch=sm_80 tuned.cu -o tuned.ptx
__device__ __forceinline__ float warp_sum(float v) {
    for (int o = 16; o > 0; o >>= 1) v += __shfl_xor_sync(0xffffffffu, v, o);
    return v;
}

// With Folded, the whole bias correction goes into the step size, which rescales epsilon.
template <bool Folded>
__device__ void update(float* w, float* m, float* v, const float* g, float lr, float b1, float b2, float wd, int step, int n) {
    float step_size = lr / (1.0f - powf(b1, (float)step)), root = sqrtf(1.0f - powf(b2, (float)step));
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float grad = g[i];
        float mi = fmaf(b1, m[i] - grad, grad), vi = fmaf(b2, v[i] - grad * grad, grad * grad);
        float denom = Folded ? (sqrtf(vi) + 1e-8f) / root : sqrtf(vi) / root + 1e-8f;
        w[i] = w[i] * (1.0f - lr * wd) - step_size * mi / denom;
        m[i] = mi;
        v[i] = vi;
    }
}
extern "C" __global__ void adamw_lerp(float* w, float* m, float* v, const float* g, float lr, float b1, float b2, float wd, int step, int n) {
    update<false>(w, m, v, g, lr, b1, b2, wd, step, n);
}
extern "C" __global__ void adamw_folded(float* w, float* m, float* v, const float* g, float lr, float b1, float b2, float wd, int step, int n) {
    update<true>(w, m, v, g, lr, b1, b2, wd, step, n);
}

extern "C" __global__ void sum_squares(const float* g, float* total, int n) {
    float sum = 0.0f;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += g[i] * g[i];
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

extern "C" __global__ void rescale(float* g, const float* total, float limit, int n) {
    float scale = limit / fmaxf(sqrtf(*total), limit);
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) g[i] *= scale;
}
