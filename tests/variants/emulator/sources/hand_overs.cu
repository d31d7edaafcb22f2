// Threads pass shared memory to each other with no barrier of the block. A kernel that takes `right` has a race without
// it.
#include "tuner/cuda/descriptors.cuh"
#include "tuner/cuda/tcgen05.cuh"

using namespace tuner::cuda;

struct Shared {
  int words[4096];
  Arrival full;
  uint32_t tensor_address;
};

__device__ Shared& opened() {
  Shared& shared = shared_memory<Shared>();
  for (int i = threadIdx.x; i < 4096; i += blockDim.x) shared.words[i] = 0;
  if (threadIdx.x == 0) shared.full.init();
  __syncthreads();
  return shared;
}

// Lane 0 of one warp arrives for all its lanes, and lane 0 of another waits for all of its own.
__device__ void through_an_mbarrier(int* out, bool writers_meet, bool readers_meet) {
  Shared& shared = opened();
  const int lane = threadIdx.x % 32;
  if (threadIdx.x < 32) {
    shared.words[lane] = 7;
    if (writers_meet) __syncwarp();
    if (lane == 0) shared.full.arrive_expecting(0);
  } else {
    if (lane == 0) shared.full.wait(0);
    if (readers_meet) __syncwarp();
    out[lane] = shared.words[lane];
  }
}

__global__ void writers_meet(int* out, const int* in, int right) { through_an_mbarrier(out, right, true); }
__global__ void readers_meet(int* out, const int* in, int right) { through_an_mbarrier(out, true, right); }

__global__ void writes_before_it_releases(int* out, const int* in, int right) {
  Shared& shared = opened();
  uint32_t* const counter = reinterpret_cast<uint32_t*>(out + 32);
  if (threadIdx.x == 0) {
    if (right) shared.words[0] = 7;
    release_increment(counter);
    if (!right) shared.words[0] = 7;
  } else if (threadIdx.x >= 32) {
    acquire_above(counter, 0);
    out[threadIdx.x % 32] = shared.words[0];
  }
}

__global__ void all_wait_for_a_bulk_copy(int* out, const int* in, int right) {
  Shared& shared = opened();
  if (threadIdx.x == 0) shared.full.arrive_expecting(128), copy_bulk(shared.words, in, 128, shared.full);
  if (right || threadIdx.x != 40) shared.full.wait(0);
  out[threadIdx.x % 32] = shared.words[threadIdx.x % 32];
}

__global__ void waits_for_its_own_copy(int* out, const int* in, int right) {
  Shared& shared = opened();
  if (threadIdx.x >= 8) return;
  copy_async(shared.words + 4 * threadIdx.x, in + 4 * threadIdx.x), commit_copies();
  if (right) wait_for_copies<0>();
  for (int i = 4 * threadIdx.x; i < 4 * threadIdx.x + 4; ++i) out[i] = shared.words[i];
  wait_for_copies<0>();
}

__global__ void waits_for_tcgen05(int* out, const int* in, int right) {
  Shared& shared = opened();
  if (threadIdx.x < 32) allocate_tensor_memory(&shared.tensor_address, 64);
  __syncthreads();
  const uint64_t operand = tcgen05_operand(shared_address(shared.words));
  if (threadIdx.x == 0)
    tcgen05_tf32(shared.tensor_address, operand, operand, tcgen05_tf32_product(64, 64), false),
        tcgen05_commit(shared.full);
  __syncthreads();
  if (threadIdx.x == 40 && !right) shared.words[0] = 7;
  shared.full.wait(0);
  if (threadIdx.x == 40) shared.words[0] = 7;
  __syncthreads();
  out[threadIdx.x % 32] = shared.words[0];
  if (threadIdx.x < 32) free_tensor_memory(shared.tensor_address, 64);
}

__global__ void meets_before_ldmatrix(int* out, const int* in, int right) {
  Shared& shared = opened();
  shared.words[threadIdx.x] = shared.words[64 + threadIdx.x] = 7;
  if (right) __syncthreads();
  uint32_t words[4];
  load_matrices(words, shared.words + threadIdx.x % 32 * 4);
  out[threadIdx.x % 32] = words[0];
}

// The rest are races only by the letter of CUDA's rules.

__global__ void shuffles(int* out, const int* in) {
  Shared& shared = opened();
  shared.words[threadIdx.x] = 7;
  const int partner = __shfl_xor_sync(~0u, threadIdx.x, 1);
  out[threadIdx.x % 32] = shared.words[partner];
}

__global__ void lets_any_write_win(int* out, const int* in) {
  Shared& shared = opened();
  shared.words[0] = 7 + 8 * threadIdx.x;
  __syncthreads();
  out[threadIdx.x % 32] = shared.words[0] % 8;
}

__global__ void writes_what_is_there(int* out, const int* in) {
  Shared& shared = opened();
  out[threadIdx.x % 32] = 7 + shared.words[0];
  if (threadIdx.x == 0) shared.words[0] = in[0] - 7;
}

__global__ void fences(int* out, const int* in) {
  Shared& shared = opened();
  if (threadIdx.x == 0) shared.words[0] = 7, __threadfence_block(), atomicExch(shared.words + 1, 1);
  while (!atomicOr(shared.words + 1, 0)) {
  }
  out[threadIdx.x % 32] = shared.words[0];
}
