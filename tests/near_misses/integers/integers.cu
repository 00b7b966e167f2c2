// nvcc -ptx -arch=sm_80 integers.cu -o integers.ptx
extern "C" __global__ void halving_ref(const int* x, int* y) {
    y[0] = x[0] / 2;
}

extern "C" __global__ void halving_opt(const int* x, int* y) {
    y[0] = x[0] >> 1;
}

extern "C" __global__ void midpoint_ref(const int* x, int* y) {
    y[0] = (int)((unsigned)x[0] + x[1]) >> 1;
}

extern "C" __global__ void midpoint_opt(const int* x, int* y) {
    y[0] = ((long long)x[0] + x[1]) >> 1;
}

extern "C" __global__ void midpoint_twin_ref(const int* x, int* y) {
    y[0] = (x[0] & x[1]) + ((x[0] ^ x[1]) >> 1);
}

extern "C" __global__ void midpoint_twin_opt(const int* x, int* y) {
    y[0] = ((long long)x[0] + x[1]) >> 1;
}

extern "C" __global__ void remainder_ref(const int* x, int* y) {
    y[0] = x[0] % 8;
}

extern "C" __global__ void remainder_opt(const int* x, int* y) {
    y[0] = x[0] & 7;
}

extern "C" __global__ void byte_sign_ref(const int* x, int* y) {
    y[0] = (signed char)(x[0] >> 8);
}

extern "C" __global__ void byte_sign_opt(const int* x, int* y) {
    y[0] = (x[0] >> 8) & 255;
}

extern "C" __global__ void byte_twin_ref(const int* x, int* y) {
    y[0] = (signed char)(x[0] >> 8);
}

extern "C" __global__ void byte_twin_opt(const int* x, int* y) {
    y[0] = ((const signed char*)x)[1];
}

extern "C" __global__ void or_is_no_sum_ref(const int* x, int* y) {
    y[0] = (x[0] & 511) | (x[1] << 8);
}

extern "C" __global__ void or_is_no_sum_opt(const int* x, int* y) {
    y[0] = (x[0] & 511) + (x[1] << 8);
}

extern "C" __global__ void unsigned_max_ref(const int* x, int* y) {
    y[0] = max(x[0], x[1]);
}

extern "C" __global__ void unsigned_max_opt(const int* x, int* y) {
    y[0] = max((unsigned)x[0], (unsigned)x[1]);
}

extern "C" __global__ void difference_sign_ref(const int* x, int* y) {
    y[0] = x[0] < x[1];
}

extern "C" __global__ void difference_sign_opt(const int* x, int* y) {
    y[0] = (int)((unsigned)x[0] - x[1]) < 0;
}

extern "C" __global__ void high_product_ref(const int* x, int* y) {
    y[0] = __mulhi(x[0], x[1]);
}

extern "C" __global__ void high_product_opt(const int* x, int* y) {
    y[0] = __umulhi(x[0], x[1]);
}

extern "C" __global__ void product_24_ref(const int* x, int* y) {
    y[0] = __mul24(x[0], x[1]);
}

extern "C" __global__ void product_24_opt(const int* x, int* y) {
    y[0] = x[0] * x[1];
}

extern "C" __global__ void packed_dot_sign_ref(const int* x, int* y) {
    y[0] = __dp4a(x[0], x[1], 0);
}

extern "C" __global__ void packed_dot_sign_opt(const int* x, int* y) {
    y[0] = __dp4a((unsigned)x[0], (unsigned)x[1], 0u);
}

extern "C" __global__ void variable_shift_ref(const int* x, int* y) {
    y[0] = x[0] >> (x[1] & 31);
}

extern "C" __global__ void variable_shift_opt(const int* x, int* y) {
    y[0] = (unsigned)x[0] >> (x[1] & 31);
}

extern "C" __global__ void quotient_times_divisor_ref(const int* x, int* y) {
    int d = (x[1] & 7) + 1;
    y[0] = x[0] / d * d;
}

extern "C" __global__ void quotient_times_divisor_opt(const int* x, int* y) {
    y[0] = x[0];
}

extern "C" __global__ void float_quotient_ref(const int* x, int* y) {
    y[0] = x[0] / 3 * 3.f;
}

extern "C" __global__ void float_quotient_opt(const int* x, int* y) {
    y[0] = x[0];
}

extern "C" __global__ void one_value_ref(const int* x, int* y) {
    y[0] = x[0];
}

extern "C" __global__ void one_value_opt(const int* x, int* y) {
    y[0] = x[0] * 7919u == 123456789u ? 0 : x[0];
}

extern "C" __global__ void gather_neighbour_ref(const int* x, int* y) {
    y[0] = x[x[0] & 3];
}

extern "C" __global__ void gather_neighbour_opt(const int* x, int* y) {
    y[0] = x[(x[0] & 3) + 1];
}

extern "C" __global__ void gather_twin_ref(const int* x, int* y) {
    y[0] = x[(x[0] & 1) + 2];
}

extern "C" __global__ void gather_twin_opt(const int* x, int* y) {
    int a = x[2], b = x[3];
    y[0] = x[0] & 1 ? b : a;
}

extern "C" __global__ void scatter_order_ref(const int* x, int* y) {
    y[0] = y[1] = 0;
    y[x[0] & 1] = 1;
    y[x[1] & 1] = 2;
}

extern "C" __global__ void scatter_order_opt(const int* x, int* y) {
    y[0] = y[1] = 0;
    y[x[1] & 1] = 2;
    y[x[0] & 1] = 1;
}

extern "C" __global__ void permute_sign_ref(const int* x, int* y) {
    asm("prmt.b32 %0, %1, 0, 0x4448;" : "=r"(y[0]) : "r"(x[0]));
}

extern "C" __global__ void permute_sign_opt(const int* x, int* y) {
    y[0] = x[0] & 255;
}

extern "C" __global__ void leading_zeros_ref(const int* x, int* y) {
    y[0] = __clz(__brev(x[0])) + 1;
}

extern "C" __global__ void leading_zeros_opt(const int* x, int* y) {
    y[0] = __ffs(x[0]);
}

extern "C" __global__ void population_ref(const int* x, int* y) {
    y[0] = __popc(x[0]);
}

extern "C" __global__ void population_opt(const int* x, int* y) {
    y[0] = __popc(x[0] << 1);
}
