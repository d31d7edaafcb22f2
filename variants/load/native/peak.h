// A loop of nothing but multiply-adds, whose time gives the CPU's peak rate. A library's product may get half of it.
#pragma once
#include <stdint.h>

#include <thread>
#include <vector>

namespace tuner::peak {

typedef float Floats4 __attribute__((vector_size(16)));
typedef float Floats8 __attribute__((vector_size(32)));
typedef float Floats16 __attribute__((vector_size(64)));

// Returns the number of float32 flops. There are enough sums to hide the latency, and few enough for the registers.
template <class Vector, int kSums>
[[gnu::always_inline]] inline int64_t multiply_add(int64_t rounds) {
  constexpr int kLanes = sizeof(Vector) / sizeof(float);
  volatile float unknown = 0.5f;
  const Vector x = Vector{} + unknown;
  Vector sums[kSums];
#pragma GCC unroll 32
  for (Vector& sum : sums) sum = x * unknown;
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (Vector& sum : sums) sum = sum * x + x;
  }
  Vector total = {};
#pragma GCC unroll 32
  for (Vector& sum : sums) total += sum;
  for (int lane = 0; lane < kLanes; ++lane) unknown = total[lane];
  return rounds * kSums * 2 * kLanes;
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] inline int64_t with_avx512(int64_t rounds) { return multiply_add<Floats16, 12>(rounds); }
[[gnu::target("avx2,fma")]] inline int64_t with_avx2(int64_t rounds) { return multiply_add<Floats8, 12>(rounds); }

inline int64_t on_one_core(int64_t rounds) {
  if (__builtin_cpu_supports("avx512f")) return with_avx512(rounds);
  return __builtin_cpu_supports("avx2") ? with_avx2(rounds) : multiply_add<Floats4, 12>(rounds);
}
#else
inline int64_t on_one_core(int64_t rounds) { return multiply_add<Floats4, 24>(rounds); }
#endif

inline int64_t on_cores(int threads, int64_t rounds) {
  std::vector<std::thread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(on_one_core, rounds);
  const int64_t flops = on_one_core(rounds);
  for (std::thread& other : others) other.join();
  return threads * flops;
}

}  // namespace tuner::peak
