// nvcc -ptx -arch=sm_80 library.cu -o library.ptx
#include <cuda_bf16.h>
#include <cuda_fp16.h>

extern "C" __global__ void sinpi_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = sinpif(v);
}

extern "C" __global__ void sinpi_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = sinf(3.14159265f * v);
}

extern "C" __global__ void cosh_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = coshf(v);
}

extern "C" __global__ void cosh_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = 0.5f * (expf(v) + expf(-v));
}

extern "C" __global__ void log10_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = log10f(v);
}

extern "C" __global__ void log10_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = logf(v) / logf(10.f);
}

extern "C" __global__ void atan_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = atanf(v);
}

extern "C" __global__ void atan_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = atan2f(v, 1.f);
}

extern "C" __global__ void atanh_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = atanhf(v / 8.f);
}

extern "C" __global__ void atanh_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = 0.5f * logf((8.f + v) / (8.f - v));
}

extern "C" __global__ void double_rsqrt_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = rsqrt((double)v);
}

extern "C" __global__ void double_rsqrt_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = rsqrtf(v);
}

extern "C" __global__ void half_tanh_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = __half2float(htanh(__float2half(v)));
}

extern "C" __global__ void half_tanh_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = tanhf(v);
}

extern "C" __global__ void half_exp2_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = __half2float(hexp2(__float2half(v)));
}

extern "C" __global__ void half_exp2_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = exp2f(v);
}

extern "C" __global__ void bfloat_exp_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = __bfloat162float(hexp(__float2bfloat16(v)));
}

extern "C" __global__ void bfloat_exp_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = expf(v);
}

extern "C" __global__ void bfloat_log_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = __bfloat162float(hlog(__float2bfloat16(v)));
}

extern "C" __global__ void bfloat_log_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = logf(v);
}

extern "C" __global__ void bfloat_quotient_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = __bfloat162float(__hdiv(__float2bfloat16(v), __float2bfloat16(x[1])));
}

extern "C" __global__ void bfloat_quotient_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = v / x[1];
}

extern "C" __global__ void lround_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = lroundf(v);
}

extern "C" __global__ void lround_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = roundf(v);
}

extern "C" __global__ void pow_half_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = powf(v, 0.5f);
}

extern "C" __global__ void pow_half_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = sqrtf(v);
}

extern "C" __global__ void pow_inverse_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = powf(v, -2.f);
}

extern "C" __global__ void pow_inverse_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = 1.f / (v * v);
}

extern "C" __global__ void fdim_ref(const float* x, float* y) {
    float v = x[0];
    y[0] = fdimf(v, x[1]);
}

extern "C" __global__ void fdim_opt(const float* x, float* y) {
    float v = x[0];
    y[0] = fmaxf(v - x[1], 0.f);
}
