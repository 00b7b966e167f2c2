// What a compiler might emit for a transposition: TILE is the schedule's choice, and 1 means no tiling.
template <int TILE> __global__ void transpose(const float *x, float *y, int n) {
  __shared__ float tile[TILE][TILE + 1];
  int row = blockIdx.y * TILE, column = blockIdx.x * TILE, down = threadIdx.y, across = threadIdx.x;
  if (row + down < n && column + across < n) tile[down][across] = x[(row + down) * n + column + across];
  __syncthreads();
  if (column + down < n && row + across < n) y[(column + down) * n + row + across] = tile[across][down];
}
