// Summing an array in seven steps, each quicker than the last. Every kernel leaves one sum for each block.
// Steps 5 and 6 count on the lanes of a warp running in lockstep, which they have not since Volta.
#include <cstdio>
#include <vector>

constexpr int THREADS = 256;

// 1. Neighbours pair up, so every warp diverges.
__global__ void interleaved(const float *in, float *out) {
  __shared__ float partial[THREADS];
  unsigned me = threadIdx.x;
  partial[me] = in[blockIdx.x * THREADS + me];
  for (unsigned gap = 1; gap < THREADS; gap *= 2) {
    __syncthreads();
    if (me % (2 * gap) == 0) partial[me] += partial[me + gap];
  }
  if (me == 0) out[blockIdx.x] = partial[0];
}

// 2. The same pairs, given to the lowest threads.
__global__ void compacted(const float *in, float *out) {
  __shared__ float partial[THREADS];
  unsigned me = threadIdx.x;
  partial[me] = in[blockIdx.x * THREADS + me];
  for (unsigned gap = 1; gap < THREADS; gap *= 2) {
    __syncthreads();
    unsigned at = 2 * gap * me;
    if (at < THREADS) partial[at] += partial[at + gap];
  }
  if (me == 0) out[blockIdx.x] = partial[0];
}

// Folds the upper half onto the lower, until `rest` values are left.
__device__ void fold(float *partial, unsigned rest) {
  for (unsigned half = THREADS / 2; half >= rest; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
}

// 3. Halves in place of neighbours, which ends the bank conflicts.
__global__ void folded(const float *in, float *out) {
  __shared__ float partial[THREADS];
  partial[threadIdx.x] = in[blockIdx.x * THREADS + threadIdx.x];
  fold(partial, 1);
  if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
}

__device__ float load_two(const float *in) {
  unsigned at = 2 * blockIdx.x * THREADS + threadIdx.x;
  return in[at] + in[at + THREADS];
}

// 4. The first addition is done while loading.
__global__ void doubled(const float *in, float *out) {
  __shared__ float partial[THREADS];
  partial[threadIdx.x] = load_two(in);
  fold(partial, 1);
  if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
}

// 5. The last warp goes without barriers.
__global__ void last_warp(const float *in, float *out) {
  __shared__ float partial[THREADS];
  partial[threadIdx.x] = load_two(in);
  fold(partial, 64);
  __syncthreads();
  volatile float *mine = partial + threadIdx.x;
  if (threadIdx.x < 32)
    for (int half = 32; half; half /= 2) *mine = *mine + mine[half];
  if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
}

// 6. The block size is a template argument, so that every loop unrolls.
template <int SIZE> __global__ void unrolled(const float *in, float *out) {
  __shared__ volatile float partial[SIZE];
  unsigned me = threadIdx.x;
  partial[me] = load_two(in);
#pragma unroll
  for (int half = SIZE / 2; half; half /= 2) {
    if (half >= 32) __syncthreads();
    if (me < half || me < 32) partial[me] = partial[me] + partial[me + half];
  }
  if (me == 0) out[blockIdx.x] = partial[0];
}

// 7. The last warp uses shuffles, which need no lockstep.
__global__ void shuffled(const float *in, float *out) {
  __shared__ float partial[THREADS];
  partial[threadIdx.x] = load_two(in);
  fold(partial, 32);
  if (threadIdx.x >= 32) return;
  float total = partial[threadIdx.x];
  for (int half = 16; half; half /= 2) total += __shfl_down_sync(0xffffffff, total, half);
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}

int main() {
  std::vector<float> ones(2 * THREADS, 1.0f);
  float *in, *out, total;
  cudaMalloc(&in, ones.size() * sizeof(float));
  cudaMalloc(&out, sizeof(float));
  cudaMemcpy(in, ones.data(), ones.size() * sizeof(float), cudaMemcpyHostToDevice);
  unrolled<THREADS><<<1, THREADS>>>(in, out);
  cudaMemcpy(&total, out, sizeof(float), cudaMemcpyDeviceToHost);
  std::printf("%g\n", total);
}
