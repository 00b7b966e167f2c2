// nvcc -ptx -arch=sm_80 specials.cu -o specials.ptx
extern "C" __global__ void root_squared_ref(const float* x, float* y) {
    float r = sqrtf(x[0]);
    y[0] = x[0] > 0.f ? __sinf(r * r + x[1] * x[1]) : 0.f;
    y[1] = fmaxf(x[0] + x[1] * x[1], 0.f);
}

extern "C" __global__ void root_squared_opt(const float* x, float* y) {
    y[0] = x[0] > 0.f ? __sinf(x[0] + x[1] * x[1]) : 0.f;
    y[1] = x[0] + x[1] * x[1];
}

extern "C" __global__ void nan_fallback_ref(const float* x, float* y) {
    float r = x[0] / x[1];
    y[0] = isnan(r) ? 0.f : r;
}

extern "C" __global__ void nan_fallback_opt(const float* x, float* y) {
    float r = x[0] / x[1];
    y[0] = isnan(r) ? 1.f : r;
}

extern "C" __global__ void infinite_fallback_ref(const float* x, float* y) {
    float r = logf(fabsf(x[0]));
    y[0] = isinf(r) ? -100.f : r;
}

extern "C" __global__ void infinite_fallback_opt(const float* x, float* y) {
    float r = logf(fabsf(x[0]));
    y[0] = isinf(r) ? 0.f : r;
}

extern "C" __global__ void sign_of_negation_ref(const float* x, float* y) {
    y[0] = copysignf(x[1], -x[0]);
}

extern "C" __global__ void sign_of_negation_opt(const float* x, float* y) {
    y[0] = -copysignf(x[1], x[0]);
}

extern "C" __global__ void sign_bit_of_product_ref(const float* x, float* y) {
    y[0] = copysignf(x[2], x[0] * x[1]);
}

extern "C" __global__ void sign_bit_of_product_opt(const float* x, float* y) {
    y[0] = signbit(x[0]) != signbit(x[1]) ? -fabsf(x[2]) : fabsf(x[2]);
}

extern "C" __global__ void negative_zero_divisor_ref(const float* x, float* y) {
    volatile float z = -0.f;
    y[0] = fmaxf(x[0], 1.f / z);
}

extern "C" __global__ void negative_zero_divisor_opt(const float* x, float* y) {
    y[0] = INFINITY;
}

extern "C" __global__ void large_angle_look_alike_2_ref(const float* x, float* y) {
    y[0] = sinf(x[0]) + x[1];
}

extern "C" __global__ void large_angle_look_alike_2_opt(const float* x, float* y) {
    float v = x[1];
    if (fabsf(v) >= 105615.f) v = x[2] / x[3] + sqrtf(x[4]);
    y[0] = sinf(x[0]) + v;
}

extern "C" __global__ void zero_power_ref(const float* x, float* y) {
    y[0] = powf(fabsf(x[0]), 0.f * x[1]);
}

extern "C" __global__ void zero_power_opt(const float* x, float* y) {
    y[0] = x[0] == 0.f ? 0.f : 1.f;
}

extern "C" __global__ void power_of_two_factors_ref(const float* x, float* y) {
    y[0] = powf(x[0] * x[1], 1.5f);
}

extern "C" __global__ void power_of_two_factors_opt(const float* x, float* y) {
    y[0] = powf(x[0], 1.5f) * powf(x[1], 1.5f);
}

extern "C" __global__ void entropy_term_ref(const float* x, float* y) {
    y[0] = x[0] == 0.f ? 0.f : x[0] * logf(x[0]);
}

extern "C" __global__ void entropy_term_opt(const float* x, float* y) {
    y[0] = x[0] == 0.f ? 1.f : x[0] * logf(x[0]);
}

extern "C" __global__ void masked_root_ref(const float* x, float* y) {
    float r = x[0] > 0.f ? sqrtf(x[0]) : 0.f;
    y[0] = r * r;
}

extern "C" __global__ void masked_root_opt(const float* x, float* y) {
    y[0] = x[0];
}

extern "C" __global__ void masked_root_twin_ref(const float* x, float* y) {
    float r = x[0] > 0.f ? sqrtf(x[0]) : 0.f;
    y[0] = r * r;
}

extern "C" __global__ void masked_root_twin_opt(const float* x, float* y) {
    y[0] = fmaxf(x[0], 0.f);
}

extern "C" __global__ void root_or_default_ref(const float* x, float* y) {
    float r = fmaxf(sqrtf(x[0]), 0.f);
    y[0] = r * r;
}

extern "C" __global__ void root_or_default_opt(const float* x, float* y) {
    y[0] = x[0];
}

extern "C" __global__ void softplus_cutoff_ref(const float* x, float* y) {
    y[0] = log1pf(expf(x[0]));
}

extern "C" __global__ void softplus_cutoff_opt(const float* x, float* y) {
    y[0] = x[0] > 20.f ? x[0] : log1pf(expf(x[0]));
}

extern "C" __global__ void large_shift_ref(const float* x, float* y) {
    y[0] = __expf(x[0] - 1e8f);
}

extern "C" __global__ void large_shift_opt(const float* x, float* y) {
    y[0] = __expf(x[0] - 100000008.f);
}

extern "C" __global__ void exp_of_root_constant_ref(const float* x, float* y) {
    y[0] = sqrtf(__expf(x[0]));
}

extern "C" __global__ void exp_of_root_constant_opt(const float* x, float* y) {
    y[0] = __expf(x[0] * 0.25f);
}

extern "C" __global__ void rescaled_max_ref(const float* x, float* y) {
    y[0] = fmaxf(2.f * fmaxf(x[0], x[1]), x[2]);
}

extern "C" __global__ void rescaled_max_opt(const float* x, float* y) {
    y[0] = 2.f * fmaxf(fmaxf(x[0], x[1]), x[2]);
}

extern "C" __global__ void nested_clamp_ref(const float* x, float* y) {
    y[0] = fminf(fmaxf(x[0], x[1]), x[2]);
}

extern "C" __global__ void nested_clamp_opt(const float* x, float* y) {
    y[0] = fmaxf(fminf(x[0], x[2]), x[1]);
}

extern "C" __global__ void indefinite_form_ref(const float* x, float* y) {
    y[0] = fmaxf(x[0] * x[0] + x[1] * x[1] - 3.f * x[0] * x[1], 0.f);
}

extern "C" __global__ void indefinite_form_opt(const float* x, float* y) {
    y[0] = x[0] * x[0] + x[1] * x[1] - 3.f * x[0] * x[1];
}

extern "C" __global__ void compare_quotients_ref(const float* x, float* y) {
    y[0] = x[0] / x[1] > 1.f;
}

extern "C" __global__ void compare_quotients_opt(const float* x, float* y) {
    y[0] = x[0] > x[1];
}

extern "C" __global__ void zero_quotient_ref(const float* x, float* y) {
    y[0] = x[0] == 0.f ? x[2] + x[0] / x[1] : x[2] + x[1];
}

extern "C" __global__ void zero_quotient_opt(const float* x, float* y) {
    y[0] = x[2] + x[1];
}

extern "C" __global__ void zero_product_ref(const float* x, float* y) {
    y[0] = x[0] * x[1] == 0.f ? x[2] : x[2] + x[0];
}

extern "C" __global__ void zero_product_opt(const float* x, float* y) {
    y[0] = x[2] + x[0];
}
