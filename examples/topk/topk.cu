// nvcc -ptx -arch=sm_80 -lineinfo topk.cu -o topk.ptx && sed -i -E '/^\s*\.file/s|"[^"]*/|"|' topk.ptx
// The K largest values of each row, in descending order. Data steers every loop, so these can be tested but not proved.

constexpr int K = 4;

// A heap sort of the whole row, by one thread.
extern "C" __global__ void by_sorting(const float* x, float* y, int n) {
    extern __shared__ float heap[];
    for (int i = 0; i < n; ++i) {
        float value = x[blockIdx.x * n + i];
        int at = i;
        for (; at > 0 && heap[(at - 1) / 2] < value; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
        heap[at] = value;
    }
    for (int k = 0; k < K; ++k) {
        y[blockIdx.x * K + k] = heap[0];
        float value = heap[--n];
        int at = 0;
        for (int child = 1; child < n; at = child, child = 2 * at + 1) {
            child += child + 1 < n && heap[child + 1] > heap[child];
            if (heap[child] <= value) break;
            heap[at] = heap[child];
        }
        heap[at] = value;
    }
}

// Each thread counts the values that come before its own.
template <bool BREAKS_TIES>
__device__ void rank(const float* x, float* y, int n) {
    const float* row = x + blockIdx.x * n;
    int me = threadIdx.x, before = 0;
    for (int j = 0; j < n; ++j) before += row[j] > row[me] || (BREAKS_TIES && row[j] == row[me] && j < me);
    if (before < K) y[blockIdx.x * K + before] = row[me];
}

extern "C" __global__ void by_ranking(const float* x, float* y, int n) { rank<true>(x, y, n); }

// The planted bug: equal values get the same rank, which leaves the next place empty.
extern "C" __global__ void by_ranking_without_ties(const float* x, float* y, int n) { rank<false>(x, y, n); }
