// nvcc -ptx -arch=sm_80 sgemm_naive.cu -o sgemm_naive.ptx
// C = alpha * A * B + beta * C, row-major, where B is k x n. A block of 64 x 16 threads covers a 64 x 64 tile of C.

constexpr int TILE = 64;

extern "C" __global__ void sgemm_naive(const float* a, const float* b, float* c, int n, int k, float alpha, float beta) {
    int col = blockIdx.x * TILE + threadIdx.x;
    for (int r = threadIdx.y; r < TILE; r += blockDim.y) {
        int row = blockIdx.y * TILE + r;
        float acc = 0.0f;
        for (int i = 0; i < k; ++i) acc += a[row * k + i] * b[i * n + col];
        c[row * n + col] = alpha * acc + beta * c[row * n + col];
    }
}
