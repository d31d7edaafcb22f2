// The norm of a vector in two launches, in the manner of llm.c: a host launcher that takes the block size, partial sums
// in scratch memory, CUB, a macro that exits on an error, and a comparison with cuBLAS that the launcher never calls.
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>

#include <cub/cub.cuh>

#define cudaCheck(call) if (cudaError_t error = call) { puts(cudaGetErrorString(error)); exit(EXIT_FAILURE); }

__global__ void sum_squares(float* partials, const float* x, int n) {
    __shared__ float warps[32];
    __shared__ cub::WarpReduce<float>::TempStorage storage[32];
    const int i = blockIdx.x * blockDim.x + threadIdx.x, warp = threadIdx.x / 32;
    const float square = i < n ? x[i] * x[i] : 0.0f;
    const float sum = cub::WarpReduce<float>(storage[warp]).Sum(square);
    if (threadIdx.x % 32 == 0) warps[warp] = sum;
    __syncthreads();
    if (threadIdx.x > 0) return;
    float total = 0;
    for (int w = 0; w < blockDim.x / 32; w++) total += warps[w];
    partials[blockIdx.x] = total;
}

__global__ void finish(float* norm, const float* partials, int count) {
    using BlockReduce = cub::BlockReduce<float, BLOCK_THREADS>;
    __shared__ typename BlockReduce::TempStorage storage;
    float sum = 0;
    for (int i = threadIdx.x; i < count; i += BLOCK_THREADS) sum += partials[i];
    sum = BlockReduce(storage).Sum(sum);
    if (threadIdx.x == 0) *norm = sqrtf(sum);
}

void global_norm(float* norm, float* partials, const float* x, int n, const int block_size) {
    const int blocks = (n + block_size - 1) / block_size;
    sum_squares<<<blocks, block_size>>>(partials, x, n);
    cudaCheck(cudaGetLastError());
    finish<<<1, BLOCK_THREADS>>>(norm, partials, blocks);
    cudaCheck(cudaGetLastError());
}

void squared_norm_by_cublas(cublasHandle_t handle, float* result, const float* x, int n) {
    cublasSdot(handle, n, x, 1, x, 1, result);
}
