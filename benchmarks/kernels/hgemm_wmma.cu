// nvcc -ptx -arch=sm_80 hgemm_wmma.cu -o hgemm_wmma.ptx
// The same product on tensor cores. Each of 4 warps owns a quarter of a 64 x 64 tile. k is a multiple of 16.
#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda::wmma;

constexpr int TILE = 64, F = 16, PAD = 8;

extern "C" __global__ void hgemm_wmma(const __half* a, const __half* b, float* c, int n, int k) {
    __shared__ __align__(32) __half a_tile[TILE][F + PAD], b_tile[F][TILE + PAD];
    unsigned t = threadIdx.x, top = t / 64 * 32, left = t / 32 % 2 * 32;
    a += blockIdx.y * TILE * k;
    b += blockIdx.x * TILE;
    c += blockIdx.y * TILE * n + blockIdx.x * TILE;
    fragment<accumulator, F, F, F, float> acc[2][2];
    for (int i = 0; i < 4; ++i) fill_fragment(acc[i / 2][i % 2], 0.0f);
#pragma unroll 1
    for (int base = 0; base < k; base += F) {
        *reinterpret_cast<uint4*>(&a_tile[t / 2][t % 2 * 8]) =
            *reinterpret_cast<const uint4*>(a + t / 2 * k + base + t % 2 * 8);
        *reinterpret_cast<uint4*>(&b_tile[t / 8][t % 8 * 8]) =
            *reinterpret_cast<const uint4*>(b + (base + t / 8) * n + t % 8 * 8);
        __syncthreads();
        fragment<matrix_a, F, F, F, __half, row_major> rows[2];
        fragment<matrix_b, F, F, F, __half, row_major> cols[2];
        for (int i = 0; i < 2; ++i) {
            load_matrix_sync(rows[i], &a_tile[top + i * F][0], F + PAD);
            load_matrix_sync(cols[i], &b_tile[0][left + i * F], TILE + PAD);
        }
        for (int i = 0; i < 2; ++i)
            for (int j = 0; j < 2; ++j) mma_sync(acc[i][j], rows[i], cols[j], acc[i][j]);
        __syncthreads();
    }
    for (int i = 0; i < 2; ++i)
        for (int j = 0; j < 2; ++j) store_matrix_sync(c + (top + i * F) * n + left + j * F, acc[i][j], n, mem_row_major);
}
