// For each contract: a reference, a good kernel, a subtly bad one and a plainly broken one.
// nvcc -ptx -lineinfo -arch=sm_80 kernels.cu
#include <cuda_fp16.h>
#define KERNEL extern "C" __global__ void

template <class T> __device__ T warp_sum(T value) {
    for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

// The sum of term(i) for i below n, by a warp.
template <class F> __device__ auto sum(int n, F term) {
    decltype(term(0)) own = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i < n; i += 32) own += term(i);
    return warp_sum(own);
}

// The same, by one thread.
template <class F> __device__ auto serial_sum(int n, F term) {
    decltype(term(0)) total = 0;
#pragma unroll 1
    for (int i = 0; i < n; i++) total += term(i);
    return total;
}

__device__ void put(float* y, float value) {
    if (threadIdx.x == 0) *y = value;
}

// C-PRC-01
KERNEL dot_ref(const half* a, const half* b, float* y, int n) {
    *y = serial_sum(n, [=](int i) { return float(a[i]) * float(b[i]); });
}
KERNEL dot(const half* a, const half* b, float* y, int n) {
    put(y, sum(n, [=](int i) { return float(a[i]) * float(b[i]); }));
}
KERNEL dot_in_halves(const half* a, const half* b, float* y, int n) {
    put(y, sum(n, [=](int i) { return a[i] * b[i]; }));
}
KERNEL dot_of_one(const half* a, const half* b, float* y, int n) {
    put(y, sum(n, [=](int i) { return float(a[i]) * float(a[i]); }));
}

// C-PRC-02
KERNEL variance_ref(const float* x, float* y, int n) {
    float mean = serial_sum(n, [=](int i) { return x[i]; }) / n;
    *y = serial_sum(n, [=](int i) { return (x[i] - mean) * (x[i] - mean); }) / n;
}
KERNEL variance(const float* x, float* y, int n) {
    float mean = sum(n, [=](int i) { return x[i]; }) / n;
    put(y, sum(n, [=](int i) { return (x[i] - mean) * (x[i] - mean); }) / n);
}
KERNEL variance_in_one_pass(const float* x, float* y, int n) {
    float mean = sum(n, [=](int i) { return x[i]; }) / n;
    put(y, sum(n, [=](int i) { return x[i] * x[i]; }) / n - mean * mean);
}
KERNEL variance_without_mean(const float* x, float* y, int n) {
    put(y, sum(n, [=](int i) { return x[i] * x[i]; }) / n);
}

// C-PRC-03
KERNEL scale(const float* x, const float* w, float* y) { y[threadIdx.x] = x[threadIdx.x] * w[threadIdx.x]; }
KERNEL scale_in_pairs(const float2* x, const float2* w, float2* y) {
    float2 a = x[threadIdx.x], b = w[threadIdx.x];
    y[threadIdx.x] = {a.x * b.x, a.y * b.y};
}
KERNEL scale_flushing(const float* x, const float* w, float* y) {
    asm("mul.ftz.f32 %0, %1, %2;" : "=f"(y[threadIdx.x]) : "f"(x[threadIdx.x]), "f"(w[threadIdx.x]));
}
KERNEL scale_by_the_first(const float* x, const float* w, float* y) { y[threadIdx.x] = x[threadIdx.x] * w[0]; }

// C-PRC-04
KERNEL norm_ref(const float* x, float* y, int n) {
    *y = sqrt(serial_sum(n, [=](int i) { return double(x[i]) * x[i]; }));
}
KERNEL norm_in_doubles(const float* x, float* y, int n) {
    put(y, sqrt(sum(n, [=](int i) { return double(x[i]) * x[i]; })));
}
KERNEL norm_in_floats(const float* x, float* y, int n) {
    put(y, sqrtf(sum(n, [=](int i) { return x[i] * x[i]; })));
}
KERNEL norm_without_root(const float* x, float* y, int n) {
    put(y, sum(n, [=](int i) { return x[i] * x[i]; }));
}

