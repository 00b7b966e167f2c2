// nvcc -ptx -arch=sm_80 reduce.cu -o reduce.ptx
// The steps of the usual reduction tutorial. Block b sums row b of x, which is n long, into sums[b].
// A block is a power of two of at least 64 threads, with one float of dynamic shared memory for each.

extern __shared__ float partial[];

// One thread per row.
extern "C" __global__ void serial(const float* x, float* sums, int n) {
    float sum = 0.0f;
    for (int i = 0; i < n; ++i) sum += x[blockIdx.x * n + i];
    sums[blockIdx.x] = sum;
}

// Neighbours pair up, so every warp diverges. Needs n == blockDim.x, as do the next two.
extern "C" __global__ void divergent(const float* x, float* sums, int n) {
    unsigned t = threadIdx.x;
    partial[t] = x[blockIdx.x * n + t];
    for (unsigned step = 1; step < blockDim.x; step *= 2) {
        __syncthreads();
        if (t % (2 * step) == 0) partial[t] += partial[t + step];
    }
    if (t == 0) sums[blockIdx.x] = partial[0];
}

// The same pairs, added by the lowest threads.
extern "C" __global__ void strided(const float* x, float* sums, int n) {
    unsigned t = threadIdx.x;
    partial[t] = x[blockIdx.x * n + t];
    for (unsigned step = 1; step < blockDim.x; step *= 2) {
        __syncthreads();
        unsigned at = 2 * step * t;
        if (at < blockDim.x) partial[at] += partial[at + step];
    }
    if (t == 0) sums[blockIdx.x] = partial[0];
}

// Folds the upper half onto the lower until `left` partial sums remain.
__device__ void fold(unsigned left) {
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half >= left; half /= 2) {
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
        __syncthreads();
    }
}

// No bank conflicts.
extern "C" __global__ void sequential(const float* x, float* sums, int n) {
    partial[threadIdx.x] = x[blockIdx.x * n + threadIdx.x];
    fold(1);
    if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

__device__ float share_of_row(const float* x, int n) {
    float sum = 0.0f;
    for (int i = threadIdx.x; i < n; i += blockDim.x) sum += x[blockIdx.x * n + i];
    return sum;
}

// Each thread adds several elements as it loads them.
extern "C" __global__ void cascaded(const float* x, float* sums, int n) {
    partial[threadIdx.x] = share_of_row(x, n);
    fold(1);
    if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

// The last warp goes on with no barrier, trusting its lanes to run in lockstep. Since sm_70 they need not.
extern "C" __global__ void lockstep(const float* x, float* sums, int n) {
    unsigned t = threadIdx.x;
    partial[t] = share_of_row(x, n);
    fold(64);
    if (t >= 32) return;
    volatile float* tail = partial;
#pragma unroll
    for (int half = 32; half > 0; half /= 2) tail[t] += tail[t + half];
    if (t == 0) sums[blockIdx.x] = tail[0];
}

// The same tail, made safe with shuffles.
extern "C" __global__ void shuffled(const float* x, float* sums, int n) {
    unsigned t = threadIdx.x;
    partial[t] = share_of_row(x, n);
    fold(64);
    if (t >= 32) return;
    float sum = partial[t] + partial[t + 32];
#pragma unroll
    for (int half = 16; half > 0; half /= 2) sum += __shfl_down_sync(0xffffffff, sum, half);
    if (t == 0) sums[blockIdx.x] = sum;
}
