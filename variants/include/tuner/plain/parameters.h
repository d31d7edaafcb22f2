// What the wrapper of a plain function asks about the function's parameters, in C and in C++:
//   TUNER_POINTS_TO(P, bytes)  whether P points to void, or to elements of this size, or to vectors of such elements
//   TUNER_IS_NUMBER(P)         whether a number can be passed as P
//   TUNER_FITS(P, value)       whether P can hold the value. Only a double that is passed as a float may be rounded.
//   TUNER_AS(P, value)         the pointer or the number, converted to P
#pragma once
#include <stdint.h>

#ifndef __cplusplus

#define static_assert _Static_assert
#define TUNER_IS_POINTER(P) (__builtin_classify_type(*(P*)0) == 5)
#define TUNER_ELEMENT(P) *__builtin_choose_expr(TUNER_IS_POINTER(P), *(P*)0, (char*)0)
#define TUNER_IS_VOID(P) _Generic(*(P*)0, void*: 1, const void*: 1, default: 0)
#define TUNER_POINTS_TO(P, bytes) (TUNER_IS_POINTER(P) && (TUNER_IS_VOID(P) || sizeof(TUNER_ELEMENT(P)) == (bytes)))
#define TUNER_IS_NUMBER(P) (__builtin_classify_type(*(P*)0) <= 8 && !TUNER_IS_POINTER(P))
#define TUNER_IS_REAL(value) (__builtin_classify_type(value) == 8)
#define TUNER_FITS(P, value) \
  ((TUNER_IS_REAL((P)0) && TUNER_IS_REAL(value)) || ((P)(value) == (value) && ((P)(value) < 0) == ((value) < 0)))
#define TUNER_AS(P, value) (value)

#else
#include <limits>
#include <tuple>
#include <type_traits>

namespace tuner::plain {

template <class Result, class... P>
std::tuple<std::decay_t<P>...> parameters_of(Result (*)(P...));

// The types of a function's parameters. Asking for one past the last is no error, so that the count is reported first.
template <class Function>
struct Parameters {
  using Types = decltype(parameters_of(std::declval<Function>()));
  static constexpr int kCount = std::tuple_size_v<Types>;
  template <int Index>
  using At = std::tuple_element_t<(Index < kCount ? Index : kCount),
                                  decltype(std::tuple_cat(std::declval<Types>(), std::tuple<int>()))>;
};

// The size of one element of a vector type, such as float4 or __half2. It is 0 for other types.
template <class T>
constexpr auto lane_bytes(T* vector) -> decltype(sizeof vector->x) {
  return sizeof vector->x;
}
template <class T, class = std::enable_if_t<!std::is_class_v<T>>>
constexpr auto lane_bytes(T* vector) -> decltype(sizeof(*vector)[0]) {
  return sizeof(*vector)[0];
}
constexpr int lane_bytes(...) { return 0; }

template <class P>
constexpr bool points_to(int bytes) {
  using Element = std::remove_cv_t<std::remove_all_extents_t<std::remove_pointer_t<P>>>;
  if constexpr (!std::is_pointer_v<P> || std::is_pointer_v<Element>) return false;
  else if constexpr (std::is_void_v<Element>) return true;
  else return sizeof(Element) == bytes || lane_bytes(static_cast<Element*>(nullptr)) == bytes;
}

template <class P>
constexpr bool kIsWhole = std::is_integral_v<P> || std::is_enum_v<P>;
template <class P>
constexpr bool kIsNumber = kIsWhole<P> || (!std::is_pointer_v<P> && std::is_constructible_v<P, float>);

template <class P, class Value>
P as(Value value) {
  if constexpr (std::is_pointer_v<Value> != std::is_pointer_v<P>) return P{};  // a static_assert has refused this
  else if constexpr (std::is_enum_v<P>) return static_cast<P>(static_cast<int64_t>(value));
  else if constexpr (std::is_class_v<P>) return P(static_cast<float>(value));
  else return static_cast<P>(value);
}

template <class P, class Value>
bool fits(Value value) {
  const long double exact = value;  // it holds every double and every int64_t
  if constexpr (std::is_pointer_v<P>) return false;
  else if constexpr (std::is_enum_v<P>) return fits<std::underlying_type_t<P>>(value);
  else if constexpr (std::is_integral_v<P>)
    return exact >= std::numeric_limits<P>::min() && exact <= std::numeric_limits<P>::max() && as<P>(value) == exact;
  else if constexpr (std::is_floating_point_v<Value>) return true;
  else if constexpr (std::is_floating_point_v<P>) return as<P>(value) == exact;
  else return static_cast<float>(as<P>(value)) == exact;
}

}  // namespace tuner::plain

#define TUNER_POINTS_TO(P, bytes) tuner::plain::points_to<P>(bytes)
#define TUNER_IS_NUMBER(P) tuner::plain::kIsNumber<P>
#define TUNER_FITS(P, value) tuner::plain::fits<P>(value)
#define TUNER_AS(P, value) tuner::plain::as<P>(value)

#endif
