// nvcc -ptx -arch=sm_80 plain.cu -o plain.ptx
extern "C" __global__ void nesterov(float* w, float* buf, const float* g, float lr, float mu, float wd, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float d = g[i] + wd * w[i];
    buf[i] = mu * buf[i] + d;
    w[i] -= lr * (d + mu * buf[i]);
}

extern "C" __global__ void adamw(float* w, float* m, float* v, const float* g, float lr, float b1, float b2, float wd, int step, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    m[i] = b1 * m[i] + (1.0f - b1) * g[i];
    v[i] = b2 * v[i] + (1.0f - b2) * g[i] * g[i];
    float m_hat = m[i] / (1.0f - powf(b1, (float)step)), v_hat = v[i] / (1.0f - powf(b2, (float)step));
    w[i] -= lr * (m_hat / (sqrtf(v_hat) + 1e-8f) + wd * w[i]);
}

extern "C" __global__ void l2_norm(const float* g, float* norm, int n) {
    float sum = 0.0f;
    for (int i = 0; i < n; ++i) sum += g[i] * g[i];
    *norm = sqrtf(sum);
}

extern "C" __global__ void clip(float* g, const float* norm, float limit, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && *norm > limit) g[i] *= limit / *norm;
}
