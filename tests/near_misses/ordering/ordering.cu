// nvcc -ptx -arch=sm_80 ordering.cu -o ordering.ptx
#define T threadIdx.x
#define ALL 0xffffffffu

__device__ __forceinline__ void copy16(float* to, const float* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(to)), "l"(from) : "memory");
}
#define PTX(text) asm volatile(text ::: "memory")

extern "C" __global__ void barrier_on_data(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    if (x[0] > 0.f) __syncthreads();
    y[T] = s[63 - T];
}

extern "C" __global__ void barrier_on_data_twin(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    if (x[0] > 0.f) {
        __syncthreads();
        y[T] = s[63 - T];
    }
}

extern "C" __global__ void syncwarp_on_data(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    if (x[0] > 0.f) __syncwarp();
    y[T] = s[T ^ 1];
}

extern "C" __global__ void syncwarp_across_warps(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    __syncwarp();
    y[T] = s[T ^ 32];
}

extern "C" __global__ void half_warp_barrier(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    __syncwarp(T & 16 ? 0xffff0000u : 0xffffu);
    y[T] = s[T ^ 16];
}

extern "C" __global__ void half_warp_barrier_twin(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    __syncwarp(T & 16 ? 0xffff0000u : 0xffffu);
    y[T] = s[T ^ 8];
}

extern "C" __global__ void shuffle_orders_nothing(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    float v = __shfl_xor_sync(ALL, x[T], 1);
    y[T] = v + s[T ^ 1];
}

extern "C" __global__ void exit_orders_nothing(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    if (T >= 32) return;
    __syncthreads();
    y[T] = s[T + 32];
}

extern "C" __global__ void mask_on_data(const float* x, float* y, unsigned* c) {
    float v = x[T];
    if (x[0] > 0.f) v = __shfl_sync(0xffffu, v, 0);
    y[T] = v;
}

extern "C" __global__ void syncwarp_mask_on_data(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    if (x[0] > 0.f) {
        __syncwarp(1u);
        y[T] = s[T ^ 1];
    }
}

extern "C" __global__ void shuffle_from_exited(const float* x, float* y, unsigned* c) {
    if (T >= 16) return;
    y[T] = __shfl_down_sync(ALL, x[T], 8);
}

extern "C" __global__ void same_value(const float* x, float* y, unsigned* c) {
    y[0] = x[0] + x[1];
}

extern "C" __global__ void same_value_but_one(const float* x, float* y, unsigned* c) {
    y[0] = x[T == 63];
}

extern "C" __global__ void same_value_then_read(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[0] = x[0];
    y[T] = s[0];
}

extern "C" __global__ void same_value_twice(const float* x, float* y, unsigned* c) {
    volatile float* v = y;
    v[0] = x[0];
    v[0] = x[1];
}

extern "C" __global__ void guarded_writers(const float* x, float* y, unsigned* c) {
    if (x[T] > 0.f) y[0] = x[T];
}

extern "C" __global__ void exclusive_writers(const float* x, float* y, unsigned* c) {
    if (x[T] > x[1 - T]) y[0] = x[T];
}

extern "C" __global__ void tied_writers(const float* x, float* y, unsigned* c) {
    if (x[T] >= x[1 - T]) y[0] = T;
}

extern "C" __global__ void byte_in_word(const float* x, float* y, unsigned* c) {
    if (T == 0) *(volatile unsigned*)c = 1;
    if (T == 1) ((volatile char*)c)[3] = 1;
}

extern "C" __global__ void between_blocks(const float* x, float* y, unsigned* c) {
    y[blockIdx.x * 31 + T] = x[T];
}

extern "C" __global__ void block_scope_atomic(const float* x, float* y, unsigned* c) {
    atomicAdd_block(c, 1);
}

extern "C" __global__ void atomics_that_differ(const float* x, float* y, unsigned* c) {
    if (T) atomicAdd(c, 1);
    else atomicMax(c, 9);
}

extern "C" __global__ void atomic_and_store(const float* x, float* y, unsigned* c) {
    if (T == 0) *(volatile unsigned*)c = 0;
    atomicAdd(c, 1);
}

