// `warp`: the algorithms of ../lanes/, with a team of 8 or 32 adjacent threads to a matrix in shared memory. The
// members share out the columns of a reflection and the rows of a rotation. A block is one warp, whose teams keep in
// step, so that they issue their instructions together.
#pragma once
#include "tuner/cuda/launch.cuh"
#include "tuner/lanes/scalar.cuh"
// These need the functions of Reals.
#include "tuner/lanes/block.h"
#include "spectral/lanes/eigh.h"
#include "spectral/lanes/qr.h"
#include "spectral/lanes/svd.h"

namespace spectral::small {

namespace cuda = tuner::cuda;

// An odd pitch puts both a row and a column in different banks.
constexpr int pitch_in_shared(int rows) { return rows | 1; }

template <class Real, int Rows, int Columns>
struct SharedBlock {
  static constexpr bool kIsFixed = false;

  TUNER_LANES Real& operator()(int i, int j = 0) const { return at[j * pitch + i]; }

  Size<Rows> rows;
  Size<Columns> columns;
  Real* at;
  int pitch;
};

// `Alone` explains the members. Each that writes has a barrier on both sides, so any member may read anything between.
template <int Members>
struct Together {
  static constexpr int kMembers = Members, kTeams = cuda::kWarp / Members, kNoted = 2;

  static constexpr int64_t room(int64_t rows, int64_t columns) { return pitch_in_shared(rows) * columns; }
  TUNER_LANES static int member() { return threadIdx.x % Members; }

  template <class Count, class Visit>
  TUNER_LANES static void share(Count, int first, int last, Visit visit) {
    __syncwarp();
    TUNER_KEEP_LOOP
    for (int i = first + member(); i < last; i += Members) visit(i);
    __syncwarp();
  }

  template <class Visit>
  TUNER_LANES static void once(Visit visit) {
    __syncwarp();
    if (member() == 0) visit();
    __syncwarp();
  }

  template <class Visit>
  TUNER_LANES static Span agree(Visit visit) {
    Span span{};
    once([&] { span = visit(); });
    return {__shfl_sync(cuda::kAllLanes, span.first, 0, Members), __shfl_sync(cuda::kAllLanes, span.last, 0, Members)};
  }

  TUNER_LANES static bool any_team(bool holds) { return kTeams == 1 ? holds : __any_sync(cuda::kAllLanes, holds); }

  // Both threads of a pair combine the same two numbers, so all end with the same bits.
  template <class Real, class Combine>
  TUNER_LANES static Real reduce(Real value, Combine combine) {
#pragma unroll
    for (int distance = Members / 2; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(cuda::kAllLanes, value, distance));
    return value;
  }

  // The first member notes a sweep's rotations. Each member then takes its own rows through all of them.
  template <class Any>
  struct Basis {
    using Real = RealOf<Any>;

    template <class Group>
    TUNER_LANES Basis(Group& group, Any& vectors, bool is_wanted)
        : vectors(vectors), noted(group.block(vectors.columns, Size<kNoted>())), is_wanted(is_wanted) {}

    TUNER_LANES void turn(int j, const Rotation<Real>& by) { noted(j, 0) = by.c, noted(j, 1) = by.s; }

    TUNER_LANES void end_sweep(Span span) {
      if (!is_wanted) return;
      share(vectors.rows, 0, vectors.rows, [&](int i) {
        Real carried = vectors(i, span.first);
#pragma unroll 4
        for (int j = span.first; j < span.last; ++j) {
          Real next = vectors(i, j + 1);
          Rotation<Real>{noted(j, 0), noted(j, 1)}.turn(carried, next);
          vectors(i, j) = carried, carried = next;
        }
        vectors(i, span.last) = carried;
      });
    }

    TUNER_LANES void finish() {}

    const Any vectors;
    const SharedBlock<Real, 0, kNoted> noted;
    const bool is_wanted;
  };
};

// A group of tuner/lanes/block.h that has one matrix. A team past the end of the batch repeats the last, and stores
// nothing.
template <class Scalar, class Team>
class OneMatrix {
 public:
  using Real = Scalar;

