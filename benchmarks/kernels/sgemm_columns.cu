// nvcc -ptx -arch=sm_80 sgemm_columns.cu -o sgemm_columns.ptx
// SGEMM through shared tiles. Each of 512 threads owns 8 rows of one column. k is a multiple of 8.

constexpr int TILE = 64, DEPTH = 8, ROWS = 8;

extern "C" __global__ void sgemm_columns(const float* a, const float* b, float* c, int n, int k, float alpha, float beta) {
    __shared__ float a_tile[TILE][DEPTH], b_tile[DEPTH][TILE];
    unsigned t = threadIdx.x, col = t % TILE, band = t / TILE;
    a += blockIdx.y * TILE * k;
    b += blockIdx.x * TILE;
    c += blockIdx.y * TILE * n + blockIdx.x * TILE;
    float acc[ROWS] = {};
#pragma unroll 1
    for (int base = 0; base < k; base += DEPTH) {
        a_tile[t / DEPTH][t % DEPTH] = a[t / DEPTH * k + base + t % DEPTH];
        b_tile[band][col] = b[(base + band) * n + col];
        __syncthreads();
        for (int i = 0; i < DEPTH; ++i)
            for (int r = 0; r < ROWS; ++r) acc[r] += a_tile[band * ROWS + r][i] * b_tile[i][col];
        __syncthreads();
    }
    for (int r = 0; r < ROWS; ++r) {
        float* out = c + (band * ROWS + r) * n + col;
        *out = alpha * acc[r] + beta * *out;
    }
}
