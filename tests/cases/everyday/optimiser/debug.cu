// nvcc -ptx -arch=sm_80 -G debug.cu -o debug.ptx && sed -i -E -e '/\.file/s|"[^"]*/|"|' -e '/^\.b32 \.debug_line/,/^\.b8 0$/{/^\.b8 [1-9]/s/([ ,])[0-9]+/\146/g}' debug.ptx
extern "C" __global__ void nesterov_expanded(float* w, float* buf, const float* g, float lr, float mu, float wd, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float old = buf[i], d = wd * w[i] + g[i];
        w[i] = w[i] - lr * (1.0f + mu) * d - lr * mu * mu * old;
        buf[i] = d + mu * old;
    }
}
