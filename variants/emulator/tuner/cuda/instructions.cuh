// Host models of the instruction wrappers. Where hardware has latitude, each takes the choice that
// is worst for a careless kernel.
#pragma once
#include "cuda_runtime.h"
#include "fragments.h"
#include "front_end/asynchronous.h"

namespace emulator {

struct MmaOperands {
  float* c;
  const uint32_t *a, b[2];
};

// A word holds one TF32 number, or two halves.
template <int PerWord>
EMULATOR_INLINE double number_in(uint32_t word, int part) {
  return PerWord == 1 ? as_tf32(word) : as_half(word >> 16 * part);
}

template <int PerWord>
EMULATOR_HOT void multiply(void* const (&lanes)[kWarpSize]) {
  double a[16][8 * PerWord], b[8 * PerWord][8], product[16][8] = {};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const MmaOperands& own = *static_cast<MmaOperands*>(lanes[lane]);
    for (int part = 0; part < PerWord; ++part) {
      for (int i = 0; i < 4; ++i)
        a[M16N8::a(lane, i).row][PerWord * M16N8::a(lane, i).column + part] = number_in<PerWord>(own.a[i], part);
      for (int i = 0; i < 2; ++i)
        b[PerWord * M16N8::b(lane, i).column + part][M16N8::b(lane, i).row] = number_in<PerWord>(own.b[i], part);
    }
  }
  for (int row = 0; row < 16; ++row)
    for (int k = 0; k < 8 * PerWord; ++k)
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    float* c = static_cast<MmaOperands*>(lanes[lane])->c;
    for (int i = 0; i < 4; ++i) c[i] = toward_zero(c[i] + product[M16N8::c(lane, i).row][M16N8::c(lane, i).column]);
  }
}

struct MatrixRow {
  uint32_t* words;
  const void* row;
};

EMULATOR_HOT void load_matrices(void* const (&lanes)[kWarpSize]) {
  for (int lane = 0; lane < kWarpSize; ++lane)
    for (int i = 0; i < 4; ++i) {
      const Element from = loaded_matrix(lane, i);
      const char* row = static_cast<const char*>(static_cast<MatrixRow*>(lanes[from.row])->row);
      memcpy(static_cast<MatrixRow*>(lanes[lane])->words + i, row + 4 * from.column, 4);
    }
}

EMULATOR_INLINE char* shared_at(uint32_t address) { return shared_variables[0].start + address; }

// A row of the operand that a descriptor points to is 8 words, in two pieces of 16 bytes.
template <int PerWord>
struct DescribedRow {
  uint32_t words[8];
  double numbers[8 * PerWord];

  // Many lanes read each row, so the numbers are kept, and are decoded again only if the words have changed.
  // The result lasts until the next call.
  EMULATOR_INLINE static const DescribedRow& at(uint64_t descriptor, int row) {
    constexpr size_t kKept = 4096;
    static DescribedRow kept[kKept];
    const char *low = shared_at(described(descriptor, row, 0)), *high = shared_at(described(descriptor, row, 4));
    DescribedRow& found = kept[described(descriptor, row, 0) / sizeof words % kKept];
    if (memcmp(found.words, low, 16) || memcmp(found.words + 4, high, 16)) found.decode(low, high);
    return found;
  }

  EMULATOR_HOT void decode(const char* low, const char* high) {
    memcpy(words, low, 16), memcpy(words + 4, high, 16);
    for (int k = 0; k < 8; ++k)
      for (int part = 0; part < PerWord; ++part) numbers[PerWord * k + part] = number_in<PerWord>(words[k], part);
  }

  EMULATOR_INLINE double dot(const DescribedRow& other) const {
    double sums[4] = {};  // one sum would make each addition wait for the last
    for (int k = 0; k < 8 * PerWord; k += 4)
      for (int i = 0; i < 4; ++i) sums[i] += numbers[k + i] * other.numbers[k + i];
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
  }
};

// Checks the reads of every `step`th row in [first, last), as check_asynchronous does.
EMULATOR_OUT_OF_LINE void check_described(uint64_t descriptor, int first, int last, int step, Time started,
                                          unsigned rank) {
  for (int row = first; row < last; row += step)
    for (int k = 0; k < 8; k += 4)
      check_asynchronous(shared_at(described(descriptor, row, k)), 16, Access::kAsyncRead, started, rank);
}

