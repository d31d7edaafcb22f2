// The instructions that reach memory from a wrapper. What a model does to imitate one is not counted, so each is
// replaced by a function that records the instruction's own accesses, and then calls the model.
#pragma once
#include "counting/hooks.h"

#define EMULATOR_COUNT(kind, pointer, bytes) \
  emulator::counting::access(emulator::counting::Kind::kind, EMULATOR_CALLER, pointer, bytes)

inline uint32_t counted_atomic_add(uint32_t* counter, uint32_t more) {
  EMULATOR_COUNT(kAtomic, counter, 4);
  return atomicAdd(counter, more);
}

namespace tuner::cuda {

// Each eight lanes name the rows of one matrix, so its phases are those of a 16-byte access.
inline void counted_load_matrices(uint32_t (&words)[4], const void* row) {
  EMULATOR_COUNT(kMatrices, row, 16);
  load_matrices(words, row);
}

inline void counted_copy_async(void* to, const void* from) {
  EMULATOR_COUNT(kAsyncCopy, from, 16), EMULATOR_COUNT(kAsyncCopy, to, 16);
  copy_async(to, from);
}

inline void counted_copy_bulk(void* to, const void* from, uint32_t bytes, Arrival& arrival) {
  EMULATOR_COUNT(kBulkCopy, from, bytes), EMULATOR_COUNT(kBulkCopy, to, bytes);
  copy_bulk(to, from, bytes, arrival);
}

inline void counted_release_increment(uint32_t* counter) {
  EMULATOR_COUNT(kAtomic, counter, 4);
  release_increment(counter);
}

inline uint32_t counted_acquire_above(const uint32_t* counter, uint32_t count) {
  EMULATOR_COUNT(kPoll, counter, 4);
  return acquire_above(counter, count);
}

}  // namespace tuner::cuda

#define atomicAdd counted_atomic_add
#define load_matrices counted_load_matrices
#define copy_async counted_copy_async
#define copy_bulk counted_copy_bulk
#define release_increment counted_release_increment
#define acquire_above counted_acquire_above

// For the body of Scalars. g++ does not report the store in `*to = f()`, and splits the one in `*to = {a, b}`.
#define EMULATOR_ASSIGN_WHOLE                                                  \
  Scalars& operator=(const Scalars& other) {                                   \
    struct alignas(Scalars) Whole {                                            \
      char bytes[sizeof(Scalars)];                                             \
    };                                                                         \
    *reinterpret_cast<Whole*>(this) = *reinterpret_cast<const Whole*>(&other); \
    return *this;                                                              \
  }

// The kernel follows. Unoptimised, it has exactly the accesses and the branches of its source.
#pragma GCC optimize("O0")
