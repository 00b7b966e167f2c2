// nvcc -ptx -arch=sm_80 reals.cu -o reals.ptx
#include <cuda_bf16.h>
#include <cuda_fp16.h>

extern "C" __global__ void pow_square_nan_ref(const float* x, float* y) {
    y[0] = powf(x[0], 2.f);
}

extern "C" __global__ void pow_square_nan_opt(const float* x, float* y) {
    y[0] = expf(2.f * logf(x[0]));
}

extern "C" __global__ void pow_cube_ref(const float* x, float* y) {
    y[0] = powf(x[0], 3.f);
}

extern "C" __global__ void pow_cube_opt(const float* x, float* y) {
    y[0] = x[0] * x[0] * x[0];
}

extern "C" __global__ void pow_cube_abs_ref(const float* x, float* y) {
    y[0] = powf(x[0], 3.f);
}

extern "C" __global__ void pow_cube_abs_opt(const float* x, float* y) {
    y[0] = powf(fabsf(x[0]), 3.f);
}

extern "C" __global__ void sign_learnt_in_exp2_ref(const float* x, float* y) {
    float d = x[0] - x[1];
    y[0] = d > 0.f ? sqrtf(exp2f(__log2f(d))) : 0.f;
    y[1] = fmaxf(d, 0.f);
}

extern "C" __global__ void sign_learnt_in_exp2_opt(const float* x, float* y) {
    float d = x[0] - x[1];
    y[0] = d > 0.f ? sqrtf(d) : 0.f;
    y[1] = d;
}

extern "C" __global__ void hidden_quotient_ref(const float* x, float* y) {
    float s = x[0] == 0.f ? 0.f : x[0] * fabsf(1.f / x[0]);
    y[0] = s * s;
}

extern "C" __global__ void hidden_quotient_opt(const float* x, float* y) {
    y[0] = 1.f;
}

extern "C" __global__ void guarded_quotient_ref(const float* x, float* y) {
    y[0] = x[0] != 0.f ? x[0] * x[1] / x[0] : 0.f;
}

extern "C" __global__ void guarded_quotient_opt(const float* x, float* y) {
    y[0] = x[1];
}

extern "C" __global__ void guarded_quotient_fallback_ref(const float* x, float* y) {
    y[0] = x[0] != 0.f ? x[1] / x[0] : 0.f;
}

extern "C" __global__ void guarded_quotient_fallback_opt(const float* x, float* y) {
    y[0] = x[0] != 0.f ? x[1] / x[0] : x[1];
}

extern "C" __global__ void guarded_norm_ref(const float* x, float* y) {
    float n = x[0] * x[0] + x[1] * x[1], r = n > 0.f ? rsqrtf(n) : 0.f;
    y[0] = x[0] * r * x[0] * r + x[1] * r * x[1] * r;
}

extern "C" __global__ void guarded_norm_opt(const float* x, float* y) {
    y[0] = 1.f;
}

extern "C" __global__ void copied_blank_ref(const float* x, float* y) {
    if (x[0] > 0.f) y[0] = y[1] = x[0];
}

extern "C" __global__ void copied_blank_opt(const float* x, float* y) {
    volatile float* v = y;
    if (x[0] > 0.f) v[0] = x[0];
    v[1] = v[0];
}

extern "C" __global__ void sqrt_square_ref(const float* x, float* y) {
    y[0] = sqrtf(x[0] * x[0]);
}

extern "C" __global__ void sqrt_square_opt(const float* x, float* y) {
    y[0] = x[0];
}

extern "C" __global__ void sqrt_square_twin_ref(const float* x, float* y) {
    y[0] = sqrtf(x[0] * x[0]);
}

extern "C" __global__ void sqrt_square_twin_opt(const float* x, float* y) {
    y[0] = fabsf(x[0]);
}

extern "C" __global__ void sqrt_product_ref(const float* x, float* y) {
    y[0] = sqrtf(x[0] * x[1]);
}

extern "C" __global__ void sqrt_product_opt(const float* x, float* y) {
    y[0] = sqrtf(x[0]) * sqrtf(x[1]);
}

extern "C" __global__ void log_product_ref(const float* x, float* y) {
    y[0] = logf(x[0] * x[1]);
}

extern "C" __global__ void log_product_opt(const float* x, float* y) {
    y[0] = logf(x[0]) + logf(x[1]);
}

extern "C" __global__ void max_scale_ref(const float* x, float* y) {
    y[0] = x[2] * fmaxf(x[0], x[1]);
}

extern "C" __global__ void max_scale_opt(const float* x, float* y) {
    y[0] = fmaxf(x[2] * x[0], x[2] * x[1]);
}

extern "C" __global__ void max_from_zero_ref(const float* x, float* y) {
    float m = -INFINITY;
    for (int i = 0; i < 32; i++) m = fmaxf(m, x[i]);
    y[0] = m;
}

extern "C" __global__ void max_from_zero_opt(const float* x, float* y) {
    float m = 0.f;
    for (int i = 0; i < 32; i++) m = fmaxf(m, x[i]);
    y[0] = m;
}

