// CUB and wmma. Each kernel asserts what NVIDIA documents, and counts the threads that finish.
#include <assert.h>
#include <cuda_bf16.h>
#include <mma.h>

#include <cub/cub.cuh>
#include <cuda/functional>

using namespace nvcuda;

// It is associative and does not commute, so the order of the threads shows.
struct Compose {
  __device__ int2 operator()(int2 f, int2 g) const { return make_int2(f.x * g.x % 1009, (f.y * g.x + g.y) % 1009); }
};

__device__ int2 composed(int first, int last) {
  int2 all = make_int2(1, 0);
  for (int i = first; i < last; ++i) all = Compose()(all, make_int2(i + 2, i));
  return all;
}

__device__ bool same(int2 a, int2 b) { return a.x == b.x && a.y == b.y; }

struct Running {
  int sum;
  __device__ int operator()(int total) { return (sum += total) - total; }
};

__global__ void block_reductions(int* done) {  // 35 × 2 threads
  using Ints = cub::BlockReduce<int, 35, cub::BLOCK_REDUCE_WARP_REDUCTIONS, 2>;
  using Maps = cub::BlockReduce<int2, 35, cub::BLOCK_REDUCE_RAKING, 2>;
  using Pairs = cub::BlockReduce<cub::KeyValuePair<int, float>, 35, cub::BLOCK_REDUCE_RAKING, 2>;
  __shared__ Ints::TempStorage ints[4];
  __shared__ Maps::TempStorage maps;
  const int t = threadIdx.y * 35 + threadIdx.x;
  int two[2] = {t, 1};
  const int sum = Ints(ints[0]).Sum(t), part = Ints(ints[1]).Sum(t, 40), both = Ints(ints[2]).Sum(two);
  const int most = Ints(ints[3]).Reduce(t % 50, cuda::maximum<>());
  const int2 all = Maps(maps).Reduce(make_int2(t + 2, t), Compose());
  const auto best = Pairs().Reduce({t, float(t % 9)}, cub::ArgMax());
  if (t == 0) assert(sum == 2415 && part == 780 && both == 2485 && most == 49 && best.key == 8);
  if (t == 0) assert(same(all, composed(0, 70)));
  atomicAdd(done, 1);
}

__global__ void block_scans(int* done) {  // 70 threads
  using Ints = cub::BlockScan<int, 70>;
  using Maps = cub::BlockScan<int2, 70>;
  __shared__ Ints::TempStorage ints;
  __shared__ Maps::TempStorage maps;
  const int t = threadIdx.x;
  int before, total, items[3] = {1, 2, 3};
  Ints(ints).ExclusiveSum(t, before, total);
  assert(before == t * (t - 1) / 2 && total == 2415);
  __syncthreads();
  Ints(ints).InclusiveSum(items, items);
  assert(items[0] == 6 * t + 1 && items[2] == 6 * t + 6);
  Running running{5};
  for (int tile = 0; tile < 2; ++tile) {
    __syncthreads();
    Ints(ints).ExclusiveSum(1, before, running);
    assert(before == 5 + 70 * tile + t);
  }
  int2 map = make_int2(t + 2, t), through, all;
  Maps(maps).InclusiveScan(map, through, Compose(), all);
  assert(same(through, composed(0, t + 1)) && same(all, composed(0, 70)));
  __syncthreads();
  Maps(maps).ExclusiveScan(map, map, make_int2(1, 0), Compose());
  assert(same(map, composed(0, t)));
  atomicAdd(done, 1);
}

__global__ void warps(int* done) {  // 64 threads
  __shared__ cub::WarpReduce<int, 8>::TempStorage eights[8];
  __shared__ cub::WarpScan<int2>::TempStorage maps[2];
  __shared__ cub::WarpScan<int, 16>::TempStorage halves[4];
  const int t = threadIdx.x;
  const int sum = cub::WarpReduce<int, 8>(eights[t / 8]).Sum(t, 3);
  if (t % 8 == 0) assert(sum == 3 * t + 3);
  int2 through;
  cub::WarpScan<int2>(maps[t / 32]).InclusiveScan(make_int2(t + 2, t), through, Compose());
  assert(same(through, composed(t / 32 * 32, t + 1)));
  int before, total;
  cub::WarpScan<int, 16>(halves[t / 16]).ExclusiveSum(2, before, total);
  assert(before == t % 16 * 2 && total == 32);
  atomicAdd(done, 1);
}

// A is stored by columns and B by rows, both with a stride of 32. The result is stored by columns.
template <int M, int N, int K, class Type, class Stored, class Sum>
__device__ void multiply() {
  __shared__ __align__(32) Stored a[K * 32], b[K * 32];
  __shared__ __align__(32) Sum c[N * 32];
  for (int i = threadIdx.x; i < K * 32; i += 32) a[i] = Stored(float(i % 7)), b[i] = Stored(float(i % 5));
  __syncwarp();
  wmma::fragment<wmma::matrix_a, M, N, K, Type, wmma::col_major> left;
  wmma::fragment<wmma::matrix_b, M, N, K, Type, wmma::row_major> right;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> sums;
  wmma::fill_fragment(sums, Sum(1.0f));
  wmma::load_matrix_sync(left, a, 32), wmma::load_matrix_sync(right, b, 32);
  wmma::mma_sync(sums, left, right, sums);
  for (int i = 0; i < sums.num_elements; ++i) sums.x[i] = sums.x[i] + sums.x[i];
  wmma::store_matrix_sync(c, sums, 32, wmma::mem_col_major);
  __syncwarp();
  for (int i = threadIdx.x; i < M * N; i += 32) {
    int expected = 1;
    for (int k = 0; k < K; ++k) expected += (k * 32 + i % M) % 7 * ((k * 32 + i / M) % 5);
    assert(float(c[i / M * 32 + i % M]) == 2 * expected);
  }
}

__global__ void products(int* done) {  // 32 threads
  multiply<16, 16, 16, half, half, half>();
  multiply<32, 8, 16, __nv_bfloat16, __nv_bfloat16, float>();
  multiply<8, 32, 16, signed char, signed char, int>();
  multiply<16, 16, 8, wmma::precision::tf32, float, float>();
  multiply<8, 8, 4, double, double, double>();
  atomicAdd(done, 1);
}

// The rest are wrong.

__global__ void reuses_storage(int* done) {
  __shared__ cub::BlockReduce<int, 64>::TempStorage storage;
  for (int i = 0; i < 2; ++i) *done = cub::BlockReduce<int, 64>(storage).Sum(i + 1);
}

__global__ void reads_in_every_thread(int* done) {
  const int sum = cub::BlockReduce<int, 64>().Sum(1);
  assert(sum == 64);
}

__global__ void has_another_size(int* done) { *done = cub::BlockReduce<int, 128>().Sum(1); }

__global__ void has_a_ragged_stride(int* done) {
  __shared__ half a[16 * 18];
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> tile;
  wmma::load_matrix_sync(tile, a, 18);
}

__global__ void leaves_lanes_out(int* done) {
  __shared__ half a[16 * 16];
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> tile;
  if (threadIdx.x % 32 < 16) wmma::load_matrix_sync(tile, a, 16);
}
