// The row swaps of a group, in which each lane has its own pivots.
#pragma once

namespace lu::on_lanes {

namespace lanes = tuner::lanes;
using lanes::Block;
using lanes::Size;

constexpr int kLargest = 128;  // n

// A bit for each whole number from `first` to `first` + 63 that some lane holds.
template <class Real>
TUNER_LANES uint64_t set_of(Real numbers, int first) {
  using Scalar = lanes::ScalarOf<Real>;
  constexpr int kLanes = sizeof(Real) / sizeof(Scalar);
  Scalar each[kLanes];
  memcpy(each, &numbers, sizeof numbers);
  uint64_t set = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint64_t bit = uint32_t(int(each[lane]) - first);
    set |= uint64_t{bit < 64} << bit % 64;
  }
  return set;
}

// Step k swaps row k with another, its *partner*. The lanes' partners are visited one by one, under a mask.
template <class Real, int N>
class Swaps {
  static constexpr bool kListsPartners = lanes::kIsSimd && !N;

 public:
  static constexpr int kColumns = 1 + lanes::kIsSimd;  // of n elements each, in the group's memory

  // `can_go_up` is whether a partner may lie above its step's row, as it never does in a factorisation.
  template <class Group>
  TUNER_LANES Swaps(Group& group, Size<N> n, bool can_go_up)
      : partners(group.block(n, Size<1>())),
        lists_(kListsPartners ? group.block(n, Size<1>()) : partners),
        can_go_up_(can_go_up) {}

  TUNER_LANES void set(int k, Real partner) {
    partners(k) = partner;
    if constexpr (kListsPartners) {
      for (int word = 0; word * 64 < partners.rows; ++word)
        list(k)[word] = set_of(partner, word * 64) & ~(uint64_t{k / 64 == word} << k % 64);
    }
  }

  // Takes step k in `width` columns of x, from column j.
  template <int Width, class Any>
  TUNER_LANES void apply(int k, Any& x, Size<Width> width, int j) const {
    const Real partner = partners(k);
    Real old[Width], found[Width];
    width.each([&](int c) { old[c] = found[c] = x(k, j + c); });
    const auto exchange = [&](int i) {
      const auto is_partner = partner == lanes::filled<Real>(i);
      width.each([&](int c) {
        const Real other = x(i, j + c);
        found[c] = lanes::select(is_partner, other, found[c]);
        x(i, j + c) = lanes::select(is_partner, old[c], other);
      });
    };
    if constexpr (N) {
      if (can_go_up_) x.rows.each(0, k, exchange);
      x.rows.each(k + 1, N, exchange);
    } else if constexpr (kListsPartners) {
      for (int word = 0; word * 64 < x.rows; ++word)
        for (uint64_t rows = list(k)[word]; rows; rows &= rows - 1) exchange(word * 64 + __builtin_ctzll(rows));
    } else {
      exchange(int(partner));
    }
    width.each([&](int c) { x(k, j + c) = found[c]; });
  }

  Block<Real, N, 1> partners;  // from 0

 private:
  // A bit for each row that is step k's partner in some lane. There are no more of them than lanes, and none for a
  // group that needs no swap.
  TUNER_LANES uint64_t* list(int k) const {
    static_assert(kLargest <= 8 * sizeof(Real), "a list takes the place of one Real");
    return reinterpret_cast<uint64_t*>(&lists_(k));
  }

  Block<Real, N, 1> lists_;
  const bool can_go_up_;
};

}  // namespace lu::on_lanes
