// Runs an algorithm of block.h on two groups at once, with a pair of vectors as its Real. An algorithm that mostly
// waits for square roots and divisions then has twice the work to wait with. Its blocks must have fixed sizes.
#pragma once
#include "tuner/lanes/cpu.h"

namespace tuner::lanes {

// The compiler's own vectors of this width would be compared a lane at a time.
template <class Vector>
struct Pair {
  // To other elements with the same bits, as a vector is.
  template <class Other>
  TUNER_LANES explicit operator Pair<Other>() const {
    return {Other(low), Other(high)};
  }

  TUNER_LANES Pair operator-() const { return {-low, -high}; }
  TUNER_LANES Pair operator~() const { return {~low, ~high}; }
  TUNER_LANES void operator+=(Pair other) { low += other.low, high += other.high; }
  TUNER_LANES void operator-=(Pair other) { low -= other.low, high -= other.high; }
  TUNER_LANES void operator*=(Pair other) { low *= other.low, high *= other.high; }
  ScalarOf<Vector> operator[](int) const;  // only ScalarOf asks for it

  Vector low, high;
};

template <class Vector>
Pair(Vector, Vector) -> Pair<Vector>;

#define TUNER_OF_PAIRS(op)                                           \
  template <class Vector>                                            \
  TUNER_LANES auto operator op(Pair<Vector> a, Pair<Vector> b) {     \
    return Pair{a.low op b.low, a.high op b.high};                   \
  }                                                                  \
  template <class Vector>                                            \
  TUNER_LANES auto operator op(Pair<Vector> a, ScalarOf<Vector> b) { \
    return Pair{a.low op b, a.high op b};                            \
  }                                                                  \
  template <class Vector>                                            \
  TUNER_LANES auto operator op(ScalarOf<Vector> a, Pair<Vector> b) { \
    return Pair{a op b.low, a op b.high};                            \
  }
TUNER_OF_PAIRS(+)
TUNER_OF_PAIRS(-)
TUNER_OF_PAIRS(*)
TUNER_OF_PAIRS(/)
TUNER_OF_PAIRS(&)
TUNER_OF_PAIRS(|)
TUNER_OF_PAIRS(<<)
TUNER_OF_PAIRS(>>)
TUNER_OF_PAIRS(<)
TUNER_OF_PAIRS(<=)
TUNER_OF_PAIRS(>)
TUNER_OF_PAIRS(==)
#undef TUNER_OF_PAIRS

// The other functions of vector.h take pairs as they are.
template <class Vector>
TUNER_LANES Pair<Vector> select(Pair<Mask<Vector>> mask, Pair<Vector> yes, Pair<Vector> no) {
  return {select(mask.low, yes.low, no.low), select(mask.high, yes.high, no.high)};
}

template <class Vector>
TUNER_LANES bool any(Pair<Vector> mask) {
  return any(mask.low | mask.high);
}

template <class Vector>
TUNER_LANES Pair<Vector> max(Pair<Vector> a, Pair<Vector> b) {
  return {max(a.low, b.low), max(a.high, b.high)};
}

template <class Vector>
TUNER_LANES Pair<Vector> min(Pair<Vector> a, Pair<Vector> b) {
  return {min(a.low, b.low), min(a.high, b.high)};
}

template <class Vector>
TUNER_LANES Pair<Vector> sqrt(Pair<Vector> value) {
  return {sqrt(value.low), sqrt(value.high)};
}

template <class Vector>
TUNER_LANES Pair<Vector> in_register(Pair<Vector> value) {
  return {in_register(value.low), in_register(value.high)};
}

template <class Scalar, int Lanes>
class TwoGroups {
  using Vector = simd::Vector<Lanes, Scalar>;

 public:
  using Real = Pair<Vector>;

  // If the batch ends within the first group, the second repeats it.
  TUNER_LANES TwoGroups(char* memory, int64_t first, int64_t batch)
      : has_high_(first + Lanes < batch), low_(memory, first, batch), high_(memory, first + has_high_ * Lanes, batch) {}

  template <int Rows, int Columns>
  TUNER_LANES Block<Real, Rows, Columns> block(Size<Rows>, Size<Columns>) {
    static_assert(Rows && Columns, "pairs are for blocks in registers");
    return {};
  }

  template <class Any>
  TUNER_LANES void load(const Matrices<const Scalar>& from, Any& to) {
    auto low = low_.block(to.rows, to.columns), high = high_.block(to.rows, to.columns);
    low_.load(from, low), high_.load(from, high);
    each_element(to, [&](int i, int j) { to(i, j) = {low(i, j), high(i, j)}; });
  }

  template <class Output, class Any>
  TUNER_LANES void store(const Output& to, const Any& from) {
    auto low = low_.block(from.rows, from.columns), high = high_.block(from.rows, from.columns);
    each_element(from, [&](int i, int j) { low(i, j) = from(i, j).low, high(i, j) = from(i, j).high; });
    low_.store(to, low);
    if (has_high_) high_.store(to, high);
  }

  template <class Visit>
  TUNER_LANES void each_matrix(Mask<Real> mask, Visit visit) const {
    low_.each_matrix(mask.low, visit);
    if (has_high_) high_.each_matrix(mask.high, visit);
  }

 private:
  const bool has_high_;
  Group<Scalar, Lanes> low_, high_;
};

template <class Algorithm, int Lanes, int Groups>
using OnGroups = std::conditional_t<Groups == 1, OnLanes<Algorithm, Lanes>,
                                    OnLanes<Algorithm, 2 * Lanes, TwoGroups<typename Algorithm::Scalar, Lanes>>>;

}  // namespace tuner::lanes