  TUNER_LANES OneMatrix(Scalar* memory, int64_t matrix, int64_t batch)
      : free_(memory), matrix_(tuner::lesser(matrix, batch - 1)), is_in_batch_(matrix < batch) {}

  template <int Rows, int Columns>
  TUNER_LANES SharedBlock<Real, Rows, Columns> block(Size<Rows> rows, Size<Columns> columns) {
    Real* const own = free_;
    free_ += Team::room(rows, columns);
    return {rows, columns, own, pitch_in_shared(rows)};
  }

  template <class Any>
  TUNER_LANES void load(const Matrices<const Scalar>& from, const Any& to) const {
    copy(from[matrix_], to, [](const Scalar& outside, Scalar& inside) { inside = outside; });
  }

  template <class Any>
  TUNER_LANES void store(const Matrices<Scalar>& to, const Any& from) const {
    copy(to[matrix_], from, [&](Scalar& outside, const Scalar& inside) {
      if (is_in_batch_) outside = inside;
    });
  }

  template <class Any>
  TUNER_LANES void store(Scalar* to, const Any& from) const {
    store(batch_like(Matrix<Scalar>{to, 1, from.rows}, from.rows * from.columns), from);
  }

  template <class Visit>
  TUNER_LANES void each_matrix(bool is_chosen, Visit visit) const {
    if (is_chosen && is_in_batch_ && Team::member() == 0) visit(matrix_);
  }

 private:
  // Adjacent members take elements that are adjacent in global memory.
  template <class Element, class Any, class Move>
  TUNER_LANES static void copy(Matrix<Element> matrix, const Any& block, Move move) {
    const bool by_rows = matrix.column_stride < matrix.row_stride;
    const unsigned length = by_rows ? int{block.columns} : int{block.rows}, count = block.rows * block.columns;
    __syncwarp();
#pragma unroll 4
    for (unsigned e = Team::member(); e < count; e += Team::kMembers) {
      const int i = by_rows ? e / length : e % length, j = by_rows ? e % length : e / length;
      move(*matrix.at(i, j), block(i, j));
    }
    __syncwarp();
  }

  Real* free_;
  const int64_t matrix_;
  const bool is_in_batch_;
};

template <class Algorithm>
struct TeamBatch {
  Algorithm algorithm;
  int scalars_of_team;
};

// Without the second bound, ptxas would spill to make room for more blocks than shared memory allows.
template <class Algorithm, class Team>
__global__ void __launch_bounds__(cuda::kWarp, 1) warp_kernel(const TeamBatch<Algorithm> batch) {
  using Scalar = typename Algorithm::Scalar;
  const int team = threadIdx.x / Team::kMembers;
  OneMatrix<Scalar, Team> group(&cuda::shared_memory<Scalar>() + team * batch.scalars_of_team,
                                int64_t{blockIdx.x} * Team::kTeams + team, batch.algorithm.problem.batch);
  batch.algorithm(group);
}

template <template <class, int, class> class Of, class Scalar, int Members>
class OnTeams : public cuda::Family {
  using Team = Together<Members>;
  using Algorithm = Of<Scalar, 0, Team>;

 public:
  static bool supports(const int64_t* dims) {
    return dims[0] >= 1 && dims[0] <= cuda::kMostBlocks && Algorithm::supports(dims) &&
           shared_bytes(dims) <= cuda::kMostShared;
  }

  static int run(const tuner::Call& call) {
    cuda::Launcher launcher(warp_kernel<Algorithm, Team>, cuda::kWarp, shared_bytes(call.dims), call.stream);
    return launcher(tuner::ceil_div(call.dims[0], Team::kTeams),
                    {Algorithm(call), int(Algorithm::elements(call.dims))});
  }

 private:
  static size_t shared_bytes(const int64_t* dims) { return Team::kTeams * Algorithm::elements(dims) * sizeof(Scalar); }
};

}  // namespace spectral::small
