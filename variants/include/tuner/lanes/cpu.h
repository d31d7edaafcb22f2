// Runs an algorithm of block.h with a matrix to each lane of a SIMD vector, and shares the groups among threads.
#pragma once
#include "tuner/lanes/transposes.h"
// This needs the functions of Reals.
#include "tuner/lanes/block.h"

namespace tuner::lanes {

template <class Scalar, int Lanes>
class Group : public GroupBase<Group<Scalar, Lanes>, simd::Vector<Lanes, Scalar>> {
  using Vector = simd::Vector<Lanes, Scalar>;
  using Base = GroupBase<Group, Vector>;
  using typename Base::InMemory;
  friend Base;

 public:
  TUNER_INLINE Group(char* memory, int64_t first, int count)
      : Base(reinterpret_cast<Vector*>(memory)), first_(first), count_(count) {}

 private:
  static constexpr int kMostInRegisters = 25;  // elements of a block that is transposed as one list

  // Converts between Scalars and int32_t. The compiler makes one instruction of it.
  template <class To, class From>
  TUNER_INLINE static void copy_lanes(To* to, const From* from) {
#pragma omp simd simdlen(Lanes)
    for (int lane = 0; lane < Lanes; ++lane) to[lane] = To(from[lane]);
  }

  template <class Element>
  TUNER_INLINE static Vector load_vector(const Element* from) {
    if constexpr (std::is_same_v<Element, Scalar>) return simd::load<Lanes>(from);
    Scalar lanes[Lanes];
    copy_lanes(lanes, from);
    return simd::load<Lanes>(lanes);
  }

  template <class Element>
  TUNER_INLINE static void store_vector(Element* to, Vector value) {
    if constexpr (std::is_same_v<Element, Scalar>) return simd::store(to, value);
    Scalar lanes[Lanes];
    simd::store(lanes, value);
    copy_lanes(to, lanes);
  }

  // Whether the group's matrices are whole, adjacent and column-major.
  template <class Element>
  TUNER_INLINE bool is_list(int64_t stride, Matrix<Element> first, int rows, int columns) const {
    return count_ == Lanes && stride == rows * columns && (rows == 1 || first.row_stride == 1) &&
           (columns == 1 || first.column_stride == rows);
  }

  template <class Element, int Rows, int Columns>
  TUNER_INLINE bool read_directly(const Matrices<const Element>& from, Block<Vector, Rows, Columns>& to) const {
    if constexpr (Rows * Columns > kMostInRegisters) {
      return false;
    } else {
      const bool by_rows = Rows > 1 && Columns > 1 && is_list(from.stride, from.first.transposed(), Columns, Rows);
      if (!by_rows && !is_list(from.stride, from.first, Rows, Columns)) return false;
      Vector list[Rows * Columns];
      Size<Rows * Columns>().each([&](int v) { list[v] = load_vector(from[first_].data + v * Lanes); });
      to_lanes(list);
      if (by_rows) each_element(to, [&](int i, int j) { to(i, j) = list[i * Columns + j]; });
      else each_element(to, [&](int i, int j) { to(i, j) = list[j * Rows + i]; });
      return true;
    }
  }

  template <class Element, int Rows, int Columns>
  TUNER_INLINE bool write_directly(const Matrices<Element>& to, Block<Vector, Rows, Columns> from) const {
    if constexpr (Rows * Columns > kMostInRegisters) {
      return false;
    } else {
      if (!is_list(to.stride, to.first, Rows, Columns)) return false;
      from_lanes(from.at);
      Size<Rows * Columns>().each([&](int v) { store_vector(to[first_].data + v * Lanes, from.at[v]); });
      return true;
    }
  }

  template <class Element>
  TUNER_INLINE void read(const Matrices<const Element>& from, const InMemory& to) const {
    const Matrix<Vector> copy{to.at, 1, to.pitch};
    if (to.columns > 1 && (to.rows == 1 || from.first.row_stride != 1))
      read_lines(from[first_], from.stride, count_, to.rows, to.columns, copy);
    else read_lines(from[first_].transposed(), from.stride, count_, to.columns, to.rows, copy.transposed());
  }

