// nvcc -ptx -arch=sm_80 conv_direct.cu -o conv_direct.ptx
// An unpadded convolution of image[channels][height][width] with filters[count][channels][size][size].
// One block per filter, one thread per output pixel.

extern "C" __global__ void conv_direct(const float* image, const float* filters, float* out,
                                       int channels, int height, int width, int size, int stride) {
    const float* filter = filters + blockIdx.x * channels * size * size;
    const float* corner = image + (threadIdx.y * width + threadIdx.x) * stride;
    float acc = 0.0f;
    for (int c = 0; c < channels; ++c)
        for (int r = 0; r < size; ++r)
            for (int s = 0; s < size; ++s)
                acc += filter[(c * size + r) * size + s] * corner[(c * height + r) * width + s];
    out[(blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x] = acc;
}
