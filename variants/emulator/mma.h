// The warp matrix functions, for a unit that starts with ordinary_cuda.h. CUDA does not say which elements of a tile a
// lane holds. Here each is in one lane, and an accumulator of 16 × 16 is laid out as on sm_80.
#pragma once
#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "fragments.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };
namespace precision {
struct tf32;
}

inline float __float_to_tf32(float x) { return emulator::as_tf32(__float_as_uint(x) + (isfinite(x) ? 0x1000 : 0)); }

template <class Use, int M, int N, int K, class Type, class Layout = void>
struct fragment {
  using element_type = Type;
  using storage_element_type = std::conditional_t<std::is_same_v<Type, precision::tf32>, float, Type>;
  static constexpr int kRows = std::is_same_v<Use, matrix_b> ? K : M, kColumns = std::is_same_v<Use, matrix_a> ? K : N;
  static constexpr int num_elements = kRows * kColumns / warpSize, num_storage_elements = num_elements;
  static_assert(M * N == (std::is_same_v<Type, double> ? 64 : 256) && M >= 8 && N >= 8 &&
                    (std::is_same_v<Use, accumulator> || K == (std::is_same_v<Type, double>            ? 4
                                                               : std::is_same_v<Type, precision::tf32> ? 8
                                                                                                       : 16)),
                "no GPU has a fragment of this shape and type");

  storage_element_type x[num_elements];

  EMULATOR_INLINE static constexpr emulator::Element place(int lane, int i) {
    if (kRows == 16 && kColumns == 16) return emulator::M16N8::c(lane, i);
    return {(lane * num_elements + i) / kColumns, (lane * num_elements + i) % kColumns};
  }
};

}  // namespace nvcuda::wmma

namespace emulator {

// Calls `move` with each of this lane's elements of a tile, and its place in memory. The whole warp takes part.
template <class Fragment, class Word, class Move>
void move_tile(Fragment& tile, Word* memory, unsigned stride, bool is_by_rows, Move move) {
  if ((reinterpret_cast<uintptr_t>(memory) | stride * sizeof(Word)) % 16)
    fail("moves a wmma fragment whose address, or whose stride of %u elements, is not a multiple of 16 bytes", stride);
  if (meet_lanes(WarpFunction::kSync, ~0u, reinterpret_cast<uintptr_t>(memory)) != ~0u)
    fail("moves a wmma fragment without the whole of its warp");
  if (shown_by(0) != reinterpret_cast<uintptr_t>(memory)) fail("moves a wmma fragment at another address than lane 0");
  for (int i = 0; i < Fragment::num_elements; ++i) {
    const auto [row, column] = Fragment::place(this_lane(), i);
    move(tile.x[i], memory[is_by_rows ? size_t(row) * stride + column : size_t(column) * stride + row]);
  }
  __syncwarp();
}

template <class Fragment>
void gather_tile(const Fragment& tile, int lane, double (&to)[Fragment::kRows][Fragment::kColumns]) {
  for (int i = 0; i < Fragment::num_elements; ++i) {
    const auto [row, column] = Fragment::place(lane, i);
    if constexpr (std::is_same_v<typename Fragment::element_type, nvcuda::wmma::precision::tf32>)
      to[row][column] = as_tf32(__float_as_uint(tile.x[i]));
    else if constexpr (std::is_class_v<typename Fragment::element_type>) to[row][column] = float(tile.x[i]);
    else to[row][column] = tile.x[i];
  }
}

template <class D, class A, class B, class C>
struct TileProduct {
  D& d;
  const A& a;
  const B& b;
  const C& c;

  static void run(void* const (&lanes)[kWarpSize]) {
    double a[A::kRows][A::kColumns], b[B::kRows][B::kColumns], c[C::kRows][C::kColumns];
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const TileProduct& own = *static_cast<TileProduct*>(lanes[lane]);
      gather_tile(own.a, lane, a), gather_tile(own.b, lane, b), gather_tile(own.c, lane, c);
    }
    for (int lane = 0; lane < kWarpSize; ++lane) {
      for (int i = 0; i < D::num_elements; ++i) {
        const auto [row, column] = D::place(lane, i);
        static_cast<TileProduct*>(lanes[lane])->d.x[i] = rounded(c[row][column] + dot(a[row], b, column));
      }
    }
  }

  EMULATOR_OUT_OF_LINE static double dot(const double* row, const double (*b)[B::kColumns], int column) {
    double sum = 0;
    for (int k = 0; k < B::kRows; ++k) sum += row[k] * b[k][column];
    return sum;
  }

  static typename D::element_type rounded(double sum) {
    if constexpr (std::is_same_v<typename D::element_type, float>) return toward_zero(sum);
    else return sum;
  }
};

}  // namespace emulator

namespace nvcuda::wmma {

template <class Use, int M, int N, int K, class Type, class Layout>
void fill_fragment(fragment<Use, M, N, K, Type, Layout>& tile,
                   const typename fragment<Use, M, N, K, Type, Layout>::storage_element_type& value) {
  for (auto& element : tile.x) element = value;
}

template <class Use, int M, int N, int K, class Type, class Layout, class = std::enable_if_t<!std::is_void_v<Layout>>>
void load_matrix_sync(fragment<Use, M, N, K, Type, Layout>& tile,
                      const typename fragment<Use, M, N, K, Type, Layout>::storage_element_type* memory,
                      unsigned stride) {
  emulator::move_tile(tile, memory, stride, std::is_same_v<Layout, row_major>, [](auto& to, auto& from) { to = from; });
}

template <int M, int N, int K, class Type>
void load_matrix_sync(fragment<accumulator, M, N, K, Type>& tile, const Type* memory, unsigned stride, layout_t order) {
  emulator::move_tile(tile, memory, stride, order == mem_row_major, [](auto& to, auto& from) { to = from; });
}

template <int M, int N, int K, class Type>
void store_matrix_sync(Type* memory, const fragment<accumulator, M, N, K, Type>& tile, unsigned stride,
                       layout_t order) {
  emulator::move_tile(tile, memory, stride, order == mem_row_major, [](auto& from, auto& to) { to = from; });
}

template <int M, int N, int K, class D, class Type, class LayoutA, class LayoutB, class C>
void mma_sync(fragment<accumulator, M, N, K, D>& d, const fragment<matrix_a, M, N, K, Type, LayoutA>& a,
              const fragment<matrix_b, M, N, K, Type, LayoutB>& b, const fragment<accumulator, M, N, K, C>& c) {
  using Product = emulator::TileProduct<fragment<accumulator, M, N, K, D>, std::decay_t<decltype(a)>,
                                        std::decay_t<decltype(b)>, std::decay_t<decltype(c)>>;
  Product own{d, a, b, c};
  emulator::Grid::collective(Product::run, &own);
}

}  // namespace nvcuda::wmma