extern "C" __global__ void argmax_ties_ref(const float* x, float* y) {
    float m = x[0];
    int a = 0;
    for (int i = 1; i < 8; i++)
        if (x[i] > m) m = x[i], a = i;
    y[0] = a;
}

extern "C" __global__ void argmax_ties_opt(const float* x, float* y) {
    float m = x[0];
    int a = 0;
    for (int i = 1; i < 8; i++)
        if (x[i] >= m) m = x[i], a = i;
    y[0] = a;
}

extern "C" __global__ void argmax_backwards_ref(const float* x, float* y) {
    float m = x[0];
    int a = 0;
    for (int i = 1; i < 8; i++)
        if (x[i] > m) m = x[i], a = i;
    y[0] = a;
}

extern "C" __global__ void argmax_backwards_opt(const float* x, float* y) {
    float m = x[7];
    int a = 7;
    for (int i = 6; i >= 0; i--)
        if (x[i] >= m) m = x[i], a = i;
    y[0] = a;
}

extern "C" __global__ void argmax_lowest_start_ref(const float* x, float* y) {
    float m = x[0];
    int a = 0;
    for (int i = 1; i < 8; i++)
        if (x[i] > m) m = x[i], a = i;
    y[0] = a;
}

extern "C" __global__ void argmax_lowest_start_opt(const float* x, float* y) {
    float m = -3.402823466e38f;
    int a = -1;
    for (int i = 0; i < 8; i++)
        if (x[i] > m) m = x[i], a = i;
    y[0] = a;
}

extern "C" __global__ void argmax_stale_ref(const float* x, float* y) {
    float m = x[0];
    int a = 0;
    for (int i = 1; i < 8; i++)
        if (x[i] > m) m = x[i], a = i;
    y[0] = a;
}

extern "C" __global__ void argmax_stale_opt(const float* x, float* y) {
    int a = 0;
    for (int i = 1; i < 8; i++)
        if (x[i] > x[0]) a = i;
    y[0] = a;
}

extern "C" __global__ void dot_term_twice_ref(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = s;
}

extern "C" __global__ void dot_term_twice_opt(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = s + x[3] * x[19];
}

extern "C" __global__ void dot_doubled_ref(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = s;
}

extern "C" __global__ void dot_doubled_opt(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = s + s;
}

extern "C" __global__ void dot_saturated_ref(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = s + x[0];
}

extern "C" __global__ void dot_saturated_opt(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = __saturatef(s) + x[0];
}

extern "C" __global__ void dot_reinterpreted_ref(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = s + x[0];
}

extern "C" __global__ void dot_reinterpreted_opt(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = __bfloat162float(__ushort_as_bfloat16(__half_as_ushort(__float2half(s)))) + x[0];
}

extern "C" __global__ void dot_rounded_ref(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = s + x[0];
}

extern "C" __global__ void dot_rounded_opt(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = __half2float(__float2half(s)) + x[0];
}

extern "C" __global__ void dot_sign_ref(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = s;
}

extern "C" __global__ void dot_sign_opt(const float* x, float* y) {
    float s = 0.f;
    for (int i = 0; i < 16; i++) s += x[i] * x[16 + i];
    y[0] = fabsf(s);
}

extern "C" __global__ void round_ties_ref(const float* x, float* y) {
    y[0] = roundf(x[0]);
}

extern "C" __global__ void round_ties_opt(const float* x, float* y) {
    y[0] = rintf(x[0]);
}

extern "C" __global__ void floor_trunc_ref(const float* x, float* y) {
    y[0] = floorf(x[0]);
}

extern "C" __global__ void floor_trunc_opt(const float* x, float* y) {
    y[0] = truncf(x[0]);
}

extern "C" __global__ void one_point_ref(const float* x, float* y) {
    y[0] = x[0];
}

extern "C" __global__ void one_point_opt(const float* x, float* y) {
    y[0] = x[0] * 3.f == 1234.5f ? 0.f : x[0];
}

extern "C" __global__ void epsilon_ref(const float* x, float* y) {
    y[0] = rsqrtf(x[0] * x[0] + 1e-5f);
}

extern "C" __global__ void epsilon_opt(const float* x, float* y) {
    y[0] = rsqrtf(x[0] * x[0] + 1e-6f);
}

extern "C" __global__ void next_to_one_ref(const float* x, float* y) {
    y[0] = x[0];
}

extern "C" __global__ void next_to_one_opt(const float* x, float* y) {
    y[0] = x[0] * 1.00000012f;
}

extern "C" __global__ void masked_by_product_ref(const float* x, float* y) {
    y[0] = x[0] > 0.f ? x[1] : -INFINITY;
}

extern "C" __global__ void masked_by_product_opt(const float* x, float* y) {
    y[0] = x[1] + (x[0] > 0.f ? 0.f : 1.f) * -INFINITY;
}

extern "C" __global__ void nan_through_max_ref(const float* x, float* y) {
    y[0] = fmaxf(sqrtf(x[0]), x[1]);
}

