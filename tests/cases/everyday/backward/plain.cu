// nvcc -ptx -arch=sm_80 plain.cu -o plain.ptx
extern "C" __global__ void softmax_jacobian(const float* y, const float* dy, float* dx, int cols) {
    int base = blockIdx.x * cols, c = threadIdx.x;
    float sum = 0.0f;
    for (int k = 0; k < cols; ++k) sum += dy[base + k] * y[base + k] * ((k == c ? 1.0f : 0.0f) - y[base + c]);
    dx[base + c] = sum;
}

// The chain rule through the variance and the mean, one thread a row.
extern "C" __global__ void layer_norm_chain(const float* x, const float* gamma, const float* dy, float* dx, int cols) {
    int base = (blockIdx.x * blockDim.x + threadIdx.x) * cols;
    x += base, dy += base, dx += base;
    float mean = 0.0f, var = 0.0f, dvar = 0.0f, dmean = 0.0f;
    for (int c = 0; c < cols; ++c) mean += x[c];
    mean /= cols;
    for (int c = 0; c < cols; ++c) var += (x[c] - mean) * (x[c] - mean);
    float sd = sqrtf(var / cols + 1e-5f);
    for (int c = 0; c < cols; ++c) {
        dvar += dy[c] * gamma[c] * (x[c] - mean) * -0.5f / (sd * sd * sd);
        dmean -= dy[c] * gamma[c] / sd;
    }
    for (int c = 0; c < cols; ++c) dx[c] = dy[c] * gamma[c] / sd + dvar * 2.0f * (x[c] - mean) / cols + dmean / cols;
}

extern "C" __global__ void silu_quotient(const float* x, const float* dy, float* dx, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float e = expf(-x[i]);
    dx[i] = dy[i] * (1.0f + e + x[i] * e) / ((1.0f + e) * (1.0f + e));
}

extern "C" __global__ void relu_mask(const float* z, const float* dy, float* dz, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) dz[i] = z[i] > 0.0f ? dy[i] : 0.0f;
}

extern "C" __global__ void weight_grad(const float* dz, const float* x, float* dw, int batch, int outs, int ins) {
    int o = blockIdx.x, k = threadIdx.x;
    float sum = 0.0f;
    for (int b = 0; b < batch; ++b) sum += dz[b * outs + o] * x[b * ins + k];
    dw[o * ins + k] = sum;
}

extern "C" __global__ void bias_grad(const float* dz, float* db, int batch, int outs) {
    float sum = 0.0f;
    for (int b = 0; b < batch; ++b) sum += dz[b * outs + threadIdx.x];
    db[threadIdx.x] = sum;
}
