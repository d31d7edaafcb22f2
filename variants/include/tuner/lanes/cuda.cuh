// Runs an algorithm of block.h with a thread to a matrix. A warp is a group. It moves its matrices between global and
// shared memory in address order, and never waits for another warp.
#pragma once
#include "tuner/cuda/teams.cuh"
#include "tuner/lanes/scalar.cuh"
// This needs the functions of Reals.
#include "tuner/lanes/block.h"

namespace tuner::lanes {

template <class Scalar>
class Warp : public GroupBase<Warp<Scalar>, Scalar> {
  using Base = GroupBase<Warp, Scalar>;
  using typename Base::InMemory;
  friend Base;

 public:
  TUNER_LANES Warp(Scalar* memory, int64_t first, int count) : Base(memory + lane()), first_(first), count_(count) {}

  template <class Visit>
  TUNER_LANES void each_matrix(bool mask, Visit visit) const {
    if (mask && lane() < count_) visit(first_ + lane());
  }

 private:
  static constexpr int kInFlight = 8;  // loads of a thread

  TUNER_LANES static int lane() { return threadIdx.x % cuda::kWarp; }

  // The lane's place in a group's matrices, each of which is a run of lines. A step passes a warp's worth of elements.
  struct Cursor {
    TUNER_LANES Cursor(int lines, int length)
        : lines(lines),
          length(length),
          matrix(lane() / length / lines),
          line(lane() / length % lines),
          place(lane() % length) {}

    TUNER_LANES void step() {
      place += cuda::kWarp % length, line += cuda::kWarp / length % lines, matrix += cuda::kWarp / length / lines;
      if (place >= length) place -= length, ++line;
      if (line >= lines) line -= lines, ++matrix;
    }

    int lines, length, matrix, line, place;
  };

  template <class Element, class Any>
  TUNER_LANES bool read_directly(const Matrices<const Element>&, Any&) const {
    return false;
  }

  template <class Element, class Any>
  TUNER_LANES bool write_directly(const Matrices<Element>&, const Any&) const {
    return false;
  }

  template <class Element>
  TUNER_LANES void read(const Matrices<const Element>& from, const InMemory& to) const {
    if (to.columns > 1 && from.first.column_stride < from.first.row_stride)
      read_lines(from[first_], from.stride, Cursor(to.rows, to.columns), to.at, 1, to.pitch);
    else read_lines(from[first_].transposed(), from.stride, Cursor(to.columns, to.rows), to.at, to.pitch, 1);
  }

  // The rows of `from` are the lines. The last two arguments are the strides of the copy.
  template <class Element>
  TUNER_LANES void read_lines(Matrix<const Element> from, int64_t stride, Cursor at, Scalar* own, int of_line,
                              int of_place) const {
    __syncwarp();  // every lane has finished with what this memory held
    TUNER_KEEP_LOOP
    for (int left = at.lines * at.length; left > 0; left -= kInFlight) {
      Element values[kInFlight];
      int places[kInFlight];
#pragma unroll
      for (int e = 0; e < kInFlight; ++e, at.step()) {
        values[e] = e < left ? from.at(at.line, at.place)[lesser(at.matrix, count_ - 1) * stride] : Element{0};
        places[e] = (at.line * of_line + at.place * of_place) * kSpacing + at.matrix - lane();
      }
#pragma unroll
      for (int e = 0; e < kInFlight; ++e)
        if (e < left) own[places[e]] = values[e];
    }
    __syncwarp();
  }

  template <class Element>
  TUNER_LANES void write(const Matrices<Element>& to, const InMemory& from) const {
    const Matrix<Element> first = to[first_];
    __syncwarp();
    TUNER_KEEP_LOOP
    for (Cursor at(from.columns, from.rows); at.matrix < count_; at.step())
      first.at(at.place, at.line)[at.matrix * to.stride] = (&from(at.place, at.line))[at.matrix - lane()];
    __syncwarp();  // a lane may now change its own numbers
  }

  const int64_t first_;
  const int count_;
};

template <class Algorithm>
struct Batch {
  Algorithm algorithm;
  int64_t matrices;
  int scalars_of_warp;
};

template <class Algorithm, int MostWarps>
__global__ void __launch_bounds__(MostWarps* cuda::kWarp) thread_kernel(Batch<Algorithm> batch) {
  using Scalar = typename Algorithm::Scalar;
  const int warp = cuda::warp_index();
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + warp * cuda::kWarp;
  if (first >= batch.matrices) return;
  Warp<Scalar> group(&cuda::shared_memory<Scalar>() + warp * batch.scalars_of_warp, first,
                     lesser(batch.matrices - first, cuda::kWarp));
  batch.algorithm(group);
}

template <class Algorithm, int MostWarps = 4>
struct OnThreads : cuda::Family {
  static bool supports(const int64_t* dims) {
    return dims[0] >= 1 && dims[0] <= cuda::kMostBlocks && Algorithm::supports(dims) &&
           bytes_of_warp(dims) <= cuda::kMostShared;
  }

  static int run(const Call& call) {
    const size_t bytes = bytes_of_warp(call.dims);
    const int warps = cuda::problems_per_block(MostWarps * cuda::kWarp, cuda::kWarp, bytes);
    cuda::Launcher launcher(thread_kernel<Algorithm, MostWarps>, warps * cuda::kWarp, warps * bytes, call.stream);
    return launcher(ceil_div(call.dims[0], warps * cuda::kWarp),
                    {Algorithm(call), call.dims[0], int(bytes / sizeof(typename Algorithm::Scalar))});
  }

 private:
  static size_t bytes_of_warp(const int64_t* dims) {
    return Algorithm::elements(dims) * kSpacing * sizeof(typename Algorithm::Scalar);
  }
};

}  // namespace tuner::lanes