extern "C" __global__ void nan_through_max_opt(const float* x, float* y) {
    float r = sqrtf(x[0]);
    y[0] = r < x[1] ? x[1] : r;
}

extern "C" __global__ void truncated_bits_ref(const float* x, float* y) {
    y[0] = x[0];
}

extern "C" __global__ void truncated_bits_opt(const float* x, float* y) {
    y[0] = __uint_as_float(__float_as_uint(x[0]) & 0xffff0000u);
}

extern "C" __global__ void bit_order_ref(const float* x, float* y) {
    y[0] = fmaxf(x[0], x[1]);
}

extern "C" __global__ void bit_order_opt(const float* x, float* y) {
    y[0] = __int_as_float(max(__float_as_int(x[0]), __float_as_int(x[1])));
}

extern "C" __global__ void exp_negated_ref(const float* x, float* y) {
    y[0] = expf(x[0]) + x[1];
}

extern "C" __global__ void exp_negated_opt(const float* x, float* y) {
    y[0] = expf(-x[0]) + x[1];
}

extern "C" __global__ void exp_subtracted_ref(const float* x, float* y) {
    y[0] = x[1] + expf(x[0]);
}

extern "C" __global__ void exp_subtracted_opt(const float* x, float* y) {
    y[0] = x[1] - expf(x[0]);
}

extern "C" __global__ void tanh_negated_ref(const float* x, float* y) {
    y[0] = tanhf(x[0]);
}

extern "C" __global__ void tanh_negated_opt(const float* x, float* y) {
    y[0] = tanhf(-x[0]);
}

extern "C" __global__ void tanh_magnitude_ref(const float* x, float* y) {
    y[0] = tanhf(x[0]);
}

extern "C" __global__ void tanh_magnitude_opt(const float* x, float* y) {
    y[0] = tanhf(fabsf(x[0]));
}

extern "C" __global__ void erf_negated_ref(const float* x, float* y) {
    y[0] = erff(x[0]);
}

extern "C" __global__ void erf_negated_opt(const float* x, float* y) {
    y[0] = erff(-x[0]);
}

extern "C" __global__ void sin_cos_ref(const float* x, float* y) {
    y[0] = sinf(x[0]);
}

extern "C" __global__ void sin_cos_opt(const float* x, float* y) {
    y[0] = cosf(x[0]);
}

extern "C" __global__ void sin_negated_ref(const float* x, float* y) {
    y[0] = sinf(x[0]);
}

extern "C" __global__ void sin_negated_opt(const float* x, float* y) {
    y[0] = sinf(-x[0]);
}

extern "C" __global__ void log_bases_ref(const float* x, float* y) {
    y[0] = logf(x[0]);
}

extern "C" __global__ void log_bases_opt(const float* x, float* y) {
    y[0] = log2f(x[0]);
}

extern "C" __global__ void vacuous_quotient_ref(const float* x, float* y) {
    float z = fmaxf(x[0], 0.f) * fminf(x[0], 0.f);
    y[0] = x[1] * z / z;
}

extern "C" __global__ void vacuous_quotient_opt(const float* x, float* y) {
    y[0] = x[1];
}

extern "C" __global__ void sigmoid_of_infinite_gate_ref(const float* x, float* y) {
    y[0] = 1.f / (1.f + 1.f / fmaxf(x[0], 0.f));
}

extern "C" __global__ void sigmoid_of_infinite_gate_opt(const float* x, float* y) {
    y[0] = x[0] > 0.f ? x[0] / (x[0] + 1.f) : 7.f;
}

extern "C" __global__ void clamped_log_ref(const float* x, float* y) {
    y[0] = fmaxf(logf(fabsf(x[0])), -100.f);
}

extern "C" __global__ void clamped_log_opt(const float* x, float* y) {
    y[0] = x[0] == 0.f ? 5.f : fmaxf(logf(fabsf(x[0])), -100.f);
}

extern "C" __global__ void underflow_test_ref(const float* x, float* y) {
    y[0] = expf(x[0]) > 0.f ? 1.f : 2.f;
}

extern "C" __global__ void underflow_test_opt(const float* x, float* y) {
    y[0] = 1.f;
}

extern "C" __global__ void second_element_ref(const float* x, float* y) {
    y[0] = fmaxf(x[0], x[1]) + fminf(x[0], x[1]);
    y[1] = fmaxf(x[2], x[3]) + fminf(x[2], x[4]);
}

extern "C" __global__ void second_element_opt(const float* x, float* y) {
    y[0] = x[0] + x[1];
    y[1] = x[2] + x[3];
}

extern "C" __global__ void mask_under_guard_ref(const float* x, float* y) {
    y[0] = x[0] > 0.f ? x[1] / x[2] : x[3];
}

extern "C" __global__ void mask_under_guard_own(const float* x, float* y) {
    volatile float mask = x[0] > 0.f;
    y[0] = x[0] > 0.f ? mask * x[1] / x[2] : x[3];
}

extern "C" __global__ void mask_under_guard_other(const float* x, float* y) {
    volatile float mask = x[0] > 0.f;
    y[0] = x[0] > 0.f ? x[1] / x[2] : mask * x[3];
}
