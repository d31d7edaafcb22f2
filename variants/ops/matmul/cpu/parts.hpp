// Parts of the products of a call.
#pragma once
#include "epilogue.hpp"

namespace matmul {

template <class Scalar>
struct Part {
  Matrix<const Scalar> a, b;
  int64_t m, n, k;
  Epilogue<Scalar> epilogue;
  const Scalar *a_end, *b_end;
};

// The products of a call, or their transposes. Parts are built member by member: the compiler would copy a whole one
// with wide loads, which stall behind the narrow stores that made it.
template <class Scalar>
struct Batch {
  static Batch of(const Operands<Scalar>& all) {
    return {{all.a.first, all.b.first, all.m, all.n, all.k, Epilogue<Scalar>::of(all, 0), all.a_end, all.b_end},
            all.a.stride,
            all.b.stride,
            all.c.stride};
  }

  // Dᵀ = Bᵀ·Aᵀ.
  Batch transposed() const {
    const auto& [a, b, m, n, k, epilogue, a_end, b_end] = first;
    return {{b.transposed(), a.transposed(), n, m, k, epilogue.transposed(), b_end, a_end},
            b_stride,
            a_stride,
            c_stride};
  }

  // At most height × width elements of one result, from row i and column j.
  Part<Scalar> window(int64_t matrix, int64_t i, int64_t j, int64_t height, int64_t width) const {
    const auto& [a, b, m, n, k, epilogue, a_end, b_end] = first;
    const auto moved = [&](auto x, int64_t stride) {
      return decltype(x){x.data + matrix * stride, x.row_stride, x.column_stride};
    };
    return {moved(a.from(i, 0), a_stride),
            moved(b.from(0, j), b_stride),
            lesser(height, m - i),
            lesser(width, n - j),
            k,
            {moved(epilogue.d.from(i, j), m * n), moved(epilogue.c.from(i, j), c_stride), epilogue.alpha,
             epilogue.beta},
            a_end,
            b_end};
  }

  Part<Scalar> first;
  int64_t a_stride, b_stride, c_stride;
};

}  // namespace matmul
