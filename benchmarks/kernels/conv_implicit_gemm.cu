// nvcc -ptx -arch=sm_80 conv_implicit_gemm.cu -o conv_implicit_gemm.ptx
// The same convolution as a product of filters and patches, which are gathered straight into a shared tile.
// A block of 128 threads covers 32 filters x 64 pixels. Every edge is padded with zeros.

constexpr int FILTERS = 32, PIXELS = 64, DEPTH = 8, THREADS = 128;

extern "C" __global__ void conv_implicit_gemm(const float* image, const float* filters, float* out,
                                              int channels, int height, int width, int size, int stride, int count) {
    __shared__ float filter_tile[DEPTH][FILTERS], patch_tile[DEPTH][PIXELS];
    int out_width = (width - size) / stride + 1, pixels = out_width * ((height - size) / stride + 1);
    int taps = channels * size * size, first_filter = blockIdx.y * FILTERS, first_pixel = blockIdx.x * PIXELS;
    int t = threadIdx.x, y = t / 16 * 4, x = t % 16 * 4;
    float acc[4][4] = {};
#pragma unroll 1
    for (int base = 0; base < taps; base += DEPTH) {
#pragma unroll 1
        for (int i = t; i < DEPTH * FILTERS; i += THREADS) {
            int filter = first_filter + i / DEPTH, tap = base + i % DEPTH;
            filter_tile[i % DEPTH][i / DEPTH] = filter < count && tap < taps ? filters[filter * taps + tap] : 0.0f;
        }
#pragma unroll 1
        for (int i = t; i < DEPTH * PIXELS; i += THREADS) {
            int pixel = first_pixel + i % PIXELS, tap = base + i / PIXELS;
            int row = pixel / out_width * stride + tap / size % size, col = pixel % out_width * stride + tap % size;
            int at = (tap / (size * size) * height + row) * width + col;
            patch_tile[i / PIXELS][i % PIXELS] = pixel < pixels && tap < taps ? image[at] : 0.0f;
        }
        __syncthreads();
        for (int i = 0; i < DEPTH; ++i)
            for (int r = 0; r < 4; ++r)
                for (int s = 0; s < 4; ++s) acc[r][s] += filter_tile[i][y + r] * patch_tile[i][x + s];
        __syncthreads();
    }
    for (int r = 0; r < 4; ++r)
        for (int s = 0; s < 4; ++s) {
            int filter = first_filter + y + r, pixel = first_pixel + x + s;
            if (filter < count && pixel < pixels) out[filter * pixels + pixel] = acc[r][s];
        }
}
