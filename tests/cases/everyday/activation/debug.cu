// nvcc -ptx -arch=sm_80 -G debug.cu -o debug.ptx && sed -i -E -e '/\.file/s|"[^"]*/|"|' -e '/^\.b32 \.debug_line/,/^\.b8 0$/{/^\.b8 [1-9]/s/([ ,])[0-9]+/\146/g}' debug.ptx
extern "C" __global__ void elu_branchless(const float* x, float* y, float alpha, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        y[i] = fmaxf(x[i], 0.0f) + alpha * (expf(fminf(x[i], 0.0f)) - 1.0f);
}
