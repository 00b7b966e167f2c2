// nvcc -ptx -arch=sm_80 norm.cu -o norm.ptx
__device__ __forceinline__ float warp_sum(float v) {
    for (int o = 16; o > 0; o >>= 1) v += __shfl_xor_sync(0xffffffffu, v, o);
    return v;
}

// x is [channels, hw]; one thread a group of `per` channels, with Welford's update.
extern "C" __global__ void group_norm_welford(const float* x, const float* gamma, const float* beta, float* y, int per, int hw) {
    int n = per * hw, base = (blockIdx.x * blockDim.x + threadIdx.x) * n;
    float mean = 0.0f, m2 = 0.0f;
    for (int k = 0; k < n; ++k) {
        float d = x[base + k] - mean;
        mean += d / (k + 1);
        m2 += d * (x[base + k] - mean);
    }
    float sd = sqrtf(m2 / n + 1e-5f);
    for (int k = base; k < base + n; ++k) y[k] = (x[k] - mean) / sd * gamma[k / hw] + beta[k / hw];
}

// One warp a group, from raw moments, applied as a scale and a shift.
extern "C" __global__ void group_norm_moments(const float* x, const float* gamma, const float* beta, float* y, int per, int hw) {
    int n = per * hw, base = blockIdx.x * n;
    float s = 0.0f, ss = 0.0f;
    for (int k = base + threadIdx.x; k < base + n; k += 32) s += x[k], ss += x[k] * x[k];
    float mean = warp_sum(s) / n, rstd = rsqrtf(warp_sum(ss) / n - mean * mean + 1e-5f);
    for (int k = base + threadIdx.x; k < base + n; k += 32) {
        float scale = gamma[k / hw] * rstd;
        y[k] = x[k] * scale + (beta[k / hw] - mean * scale);
    }
}

// x is [batch, channels]. The running variance takes the unbiased estimate.
extern "C" __global__ void batch_stats(const float* x, float* run_mean, float* run_var, float momentum, int batch, int channels) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float mean = 0.0f, m2 = 0.0f;
    for (int b = 0; b < batch; ++b) mean += x[b * channels + i];
    mean /= batch;
    for (int b = 0; b < batch; ++b) m2 += (x[b * channels + i] - mean) * (x[b * channels + i] - mean);
    run_mean[i] = (1.0f - momentum) * run_mean[i] + momentum * mean;
    run_var[i] = (1.0f - momentum) * run_var[i] + momentum * m2 / (batch - 1);
}

extern "C" __global__ void batch_stats_biased(const float* x, float* run_mean, float* run_var, float momentum, int batch, int channels) {
    int c = blockIdx.x;
    float v = threadIdx.x < batch ? x[threadIdx.x * channels + c] : 0.0f;
    float mean = warp_sum(v) / batch, var = warp_sum(v * v) / batch - mean * mean;
    if (threadIdx.x != 0) return;
    run_mean[c] += momentum * (mean - run_mean[c]);
    run_var[c] += momentum * (var - run_var[c]);
}
