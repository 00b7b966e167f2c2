// nvcc -ptx -arch=sm_80 -lineinfo opt.cu -o opt.ptx && sed -i -E '/\.file/s|"[^"]*/|"|' opt.ptx

// A tree in shared memory. The block is a power of two.
extern "C" __global__ void sum(const float* x, float* total) {
    __shared__ float partial[1024];
    unsigned t = threadIdx.x;
    partial[t] = x[t];
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        if (t < half) partial[t] += partial[t + half];
        __syncthreads();
    }
    if (t == 0) *total = partial[0];
}
