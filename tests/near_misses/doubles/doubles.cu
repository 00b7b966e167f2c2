// nvcc -ptx -arch=sm_80 doubles.cu -o doubles.ptx
extern "C" __global__ void exp_shift_ref(const double* x, double* y) {
    y[0] = exp(x[0] - x[1]);
}

extern "C" __global__ void exp_shift_opt(const double* x, double* y) {
    y[0] = exp(x[0]);
}

extern "C" __global__ void exp_shift_twin_ref(const double* x, double* y) {
    y[0] = exp(x[0] - x[1]);
}

extern "C" __global__ void exp_shift_twin_opt(const double* x, double* y) {
    y[0] = exp(x[0]) / exp(x[1]);
}

extern "C" __global__ void log_twin_ref(const double* x, double* y) {
    y[0] = log(x[0] * x[0]);
}

extern "C" __global__ void log_twin_opt(const double* x, double* y) {
    y[0] = 2 * log(fabs(x[0]));
}

extern "C" __global__ void huge_products_ref(const double* x, double* y) {
    double p = x[0] * x[1] * x[2] * 1e300;
    y[0] = fmax(p * p, 1e308) + floor(p);
}

extern "C" __global__ void huge_products_opt(const double* x, double* y) {
    y[0] = 1e308;
}

extern "C" __global__ void tiny_constants_ref(const double* x, double* y) {
    y[0] = x[0] * 5e-324 + 1e-310;
}

extern "C" __global__ void tiny_constants_opt(const double* x, double* y) {
    y[0] = x[0] * 1e-323 + 1e-310;
}

extern "C" __global__ void tiny_inverse_ref(const double* x, double* y) {
    y[0] = fmin(x[0] / 5e-324, 3.0);
}

extern "C" __global__ void tiny_inverse_opt(const double* x, double* y) {
    y[0] = fmin(x[0] / 1e-323, 3.0);
}

extern "C" __global__ void to_long_ref(const double* x, double* y) {
    y[0] = (long long)x[0];
}

extern "C" __global__ void to_long_opt(const double* x, double* y) {
    y[0] = (unsigned long long)x[0];
}

extern "C" __global__ void swapped_words_ref(const double* x, double* y) {
    y[0] = x[0];
}

extern "C" __global__ void swapped_words_opt(const double* x, double* y) {
    y[0] = __hiloint2double(__double2loint(x[0]), __double2hiint(x[0]));
}

extern "C" __global__ void words_twin_ref(const double* x, double* y) {
    y[0] = x[0] + x[1];
}

extern "C" __global__ void words_twin_opt(const double* x, double* y) {
    double s = x[0] + x[1];
    y[0] = __hiloint2double(__double2hiint(s), __double2loint(s));
}

extern "C" __global__ void low_word_of_another_ref(const double* x, double* y) {
    y[0] = x[0];
}

extern "C" __global__ void low_word_of_another_opt(const double* x, double* y) {
    y[0] = __hiloint2double(__double2hiint(x[0]), __double2loint(x[1]));
}

extern "C" __global__ void tenth_ref(const double* x, double* y) {
    y[0] = x[0] * 0.1;
}

extern "C" __global__ void tenth_opt(const double* x, double* y) {
    y[0] = x[0] * 0.1f;
}

extern "C" __global__ void huge_exponent_ref(const double* x, double* y) {
    y[0] = __expf(x[0] * 1e30);
}

extern "C" __global__ void huge_exponent_opt(const double* x, double* y) {
    y[0] = __expf(x[0] * 2e30);
}

extern "C" __global__ void tower_ref(const double* x, double* y) {
    y[0] = __expf(__expf(__expf(x[0] + 9)));
}

extern "C" __global__ void tower_opt(const double* x, double* y) {
    y[0] = __expf(__expf(__expf(x[1] + 9)));
}

extern "C" __global__ void repeated_squares_ref(const double* x, double* y) {
    double p = x[0];
    for (int i = 0; i < 40; i++) p *= p;
    y[0] = p;
}

extern "C" __global__ void repeated_squares_opt(const double* x, double* y) {
    double p = x[0];
    for (int i = 0; i < 39; i++) p *= p;
    y[0] = p;
}
