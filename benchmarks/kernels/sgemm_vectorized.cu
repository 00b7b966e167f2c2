// nvcc -ptx -arch=sm_80 sgemm_vectorized.cu -o sgemm_vectorized.ptx
// SGEMM with float4 accesses and a transposed A tile. Each of 256 threads owns 4 x 4 outputs. k is a multiple of 16.

constexpr int TILE = 64, DEPTH = 16;

extern "C" __global__ void sgemm_vectorized(const float* a, const float* b, float* c, int n, int k, float alpha, float beta) {
    __shared__ __align__(16) float a_tile[DEPTH][TILE], b_tile[DEPTH][TILE];
    unsigned t = threadIdx.x, x = t % 16 * 4, y = t / 16, a_row = t / 4, a_col = t % 4 * 4;
    a += blockIdx.y * TILE * k;
    b += blockIdx.x * TILE;
    c += blockIdx.y * TILE * n + blockIdx.x * TILE;
    float acc[4][4] = {};
#pragma unroll 1
    for (int base = 0; base < k; base += DEPTH) {
        float4 left = *reinterpret_cast<const float4*>(a + a_row * k + base + a_col);
        a_tile[a_col][a_row] = left.x;
        a_tile[a_col + 1][a_row] = left.y;
        a_tile[a_col + 2][a_row] = left.z;
        a_tile[a_col + 3][a_row] = left.w;
        *reinterpret_cast<float4*>(&b_tile[y][x]) = *reinterpret_cast<const float4*>(b + (base + y) * n + x);
        __syncthreads();
#pragma unroll 4
        for (int i = 0; i < DEPTH; ++i)
            for (int r = 0; r < 4; ++r)
                for (int s = 0; s < 4; ++s) acc[r][s] += a_tile[i][y * 4 + r] * b_tile[i][x + s];
        __syncthreads();
    }
    for (int r = 0; r < 4; ++r) {
        float4* out = reinterpret_cast<float4*>(c + (y * 4 + r) * n + x);
        float4 old = *out;
        *out = make_float4(alpha * acc[r][0] + beta * old.x, alpha * acc[r][1] + beta * old.y,
                           alpha * acc[r][2] + beta * old.z, alpha * acc[r][3] + beta * old.w);
    }
}
