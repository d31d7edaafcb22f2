// CUDA's half and bfloat16. Each operation is done in double and rounded once more, which gives the correctly
// rounded result, since a double has more than twice their digits.
#pragma once
#include <utility>

#include "ordinary/atomics.h"
#include "ordinary/reals.h"

namespace emulator::types {

template <class Encoding>
struct RawShort {
  unsigned short x;
};

template <class Encoding>
struct alignas(4) RawPair {
  unsigned short x, y;
};

// clang-format off
#define EMULATOR_OPERATOR(Type, symbol, result)                                \
  friend Type operator symbol(const Type& a, const Type& b) { return result; } \
  friend Type& operator symbol##=(Type& a, const Type& b) { return a = a symbol b; }
#define EMULATOR_OPERATORS(Type, arithmetic, comparison)                                  \
  arithmetic(+) arithmetic(-) arithmetic(*) arithmetic(/)                                 \
  comparison(==) comparison(!=) comparison(<) comparison(<=) comparison(>) comparison(>=) \
  friend Type operator+(const Type& a) { return a; }
// clang-format on

template <class Encoding>
struct ShortFloat {
  unsigned short bits;

  ShortFloat() = default;
  constexpr ShortFloat(RawShort<Encoding> raw) : bits(raw.x) {}
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number> || std::is_enum_v<Number>, int> = 0>
  ShortFloat(Number x, Rounding rounding = Rounding::kNearest) : bits(Encoding::encode(widened(x), rounding)) {}
  template <class Other, std::enable_if_t<!std::is_same_v<Other, Encoding>, int> = 0>
  explicit ShortFloat(ShortFloat<Other> x) : ShortFloat(float(x)) {}

  // These two are templates so that the type stays trivially copyable.
  template <class = void>
  ShortFloat(const volatile ShortFloat& other) : bits(other.bits) {}
  template <class = void>
  void operator=(const ShortFloat& other) volatile {
    bits = other.bits;
  }

  operator float() const { return Encoding::decode(bits); }
  operator float() const volatile { return Encoding::decode(bits); }
  operator RawShort<Encoding>() const { return {bits}; }

  static ShortFloat from_bits(unsigned short bits) { return RawShort<Encoding>{bits}; }

#define EMULATOR_SCALAR_ARITHMETIC(symbol) EMULATOR_OPERATOR(ShortFloat, symbol, double{float(a)} symbol float(b))
#define EMULATOR_SCALAR_COMPARISON(symbol) \
  friend bool operator symbol(const ShortFloat& a, const ShortFloat& b) { return float(a) symbol float(b); }
  EMULATOR_OPERATORS(ShortFloat, EMULATOR_SCALAR_ARITHMETIC, EMULATOR_SCALAR_COMPARISON)
  friend ShortFloat operator-(const ShortFloat& a) { return -float(a); }
  friend ShortFloat& operator++(ShortFloat& a) { return a += ShortFloat(1); }
  friend ShortFloat& operator--(ShortFloat& a) { return a -= ShortFloat(1); }
  friend ShortFloat operator++(ShortFloat& a, int) { return std::exchange(a, a + ShortFloat(1)); }
  friend ShortFloat operator--(ShortFloat& a, int) { return std::exchange(a, a - ShortFloat(1)); }
};

template <class Encoding>
struct alignas(4) ShortPair {
  ShortFloat<Encoding> x, y;

