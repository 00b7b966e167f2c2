// nvcc -ptx -arch=sm_80 -lineinfo racy.cu -o racy.ptx && sed -i -E '/\.file/s|"[^"]*/|"|' racy.ptx

// opt.cu with a fault: the last warp skips the barrier, as if its lanes ran in lockstep.
extern "C" __global__ void sum(const float* x, float* total) {
    __shared__ float partial[1024];
    unsigned t = threadIdx.x;
    partial[t] = x[t];
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        if (t < half) partial[t] += partial[t + half];
        if (half > 32) __syncthreads();
    }
    if (t == 0) *total = partial[0];
}
