// A product of halves on the tensor cores. Each warp makes one tile, and B is stored by columns.
#include <cuda_fp16.h>
#include <mma.h>
using namespace nvcuda;

__global__ void product(float* C, const half* A, const half* B, const float* bias, int M, int N, int K) {
    const int row = blockIdx.y * 16, column = (blockIdx.x * WARPS + threadIdx.x / 32) * 16;
    if (column >= N) return;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    if (bias) wmma::load_matrix_sync(c, bias + row * N + column, N, wmma::mem_row_major);
    else wmma::fill_fragment(c, 0.0f);
    for (int k = 0; k < K; k += 16) {
        wmma::load_matrix_sync(a, A + row * K + k, K);
        wmma::load_matrix_sync(b, B + column * K + k, K);
        wmma::mma_sync(c, a, b, c);
    }
    wmma::store_matrix_sync(C + row * N + column, c, N, wmma::mem_row_major);
}