// C-ORD-01 and C-ORD-02
template <bool barriers> __device__ void tree(const float* x, float* y, int n) {
    __shared__ float partial[1024];
    partial[threadIdx.x] = x[threadIdx.x];
    for (int half = n / 2; half; half /= 2) {
        if (barriers) __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    put(y, partial[threadIdx.x]);
}
KERNEL total_serial(const float* x, float* y, int n) { *y = serial_sum(n, [=](int i) { return x[i]; }); }
KERNEL total_by_tree(const float* x, float* y, int n) { tree<true>(x, y, n); }
KERNEL total_without_barriers(const float* x, float* y, int n) { tree<false>(x, y, n); }
KERNEL total_by_atomics(const float* x, float* y, int n) {
    float own = warp_sum(x[threadIdx.x]);
    if (threadIdx.x % 32 == 0) atomicAdd(y, own);
}

// C-ORD-03. Each rank sums its share of the rows, and the sums are then folded into the mean.
__device__ int first_row(int rows, int rank, int ranks) { return rows * rank / ranks; }
KERNEL share(const float* x, float* part, int rows, int rank, int ranks) {
    int first = first_row(rows, rank, ranks), count = first_row(rows, rank + 1, ranks) - first;
    part[threadIdx.x] = serial_sum(count, [=](int i) { return x[(first + i) * blockDim.x + threadIdx.x]; });
}
KERNEL mean_ref(const float* x, float* y, int rows) {
    y[threadIdx.x] = serial_sum(rows, [=](int i) { return x[i * blockDim.x + threadIdx.x]; }) / rows;
}
KERNEL fold(const float* part, float* y, int rows, int rank, int ranks) { y[threadIdx.x] += part[threadIdx.x] / rows; }
KERNEL fold_means(const float* part, float* y, int rows, int rank, int ranks) {
    y[threadIdx.x] += part[threadIdx.x] / (first_row(rows, rank + 1, ranks) - first_row(rows, rank, ranks)) / ranks;
}
KERNEL fold_last(const float* part, float* y, int rows, int rank, int ranks) { y[threadIdx.x] = part[threadIdx.x] / rows; }

// C-CMP-01 and C-EXC-01
__device__ float rectified(float value) { return value < 0 ? 0 : value; }
KERNEL add(const float* x, const float* bias, float* y) { y[threadIdx.x] = x[threadIdx.x] + bias[threadIdx.x]; }
KERNEL relu(const float* x, float* y) { y[threadIdx.x] = rectified(x[threadIdx.x]); }
KERNEL fused(const float* x, const float* bias, float* y) { y[threadIdx.x] = rectified(x[threadIdx.x] + bias[threadIdx.x]); }
KERNEL fused_through_half(const float* x, const float* bias, float* y) {
    y[threadIdx.x] = rectified(float(half(x[threadIdx.x])) + bias[threadIdx.x]);
}
KERNEL fused_by_fmaxf(const float* x, const float* bias, float* y) {
    y[threadIdx.x] = fmaxf(x[threadIdx.x] + bias[threadIdx.x], 0);
}
KERNEL fused_in_wrong_order(const float* x, const float* bias, float* y) {
    y[threadIdx.x] = rectified(x[threadIdx.x]) + bias[threadIdx.x];
}

// C-CMP-02. The tile is as large as the block.
KERNEL matmul_ref(const float* a, const float* b, float* c, int n) {
    c[blockIdx.x * n + threadIdx.x] = serial_sum(n, [=](int k) { return a[blockIdx.x * n + k] * b[k * n + threadIdx.x]; });
}
template <int second_barrier_from, bool accumulates> __device__ void tiled(const float* a, const float* b, float* c, int n) {
    __shared__ float left[16][16], right[16][16];
    int tile = blockDim.x, x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * tile + y, column = blockIdx.x * tile + x;
    float total = 0;
    for (int k = 0; k < n; k += tile) {
        left[y][x] = a[row * n + k + x], right[y][x] = b[(k + y) * n + column];
        __syncthreads();
        if (!accumulates) total = 0;
#pragma unroll 1
        for (int i = 0; i < tile; i++) total += left[y][i] * right[i][x];
        if (tile * tile >= second_barrier_from) __syncthreads();
    }
    c[row * n + column] = total;
}
KERNEL matmul(const float* a, const float* b, float* c, int n) { tiled<0, true>(a, b, c, n); }
KERNEL matmul_trusting_warps(const float* a, const float* b, float* c, int n) { tiled<33, true>(a, b, c, n); }
KERNEL matmul_of_last_tile(const float* a, const float* b, float* c, int n) { tiled<0, false>(a, b, c, n); }

// C-CMP-03
KERNEL total_by_warp(const float* x, float* y, int n) { put(y, sum(n, [=](int i) { return x[i]; })); }
KERNEL total_without_tail(const float4* x, float* y, int n) {
    put(y, sum(n / 4, [=](int i) { return x[i].x + x[i].y + x[i].z + x[i].w; }));
}
KERNEL total_of_first_warp(const float* x, float* y, int n) { put(y, sum(min(n, 32), [=](int i) { return x[i]; })); }

// C-EXC-02
__device__ void copy_row(const float* table, int row, float* y) {
    y[blockIdx.x * blockDim.x + threadIdx.x] = table[row * blockDim.x + threadIdx.x];
}
KERNEL lookup_ref(const float* table, const int* ids, float* y, int rows) { copy_row(table, ids[blockIdx.x], y); }
KERNEL lookup_clamped(const float* table, const int* ids, float* y, int rows) {
    copy_row(table, min(max(ids[blockIdx.x], 0), rows - 1), y);
}
KERNEL lookup_unsigned(const float* table, const int* ids, float* y, int rows) {
    copy_row(table, min(unsigned(ids[blockIdx.x]), unsigned(rows - 1)), y);
}
KERNEL lookup_off_by_one(const float* table, const int* ids, float* y, int rows) { copy_row(table, ids[blockIdx.x] + 1, y); }
