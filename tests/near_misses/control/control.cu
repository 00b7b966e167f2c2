// nvcc -ptx -arch=sm_80 control.cu -o control.ptx
#include <cuda_fp16.h>

#define T threadIdx.x

__device__ __noinline__ float pick(int i, float v, bool fill) {
    volatile float t[4];
    if (fill) t[i] = v;
    return t[i];
}

extern "C" __global__ void stale_frame(const float* x, float* y, const int* n) {
    for (int i = 0; i < 2; i++) y[i] = pick(1, x[0], i == 0);
}

extern "C" __global__ void stale_frame_in_loop(const float* x, float* y, const int* n) {
    #pragma unroll 1
    for (int i = 0; i < 2; i++) y[i] = pick(1, x[0], i == 0);
}

extern "C" __global__ void early_exit_ref(const float* x, float* y, const int* n) {
    y[0] = 0.f;
    for (int i = 0; i < 4; i++)
        if (x[i] > 0.f) {
            y[0] = x[i];
            break;
        }
}

extern "C" __global__ void early_exit_opt(const float* x, float* y, const int* n) {
    y[0] = 0.f;
    for (int i = 0; i < 4; i++)
        if (x[i] > 0.f) y[0] = x[i];
}

extern "C" __global__ void early_exit_twin_ref(const float* x, float* y, const int* n) {
    y[0] = 0.f;
    for (int i = 0; i < 4; i++)
        if (x[i] > 0.f) {
            y[0] = x[i];
            break;
        }
}

extern "C" __global__ void early_exit_twin_opt(const float* x, float* y, const int* n) {
    y[0] = 0.f;
    for (int i = 3; i >= 0; i--)
        if (x[i] > 0.f) y[0] = x[i];
}

extern "C" __global__ void sometimes_written_ref(const float* x, float* y, const int* n) {
    if (x[T] >= 0.f) y[T] = x[T];
}

extern "C" __global__ void sometimes_written_opt(const float* x, float* y, const int* n) {
    if (x[T] > 0.f) y[T] = x[T];
}

extern "C" __global__ void switch_fallthrough_ref(const float* x, float* y, const int* n) {
    float v = x[0];
    switch (n[0]) {
        case 0: v += x[1]; break;
        case 1: v *= x[2]; break;
        case 2: v -= x[3];
    }
    y[0] = v;
}

extern "C" __global__ void switch_fallthrough_opt(const float* x, float* y, const int* n) {
    float v = x[0];
    switch (n[0]) {
        case 0: v += x[1];
        case 1: v *= x[2]; break;
        case 2: v -= x[3];
    }
    y[0] = v;
}

extern "C" __global__ void scatter_add_ref(const float* x, float* y, const int* n) {
    if (T < 4) y[T] = 0.f;
    __syncthreads();
    atomicAdd(y + n[T], x[T]);
}

extern "C" __global__ void scatter_add_opt(const float* x, float* y, const int* n) {
    float s = 0.f;
    for (int i = 0; i < 4; i++) s += n[i] == T ? x[i] : 0.f;
    y[T] = s;
}

extern "C" __global__ void scatter_add_last_only_ref(const float* x, float* y, const int* n) {
    if (T < 4) y[T] = 0.f;
    __syncthreads();
    atomicAdd(y + n[T], x[T]);
}

extern "C" __global__ void scatter_add_last_only_opt(const float* x, float* y, const int* n) {
    float s = 0.f;
    for (int i = 0; i < 4; i++) s = n[i] == T ? x[i] : s;
    y[T] = s;
}

extern "C" __global__ void scatter_store(const float* x, float* y, const int* n) {
    y[n[T]] = x[T];
}

extern "C" __global__ void scatter_store_twin(const float* x, float* y, const int* n) {
    y[4 * T + n[T]] = x[T];
}

extern "C" __global__ void gather_past_the_end(const float* x, float* y, const int* n) {
    y[T] = x[61 + n[T]];
}

extern "C" __global__ void gather_misaligned(const float* x, float* y, const int* n) {
    float2 v = *(const float2*)(x + n[0]);
    y[0] = v.x + v.y;
}

extern "C" __global__ void float_index(const float* x, float* y, const int* n) {
    y[0] = x[min((int)x[0], 63)];
}

extern "C" __global__ void divide_by_index(const float* x, float* y, const int* n) {
    y[0] = x[6 / n[0]];
}

extern "C" __global__ void divide_by_zero(const float* x, float* y, const int* n) {
    y[T] = x[6 / T];
}

extern "C" __global__ void local_table(const float* x, float* y, const int* n) {
    volatile float t[4];
    for (int i = 0; i < 3; i++) t[i] = x[i];
    y[0] = t[n[0]];
}

