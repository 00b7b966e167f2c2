// nvcc -ptx -arch=sm_90 copies.cu -o copies.ptx
#define T threadIdx.x
#define PTX(text) asm volatile(text ::: "memory")
#define DEVICE __device__ __forceinline__

DEVICE unsigned at(const volatile void* p) { return __cvta_generic_to_shared((const void*)p); }
DEVICE void init(void* b, int count) {
    if (T == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(at(b)), "r"(count) : "memory");
    PTX("fence.proxy.async;");
    __syncthreads();
}
DEVICE void arrive(void* b) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at(b)) : "memory"); }
DEVICE void expect(void* b, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(at(b)), "r"(bytes) : "memory");
}
DEVICE bool test(void* b, int parity) {
    int done;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(at(b)), "r"(parity) : "memory");
    return done;
}
DEVICE void wait(void* b, int parity) { while (!test(b, parity)) {} }
DEVICE void load(volatile float* to, const float* from, int bytes, void* b) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(at(to)), "l"(from), "r"(bytes), "r"(at(b)) : "memory");
}
DEVICE void store(float* to, volatile float* from, int bytes) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(at(from)), "r"(bytes) : "memory");
    PTX("cp.async.bulk.commit_group;");
}

extern "C" __global__ void mbarrier(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 64);
    s[T] = x[T];
    arrive(b);
    wait(b, 0);
    y[T] = s[63 - T];
}

extern "C" __global__ void mbarrier_parity(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 64);
    s[T] = x[T];
    arrive(b);
    wait(b, 1);
    y[T] = s[63 - T];
}

extern "C" __global__ void mbarrier_count(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 32);
    s[T] = x[T];
    arrive(b);
    wait(b, 0);
    y[T] = s[63 - T];
}

extern "C" __global__ void mbarrier_late_write(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 64);
    arrive(b);
    s[T] = x[T];
    wait(b, 0);
    y[T] = s[63 - T];
}

extern "C" __global__ void mbarrier_one_try(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 64);
    s[T] = x[T];
    arrive(b);
    test(b, 0);
    y[T] = s[63 - T];
}

extern "C" __global__ void mbarrier_few_tries(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 64);
    s[T] = x[T];
    arrive(b);
    #pragma unroll 1
    for (int i = 0; i < 1000 && !test(b, 0); i++) {}
    y[T] = s[63 - T];
}

extern "C" __global__ void mbarrier_two_tries(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 64);
    s[T] = x[T];
    arrive(b);
    if (!test(b, 0)) test(b, 0);
    y[T] = s[63 - T];
}

extern "C" __global__ void mbarrier_either(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 64);
    init(b + 1, 1);
    if (T == 0) arrive(b + 1);
    s[T] = x[T];
    arrive(b);
    while (!test(b, 0) && !test(b + 1, 0)) {}
    y[T] = s[63 - T];
}

extern "C" __global__ void mbarrier_relaxed(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 64);
    s[T] = x[T];
    asm volatile("mbarrier.arrive.relaxed.cta.shared::cta.b64 _, [%0];" ::"r"(at(b)) : "memory");
    wait(b, 0);
    y[T] = s[63 - T];
}

extern "C" __global__ void mbarrier_early_use(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    if (T == 0) asm volatile("mbarrier.init.shared.b64 [%0], 64;" ::"r"(at(b)) : "memory");
    arrive(b);
    wait(b, 0);
    y[T] = 0.f;
}

extern "C" __global__ void mbarrier_overwritten(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 64);
    if (T == 0) *(volatile unsigned long long*)b = 0;
    __syncthreads();
    arrive(b);
    wait(b, 0);
    y[T] = 0.f;
}

extern "C" __global__ void bulk_load(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 1);
    if (T == 0) expect(b, 256), load(s, x, 256, b);
    wait(b, 0);
    y[T] = s[T];
}

extern "C" __global__ void bulk_load_too_few_bytes(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 1);
    if (T == 0) expect(b, 128), load(s, x, 128, b), load(s + 32, x + 32, 128, b);
    wait(b, 0);
    y[T] = s[T];
}

extern "C" __global__ void bulk_load_first_half(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 1);
    if (T == 0) expect(b, 128), load(s, x, 128, b), load(s + 32, x + 32, 128, b);
    wait(b, 0);
    y[T] = s[T & 31];
}

extern "C" __global__ void bulk_load_not_expected(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 1);
    if (T == 0) arrive(b), load(s, x, 256, b);
    wait(b, 0);
    y[T] = s[T];
}

extern "C" __global__ void bulk_load_one_waiter(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 1);
    if (T == 0) expect(b, 256), load(s, x, 256, b), wait(b, 0);
    y[T] = s[T];
}

extern "C" __global__ void bulk_load_reused(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 1);
    init(b + 1, 1);
    if (T == 0) expect(b, 128), load(s, x, 128, b);
    wait(b, 0);
    y[T] = s[T & 31];
    if (T == 0) expect(b + 1, 128), load(s, x + 32, 128, b + 1), wait(b + 1, 0);
}

extern "C" __global__ void bulk_load_abandoned(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    init(b, 1);
    if (T == 0) expect(b, 256), load(s, x, 256, b);
    y[T] = 0.f;
}

extern "C" __global__ void bulk_store(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    s[T] = x[T];
    PTX("fence.proxy.async;");
    __syncthreads();
    if (T == 0) {
        store(y, s, 256);
        PTX("cp.async.bulk.wait_group 0;");
    }
}

extern "C" __global__ void bulk_store_no_fence(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    s[T] = x[T];
    __syncthreads();
    if (T == 0) {
        store(y, s, 256);
        PTX("cp.async.bulk.wait_group 0;");
    }
}

extern "C" __global__ void bulk_store_early_fence(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    PTX("fence.proxy.async;");
    s[T] = x[T];
    __syncthreads();
    if (T == 0) {
        store(y, s, 256);
        PTX("cp.async.bulk.wait_group 0;");
    }
}

extern "C" __global__ void bulk_store_read_wait(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    s[T] = x[T];
    PTX("fence.proxy.async;");
    __syncthreads();
    if (T == 0) {
        store(y, s, 256);
        PTX("cp.async.bulk.wait_group.read 0;");
        y[0] = 1.f;
    }
}

extern "C" __global__ void bulk_store_48_bytes(const float* x, float* y) {
    __shared__ __align__(128) volatile float s[64];
    [[maybe_unused]] __shared__ unsigned long long b[2];
    s[T] = x[T];
    PTX("fence.proxy.async;");
    __syncthreads();
    if (T == 0) {
        store(y + 4, s, 48);
        PTX("cp.async.bulk.wait_group 0;");
    }
    if (T == 1) ((float4*)y)[3] = make_float4(1, 2, 3, 4);
}
