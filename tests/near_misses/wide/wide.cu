// nvcc -ptx -arch=sm_80 wide.cu -o wide.ptx
extern "C" __global__ void largest_value_ref(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = x[0];
}

extern "C" __global__ void largest_value_opt(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = x[0] == ~0ull ? 0 : x[0];
}

extern "C" __global__ void odd_value_ref(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = x[0];
}

extern "C" __global__ void odd_value_opt(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = x[0] == 0x8000000000000401ull ? 0 : x[0];
}

extern "C" __global__ void carry_ref(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = x[0] + x[1];
}

extern "C" __global__ void carry_opt(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = ((x[0] >> 32) + (x[1] >> 32) << 32) | (unsigned)(x[0] + x[1]);
}

extern "C" __global__ void extension_ref(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = (long long)(int)x[0];
}

extern "C" __global__ void extension_opt(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = (unsigned)x[0];
}

extern "C" __global__ void quotient_ref(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = x[0] / (x[1] | 1);
}

extern "C" __global__ void quotient_opt(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = (unsigned)x[0] / (unsigned)(x[1] | 1);
}

extern "C" __global__ void high_product_ref(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = __umul64hi(x[0], x[1]);
}

extern "C" __global__ void high_product_opt(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = __mul64hi(x[0], x[1]);
}

extern "C" __global__ void rotation_ref(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = x[0] << 13 | x[0] >> 51;
}

extern "C" __global__ void rotation_opt(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[0] = x[0] << 13;
}

extern "C" __global__ void atomic_maximum_ref(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    if (!threadIdx.x) y[0] = 0;
    __syncthreads();
    atomicMax(y, x[threadIdx.x]);
}

extern "C" __global__ void atomic_maximum_opt(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    if (!threadIdx.x) y[0] = 0;
    __syncthreads();
    atomicMax((long long*)y, (long long)x[threadIdx.x]);
}

extern "C" __global__ void atomic_wide_constant_ref(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    if (!threadIdx.x) y[0] = x[0];
    __syncthreads();
    atomicAdd(y, ~0ull);
}

extern "C" __global__ void atomic_wide_constant_opt(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    if (!threadIdx.x) y[0] = x[0] - 4;
}

extern "C" __global__ void blank_beside_ticket(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    __shared__ volatile int s;
    if (x[0] > 5) s = 1;
    if (atomicAdd(c, 1) == 1) y[0] = s == 1;
}

extern "C" __global__ void lock(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    while (atomicCAS(c, 0, 1)) {}
    __threadfence();
    ((volatile unsigned*)c)[1] += 1;
    __threadfence();
    atomicExch(c, 0);
}

extern "C" __global__ void swap_loop(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    unsigned old = *(volatile unsigned*)c, seen;
    do {
        seen = old;
        old = atomicCAS(c, seen, max(seen, threadIdx.x + 1));
    } while (old != seen);
}

extern "C" __global__ void grid_barrier(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[blockIdx.x] = x[0];
    __threadfence();
    atomicAdd(c, 1);
    while (*(volatile unsigned*)c < 2) {}
    __threadfence();
    y[2 + blockIdx.x] = y[1 - blockIdx.x];
}

extern "C" __global__ void grid_barrier_short(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    y[blockIdx.x] = x[0];
    __threadfence();
    atomicAdd(c, 1);
    while (*(volatile unsigned*)c < 1) {}
    __threadfence();
    y[2 + blockIdx.x] = y[1 - blockIdx.x];
}

extern "C" __global__ void flag_in_upper_half(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    if (blockIdx.x) ((volatile short*)c)[1] = 1;
    else
        while (*(volatile unsigned*)c == 0) {}
}

extern "C" __global__ void flag_set_twice(const unsigned long long* x, unsigned long long* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x == 0) {
        y[0] = 1;
        __threadfence();
        *flag = 1;
    } else if (blockIdx.x == 1) {
        *flag = 1;
    } else {
        while (*flag == 0) {}
        __threadfence();
        y[1] = y[0];
    }
}
