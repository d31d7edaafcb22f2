// `dataflow`: left-looking. Blocks stay, take tiles by ticket, and poll for the tiles that theirs need.
//
// Tickets go column by column, the diagonal tiles of all matrices first. A tile needs only tiles with lower
// tickets, and a block takes a ticket only once it runs. So the lowest unfinished tile can always go on,
// however few blocks the GPU has room for, and the launch need not be cooperative.
//
// After the tiles on the chain, the rest of a column goes matrix by matrix. Tiles that multiply by the same row of
// operands then run together, and find it in the L2 cache however large the batch is.
//
// In the merged order, a diagonal tile needs nothing from the column just left of it, and that column's first tile
// needs it. So it comes one column early, and the first has a ticket of its own before all others.
#pragma once
#include "merged.cuh"

namespace cholesky {

// Thread 0's value, for the whole block. Between two calls there must be another barrier.
template <class Update, class Fetch>
__device__ __forceinline__ uint32_t from_first_thread(Fetch fetch) {
  if (threadIdx.x == 0) Update::shared().mailbox = fetch();
  __syncthreads();
  return Update::shared().mailbox;
}

// A row's tiles finish from left to right, so one counter to a row says which are there.
// The merged order has a second counter to a row, after all the first ones.
template <class Update>
struct ByCounters {
  uint32_t* counters;

  __device__ __forceinline__ int finished(int i, int j, int k) const {
    return from_first_thread<Update>([&] {
      const uint32_t of_j = cuda::acquire_above(counters + j, k);
      return i == j ? of_j : lesser(of_j, cuda::acquire_above(counters + i, k));
    });
  }

  __device__ __forceinline__ void finish(int i) const {
    __syncthreads();  // the whole block has written what the release covers
    if (threadIdx.x == 0) cuda::release_increment(counters + i);
  }
};

template <class Tiles>
struct Flow {
  Tiles tiles;
  uint32_t *tickets, *counters;
};

template <class Tiles, class Update, int Blocks>
__global__ void __launch_bounds__(Update::kThreads, Blocks) dataflow_kernel(const Flow<Tiles> flow) {
  const int batch = flow.tiles.problem.batch, down = flow.tiles.layout.down;
  constexpr int kOnTheChain = 1 + Update::kMerged;  // of a column's tiles
  Update update;
  update.open();
  int j = 0, first = 0;  // a column, and the number of its diagonal tile
#pragma unroll 1
  while (true) {
    const uint32_t ticket = from_first_thread<Update>([&] { return atomicAdd(flow.tickets, 1u); });
    __syncthreads();  // the mailbox is free again
    int number = ticket / batch - Update::kMerged, matrix = ticket % batch;
    if (ticket / batch >= static_cast<uint32_t>(flow.tiles.layout.tiles() + Update::kMerged)) break;
    for (; number - first >= down - j; ++j) first += down - j;
    if (const int first_rest = first + kOnTheChain; number >= first_rest) {
      const unsigned in_rest = (number - first_rest) * batch + matrix, tiles = down - j - kOnTheChain;
      matrix = in_rest / tiles, number = first_rest + in_rest % tiles;
    }
    Place at{j + number - first, j};
    if (Update::kMerged && number <= first) at = number < 0 ? Place{0, 0} : Place{j + 1, j + 1};
    if (at.column == flow.tiles.layout.across) continue;
    const ByCounters<Update> order{flow.counters + int64_t{matrix} * down * (1 + Update::kMerged)};
    flow.tiles.run(update, order, matrix, at.row, at.column);
  }
  update.close();
}

template <int Rank, int Blocks, class Update, class ExtraSteps = NoExtraSteps>
struct Dataflow : cuda::Family {
  using T = typename Update::Scalar;
  using InOrder = LeftLooking<Rank, Update, ExtraSteps>;
  using Tiles = std::conditional_t<Update::kMerged, MergedOrder<Rank, InOrder, Update>, InOrder>;
  using Layout = typename Tiles::Layout;

  static bool supports(const int64_t* dims) {
    return Problem<T>::fits(dims) &&
           dims[0] <= cuda::kMostBlocks / (Layout::of(dims[1], dims[1]).tiles() + Update::kMerged);
  }

  static int64_t workspace(const int64_t* dims, int) { return bytes(dims[0], Layout::of(dims[1], dims[1])); }
  static int run(const tuner::Call& call) { return launch(call, Problem<T>::of(call), call.dims[1], {}, false); }

 protected:
  static int64_t bytes(int64_t batch, Layout layout) { return counter_bytes(batch, layout) + batch * layout.bytes(); }

  // Factors the first `columns` columns. With `sharing`, half of the SMs are left to another stream.
  static int launch(const tuner::Call& call, const Problem<T>& problem, int columns, const ExtraSteps& extra_steps,
                    bool sharing) {
    const Layout layout = Layout::of(problem.size, columns);
    const int64_t cleared = counter_bytes(problem.batch, layout);
    uint32_t* const tickets = static_cast<uint32_t*>(call.workspace);
    const Tiles tiles{InOrder{problem, layout, static_cast<char*>(call.workspace) + cleared, extra_steps}};
    cuda::Launcher launcher(dataflow_kernel<Tiles, Update, Blocks>, Update::kThreads, sizeof(typename Update::Shared),
                            call.stream);
    launcher.clear(tickets, cleared);
    const int64_t room = sharing ? ceil_div(launcher.capacity(1), 2) : launcher.capacity(Blocks);
    return launcher(lesser(room, problem.batch * layout.tiles()), {tiles, tickets, tickets + kLine / 4});
  }

 private:
  static constexpr int kLine = 128;  // the tickets have a cache line to themselves

  static int64_t counter_bytes(int64_t batch, Layout layout) {
    return kLine + tuner::round_up(4 * batch * layout.down * (1 + Update::kMerged), kLine);
  }
};

}  // namespace cholesky
