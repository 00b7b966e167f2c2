// nvcc -ptx -arch=sm_80 sgemm_pipelined.cu -o sgemm_pipelined.ptx
// SGEMM with two stages filled by cp.async. Each of 4 warps owns a 32 x 32 quarter. k is a multiple of 8.
#include <cuda_pipeline.h>

constexpr int TILE = 64, DEPTH = 8, ROWS = 8, COLS = 4;

extern "C" __global__ void sgemm_pipelined(const float* a, const float* b, float* c, int n, int k, float alpha, float beta) {
    __shared__ __align__(16) float a_tile[2][TILE][DEPTH], b_tile[2][DEPTH][TILE];
    unsigned t = threadIdx.x, warp = t / 32, lane = t % 32;
    unsigned top = warp / 2 * 32 + lane / 8 * ROWS, left = warp % 2 * 32 + lane % 8 * COLS;
    a += blockIdx.y * TILE * k;
    b += blockIdx.x * TILE;
    c += blockIdx.y * TILE * n + blockIdx.x * TILE;
    auto fetch = [&](int stage, int base) {
        __pipeline_memcpy_async(&a_tile[stage][t / 2][t % 2 * 4], a + t / 2 * k + base + t % 2 * 4, 16);
        __pipeline_memcpy_async(&b_tile[stage][t / 16][t % 16 * 4], b + (base + t / 16) * n + t % 16 * 4, 16);
        __pipeline_commit();
    };
    float acc[ROWS][COLS] = {};
    fetch(0, 0);
#pragma unroll 1
    for (int base = 0, stage = 0; base < k; base += DEPTH, stage ^= 1) {
        __pipeline_wait_prior(0);
        __syncthreads();  // This stage has arrived, and every thread has finished with the other.
        if (base + DEPTH < k) fetch(stage ^ 1, base + DEPTH);
#pragma unroll 2
        for (int i = 0; i < DEPTH; ++i)
            for (int r = 0; r < ROWS; ++r)
                for (int s = 0; s < COLS; ++s) acc[r][s] += a_tile[stage][top + r][i] * b_tile[stage][i][left + s];
    }
    for (int r = 0; r < ROWS; ++r)
        for (int s = 0; s < COLS; ++s) {
            float* out = c + (top + r) * n + left + s;
            *out = alpha * acc[r][s] + beta * *out;
        }
}
