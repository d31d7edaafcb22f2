// CUB's reductions and scans over a warp and a block, for a unit that starts with ordinary_cuda.h. As in CUB, a block's
// go through its TempStorage, so reusing that without a barrier is a race. Where CUB leaves a result undefined, as a
// reduction's is outside the first thread, it has all its bits set, which is NaN.
#pragma once
#include <functional>
#include <limits>

#define CUB_VERSION 300000

#define EMULATOR_BOUND(name, chosen)                                      \
  template <class = void>                                                 \
  struct name {                                                           \
    template <class A, class B>                                           \
    ::std::common_type_t<A, B> operator()(const A& a, const B& b) const { \
      return chosen;                                                      \
    }                                                                     \
  };

namespace cuda {
namespace std {
using ::std::bit_and, ::std::bit_or, ::std::bit_xor, ::std::multiplies, ::std::numeric_limits, ::std::plus;
}
EMULATOR_BOUND(maximum, a < b ? b : a)
EMULATOR_BOUND(minimum, b < a ? b : a)
}  // namespace cuda

namespace emulator {

template <class Value>
Value undefined_like(Value value) {
  return memset(static_cast<void*>(&value), 0xff, sizeof value), value;
}

// The threads that take part in one scan. The other operations are written in terms of `scan`, which returns what the
// threads before this one add up to, and sets `total`. The first thread gets an undefined value.
template <int Lanes>
struct LaneTeam {
  struct TempStorage {};
  explicit LaneTeam(TempStorage* = nullptr) {}

  static int rank() { return this_lane() % Lanes; }
  static constexpr int size() { return Lanes; }

  template <class Value>
  static Value of_lane(Value value, int source) {
    const int first = this_lane() - rank();
    uint64_t words[(sizeof value + 7) / 8] = {};
    memcpy(words, &value, sizeof value);
    for (uint64_t& word : words)
      word = shuffle_bits(Shuffle::kIndex, ~0u >> (kWarpSize - Lanes) << first, word, first + source, kWarpSize);
    return memcpy(static_cast<void*>(&value), words, sizeof value), value;
  }

  template <class Value, class Combine>
  static Value scan(Value value, Combine combine, Value& total, int valid = Lanes) {
    for (int step = 1; step < Lanes; step *= 2) {
      const Value earlier = of_lane(value, rank() < step ? rank() : rank() - step);
      if (rank() >= step && rank() < valid) value = combine(earlier, value);
    }
    total = of_lane(value, (valid < 1 ? 1 : valid < Lanes ? valid : Lanes) - 1);
    const Value before = of_lane(value, rank() ? rank() - 1 : 0);
    return rank() ? before : undefined_like(before);
  }
};

template <class Value, int Threads>
struct BlockTeam {
  static constexpr int kWarps = (Threads + kWarpSize - 1) / kWarpSize;
  struct TempStorage {
    alignas(Value) char totals[kWarps][sizeof(Value)];
  };
  TempStorage& storage;

  explicit BlockTeam(TempStorage* given = nullptr) : storage(given ? *given : own_storage()) {}

  static TempStorage& own_storage() {
    static auto& own = static_shared_variable<TempStorage>("CUB's own TempStorage");
    return own;
  }

  static int rank() { return this_rank; }
  static constexpr int size() { return Threads; }

  // With `only_first`, as in a reduction, no other thread reads the storage.
  template <class Combine>
  Value scan(Value value, Combine combine, Value& total, int valid = Threads, bool only_first = false) {
    if (volume(blockDim) != Threads) fail("uses a CUB class for %d threads in a block of another size", Threads);
    const int warp = rank() / kWarpSize;
    valid = valid < Threads ? valid : Threads;
    Value before = LaneTeam<kWarpSize>::scan(value, combine, total, valid - warp * kWarpSize);
    Value* const totals = reinterpret_cast<Value*>(storage.totals);
    if (this_lane() == 0) totals[warp] = total;
    __syncthreads();
    if (only_first && rank()) return before;
    total = totals[0];
    for (int other = 1; other * kWarpSize < valid; ++other) {
      if (other == warp) before = this_lane() ? Value(combine(total, before)) : total;
      total = combine(total, totals[other]);
    }
    return before;
  }
};

template <class Value, class Team>
struct Reduction {
  using TempStorage = typename Team::TempStorage;
  Team team;

  Reduction() = default;
  Reduction(TempStorage& storage) : team(&storage) {}

  template <class Combine>
  Value Reduce(Value value, Combine combine, int valid = Team::size()) {
    Value total = value;
    if constexpr (std::is_empty_v<TempStorage>) team.scan(value, combine, total, valid);
    else team.scan(value, combine, total, valid, true);
    return team.rank() ? undefined_like(total) : total;
  }
  template <int Items, class Combine>
  Value Reduce(const Value (&values)[Items], Combine combine) {
    Value own = values[0];
    for (int i = 1; i < Items; ++i) own = combine(own, values[i]);
    return Reduce(own, combine);
  }
  Value Sum(Value value, int valid = Team::size()) { return Reduce(value, std::plus<>(), valid); }
  template <int Items>
  Value Sum(const Value (&values)[Items]) {
    return Reduce(values, std::plus<>());
  }
  Value Max(Value value, int valid = Team::size()) { return Reduce(value, cuda::maximum<>(), valid); }
  Value Min(Value value, int valid = Team::size()) { return Reduce(value, cuda::minimum<>(), valid); }
};

// A thread's input and output are one value or an array. After them may come an initial value, the operator, and either
// a place for the total or a functor that the first warp calls with the total, and whose answer goes before everything.
template <class Value, class Team>
class Scan {
  template <class Other>
  static constexpr bool kIsFunctor = std::is_invocable_v<Other&, Value>;
  template <class Items>
  using Same = std::enable_if_t<true, Items>;  // so that only the output decides the type
  template <class Other>
  using IfOperator = std::enable_if_t<std::is_invocable_v<Other&, Value, Value>>;