extern "C" __global__ void either_pointer(const float* x, float* y, const int* n) {
    const float* p = x[0] > 0.f ? x : (const float*)n;
    y[0] = p[8];
}

extern "C" __global__ void half_written_word(const float* x, float* y, const int* n) {
    __shared__ volatile unsigned w;
    *(volatile short*)&w = 1;
    y[0] = w;
}

extern "C" __global__ void swapped_halves_ref(const float* x, float* y, const int* n) {
    y[0] = __low2float(__floats2half2_rn(x[0], x[1]));
}

extern "C" __global__ void swapped_halves_opt(const float* x, float* y, const int* n) {
    y[0] = __low2float(__lowhigh2highlow(__floats2half2_rn(x[0], x[1])));
}

extern "C" __global__ void ballot_count_ref(const float* x, float* y, const int* n) {
    y[T] = __popc(__ballot_sync(15u, x[T] > 0.f));
}

extern "C" __global__ void ballot_count_opt(const float* x, float* y, const int* n) {
    y[T] = __syncthreads_count(x[T] >= 0.f);
}

extern "C" __global__ void shuffle_width_ref(const float* x, float* y, const int* n) {
    y[T] = __shfl_down_sync(~0u, x[T], 1, 8);
}

extern "C" __global__ void shuffle_width_opt(const float* x, float* y, const int* n) {
    y[T] = __shfl_down_sync(~0u, x[T], 1);
}

extern "C" __global__ void remainder_of_floats_ref(const float* x, float* y, const int* n) {
    y[0] = fmodf(x[0], 3.f);
}

extern "C" __global__ void remainder_of_floats_opt(const float* x, float* y, const int* n) {
    y[0] = x[0] - 3.f * floorf(x[0] / 3.f);
}

extern "C" __global__ void arc_tangent_ref(const float* x, float* y, const int* n) {
    y[0] = atan2f(x[0], x[1]);
}

extern "C" __global__ void arc_tangent_opt(const float* x, float* y, const int* n) {
    y[0] = atanf(x[0] / x[1]);
}

extern "C" __global__ void hypotenuse_ref(const float* x, float* y, const int* n) {
    y[0] = hypotf(x[0], x[1]);
}

extern "C" __global__ void hypotenuse_opt(const float* x, float* y, const int* n) {
    y[0] = sqrtf(x[0] * x[0] + x[1] * x[1]);
}

extern "C" __global__ void tangent_ref(const float* x, float* y, const int* n) {
    y[0] = tanf(x[0]);
}

extern "C" __global__ void tangent_opt(const float* x, float* y, const int* n) {
    y[0] = sinf(x[0]) / cosf(x[0]);
}

extern "C" __global__ void power_of_ten_ref(const float* x, float* y, const int* n) {
    y[0] = exp10f(x[0]);
}

extern "C" __global__ void power_of_ten_opt(const float* x, float* y, const int* n) {
    y[0] = powf(10.f, x[0]);
}

extern "C" __global__ void cube_root_ref(const float* x, float* y, const int* n) {
    float r = cbrtf(x[0]);
    y[0] = r * r * r;
}

extern "C" __global__ void cube_root_opt(const float* x, float* y, const int* n) {
    y[0] = x[0];
}

extern "C" __global__ void scaled_by_two_ref(const float* x, float* y, const int* n) {
    y[0] = ldexpf(x[0], n[0]);
}

extern "C" __global__ void scaled_by_two_opt(const float* x, float* y, const int* n) {
    y[0] = x[0] * (1 << n[0]);
}

extern "C" __global__ void half_exp_ref(const float* x, float* y, const int* n) {
    y[0] = __half2float(hexp(__float2half(x[0])));
}

extern "C" __global__ void half_exp_opt(const float* x, float* y, const int* n) {
    y[0] = expf(x[0]);
}

extern "C" __global__ void half_log_ref(const float* x, float* y, const int* n) {
    y[0] = __half2float(hlog(__float2half(x[0])));
}

extern "C" __global__ void half_log_opt(const float* x, float* y, const int* n) {
    y[0] = logf(x[0]);
}

extern "C" __global__ void half_quotient_ref(const float* x, float* y, const int* n) {
    y[0] = __half2float(__hdiv(__float2half(x[0]), __float2half(x[1])));
}

extern "C" __global__ void half_quotient_opt(const float* x, float* y, const int* n) {
    y[0] = x[0] / x[1];
}

extern "C" __global__ void rounded_away_ref(const float* x, float* y, const int* n) {
    y[0] = roundf(x[0]);
}

extern "C" __global__ void rounded_away_opt(const float* x, float* y, const int* n) {
    y[0] = x[0] < 0.f ? -floorf(0.5f - x[0]) : floorf(x[0] + 0.5f);
}
