// Which element of a tensor-core operand each register of each lane holds, and where a descriptor points.
#pragma once
#include <stdint.h>

namespace emulator {

struct Element {
  int row, column;
};

// mma.m16n8 on any type. A is 16 rows and B is 8, each of 8 words along k.
struct M16N8 {
  [[gnu::always_inline]] static constexpr Element a(int lane, int i) {
    return {lane / 4 + i % 2 * 8, lane % 4 + i / 2 * 4};
  }
  [[gnu::always_inline]] static constexpr Element b(int lane, int i) { return {lane / 4, lane % 4 + i * 4}; }
  // Past i = 3 it goes on to the right, as in wgmma's results and tcgen05.ld.16x256b's.
  [[gnu::always_inline]] static constexpr Element c(int lane, int i) {
    return {lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2};
  }
};

// ldmatrix.x4: word i of a lane is word `column` of the row that lane `row` named.
[[gnu::always_inline]] constexpr Element loaded_matrix(int lane, int i) { return {8 * i + lane / 4, lane % 4}; }

// The shared address of word k of a row, for a k-major operand with the 128-byte swizzle.
[[gnu::always_inline]] constexpr uint32_t described(uint64_t descriptor, int row, int k) {
  const uint32_t start = (descriptor & 0x3fff) << 4, group = (descriptor >> 32 & 0x3fff) << 4;
  const uint32_t plain = start + row / 8 * group + row % 8 * 128 + 4 * k;
  return plain ^ (plain >> 7 & 7) << 4;
}

// The lane of tensor memory that holds a row of a tcgen05 product of m rows.
[[gnu::always_inline]] constexpr int tensor_lane(int m, int row) { return m == 128 ? row : row / 16 * 32 + row % 16; }

}  // namespace emulator