  template <bool IsInclusive, class Items, class Combine, class... Last>
  void run(const Items& input, Items& output, const Value* initial, Combine combine, Last&... last) {
    constexpr int kCount = sizeof(Items) / sizeof(Value);
    const Value* const values = reinterpret_cast<const Value*>(&input);
    Value own = values[0], total = own, prefix = initial ? *initial : own;
    for (int i = 1; i < kCount; ++i) own = combine(own, values[i]);
    Value before = team_.scan(own, combine, total);
    (finish(last, total, prefix), ...);
    const bool has_prefix = initial || (kIsFunctor<Last> || ...);
    if (has_prefix) before = team_.rank() ? Value(combine(prefix, before)) : prefix;
    for (int i = 0; i < kCount; ++i) {
      const Value through = i || has_prefix || team_.rank() ? Value(combine(before, values[i])) : values[i];
      reinterpret_cast<Value*>(&output)[i] = IsInclusive ? through : before;
      before = through;
    }
  }

  template <class Last>
  void finish(Last& last, const Value& total, Value& prefix) {
    if constexpr (kIsFunctor<Last>) {
      static auto& shared = static_shared_variable<Value>("the prefix of a CUB scan");
      if (team_.rank() < kWarpSize) prefix = last(total);
      if (team_.rank() == 0) shared = prefix;
      __syncthreads();
      prefix = shared;
    } else {
      last = total;
    }
  }

  Team team_;

 public:
  using TempStorage = typename Team::TempStorage;

  Scan() = default;
  Scan(TempStorage& storage) : team_(&storage) {}

  template <class Items, class Combine, class... Last, class = IfOperator<Combine>>
  void InclusiveScan(const Same<Items>& input, Items& output, Combine combine, Last&... last) {
    run<true>(input, output, nullptr, combine, last...);
  }
  template <class Items, class Combine, class... Last, class = IfOperator<Combine>>
  void InclusiveScan(const Same<Items>& input, Items& output, Value initial, Combine combine, Last&... last) {
    run<true>(input, output, &initial, combine, last...);
  }
  template <class Items, class Combine, class... Last, class = IfOperator<Combine>>
  void ExclusiveScan(const Same<Items>& input, Items& output, Combine combine, Last&... last) {
    run<false>(input, output, nullptr, combine, last...);
  }
  template <class Items, class Combine, class... Last, class = IfOperator<Combine>>
  void ExclusiveScan(const Same<Items>& input, Items& output, Value initial, Combine combine, Last&... last) {
    run<false>(input, output, &initial, combine, last...);
  }
  template <class Items, class... Last>
  void InclusiveSum(const Same<Items>& input, Items& output, Last&... last) {
    run<true>(input, output, nullptr, std::plus<>(), last...);
  }
  template <class Items, class... Last>
  void ExclusiveSum(const Same<Items>& input, Items& output, Last&... last) {
    const Value zero{};
    run<false>(input, output, &zero, std::plus<>(), last...);
  }
  Value Broadcast(Value value, unsigned lane) { return Team::of_lane(value, lane); }
};

}  // namespace emulator

namespace cub {

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

template <class Value, int Lanes = warpSize>
using WarpReduce = emulator::Reduction<Value, emulator::LaneTeam<Lanes>>;
template <class Value, int Lanes = warpSize>
using WarpScan = emulator::Scan<Value, emulator::LaneTeam<Lanes>>;
template <class Value, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1>
using BlockReduce = emulator::Reduction<Value, emulator::BlockTeam<Value, X * Y * Z>>;
template <class Value, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1>
using BlockScan = emulator::Scan<Value, emulator::BlockTeam<Value, X * Y * Z>>;

// CUDA 13 has these three only under the names that they stand for.
using Sum = std::plus<>;
using Max = cuda::maximum<>;
using Min = cuda::minimum<>;

template <class Key, class Value>
struct KeyValuePair {
  Key key;
  Value value;

  KeyValuePair() = default;
  KeyValuePair(const Key& key, const Value& value) : key(key), value(value) {}
};

// Of equal values, the one with the smaller key wins.
struct ArgMax {
  template <class Pair>
  Pair operator()(const Pair& a, const Pair& b) const {
    return b.value > a.value || (a.value == b.value && b.key < a.key) ? b : a;
  }
};

struct ArgMin {
  template <class Pair>
  Pair operator()(const Pair& a, const Pair& b) const {
    return b.value < a.value || (a.value == b.value && b.key < a.key) ? b : a;
  }
};

}  // namespace cub
