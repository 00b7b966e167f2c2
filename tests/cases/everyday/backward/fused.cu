// nvcc -ptx -arch=sm_80 fused.cu -o fused.ptx
__device__ __forceinline__ float warp_sum(float v) {
    for (int o = 16; o > 0; o >>= 1) v += __shfl_xor_sync(0xffffffffu, v, o);
    return v;
}

// The row kernels take one warp a row, of at most 32 columns.
extern "C" __global__ void softmax_dot(const float* y, const float* dy, float* dx, int cols) {
    int k = blockIdx.x * cols + threadIdx.x;
    bool live = threadIdx.x < cols;
    float dot = warp_sum(live ? y[k] * dy[k] : 0.0f);
    if (live) dx[k] = y[k] * (dy[k] - dot);
}

template <bool MaskIdleLanes>
__device__ void layer_norm(const float* x, const float* gamma, const float* dy, float* dx, int cols) {
    int k = blockIdx.x * cols + threadIdx.x;
    bool live = threadIdx.x < cols;
    float v = live ? x[k] : 0.0f, g = live ? dy[k] * gamma[threadIdx.x] : 0.0f, inv_n = 1.0f / cols;
    float d = v - warp_sum(v) * inv_n;
    if (MaskIdleLanes && !live) d = 0.0f;
    float rstd = rsqrtf(warp_sum(d * d) * inv_n + 1e-5f), x_hat = d * rstd;
    float mean_g = warp_sum(g) * inv_n, mean_gx = warp_sum(g * x_hat) * inv_n;
    if (live) dx[k] = rstd * (g - mean_g - x_hat * mean_gx);
}
extern "C" __global__ void layer_norm_warp(const float* x, const float* gamma, const float* dy, float* dx, int cols) {
    layer_norm<true>(x, gamma, dy, dx, cols);
}
extern "C" __global__ void layer_norm_unmasked(const float* x, const float* gamma, const float* dy, float* dx, int cols) {
    layer_norm<false>(x, gamma, dy, dx, cols);
}

template <bool Strict>
__device__ void relu_linear(const float* z, const float* dy, const float* x, float* dw, float* db, int batch, int outs, int ins) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= outs * ins) return;
    int o = i / ins, k = i % ins;
    float w_sum = 0.0f, b_sum = 0.0f;
    for (int b = 0; b < batch; ++b) {
        float pre = z[b * outs + o];
        if (Strict ? pre <= 0.0f : pre < 0.0f) continue;
        w_sum += dy[b * outs + o] * x[b * ins + k];
        b_sum += dy[b * outs + o];
    }
    dw[i] = w_sum;
    if (k == 0) db[o] = b_sum;
}
extern "C" __global__ void relu_linear_fused(const float* z, const float* dy, const float* x, float* dw, float* db, int batch, int outs, int ins) {
    relu_linear<true>(z, dy, x, dw, db, batch, outs, ins);
}
extern "C" __global__ void relu_linear_open_at_zero(const float* z, const float* dy, const float* x, float* dw, float* db, int batch, int outs, int ins) {
    relu_linear<false>(z, dy, x, dw, db, batch, outs, ins);
}
