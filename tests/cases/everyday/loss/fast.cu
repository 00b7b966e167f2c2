// nvcc -ptx -arch=sm_80 --use_fast_math fast.cu -o fast.ptx
__device__ __forceinline__ float warp_sum(float v) {
    for (int o = 16; o > 0; o >>= 1) v += __shfl_xor_sync(0xffffffffu, v, o);
    return v;
}

extern "C" __global__ void kl_warp(const float* p, const float* q, float* loss, int cols) {
    float sum = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 32) {
        int k = blockIdx.x * cols + c;
        sum += p[k] * (logf(p[k]) - logf(q[k]));
    }
    sum = warp_sum(sum);
    if (threadIdx.x == 0) loss[blockIdx.x] = sum;
}

extern "C" __global__ void cosine_warp(const float* a, const float* b, float* loss, int cols) {
    float ab = 0.0f, aa = 0.0f, bb = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 32) {
        float u = a[blockIdx.x * cols + c], v = b[blockIdx.x * cols + c];
        ab += u * v;
        aa += u * u;
        bb += v * v;
    }
    float similarity = warp_sum(ab) * rsqrtf((warp_sum(aa) + 1e-8f) * (warp_sum(bb) + 1e-8f));
    if (threadIdx.x == 0) loss[blockIdx.x] = 1.0f - similarity;
}
