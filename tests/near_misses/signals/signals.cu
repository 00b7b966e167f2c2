// nvcc -ptx -arch=sm_80 signals.cu -o signals.ptx
extern "C" __global__ void reset_by_a_bystander(const float* x, float* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x == 0) *flag = 1;
    if (blockIdx.x == 1)
        while (*flag == 0) {}
    if (blockIdx.x == 2) *c = 0;
}

extern "C" __global__ void reset_with_another_poller(const float* x, float* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x == 0) {
        *flag = 1;
        return;
    }
    while (*flag == 0) {}
    if (blockIdx.x == 1) *flag = 0;
}

extern "C" __global__ void seen_flag_without_fences(const float* x, float* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x) {
        flag[1] = 1;
        *flag = 1;
    } else {
        while (*flag == 0) {}
        flag[1] = 2;
    }
}

extern "C" __global__ void reset_by_the_first(const float* x, float* y, unsigned* c) {
    if (atomicAdd(c, 1) == 0) *c = 0;
}

extern "C" __global__ void reset_by_a_neighbour(const float* x, float* y, unsigned* c) {
    if (threadIdx.x == 0 && atomicAdd(c, 1) == 1) y[0] = 1.f;
    if (threadIdx.x == 1 && blockIdx.x == 0) *c = 0;
}