// The destination is NaN from now until the copy is waited for. Returns the time of its start.
EMULATOR_OUT_OF_LINE Time start_copy(void* to, const void* from, size_t bytes) {
  check(from, bytes, Access::kAsyncRead);
  check_asynchronous(to, bytes, Access::kAsyncWrite, 0, this_rank);
  memset(to, 0xff, bytes);
  return ++now;
}

EMULATOR_OUT_OF_LINE void end_copy(void* to, const void* from, size_t bytes, Time started, unsigned rank) {
  check_asynchronous(to, bytes, Access::kAsyncWrite, started, rank);
  memcpy(to, from, bytes);
}

}  // namespace emulator

namespace tuner::cuda {

using emulator::Grid;

EMULATOR_UNCHECKED void* shared_memory_of(size_t bytes) {
  if (bytes > emulator::shared_variables[0].bytes) Grid::fail("the launch gave the kernel too little shared memory");
  return emulator::shared_at(0);
}

template <class Layout>
Layout& shared_memory() {
  return *static_cast<Layout*>(shared_memory_of(sizeof(Layout)));
}

EMULATOR_UNCHECKED uint32_t shared_address(const void* pointer) {
  const uintptr_t offset = static_cast<const char*>(pointer) - emulator::shared_at(0);
  if (offset >= emulator::shared_variables[0].bytes) Grid::fail("an address is out of bounds of shared memory");
  return offset;
}

EMULATOR_UNCHECKED void copy_async(void* to, const void* from) {
  if (shared_address(to) % 16 || reinterpret_cast<uintptr_t>(from) % 16)
    Grid::fail("an asynchronous copy is misaligned");
  const emulator::Time started = emulator::start_copy(to, from, 16);
  defer(Grid::thread->copies.queue, nullptr,
        [=]() EMULATOR_UNREPORTED { emulator::end_copy(to, from, 16, started, emulator::this_rank); });
}

EMULATOR_UNCHECKED void commit_copies() { Grid::thread->copies.commit(); }

template <int Pending>
EMULATOR_UNCHECKED void wait_for_copies() {
  Grid::thread->copies.finish_all_but(Pending);
}

// Drops the last two bits, which is more error than the hardware is allowed.
inline float estimate_rsqrt(float x) {
  return __uint_as_float(__float_as_uint(1 / sqrtf(fabsf(x) < 0x1p-126f ? 0 : x)) & ~3u);
}

// The hardware ignores the lower word of x, and gives only the upper word of the result.
inline double estimate_rsqrt_f64(double x) {
  const auto upper_word = [](double value) {
    return __longlong_as_double(__double_as_longlong(value) & ~0xffffffffLL);
  };
  return upper_word(1 / sqrt(fabs(x) < 0x1p-1022 ? 0 : upper_word(x)));
}

inline float round_to_tf32(float x) { return emulator::as_tf32(__float_as_uint(x) + (isfinite(x) ? 0x1000 : 0)); }
inline uint16_t to_half(float x) { return emulator::nearest_half(x); }
inline float from_half(uint16_t bits) { return emulator::as_half(bits); }
inline uint32_t to_halves(float first, float second) { return to_half(first) | uint32_t{to_half(second)} << 16; }

EMULATOR_UNCHECKED void load_matrices(uint32_t (&words)[4], const void* row) {
  if (shared_address(row) % 16) Grid::fail("a matrix row is misaligned");
  emulator::check(row, 16, emulator::Access::kRead);
  emulator::MatrixRow operands{words, row};
  Grid::collective(emulator::load_matrices, &operands);
}

EMULATOR_UNCHECKED void mma_tf32(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::MmaOperands operands{c, a, {b0, b1}};
  Grid::collective(emulator::multiply<1>, &operands);
}

EMULATOR_UNCHECKED void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::MmaOperands operands{c, a, {b0, b1}};
  Grid::collective(emulator::multiply<2>, &operands);
}

}  // namespace tuner::cuda
