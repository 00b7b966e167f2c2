// nvcc -ptx -arch=sm_80 heat.cu -o heat.ptx
// One explicit step of the heat equation; the border is replicated.
extern "C" __global__ void heat_global(const float* u, float* v, float alpha, int h, int w) {
    int r = blockIdx.x, c = threadIdx.x;
    float mid = u[r * w + c];
    float north = r > 0 ? u[(r - 1) * w + c] : mid, south = r < h - 1 ? u[(r + 1) * w + c] : mid;
    float west = c > 0 ? u[r * w + c - 1] : mid, east = c < w - 1 ? u[r * w + c + 1] : mid;
    v[r * w + c] = mid + alpha * ((north - mid) + (south - mid) + (west - mid) + (east - mid));
}

constexpr int TILE = 8, SPAN = TILE + 2;

template <bool BlockBarrier>
__device__ void tiled(const float* u, float* v, float alpha, int h, int w, int last_row) {
    __shared__ float tile[SPAN][SPAN];
    int r0 = blockIdx.y * TILE, c0 = blockIdx.x * TILE, ty = threadIdx.y, tx = threadIdx.x;
    for (int k = ty * TILE + tx; k < SPAN * SPAN; k += TILE * TILE) {
        int r = min(max(r0 + k / SPAN - 1, 0), last_row), c = min(max(c0 + k % SPAN - 1, 0), w - 1);
        tile[k / SPAN][k % SPAN] = u[r * w + c];
    }
    if (BlockBarrier) __syncthreads();
    else __syncwarp();
    if (r0 + ty >= h || c0 + tx >= w) return;
    float ring = tile[ty][tx + 1] + tile[ty + 2][tx + 1] + tile[ty + 1][tx] + tile[ty + 1][tx + 2];
    v[(r0 + ty) * w + c0 + tx] = (1.0f - 4.0f * alpha) * tile[ty + 1][tx + 1] + alpha * ring;
}
extern "C" __global__ void heat_tiled(const float* u, float* v, float alpha, int h, int w) { tiled<true>(u, v, alpha, h, w, h - 1); }
extern "C" __global__ void heat_syncwarp(const float* u, float* v, float alpha, int h, int w) { tiled<false>(u, v, alpha, h, w, h - 1); }
extern "C" __global__ void heat_long_halo(const float* u, float* v, float alpha, int h, int w) { tiled<true>(u, v, alpha, h, w, h); }
