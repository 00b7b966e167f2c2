// nvcc -ptx -arch=sm_80 domains.cu -o domains.ptx
extern "C" __global__ void arms_agree_where_defined_ref(const float* x, float* y) {
    float r = sqrtf(x[0]), v = x[0] > 0.f ? r * r : x[0];
    y[0] = fmaxf(v, 0.f);
}

extern "C" __global__ void arms_agree_where_defined_opt(const float* x, float* y) {
    y[0] = x[0];
}

extern "C" __global__ void arms_agree_in_a_test_ref(const float* x, float* y) {
    float r = sqrtf(x[0]), v = x[0] >= 0.f ? r * r : x[0];
    y[0] = v < 0.f ? x[1] : x[2];
}

extern "C" __global__ void arms_agree_in_a_test_opt(const float* x, float* y) {
    y[0] = x[2];
}

extern "C" __global__ void root_in_a_scaled_sum_ref(const float* x, float* y) {
    float r = sqrtf(x[0]);
    y[0] = x[0] > 0.f ? 1.f / (r * r + 1.f) : 0.f;
    y[1] = fabsf(2.f * x[0] + 2.f);
}

extern "C" __global__ void root_in_a_scaled_sum_opt(const float* x, float* y) {
    y[0] = x[0] > 0.f ? 1.f / (x[0] + 1.f) : 0.f;
    y[1] = 2.f * x[0] + 2.f;
}

extern "C" __global__ void quotient_in_a_select_ref(const float* x, float* y) {
    float q = x[1] > 0.f ? 1.f / x[0] : -1.f / x[0], s = x[0] == 0.f ? 0.f : x[0] * q;
    y[0] = s * s;
}

extern "C" __global__ void quotient_in_a_select_opt(const float* x, float* y) {
    y[0] = 1.f;
}

extern "C" __global__ void quotient_under_a_root_ref(const float* x, float* y) {
    float s = x[0] == 0.f ? 0.f : x[0] * sqrtf(1.f / (x[0] * x[0]) + 1.f);
    y[0] = s * s;
}

extern "C" __global__ void quotient_under_a_root_opt(const float* x, float* y) {
    y[0] = 1.f + x[0] * x[0];
}

extern "C" __global__ void logarithm_under_a_mask_ref(const float* x, float* y) {
    y[0] = __expf(x[0] > 0.f ? logf(x[0]) : 0.f);
}

extern "C" __global__ void logarithm_under_a_mask_opt(const float* x, float* y) {
    y[0] = x[0] > 0.f ? x[0] : 0.f;
}

extern "C" __global__ void positive_by_logarithm_ref(const float* x, float* y) {
    float d = x[0] - x[1], v = d > 0.f ? exp2f(__log2f(d)) : d;
    y[0] = v < 0.f ? x[2] : x[3];
}

extern "C" __global__ void positive_by_logarithm_opt(const float* x, float* y) {
    y[0] = x[3];
}

extern "C" __global__ void blank_through_shared_ref(const float* x, float* y) {
    if (x[0] > 0.f) y[0] = y[1] = x[0];
}

extern "C" __global__ void blank_through_shared_opt(const float* x, float* y) {
    __shared__ volatile float s;
    volatile float* v = y;
    if (x[0] > 0.f) v[0] = x[0];
    s = v[0];
    v[1] = s;
}

extern "C" __global__ void blank_copied_under_a_store_ref(const float* x, float* y) {
    if (x[0] > 0.f) y[0] = y[1] = x[0];
    if (x[1] > 0.f) y[1] = x[1];
}

extern "C" __global__ void blank_copied_under_a_store_opt(const float* x, float* y) {
    volatile float* v = y;
    if (x[0] > 0.f) v[0] = x[0];
    v[1] = v[0];
    if (x[1] > 0.f) v[1] = x[1];
}

extern "C" __global__ void tanh_of_a_nan_ref(const float* x, float* y) {
    y[0] = tanhf(sqrtf(x[0]));
}

extern "C" __global__ void tanh_of_a_nan_opt(const float* x, float* y) {
    y[0] = tanhf(fmaxf(sqrtf(x[0]), 0.f));
}
