// Applies the operations of the narrow floating types to whole arrays. Row i of `out` holds operation i.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#define EACH(i, count) for (int i = threadIdx.x; i < count; i += blockDim.x)

template <class Short>
__device__ void compute(Short* out, const Short* a, const Short* b, const Short* c, int count) {
  EACH(i, count) {
    const Short results[] = {a[i] + b[i],        __hsub(a[i], b[i]), a[i] * b[i],
                             __hdiv(a[i], b[i]), hsqrt(a[i]),        __hfma(a[i], b[i], c[i])};
    for (int row = 0; row < 6; ++row) out[row * count + i] = results[row];
  }
}

__global__ void compute_float16(half* out, const half* a, const half* b, const half* c, int count) {
  compute(out, a, b, c, count);
}
__global__ void compute_bfloat16(nv_bfloat16* out, const nv_bfloat16* a, const nv_bfloat16* b, const nv_bfloat16* c,
                                 int count) {
  compute(out, a, b, c, count);
}

__global__ void narrow_float16(half* out, const float* x, int count) {
  EACH(i, count) {
    out[i] = x[i], out[count + i] = __float2half_rz(x[i]);
    out[2 * count + i] = __float2half_rd(x[i]), out[3 * count + i] = __float2half_ru(x[i]);
  }
}

__global__ void narrow_bfloat16(nv_bfloat16* out, const float* x, int count) {
  EACH(i, count) {
    out[i] = x[i], out[count + i] = __float2bfloat16_rz(x[i]);
    out[2 * count + i] = __float2bfloat16_rd(x[i]), out[3 * count + i] = __float2bfloat16_ru(x[i]);
  }
}

__global__ void narrow_float8_e4m3fn(unsigned char* out, const float* x, int count) {
  EACH(i, count) out[i] = __nv_fp8_e4m3(x[i]).__x, out[count + i] = __nv_cvt_float_to_fp8(x[i], __NV_NOSAT, __NV_E4M3);
}

__global__ void narrow_float8_e5m2(unsigned char* out, const float* x, int count) {
  EACH(i, count) out[i] = __nv_fp8_e5m2(x[i]).__x, out[count + i] = __nv_cvt_float_to_fp8(x[i], __NV_NOSAT, __NV_E5M2);
}

__global__ void widen_float16(float* out, const half* x, int count) { EACH(i, count) out[i] = x[i]; }
__global__ void widen_bfloat16(float* out, const nv_bfloat16* x, int count) { EACH(i, count) out[i] = x[i]; }
__global__ void widen_float8_e4m3fn(float* out, const __nv_fp8_e4m3* x, int count) {
  EACH(i, count) out[i] = float(x[i]);
}
__global__ void widen_float8_e5m2(float* out, const __nv_fp8_e5m2* x, int count) {
  EACH(i, count) out[i] = float(x[i]);
}
