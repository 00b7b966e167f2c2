// nvcc -ptx -arch=sm_80 sgemm_ragged.cu -o sgemm_ragged.ptx
// C = A * B for any m, n and k, through zero-filled shared tiles. A block of 16 x 16 threads covers TILE x TILE of C.

constexpr int SIDE = 16, DEPTH = 16;

template <int TILE, bool CORNER_FAULT>
__device__ void multiply(const float* a, const float* b, float* c, int m, int n, int k) {
    constexpr int EACH = TILE / SIDE;
    __shared__ float a_tile[TILE][DEPTH], b_tile[DEPTH][TILE];
    int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * TILE, left = blockIdx.x * TILE;
    // The fault: a block that is ragged both ways leaves out the last product.
    int depth = CORNER_FAULT && top + TILE > m && left + TILE > n ? k - 1 : k;
    float acc[EACH][EACH] = {};
#pragma unroll 1
    for (int base = 0; base < k; base += DEPTH) {
        for (int i = 0; i < EACH; ++i) {
            int row = top + i * SIDE + y, col = left + i * SIDE + x;
            a_tile[i * SIDE + y][x] = row < m && base + x < depth ? a[row * k + base + x] : 0.0f;
            b_tile[y][i * SIDE + x] = col < n && base + y < k ? b[(base + y) * n + col] : 0.0f;
        }
        __syncthreads();
#pragma unroll 4
        for (int d = 0; d < DEPTH; ++d)
            for (int i = 0; i < EACH; ++i)
                for (int j = 0; j < EACH; ++j) acc[i][j] += a_tile[i * SIDE + y][d] * b_tile[d][j * SIDE + x];
        __syncthreads();
    }
    for (int i = 0; i < EACH; ++i)
        for (int j = 0; j < EACH; ++j) {
            int row = top + i * SIDE + y, col = left + j * SIDE + x;
            if (row < m && col < n) c[row * n + col] = acc[i][j];
        }
}

extern "C" __global__ void tiles_32(const float* a, const float* b, float* c, int m, int n, int k) {
    multiply<32, false>(a, b, c, m, n, k);
}

extern "C" __global__ void tiles_64(const float* a, const float* b, float* c, int m, int n, int k) {
    multiply<64, false>(a, b, c, m, n, k);
}

extern "C" __global__ void tiles_64_corner_fault(const float* a, const float* b, float* c, int m, int n, int k) {
    multiply<64, true>(a, b, c, m, n, k);
}