  // The rows of `from` are the lines. Lines that follow each other in memory are read as one run.
  template <class Element>
  TUNER_WHOLE static void read_lines(Matrix<const Element> from, int64_t stride, int count, int64_t lines,
                                     int64_t length, Matrix<Vector> to) {
    const Element* matrices[Lanes];
    for (int lane = 0; lane < Lanes; ++lane) matrices[lane] = from.data + lesser(lane, count - 1) * stride;
    const int64_t joined = from.row_stride == length ? lines : 1, run = joined * length;
    if constexpr (std::is_same_v<Element, Scalar>) {
      if (from.column_stride == 1 && run >= 4) {
        for (int64_t line = 0; line < lines; line += joined) {
          Vector *place = to.at(line, 0), four[4];
          int64_t left = length, at = line * from.row_stride;
          const int64_t end = at + run, to_next_line = to.row_stride - length * to.column_stride;
          const auto put = [&](Vector value) {
            *place = value, place += to.column_stride;
            if (--left == 0) left = length, place += to_next_line;
          };
          for (; at + 4 <= end; at += 4) {
            simd::load_transposed<Lanes>(four, [&](int lane) { return matrices[lane] + at; });
            Size<4>().each([&](int e) { put(four[e]); });
          }
          if (at == end) continue;
          simd::load_transposed<Lanes>(four, [&](int lane) { return matrices[lane] + end - 4; });
          Size<4>().each(at + 4 - end, 4, [&](int e) { put(four[e]); });
        }
        return;
      }
    }
    for (int64_t line = 0; line < lines; ++line)
      for (int64_t e = 0; e < length; ++e)
        for (int lane = 0; lane < Lanes; ++lane)
          (*to.at(line, e))[lane] = matrices[lane][line * from.row_stride + e * from.column_stride];
  }

  template <class Element>
  TUNER_INLINE void write(const Matrices<Element>& to, const InMemory& from) const {
    write_lines(to[first_], to.stride, count_, from);
  }

  template <class Element>
  TUNER_WHOLE static void write_lines(Matrix<Element> to, int64_t stride, int count, InMemory from) {
    if constexpr (std::is_same_v<Element, Scalar>) {
      scatter<Lanes>(from.at, from.columns, from.rows, from.pitch, to.column_stride,
                     [&](int lane) { return to.data + lesser(lane, count - 1) * stride; });
    } else {
      for (int lane = 0; lane < count; ++lane)
        each_element(from, [&](int i, int j) { to.at(i, j)[lane * stride] = from(i, j)[lane]; });
    }
  }

  const int64_t first_;
  const int count_;
};

template <class Algorithm, int Lanes>
class OnLanes : public CpuFamily {
  using Scalar = typename Algorithm::Scalar;

 public:
  static bool supports(const int64_t* dims) { return dims[0] >= 1 && Algorithm::supports(dims); }

  static int64_t workspace(const int64_t* dims, int threads) { return job(dims).workspace(threads); }

  static int run(const Call& call) {
    const Algorithm algorithm(call);
    job(call.dims).run(call, [&](Team& team) {
      team.each_problem([&](int64_t group) { run_group(algorithm, team.own_memory(), group * Lanes, call.dims[0]); });
    });
    return kOk;
  }

 private:
  static Job job(const int64_t* dims) {
    const int64_t elements = Algorithm::elements(dims);
    Job job = lanes::job<Lanes>(dims[0], elements, elements * Lanes * sizeof(Scalar));
    job.flops += dims[0] * Algorithm::flops(dims);
    job.may_use_stack = true;
    return job;
  }

  TUNER_WHOLE static void run_group(const Algorithm& algorithm, char* memory, int64_t first, int64_t batch) {
    Group<Scalar, Lanes> group(memory, first, lesser(batch - first, Lanes));
    algorithm(group);
  }
};

}  // namespace tuner::lanes