extern "C" __global__ void ticket_as_index(const float* x, float* y, unsigned* c) {
    y[atomicAdd(c, 1)] = x[T];
}

extern "C" __global__ void last_block(const float* x, float* y, unsigned* c) {
    y[blockIdx.x] = x[blockIdx.x];
    __threadfence();
    if (atomicAdd(c, 1) == 2) {
        __threadfence();
        y[8] = y[0] + y[1] + y[2];
    }
}

extern "C" __global__ void last_block_resets(const float* x, float* y, unsigned* c) {
    y[blockIdx.x] = x[blockIdx.x];
    __threadfence();
    if (atomicAdd(c, 1) == 2) {
        __threadfence();
        y[8] = y[0] + y[1] + y[2];
        *c = 0;
    }
}

extern "C" __global__ void last_block_no_fence(const float* x, float* y, unsigned* c) {
    y[blockIdx.x] = x[blockIdx.x];
    
    if (atomicAdd(c, 1) == 2) {
        __threadfence();
        y[8] = y[0] + y[1] + y[2];
    }
}

extern "C" __global__ void last_block_narrow_fence(const float* x, float* y, unsigned* c) {
    y[blockIdx.x] = x[blockIdx.x];
    __threadfence_block();
    if (atomicAdd(c, 1) == 2) {
        __threadfence();
        y[8] = y[0] + y[1] + y[2];
    }
}

extern "C" __global__ void last_block_but_one(const float* x, float* y, unsigned* c) {
    y[blockIdx.x] = x[blockIdx.x];
    __threadfence();
    if (atomicAdd(c, 1) == 1) {
        __threadfence();
        y[8] = y[0] + y[1] + y[2];
    }
}

extern "C" __global__ void flag(const float* x, float* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x == 1) {
        y[0] = x[0];
        __threadfence();
        *flag = 1;
    } else {
        while (*flag == 0) {}
        __threadfence();
        y[1] = y[0];
    }
}

extern "C" __global__ void flag_reset(const float* x, float* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x == 1) {
        y[0] = x[0];
        __threadfence();
        *flag = 1;
    } else {
        while (*flag == 0) {}
        __threadfence();
        y[1] = y[0];
        *flag = 0;
    }
}

extern "C" __global__ void flag_fence_too_early(const float* x, float* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x == 1) {
        __threadfence();
        y[0] = x[0];
        *flag = 1;
    } else {
        while (*flag == 0) {}
        __threadfence();
        y[1] = y[0];
    }
}

extern "C" __global__ void flag_fence_on_data(const float* x, float* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x == 1) {
        y[0] = x[0];
        if (x[1] > 0.f) __threadfence();
        *flag = 1;
    } else {
        while (*flag == 0) {}
        __threadfence();
        y[1] = y[0];
    }
}

extern "C" __global__ void flag_pulse(const float* x, float* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x == 1) {
        *flag = 1;
        *flag = 0;
    } else {
        while (*flag == 0) {}
        y[1] = x[0];
    }
}

extern "C" __global__ void flag_never_set(const float* x, float* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x == 1) {
        y[0] = x[0];
    } else {
        while (*flag == 0) {}
        y[1] = x[0];
    }
}

extern "C" __global__ void flag_added_on_both_paths(const float* x, float* y, unsigned* c) {
    volatile unsigned* flag = c;
    if (blockIdx.x == 1) {
        if (x[0] > 0.f) atomicAdd(c, 1);
        else atomicOr(c, 1);
    } else {
        while (*flag == 0) {}
        y[1] = x[0];
    }
}

extern "C" __global__ void read_only_cache(const float* x, float* y, unsigned* c) {
    y[T] = x[T];
    __syncthreads();
    y[64 + T] = __ldg(y + 63 - T);
}

extern "C" __global__ void named_barrier_arrive(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    if (T < 32) PTX("bar.arrive 1, 64;");
    else PTX("bar.sync 1, 64;");
    y[T] = s[T ^ 32];
}

extern "C" __global__ void named_barrier_twin(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    if (T < 32) {
        PTX("bar.arrive 1, 64;");
    } else {
        PTX("bar.sync 1, 64;");
        y[T] = s[T ^ 32];
    }
}

