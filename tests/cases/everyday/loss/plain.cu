// nvcc -ptx -arch=sm_80 plain.cu -o plain.ptx
extern "C" __global__ void cross_entropy(const float* z, const int* label, float* loss, int cols) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0.0f;
    for (int c = 0; c < cols; ++c) sum += expf(z[i * cols + c]);
    loss[i] = -logf(expf(z[i * cols + label[i]]) / sum);
}

extern "C" __global__ void huber(const float* x, const float* t, float* loss, float delta, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float d = x[i] - t[i];
    loss[i] = fabsf(d) <= delta ? 0.5f * d * d : delta * (fabsf(d) - 0.5f * delta);
}

extern "C" __global__ void bce(const float* x, const float* t, float* loss, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float p = 1.0f / (1.0f + expf(-x[i]));
    loss[i] = -(t[i] * logf(p) + (1.0f - t[i]) * logf(1.0f - p));
}

extern "C" __global__ void kl(const float* p, const float* q, float* loss, int cols) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0.0f;
    for (int c = i * cols; c < (i + 1) * cols; ++c) sum += p[c] * logf(p[c] / q[c]);
    loss[i] = sum;
}

extern "C" __global__ void cosine(const float* a, const float* b, float* loss, int cols) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float ab = 0.0f, aa = 0.0f, bb = 0.0f;
    for (int c = i * cols; c < (i + 1) * cols; ++c) {
        ab += a[c] * b[c];
        aa += a[c] * a[c];
        bb += b[c] * b[c];
    }
    loss[i] = 1.0f - ab / (sqrtf(aa + 1e-8f) * sqrtf(bb + 1e-8f));
}