  ShortPair() = default;
  constexpr ShortPair(const ShortFloat<Encoding>& x, const ShortFloat<Encoding>& y) : x(x), y(y) {}
  constexpr ShortPair(RawPair<Encoding> raw) : x(RawShort<Encoding>{raw.x}), y(RawShort<Encoding>{raw.y}) {}
  operator RawPair<Encoding>() const { return {x.bits, y.bits}; }

#define EMULATOR_PAIR_ARITHMETIC(symbol) EMULATOR_OPERATOR(ShortPair, symbol, ShortPair(a.x symbol b.x, a.y symbol b.y))
#define EMULATOR_PAIR_COMPARISON(symbol) \
  friend bool operator symbol(const ShortPair& a, const ShortPair& b) { return a.x symbol b.x && a.y symbol b.y; }
  EMULATOR_OPERATORS(ShortPair, EMULATOR_PAIR_ARITHMETIC, EMULATOR_PAIR_COMPARISON)
  friend ShortPair operator-(const ShortPair& a) { return {-a.x, -a.y}; }
};

}  // namespace emulator::types

namespace emulator {

// NaN loses to a number, and −0 is less than +0.
inline float lesser_of(float a, float b) { return a == b ? (signbit(a) ? a : b) : fminf(a, b); }
inline float greater_of(float a, float b) { return -lesser_of(-a, -b); }

}  // namespace emulator

// In the macros below, S is the scalar type and P is the pair. A function's value is an expression in floats.
#define EMULATOR_UNARY(S, P, scalar, pair, value) \
  inline S scalar(S x) {                          \
    const float a = x;                            \
    return value;                                 \
  }                                               \
  inline P pair(P a) { return {scalar(a.x), scalar(a.y)}; }
#define EMULATOR_BINARY(S, P, scalar, pair, value) \
  inline S scalar(S x, S y) {                      \
    const float a = x, b = y;                      \
    return value;                                  \
  }                                                \
  inline P pair(P a, P b) { return {scalar(a.x, b.x), scalar(a.y, b.y)}; }
#define EMULATOR_FUSED(S, P, suffix, value)                           \
  inline S __hfma##suffix(S a, S b, S c) {                            \
    const double sum = emulator::fused(float(a), float(b), float(c)); \
    return value;                                                     \
  }                                                                   \
  inline P __hfma2##suffix(P a, P b, P c) { return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)}; }
