// nvcc -ptx -arch=sm_80 --use_fast_math fast.cu -o fast.ptx
extern "C" __global__ void silu_sigmoid(const float* x, const float* dy, float* dx, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float s = 0.5f + 0.5f * tanhf(0.5f * x[i]);
        dx[i] = dy[i] * s * (1.0f + x[i] * (1.0f - s));
    }
}
