// nvcc -ptx -arch=sm_80 plain.cu -o plain.ptx
extern "C" __global__ void mish(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * tanhf(log1pf(expf(x[i])));
}

extern "C" __global__ void mish_rational(const float* x, float* y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float e = expf(x[i]), q = e * (e + 2.0f);
        y[i] = x[i] * q / (q + 2.0f);
    }
}

extern "C" __global__ void elu(const float* x, float* y, float alpha, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] > 0.0f ? x[i] : alpha * expm1f(x[i]);
}

extern "C" __global__ void softplus(const double* x, double* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = log(1.0 + exp(x[i]));
}

extern "C" __global__ void softplus_split(const double* x, double* y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        double v = x[i];
        y[i] = v > 0.0 ? v + log(1.0 + exp(-v)) : log(1.0 + exp(v));
    }
}
