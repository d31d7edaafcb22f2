// The vector types, with CUDA's alignments, and the loads and stores that carry a hint for the caches.
#pragma once
#include "runtime_api.h"

#define EMULATOR_VECTORS_BUT_THREE(name, Scalar)                                               \
  struct name##1 { Scalar x; };                                                                \
  struct alignas(2 * sizeof(Scalar)) name##2 { Scalar x, y; };                                 \
  struct alignas(sizeof(Scalar) < 4 ? 4 * sizeof(Scalar) : 16) name##4 { Scalar x, y, z, w; }; \
  constexpr name##1 make_##name##1(Scalar x) { return {x}; }                                   \
  constexpr name##2 make_##name##2(Scalar x, Scalar y) { return {x, y}; }                      \
  constexpr name##3 make_##name##3(Scalar x, Scalar y, Scalar z) { return {x, y, z}; }         \
  constexpr name##4 make_##name##4(Scalar x, Scalar y, Scalar z, Scalar w) { return {x, y, z, w}; }
#define EMULATOR_VECTORS(name, Scalar) \
  struct name##3 { Scalar x, y, z; };  \
  EMULATOR_VECTORS_BUT_THREE(name, Scalar)

EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS_BUT_THREE(uint, unsigned)  // uint3 comes with dim3
EMULATOR_VECTORS(long, long)
EMULATOR_VECTORS(ulong, unsigned long)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

using double4_16a = double4;
struct alignas(32) double4_32a {
  double x, y, z, w;
};
constexpr double4_16a make_double4_16a(double x, double y, double z, double w) { return {x, y, z, w}; }
constexpr double4_32a make_double4_32a(double x, double y, double z, double w) { return {x, y, z, w}; }

#define EMULATOR_LOAD(name)       \
  template <class Value>          \
  Value name(const Value* from) { \
    return *from;                 \
  }
EMULATOR_LOAD(__ldg)
EMULATOR_LOAD(__ldca)
EMULATOR_LOAD(__ldcg)
EMULATOR_LOAD(__ldcs)
EMULATOR_LOAD(__ldcv)
EMULATOR_LOAD(__ldlu)

#define EMULATOR_STORE(name)          \
  template <class Value, class Given> \
  void name(Value* to, Given value) { \
    *to = value;                      \
  }
EMULATOR_STORE(__stwb)
EMULATOR_STORE(__stcg)
EMULATOR_STORE(__stcs)
EMULATOR_STORE(__stwt)
