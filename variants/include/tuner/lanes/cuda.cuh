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
  // Loads of a thread, so that a 3 × 3 matrix takes one round. More would crowd the matrix out of the registers.
  static constexpr int kInFlight = 9;

  TUNER_LANES static int lane() { return threadIdx.x % cuda::kWarp; }

  // The lane's place in a group's matrices, each of which is a run of lines. A step passes a warp's worth of elements.
  struct Cursor {
    TUNER_LANES Cursor(int lines, int length)
        : lines(lines),
          length(length),
          matrix(lane() / length / lines),
          line(lane() / length % lines),
          place(lane() % length) {}

    // Whether an element's offset is simply its `number`, which spares three products of 64 bits.
    template <class Element>
    TUNER_LANES bool is_dense(Matrix<Element> first, int64_t stride) const {
      return stride == lines * length && (lines == 1 || first.row_stride == length) &&
             (length == 1 || first.column_stride == 1);
    }

    TUNER_LANES void step() {
      number += cuda::kWarp;
      place += cuda::kWarp % length, line += cuda::kWarp / length % lines, matrix += cuda::kWarp / length / lines;
      if (place >= length) place -= length, ++line;
      if (line >= lines) line -= lines, ++matrix;
    }

    int lines, length, matrix, line, place, number = lane();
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
    const bool by_rows = to.columns > 1 && from.first.column_stride < from.first.row_stride;
    const Matrix<const Element> lines = by_rows ? from[first_] : from[first_].transposed();
    const Cursor start = by_rows ? Cursor(to.rows, to.columns) : Cursor(to.columns, to.rows);
    const Matrix<Scalar> block{to.at, 1, to.pitch}, copy = by_rows ? block : block.transposed();
    if (count_ == cuda::kWarp && start.is_dense(lines, from.stride))
      read_each(start, copy, [&](const Cursor& at) { return lines.data[at.number]; });
    else
      read_each(start, copy, [&](const Cursor& at) {
        return lines.at(at.line, at.place)[lesser(at.matrix, count_ - 1) * from.stride];
      });
  }

  template <class Fetch>
  TUNER_LANES void read_each(Cursor at, Matrix<Scalar> copy, Fetch fetch) const {
    const int of_line = copy.row_stride * kSpacing, of_place = copy.column_stride * kSpacing;
    __syncwarp();  // every lane has finished with what this memory held
    TUNER_KEEP_LOOP
    for (int left = at.lines * at.length; left > 0; left -= kInFlight) {
      Scalar values[kInFlight];
      int places[kInFlight];
#pragma unroll
      for (int e = 0; e < kInFlight; ++e, at.step()) {
        values[e] = e < left ? Scalar(fetch(at)) : Scalar{0};
        places[e] = at.line * of_line + at.place * of_place + at.matrix - lane();
      }
#pragma unroll
      for (int e = 0; e < kInFlight; ++e)
        if (e < left) copy.data[places[e]] = values[e];
    }
    __syncwarp();
  }

  template <class Element>
  TUNER_LANES void write(const Matrices<Element>& to, const InMemory& from) const {
    const Matrix<Element> lines = to[first_].transposed();
    Cursor at(from.columns, from.rows);
    const auto write_each = [&](auto place) {
      TUNER_KEEP_LOOP
      for (; at.matrix < count_; at.step()) *place() = (&from(at.place, at.line))[at.matrix - lane()];
    };
    __syncwarp();
    if (at.is_dense(lines, to.stride)) write_each([&] { return lines.data + at.number; });
    else write_each([&] { return lines.at(at.line, at.place) + at.matrix * to.stride; });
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

// Without the 1, ptxas may spill to fit more blocks than the shared memory has room for.
template <class Algorithm, int MostWarps>
__global__ void __launch_bounds__(MostWarps* cuda::kWarp, 1) thread_kernel(Batch<Algorithm> batch) {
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
