// Files often have a function that calls cuBLAS, for comparison. These declarations let it compile. Nothing defines
// them, so the build fails only if the entry can reach one.
#pragma once
#include "cuda_bf16.h"
#include "cuda_fp16.h"

using cublasHandle_t = struct cublasContext*;
using cublasLtHandle_t = struct cublasLtContext*;
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_TF32_TENSOR_OP_MATH };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DEFAULT_TENSOR_OP };
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F,
  CUBLAS_COMPUTE_32F,
  CUBLAS_COMPUTE_32F_FAST_16F,
  CUBLAS_COMPUTE_32F_FAST_16BF,
  CUBLAS_COMPUTE_32F_FAST_TF32,
  CUBLAS_COMPUTE_64F
};
enum cudaDataType { CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F };
using cudaDataType_t = cudaDataType;

__attribute__((visibility("hidden"))) cublasStatus_t cublasCreate(...), cublasDestroy(...), cublasLtCreate(...),
    cublasLtDestroy(...), cublasSetStream(...), cublasSetMathMode(...), cublasHgemm(...), cublasSgemm(...),
    cublasDgemm(...), cublasGemmEx(...), cublasSgemmStridedBatched(...), cublasGemmStridedBatchedEx(...),
    cublasSgemv(...), cublasSaxpy(...), cublasSdot(...);