#define EMULATOR_BASIC(S, P, name, symbol)                                   \
  EMULATOR_BINARY(S, P, __h##name, __h##name##2, double{a} symbol b)         \
  EMULATOR_BINARY(S, P, __h##name##_rn, __h##name##2_rn, double{a} symbol b) \
  EMULATOR_BINARY(S, P, __h##name##_sat, __h##name##2_sat, __saturatef(S(double{a} symbol b)))
#define EMULATOR_TEST(S, P, name, value)                                                       \
  inline bool __h##name(S x, S y) {                                                            \
    const float a = x, b = y;                                                                  \
    return value;                                                                              \
  }                                                                                            \
  inline P __h##name##2(P a, P b) { return {S(__h##name(a.x, b.x)), S(__h##name(a.y, b.y))}; } \
  inline bool __hb##name##2(P a, P b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }   \
  inline unsigned __h##name##2_mask(P a, P b) {                                                \
    return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u;                  \
  }
#define EMULATOR_FUNCTION(S, P, name, value) EMULATOR_UNARY(S, P, h##name, h2##name, value)

// clang-format off
#define EMULATOR_SHORT_ARITHMETIC(S, P)                                                                \
  EMULATOR_BASIC(S, P, add, +) EMULATOR_BASIC(S, P, sub, -) EMULATOR_BASIC(S, P, mul, *)               \
  EMULATOR_BINARY(S, P, __hdiv, __h2div, double{a} / b)                                                \
  EMULATOR_BINARY(S, P, __hmin, __hmin2, emulator::lesser_of(a, b))                                    \
  EMULATOR_BINARY(S, P, __hmax, __hmax2, emulator::greater_of(a, b))                                   \
  EMULATOR_BINARY(S, P, __hmin_nan, __hmin2_nan, isunordered(a, b) ? NAN : emulator::lesser_of(a, b))  \
  EMULATOR_BINARY(S, P, __hmax_nan, __hmax2_nan, isunordered(a, b) ? NAN : emulator::greater_of(a, b)) \
  EMULATOR_FUSED(S, P, , sum)                                                                          \
  EMULATOR_FUSED(S, P, _sat, __saturatef(S(sum)))                                                      \
  EMULATOR_FUSED(S, P, _relu, sum < 0 ? 0 : sum)                                                       \
  EMULATOR_UNARY(S, P, __hneg, __hneg2, -a) EMULATOR_UNARY(S, P, __habs, __habs2, fabsf(a))            \
  EMULATOR_TEST(S, P, eq, a == b) EMULATOR_TEST(S, P, equ, !islessgreater(a, b))                       \
  EMULATOR_TEST(S, P, ne, islessgreater(a, b)) EMULATOR_TEST(S, P, neu, a != b)                        \
  EMULATOR_TEST(S, P, lt, a < b) EMULATOR_TEST(S, P, ltu, !(a >= b))                                   \
  EMULATOR_TEST(S, P, le, a <= b) EMULATOR_TEST(S, P, leu, !(a > b))                                   \
  EMULATOR_TEST(S, P, gt, a > b) EMULATOR_TEST(S, P, gtu, !(a <= b))                                   \
  EMULATOR_TEST(S, P, ge, a >= b) EMULATOR_TEST(S, P, geu, !(a < b))                                   \
  EMULATOR_FUNCTION(S, P, sqrt, sqrt(double{a})) EMULATOR_FUNCTION(S, P, rsqrt, rsqrt(double{a}))      \
  EMULATOR_FUNCTION(S, P, rcp, 1.0 / a) EMULATOR_FUNCTION(S, P, tanh, tanh(double{a}))                 \
  EMULATOR_FUNCTION(S, P, tanh_approx, tanh(double{a}))                                                \
  EMULATOR_FUNCTION(S, P, exp, exp(double{a})) EMULATOR_FUNCTION(S, P, log, log(double{a}))            \
  EMULATOR_FUNCTION(S, P, exp2, exp2(double{a})) EMULATOR_FUNCTION(S, P, log2, log2(double{a}))        \
  EMULATOR_FUNCTION(S, P, exp10, exp10(double{a})) EMULATOR_FUNCTION(S, P, log10, log10(double{a}))    \
  EMULATOR_FUNCTION(S, P, sin, sin(double{a})) EMULATOR_FUNCTION(S, P, cos, cos(double{a}))            \
  EMULATOR_FUNCTION(S, P, ceil, ceilf(a)) EMULATOR_FUNCTION(S, P, floor, floorf(a))                    \
  EMULATOR_FUNCTION(S, P, trunc, truncf(a)) EMULATOR_FUNCTION(S, P, rint, rintf(a))                    \
  inline bool __hisnan(S a) { return isnan(float(a)); }                                                \
  inline P __hisnan2(P a) { return {S(__hisnan(a.x)), S(__hisnan(a.y))}; }                             \
  inline int __hisinf(S a) { return isinf(float(a)) ? (float(a) < 0 ? -1 : 1) : 0; }
// clang-format on

// `name` is the type as the conversions spell it: half or bfloat16.
#define EMULATOR_SHORT_INTEGER(suffix, rounding, S, name, integer, Integer)                                         \
  inline Integer __##name##2##integer##_##suffix(S a) { return emulator::to_integer<Integer>(float(a), rounding); } \
  inline S __##integer##2##name##_##suffix(Integer a) { return {a, rounding}; }
#define EMULATOR_SHORT_ROUNDINGS(suffix, rounding, S, name)                 \
  inline S __float2##name##_##suffix(float a) { return {a, rounding}; }     \
  EMULATOR_SHORT_INTEGER(suffix, rounding, S, name, short, short)           \
  EMULATOR_SHORT_INTEGER(suffix, rounding, S, name, ushort, unsigned short) \
  EMULATOR_SHORT_INTEGER(suffix, rounding, S, name, int, int)               \
  EMULATOR_SHORT_INTEGER(suffix, rounding, S, name, uint, unsigned)         \
  EMULATOR_SHORT_INTEGER(suffix, rounding, S, name, ll, long long)          \
  EMULATOR_SHORT_INTEGER(suffix, rounding, S, name, ull, unsigned long long)

#define EMULATOR_SHORT_CONVERSIONS(S, P, name)                          \
  EMULATOR_EACH_ROUNDING(EMULATOR_SHORT_ROUNDINGS, S, name)             \
  inline S __float2##name(float a) { return a; }                        \
  inline S __double2##name(double a) { return a; }                      \
  inline float __##name##2float(S a) { return a; }                      \
  inline P make_##name##2(S x, S y) { return {x, y}; }                  \
  inline P __halves2##name##2(S x, S y) { return {x, y}; }              \
  inline P __##name##2##name##2(S a) { return {a, a}; }                 \
  inline P __float2##name##2_rn(float a) { return {a, a}; }             \
  inline P __floats2##name##2_rn(float x, float y) { return {x, y}; }   \
  inline P __float22##name##2_rn(float2 a) { return {a.x, a.y}; }       \
  inline float2 __##name##22float2(P a) { return {a.x, a.y}; }          \
  inline float __low2float(P a) { return a.x; }                         \
  inline float __high2float(P a) { return a.y; }                        \
  inline S __low2##name(P a) { return a.x; }                            \
  inline S __high2##name(P a) { return a.y; }                           \
  inline P __low2##name##2(P a) { return {a.x, a.x}; }                  \
  inline P __high2##name##2(P a) { return {a.y, a.y}; }                 \
  inline P __lows2##name##2(P a, P b) { return {a.x, b.x}; }            \
  inline P __highs2##name##2(P a, P b) { return {a.y, b.y}; }           \
  inline P __lowhigh2highlow(P a) { return {a.y, a.x}; }                \
  inline short __##name##_as_short(S a) { return a.bits; }              \
  inline unsigned short __##name##_as_ushort(S a) { return a.bits; }    \
  inline S __short_as_##name(short bits) { return S::from_bits(bits); } \
  inline S __ushort_as_##name(unsigned short bits) { return S::from_bits(bits); }

using __half = emulator::types::ShortFloat<emulator::types::Format<5, 10>>;
using __half2 = emulator::types::ShortPair<emulator::types::Format<5, 10>>;
using __half_raw = emulator::types::RawShort<emulator::types::Format<5, 10>>;
using __half2_raw = emulator::types::RawPair<emulator::types::Format<5, 10>>;
using __nv_bfloat16 = emulator::types::ShortFloat<emulator::types::Format<8, 7>>;
using __nv_bfloat162 = emulator::types::ShortPair<emulator::types::Format<8, 7>>;
using __nv_bfloat16_raw = emulator::types::RawShort<emulator::types::Format<8, 7>>;
using __nv_bfloat162_raw = emulator::types::RawPair<emulator::types::Format<8, 7>>;

// A kernel sees each of these namespaces only if it includes that type's header.
namespace emulator::fp16 {
EMULATOR_SHORT_CONVERSIONS(__half, __half2, half)
EMULATOR_SHORT_ARITHMETIC(__half, __half2)
}  // namespace emulator::fp16

namespace emulator::bf16 {
EMULATOR_SHORT_CONVERSIONS(__nv_bfloat16, __nv_bfloat162, bfloat16)
EMULATOR_SHORT_ARITHMETIC(__nv_bfloat16, __nv_bfloat162)
}  // namespace emulator::bf16

EMULATOR_ATOMIC(atomicAdd, __half, kAtomicSum, old + value)
EMULATOR_ATOMIC(atomicAdd, __half2, kAtomicSum, old + value)
EMULATOR_ATOMIC(atomicAdd, __nv_bfloat16, kAtomicSum, old + value)
EMULATOR_ATOMIC(atomicAdd, __nv_bfloat162, kAtomicSum, old + value)
