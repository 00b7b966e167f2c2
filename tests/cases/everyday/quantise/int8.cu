// nvcc -ptx -arch=sm_80 int8.cu -o int8.ptx
extern "C" __global__ void round_then_clamp(const float* x, signed char* q, float scale, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) q[i] = (signed char)fminf(fmaxf(rintf(x[i] / scale), -127.0f), 127.0f);
}

template <bool TiesToEven>
__device__ signed char quantise(float v) {
    v = fmaxf(fminf(v, 127.0f), -127.0f);
    return TiesToEven ? __float2int_rn(v) : (int)roundf(v);
}

template <bool TiesToEven>
__device__ void quantise4(const float4* x, char4* q, float scale, int n) {
    float inv = 1.0f / scale;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float4 v = x[i];
        q[i] = make_char4(quantise<TiesToEven>(v.x * inv), quantise<TiesToEven>(v.y * inv),
                          quantise<TiesToEven>(v.z * inv), quantise<TiesToEven>(v.w * inv));
    }
}
extern "C" __global__ void clamp_then_round(const float4* x, char4* q, float scale, int n) { quantise4<true>(x, q, scale, n); }
extern "C" __global__ void ties_away(const float4* x, char4* q, float scale, int n) { quantise4<false>(x, q, scale, n); }
