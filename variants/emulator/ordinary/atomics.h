// The atomic functions. They are overloads for exactly CUDA's types, because kernels often add their own for others.
#pragma once
#include "front_end/updates.h"
#include "ordinary/vectors.h"

namespace emulator {

// Locks are made of exchanges.
template <class Word, class Update>
Word exchange(Word* address, Update updated) {
  if (shared_space.holds(reinterpret_cast<uintptr_t>(address))) suspend_race_check();
  return update(address, Access::kAtomicBound, updated);
}

}  // namespace emulator

#define EMULATOR_EACH_SCOPE(name, Word, parameters, body) \
  inline Word name parameters { return body; }            \
  inline Word name##_block parameters { return body; }    \
  inline Word name##_system parameters { return body; }
// clang-format off
#define EMULATOR_ATOMIC(name, Word, access, updated)           \
  EMULATOR_EACH_SCOPE(name, Word, (Word* address, Word value), \
                      emulator::update(address, emulator::Access::access, [=](Word old) -> Word { return updated; }))
#define EMULATOR_EXCHANGE(Word)                                       \
  EMULATOR_EACH_SCOPE(atomicExch, Word, (Word * address, Word value), \
                      emulator::exchange(address, [=](Word) { return value; }))
#define EMULATOR_COMPARE_AND_SWAP(Word)                                            \
  EMULATOR_EACH_SCOPE(atomicCAS, Word, (Word* address, Word expected, Word value), \
                      emulator::exchange(address, [=](Word old) { return old == expected ? value : old; }))
#define EMULATOR_BOUNDS(Word)                                               \
  EMULATOR_ATOMIC(atomicMin, Word, kAtomicBound, value < old ? value : old) \
  EMULATOR_ATOMIC(atomicMax, Word, kAtomicBound, value > old ? value : old) \
  EMULATOR_ATOMIC(atomicAnd, Word, kAtomicBound, old & value)               \
  EMULATOR_ATOMIC(atomicOr, Word, kAtomicBound, old | value)                \
  EMULATOR_ATOMIC(atomicXor, Word, kAtomicSum, old ^ value)
// clang-format on

EMULATOR_ATOMIC(atomicAdd, int, kAtomicSum, unsigned(old) + value)
inline unsigned atomicAdd_block(unsigned* address, unsigned value) { return atomicAdd(address, value); }
inline unsigned atomicAdd_system(unsigned* address, unsigned value) { return atomicAdd(address, value); }
EMULATOR_ATOMIC(atomicAdd, unsigned long long, kAtomicSum, old + value)
EMULATOR_ATOMIC(atomicAdd, float, kAtomicSum, old + value)
EMULATOR_ATOMIC(atomicAdd, double, kAtomicSum, old + value)
EMULATOR_ATOMIC(atomicAdd, float2, kAtomicSum, make_float2(old.x + value.x, old.y + value.y))
EMULATOR_ATOMIC(atomicAdd, float4, kAtomicSum,
                make_float4(old.x + value.x, old.y + value.y, old.z + value.z, old.w + value.w))
EMULATOR_ATOMIC(atomicSub, int, kAtomicSum, unsigned(old) - value)
EMULATOR_ATOMIC(atomicSub, unsigned, kAtomicSum, old - value)
EMULATOR_ATOMIC(atomicInc, unsigned, kAtomicSum, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, unsigned, kAtomicSum, old == 0 || old > value ? value : old - 1)
EMULATOR_BOUNDS(int)
EMULATOR_BOUNDS(unsigned)
EMULATOR_BOUNDS(long long)
EMULATOR_BOUNDS(unsigned long long)
EMULATOR_EXCHANGE(int)
EMULATOR_EXCHANGE(unsigned)
EMULATOR_EXCHANGE(unsigned long long)
EMULATOR_EXCHANGE(float)
EMULATOR_COMPARE_AND_SWAP(int)
EMULATOR_COMPARE_AND_SWAP(unsigned)
EMULATOR_COMPARE_AND_SWAP(unsigned long long)
EMULATOR_COMPARE_AND_SWAP(unsigned short)