extern "C" __global__ void named_barrier_pairs(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    s[T] = x[T];
    PTX("bar.sync 1, 64;");
    y[T] = s[T ^ 32];
}

extern "C" __global__ void named_barrier_short(const float* x, float* y, unsigned* c) {
    PTX("bar.sync 1, 96;");
    y[T] = x[T];
}

extern "C" __global__ void copy_waited(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) float s[128];
    copy16(s + 4 * T, x + 4 * T);
    PTX("cp.async.commit_group; cp.async.wait_group 0;");
    y[T] = s[4 * T];
}

extern "C" __global__ void copy_uncommitted(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) float s[128];
    copy16(s + 4 * T, x + 4 * T);
    PTX("cp.async.wait_group 0;");
    y[T] = s[4 * T];
}

extern "C" __global__ void copy_newest_group(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) float s[128];
    copy16(s + 4 * T, x + 4 * T);
    PTX("cp.async.commit_group; cp.async.wait_group 1;");
    y[T] = s[4 * T];
}

extern "C" __global__ void copy_barrier_first(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) float s[128];
    copy16(s + 4 * T, x + 4 * T);
    __syncthreads();
    PTX("cp.async.wait_all;");
    y[T] = s[4 * (T ^ 1)];
}

extern "C" __global__ void copy_wait_on_data(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) float s[128];
    copy16(s + 4 * T, x + 4 * T);
    if (x[0] > 0.f) PTX("cp.async.wait_all;");
    y[T] = s[4 * T];
}

extern "C" __global__ void copy_of_six_bytes(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) float s[4];
    if (T == 0) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, 6;" ::"r"((unsigned)__cvta_generic_to_shared(s)), "l"(c + 4) : "memory");
        PTX("cp.async.wait_all;");
        y[0] = s[0];
    } else {
        c[5] = 1;
    }
}

extern "C" __global__ void copy_of_twelve_bytes(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) float s[4];
    if (T == 0) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, 12;" ::"r"((unsigned)__cvta_generic_to_shared(s)), "l"(c + 4) : "memory");
        PTX("cp.async.wait_all;");
        y[0] = s[0];
    } else {
        ((uint4*)c)[1] = make_uint4(1, 2, 3, 4);
    }
}

extern "C" __global__ void dropped_load(const float* x, float* y, unsigned* c) {
    ((volatile const float*)x)[T + 65];
    y[T] = 0.f;
}

extern "C" __global__ void rare_overrun(const float* x, float* y, unsigned* c) {
    y[T] = x[0] == 3.f ? x[T + 65] : 0.f;
}

extern "C" __global__ void next_array(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    __shared__ volatile float t[128];
    t[T] = s[T + 65] = x[T];
}

extern "C" __global__ void zero_times_blank(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    y[T] = s[T] * 0.f;
}

extern "C" __global__ void blank_on_one_path(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    if (x[T] > 0.f) s[T] = 1.f;
    y[T] = x[T] >= 0.f ? s[T] : 0.f;
}

extern "C" __global__ void blank_on_one_path_twin(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    if (x[T] > 0.f) s[T] = 1.f;
    y[T] = x[T] > 1.f ? s[T] : 0.f;
}

extern "C" __global__ void blank_in_long_sum(const float* x, float* y, unsigned* c) {
    __shared__ __align__(16) volatile float s[128];
    for (int i = 0; i < 15; i++) s[i] = x[i];
    float a = 0.f;
    for (int i = 0; i < 16; i++) a += s[i] * x[16 + i];
    y[0] = a;
}

extern "C" __global__ void rare_trap(const float* x, float* y, unsigned* c) {
    if (x[T] == 5.f) __trap();
    y[T] = 0.f;
}

extern "C" __global__ void trap_on_infinity(const float* x, float* y, unsigned* c) {
    if (isinf(1.f / x[0])) __trap();
    y[T] = 0.f;
}

extern "C" __global__ void overrun_on_nan(const float* x, float* y, unsigned* c) {
    float r = x[0] / fabsf(x[0]);
    y[r != r ? 128 : 0] = 1.f;
}
