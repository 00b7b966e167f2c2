// nvcc -ptx -arch=sm_80 tuned.cu -o tuned.ptx
template <bool ZeroPad>
__device__ void pool(const float* x, float* y, int h, int w, int n) {
    int oh = (h + 1) / 2, ow = (w + 1) / 2;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        int ox = i % ow, oy = i / ow % oh, c = i / (ow * oh);
        float col[3];
        for (int s = 0; s < 3; ++s) {
            float v[3];
            for (int r = 0; r < 3; ++r) {
                int iy = 2 * oy - 1 + r, ix = 2 * ox - 1 + s;
                int cy = min(max(iy, 0), h - 1), cx = min(max(ix, 0), w - 1);
                v[r] = ZeroPad && (cy != iy || cx != ix) ? 0.0f : __ldg(x + (c * h + cy) * w + cx);
            }
            col[s] = fmaxf(v[0], fmaxf(v[1], v[2]));
        }
        y[i] = fmaxf(fmaxf(col[0], col[2]), col[1]);
    }
}
extern "C" __global__ void max_pool_clamped(const float* x, float* y, int h, int w, int n) { pool<false>(x, y, h, w, n); }
extern "C" __global__ void max_pool_zero_pad(const float* x, float* y, int h, int w, int n) { pool<true>(x, y, h, w, n); }

// One thread an input element.
template <bool FirstOnly>
__device__ void gather(const float* x, const float* dy, float* dx, int w, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        int r = i / w, c = i % w, me = (r & 1) * 2 + (c & 1);
        const float* window = x + (r & ~1) * w + (c & ~1);
        bool wins = true;
        for (int k = 0; k < 4; ++k) {
            float other = window[(k >> 1) * w + (k & 1)];
            wins &= FirstOnly && k < me ? x[i] > other : x[i] >= other;
        }
        dx[i] = wins ? dy[r / 2 * (w / 2) + c / 2] : 0.0f;
    }
}
extern "C" __global__ void backward_gather(const float* x, const float* dy, float* dx, int w, int n) { gather<true>(x, dy, dx, w, n); }
extern "C" __global__ void backward_all_ties(const float* x, const float* dy, float* dx, int w, int n) { gather<false>(x, dy, dx, w, n); }
