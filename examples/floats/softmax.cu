// One softmax in three forms, which are all equal over the reals.
// nvcc -ptx -lineinfo -arch=sm_80 softmax.cu
#define KERNEL extern "C" __global__ void

__device__ float largest(const float* x, int n, float start) {
#pragma unroll 1
    for (int i = 0; i < n; i++) start = fmaxf(start, x[i]);
    return start;
}

__device__ void shifted(const float* x, float* y, int n, float shift) {
    float total = 0;
#pragma unroll 1
    for (int i = 0; i < n; i++) total += expf(x[i] - shift);
    y[threadIdx.x] = expf(x[threadIdx.x] - shift) / total;
}

KERNEL stable(const float* x, float* y, int n) { shifted(x, y, n, largest(x, n, -INFINITY)); }
KERNEL unshifted(const float* x, float* y, int n) { shifted(x, y, n, 0); }
KERNEL maximum_from_zero(const float* x, float* y, int n) { shifted(x, y, n, largest(x, n, 0)); }

// An additive mask, and the softmax of just the elements that it keeps.
KERNEL add_mask(const float* x, float* masked, int kept) { masked[threadIdx.x] = x[threadIdx.x] + (threadIdx.x < kept ? 0 : -1e9f); }
KERNEL of_prefix(const float* x, float* y, int kept) {
    if (threadIdx.x < kept) shifted(x, y, kept, largest(x, kept, -INFINITY));
    else y[threadIdx.x] = 0;
}
