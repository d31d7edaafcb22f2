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
  TUNER_LANES Group(char* memory, int64_t first, int64_t batch)
      : Base(reinterpret_cast<Vector*>(memory)), first_(first), batch_(batch), count_(lesser(batch - first, Lanes)) {}

  template <class Visit>
  TUNER_LANES void each_matrix(Mask<Vector> mask, Visit visit) const {
    if (!any(mask)) return;
    for (int lane = 0; lane < count_; ++lane)
      if (mask[lane]) visit(first_ + lane);
  }

 private:
  static constexpr int kMostInRegisters = 25;  // elements of a block that is transposed as one list

  // int32_t go through the masked loads and stores of floats.
  static constexpr int kWords = Lanes < 4 ? 4 : Lanes;
  using Words = simd::FirstLanes<kWords, float>;

  // Converts between Scalars and int32_t. The compiler makes one instruction of it.
  template <class To, class From>
  TUNER_LANES static void copy_lanes(To* to, const From* from) {
#pragma omp simd simdlen(Lanes)
    for (int lane = 0; lane < Lanes; ++lane) to[lane] = To(from[lane]);
  }

  template <class Element>
  TUNER_LANES static Vector load_vector(const Element* from) {
    if constexpr (std::is_same_v<Element, Scalar>) return simd::load<Lanes>(from);
    Scalar lanes[Lanes];
    copy_lanes(lanes, from);
    return simd::load<Lanes>(lanes);
  }

  template <class Element>
  TUNER_LANES static void store_vector(Element* to, Vector value) {
    if constexpr (std::is_same_v<Element, Scalar>) return simd::store(to, value);
    Scalar lanes[Lanes];
    simd::store(lanes, value);
    copy_lanes(to, lanes);
  }

  // Starts to fetch the same place in the next group, so that the wait passes during the arithmetic. Where groups are
  // so small that it would be needed too soon, it reaches further.
  template <class Element>
  TUNER_LANES static void fetch_ahead(const Element* place, int64_t stride) {
    constexpr int64_t kNearest = 2048;
    const int64_t bytes = stride * Lanes * sizeof(Element);
    prefetch<kIntoL2>(reinterpret_cast<uintptr_t>(place) + (bytes < kNearest ? kNearest : bytes));
  }

  template <class Element>
  TUNER_LANES void prepare(const Matrices<Element>& output) const {
    if (first_ == 0) ask_for_huge_pages(output.first.data, (batch_ - 1) * output.stride * sizeof(Element));
  }

  // Whether the group's matrices fit in the registers, and lie row after row with no gap.
  template <int Rows, int Columns, class Element>
  TUNER_LANES bool is_list(Matrix<Element> first, int64_t stride) const {
    return Rows * Columns <= kMostInRegisters && count_ == Lanes && stride == Rows * Columns &&
           (Columns == 1 || first.column_stride == 1) && (Rows == 1 || first.row_stride == Columns);
  }

  template <class Element, int Rows, int Columns>
  TUNER_LANES bool read_directly(const Matrices<const Element>& from, Block<Vector, Rows, Columns>& to) const {
    const bool by_rows = Rows > 1 && Columns > 1 && is_list<Rows, Columns>(from.first, from.stride);
    if (!by_rows && !is_list<Columns, Rows>(from.first.transposed(), from.stride)) return false;
    if constexpr (Rows * Columns <= kMostInRegisters) {
      Vector list[Rows * Columns];
      const Element* const start = from[first_].data;
      Size<Rows * Columns>().each([&](int v) {
        list[v] = load_vector(start + v * Lanes);
        fetch_ahead(start + v * Lanes, Rows * Columns);
      });
      to_lanes(list);
      if (by_rows) each_element(to, [&](int i, int j) { to(i, j) = list[i * Columns + j]; });
      else each_element(to, [&](int i, int j) { to(i, j) = list[j * Rows + i]; });
    }
    return true;
  }

  template <class Element, int Rows, int Columns>
  TUNER_LANES bool write_directly(const Matrices<Element>& to, const Block<Vector, Rows, Columns>& from) const {
    const bool by_rows = Rows > 1 && Columns > 1 && is_list<Rows, Columns>(to.first, to.stride);
    if (!by_rows && !is_list<Columns, Rows>(to.first.transposed(), to.stride)) return false;
    if constexpr (Rows * Columns <= kMostInRegisters) {
      Vector list[Rows * Columns];
      if (by_rows) each_element(from, [&](int i, int j) { list[i * Columns + j] = from(i, j); });
      else each_element(from, [&](int i, int j) { list[j * Rows + i] = from(i, j); });
      from_lanes(list);
      prepare(to);
      Element* const start = to[first_].data;
      Size<Rows * Columns>().each([&](int v) {
        store_vector(start + v * Lanes, list[v]);
        fetch_ahead(start + v * Lanes, Rows * Columns);
      });
    }
    return true;
  }

  // The first `count` numbers at an address. Zeros fill the rest.
  template <class Element>
  TUNER_LANES static Vector load_some(const Element* from, int64_t count) {
    if constexpr (std::is_same_v<Element, Scalar>) {
      return simd::FirstLanes<Lanes, Scalar>(count).load(from);
    } else {
      const auto bits = Words(count).load(reinterpret_cast<const float*>(from));
      return load_vector(reinterpret_cast<const Element*>(&bits));
    }
  }

  template <class Element>
  TUNER_LANES static void store_some(Element* to, int64_t count, Vector value) {
    if constexpr (std::is_same_v<Element, Scalar>) {
      simd::FirstLanes<Lanes, Scalar>(count).store(to, value);
    } else {
      simd::Vector<kWords, float> bits = {};
      store_vector(reinterpret_cast<Element*>(&bits), value);
      Words(count).store(reinterpret_cast<float*>(to), bits);
    }
  }

  // A group's matrices, whose rows lie along memory, and the block that holds them.
  template <class Element>
  struct Lines {
    Matrix<Element> first;
    int64_t stride, lines, length;
    Matrix<Vector> block;
  };

  // Calls visit(offset, count, next) for each run of up to Lanes adjacent numbers of a matrix. next() gives their
  // places in the block, one after another. A run goes on from one line to the next if no gap parts them.
  template <class Element, class Visit>
  TUNER_LANES static void each_run(const Lines<Element>& all, Visit visit) {
    const int64_t length = all.length, joined = all.first.row_stride == length ? all.lines : 1;
    const int64_t step = all.block.column_stride, to_next_line = all.block.row_stride - length * step;
    int64_t place = 0, left = length;
    const auto next = [&]() TUNER_INLINE_LAMBDA {
      Vector* const own = all.block.data + place;
      place += step;
      if (--left == 0) left = length, place += to_next_line;
      return own;
    };
    for (int64_t line = 0; line < all.lines; line += joined) {
      int64_t at = line * all.first.row_stride;
      const int64_t end = at + joined * length;
      for (; at + Lanes <= end; at += Lanes) visit(at, Size<Lanes>(), next);
      if (at < end) visit(at, end - at, next);
    }
  }

  template <class Element>
  TUNER_LANES Lines<Element> lines_of(const Matrices<Element>& all, const InMemory& held) const {
    const Matrix<Vector> block{held.at, 1, held.pitch};
    if (all.first.column_stride == 1 && (held.rows == 1 || all.first.row_stride != 1))
      return {all[first_], all.stride, held.rows, held.columns, block};
    return {all[first_].transposed(), all.stride, held.columns, held.rows, block.transposed()};
  }

  template <class Element>
  TUNER_LANES void read(const Matrices<const Element>& from, const InMemory& to) const {
    read_lines(lines_of(from, to), count_);
  }

  template <class Element>
  TUNER_WHOLE static void read_lines(const Lines<const Element> from, int matrices) {
    const auto start = [&](int lane) { return lesser(lane, matrices - 1) * from.stride; };
    if (from.first.column_stride != 1 && from.length > 1) {
      for (int lane = 0; lane < Lanes; ++lane)
        for (int64_t line = 0; line < from.lines; ++line)
          for (int64_t e = 0; e < from.length; ++e)
            (*from.block.at(line, e))[lane] = from.first.at(line, e)[start(lane)];
      return;
    }
    each_run(from, [&](int64_t at, auto count, auto next) TUNER_INLINE_LAMBDA {
      Vector square[Lanes];
      Size<Lanes>().each([&](int lane) {
        const Element* const run = from.first.data + at + start(lane);
        fetch_ahead(run, from.stride);
        square[lane] = is_whole(count) ? load_vector(run) : load_some(run, count);
      });
      transpose(square);
      Size<Lanes>().each(0, count, [&](int e) { *next() = square[e]; });
    });
  }

  template <class Element>
  TUNER_LANES void write(const Matrices<Element>& to, const InMemory& from) const {
    prepare(to);
    write_lines(lines_of(to, from), count_);
  }

  template <class Element>
  TUNER_WHOLE static void write_lines(const Lines<Element> to, int matrices) {
    each_run(to, [&](int64_t at, auto count, auto next) TUNER_INLINE_LAMBDA {
      Vector square[Lanes];
      Size<Lanes>().each([&](int e) { square[e] = e < count ? *next() : Vector{}; });
      transpose(square);
      Size<Lanes>().each(0, matrices, [&](int lane) {
        Element* const run = to.first.data + at + lane * to.stride;
        fetch_ahead(run, to.stride);
        is_whole(count) ? store_vector(run, square[lane]) : store_some(run, count, square[lane]);
      });
    });
  }

  template <class Count>
  static constexpr bool is_whole(Count) {
    return std::is_same_v<Count, Size<Lanes>>;
  }

  const int64_t first_, batch_;
  const int count_;
};

// A group takes Lanes matrices. It may be of another kind, such as that of pairs.h.
template <class Algorithm, int Lanes, class AnyGroup = Group<typename Algorithm::Scalar, Lanes>>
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
    AnyGroup group(memory, first, batch);
    algorithm(group);
  }
};

}  // namespace tuner::lanes
