// nvcc -ptx -arch=sm_80 -lineinfo ref.cu -o ref.ptx && sed -i -E '/\.file/s|"[^"]*/|"|' ref.ptx

// The first thread adds up one element for each thread of the block.
extern "C" __global__ void sum(const float* x, float* total) {
    if (threadIdx.x != 0) return;
    float acc = 0.0f;
    for (int i = 0; i < blockDim.x; ++i) acc += x[i];
    *total = acc;
}
