// nvcc -ptx -arch=sm_80 -DVERSION=1 attention_flash.cu -o attention_flash1.ptx && nvcc -ptx -arch=sm_80 -DVERSION=2 attention_flash.cu -o attention_flash2.ptx
// Flash attention. Version 1 keeps the output normalised after every tile; version 2 divides once, at the end.
// A block is 8 x (at most 16) threads: 8 lanes share a query. keys is a multiple of 32, and dim of 8, up to 64.
// The grid's y is the head.
#include <math.h>

constexpr int LANES = 8, QUERIES = 16, KEYS = 32, MAX_DIM = 64;

extern "C" __global__ void attention_flash(const float* q, const float* k, const float* v, float* o,
                                           int keys, int dim, float scale) {
    __shared__ float q_tile[QUERIES][MAX_DIM], k_tile[KEYS][MAX_DIM + 1], v_tile[KEYS][MAX_DIM], weights[QUERIES][KEYS];
    int lane = threadIdx.x, y = threadIdx.y, query = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.y + y;
    k += blockIdx.y * keys * dim;
    v += blockIdx.y * keys * dim;
    unsigned peers = 0xffu << y % 4 * LANES;
#pragma unroll 1
    for (int d = lane; d < dim; d += LANES) q_tile[y][d] = q[query * dim + d];
    float peak = -INFINITY, total = 0.0f, acc[MAX_DIM / LANES] = {};
#pragma unroll 1
    for (int base = 0; base < keys; base += KEYS) {
#pragma unroll 1
        for (int i = y * LANES + lane; i < KEYS * dim; i += blockDim.y * LANES) {
            k_tile[i / dim][i % dim] = k[base * dim + i];
            v_tile[i / dim][i % dim] = v[base * dim + i];
        }
        __syncthreads();

        float score[KEYS / LANES] = {}, higher = peak;
        for (int d = 0; d < dim; ++d)
            for (int j = 0; j < KEYS / LANES; ++j) score[j] += q_tile[y][d] * k_tile[j * LANES + lane][d];
        for (int j = 0; j < KEYS / LANES; ++j) higher = fmaxf(higher, score[j] *= scale);
        for (int bit = LANES / 2; bit > 0; bit /= 2) higher = fmaxf(higher, __shfl_xor_sync(peers, higher, bit));

        float added = 0.0f;
        for (int j = 0; j < KEYS / LANES; ++j) added += weights[y][j * LANES + lane] = expf(score[j] - higher);
        for (int bit = LANES / 2; bit > 0; bit /= 2) added += __shfl_xor_sync(peers, added, bit);
        __syncwarp(peers);

        float shrink = expf(peak - higher), kept = total * shrink;
        peak = higher;
        total = kept + added;
#pragma unroll
        for (int i = 0; i < MAX_DIM / LANES; ++i) {
            if (i * LANES >= dim) break;
            float weighed = 0.0f;
#pragma unroll 4
            for (int j = 0; j < KEYS; ++j) weighed += weights[y][j] * v_tile[j][i * LANES + lane];
            acc[i] = VERSION == 1 ? (acc[i] * kept + weighed) / total : acc[i] * shrink + weighed;
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < MAX_DIM / LANES; ++i)
        if (i * LANES < dim) o[query * dim + i * LANES + lane] = VERSION == 1 ? acc[i] : acc[i] / total;
}
