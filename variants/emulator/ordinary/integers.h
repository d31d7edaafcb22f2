// CUDA's integer intrinsics, and min and max.
#pragma once
#include <limits.h>
#include <math.h>
#include <stdint.h>

#include "ordinary/vectors.h"

// Mixed signs compare as unsigned, as they do in CUDA.
#define EMULATOR_MIN_MAX(Result, A, B) \
  inline Result min(A a, B b) {        \
    const Result x = a, y = b;         \
    return x < y ? x : y;              \
  }                                    \
  inline Result max(A a, B b) {        \
    const Result x = a, y = b;         \
    return x > y ? x : y;              \
  }
#define EMULATOR_MIN_MAX_OF_WIDTH(Signed)                             \
  EMULATOR_MIN_MAX(Signed, Signed, Signed)                            \
  EMULATOR_MIN_MAX(unsigned Signed, unsigned Signed, unsigned Signed) \
  EMULATOR_MIN_MAX(unsigned Signed, Signed, unsigned Signed)          \
  EMULATOR_MIN_MAX(unsigned Signed, unsigned Signed, Signed)
EMULATOR_MIN_MAX_OF_WIDTH(int)
EMULATOR_MIN_MAX_OF_WIDTH(long)
EMULATOR_MIN_MAX_OF_WIDTH(long long)

inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mul24(int a, int b) { return int64_t{int(unsigned(a) << 8) >> 8} * (int(unsigned(b) << 8) >> 8); }
inline int __mulhi(int a, int b) { return int64_t{a} * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128_t{a} * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t{a} * b >> 64; }

inline int __hadd(int a, int b) { return (int64_t{a} + b) >> 1; }
inline int __rhadd(int a, int b) { return (int64_t{a} + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return (uint64_t{a} + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return (uint64_t{a} + b + 1) >> 1; }
inline unsigned __sad(int a, int b, unsigned sum) { return sum + unsigned(max(a, b)) - unsigned(min(a, b)); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + max(a, b) - min(a, b); }

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) << min(shift, 32) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) >> min(shift, 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift % 32);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned chosen = 0;
  for (int i = 0; i < 4; ++i) chosen |= ((uint64_t{high} << 32 | low) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return chosen;
}

inline int __dp4a(char4 a, char4 b, int sum) { return unsigned(sum) + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
inline unsigned __dp4a(uchar4 a, uchar4 b, unsigned sum) { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
inline int __dp4a(int a, int b, int sum) {
  return __dp4a(__builtin_bit_cast(char4, a), __builtin_bit_cast(char4, b), sum);
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  return __dp4a(__builtin_bit_cast(uchar4, a), __builtin_bit_cast(uchar4, b), sum);
}
