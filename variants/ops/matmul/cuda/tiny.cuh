// `tiny`: a block copies the operands of many whole products to shared memory, in address order, and a thread then
// computes one element of D at a time. Adjacent lanes therefore read adjacent numbers, and write adjacent ones.
#pragma once
#include "parts.cuh"

namespace matmul {

constexpr int kDeepestTiny = 64;  // one thread adds a whole sum, whose error grows with its length

// Divides by a multiplication, which is exact while the dividend times the divisor is below 2³¹.
struct Divisor {
  explicit Divisor(uint32_t value) : value(value), inverse(((1u << 31) - 1) / value + 1) {}

  __device__ __forceinline__ uint32_t into(uint32_t dividend) const { return uint64_t{2 * dividend} * inverse >> 32; }

  uint32_t value, inverse;
};

// An element of a batch of matrices, each of which is a run of lines.
struct Index {
  __device__ __forceinline__ Index(uint32_t flat, Divisor lines, Divisor length)
      : lines_before(length.into(flat)),
        matrix(lines.into(lines_before)),
        line(lines_before - matrix * lines.value),
        place(flat - lines_before * length.value) {}

  uint32_t lines_before, matrix, line, place;
};

// A or Bᵀ, as lines along its denser axis. In shared memory they are an odd distance apart, so that lanes which cross
// them fall in different banks. An operand that the batch shares is copied once.
template <class T>
struct Lines {
  Lines(const Matrix<const T>& first, int64_t matrix_stride, int rows, int k)
      : is_along_k(rows == 1 || (k > 1 && first.column_stride <= first.row_stride)),
        lines(is_along_k ? rows : k),
        length(is_along_k ? k : rows),
        pitch(length.value | 1),
        matrix_stride(matrix_stride),
        first(is_along_k ? first : first.transposed()) {}

  __device__ __forceinline__ uint32_t elements(int matrices) const {
    return (matrix_stride ? matrices : 1) * lines.value * length.value;
  }

  __device__ __forceinline__ T read(int64_t first_matrix, uint32_t flat) const {
    const Index index(flat, lines, length);
    return first.at(index.line, index.place)[(first_matrix + index.matrix) * matrix_stride];
  }

  // These are offsets in the copy.
  __device__ __forceinline__ uint32_t copied(uint32_t flat) const {
    return flat + length.into(flat) * (pitch - length.value);
  }
  __device__ __forceinline__ uint32_t step() const { return is_along_k ? 1 : pitch; }
  __device__ __forceinline__ uint32_t row(uint32_t matrix, uint32_t i) const {
    return matrix * (matrix_stride ? lines.value * pitch : 0) + i * (is_along_k ? pitch : 1);
  }

  bool is_along_k;
  Divisor lines, length;
  uint32_t pitch;
  int64_t matrix_stride;
  Matrix<const T> first;
};

template <class T>
struct TinyWork {
  Product<T> product;
  Lines<T> a, b;
  Divisor m, n;
  int matrices;  // of a block
};

// Lines of two elements have the most padding. spaces.py counts these bytes.
template <class T, int Elements>
struct TinyShared {
  T a[Elements * 3 / 2], b[Elements * 3 / 2];
};

template <class T, int Elements>
__global__ void __launch_bounds__(kThreads) tiny_kernel(TinyWork<T> work) {
  constexpr int kEach = Elements / kThreads;
  auto& shared = cuda::shared_memory<TinyShared<T, Elements>>();
  const Product<T>& product = work.product;
  const int first = blockIdx.x * work.matrices, matrices = lesser(int(product.batch) - first, work.matrices);
  const uint32_t in_a = work.a.elements(matrices), in_b = work.b.elements(matrices);
  T a[kEach], b[kEach];  // all the loads are in flight together
#pragma unroll
  for (uint32_t e = 0, flat = threadIdx.x; e < kEach; ++e, flat += kThreads) {
    a[e] = flat < in_a ? work.a.read(first, flat) : T{0};
    b[e] = flat < in_b ? work.b.read(first, flat) : T{0};
  }
#pragma unroll
  for (uint32_t e = 0, flat = threadIdx.x; e < kEach; ++e, flat += kThreads) {
    if (flat < in_a) shared.a[work.a.copied(flat)] = a[e];
    if (flat < in_b) shared.b[work.b.copied(flat)] = b[e];
  }
  __syncthreads();  // the copies are whole
  T* const d = product.result(first).data;
#pragma unroll 1
  for (uint32_t flat = threadIdx.x; flat < matrices * work.m.value * work.n.value; flat += kThreads) {
    const Index own(flat, work.m, work.n);
    const T c = addend(product, first + own.matrix, own.line, own.place);
    uint32_t of_a = work.a.row(own.matrix, own.line), of_b = work.b.row(own.matrix, own.place);
    T sum = 0;
#pragma unroll 4
    for (int left = product.k; left > 0; --left, of_a += work.a.step(), of_b += work.b.step())
      sum = cuda::multiply_add(shared.a[of_a], shared.b[of_b], sum);
    d[flat] = combined(product, sum, c);
  }
}

// A block has up to Elements numbers of each of A, B and D.
template <class T, int Elements>
struct tiny : cuda::Family {
  static_assert(Elements % kThreads == 0 && Elements <= 1 << 15,
                "the threads share a copy evenly, and a Divisor indexes it");

  static bool supports(const int64_t* dims) {
    return has_int_sizes(dims) && dims[3] <= kDeepestTiny && largest(dims) <= Elements;
  }

  static int run(const tuner::Call& call) {
    const Product<T> product(call);
    const Lines<T> a(product.a.first, product.a.stride, product.m, product.k);
    const Lines<T> b(product.b.first.transposed(), product.b.stride, product.n, product.k);
    const int matrices = Elements / largest(call.dims);
    cuda::Launcher launcher(tiny_kernel<T, Elements>, kThreads, sizeof(TinyShared<T, Elements>), call.stream);
    return launcher(ceil_div(product.batch, matrices),
                    {product, a, b, Divisor(product.m), Divisor(product.n), matrices});
  }

 private:
  // The elements of the largest of the three matrices.
  static int64_t largest(const int64_t* dims) {
    const int64_t m = dims[1], n = dims[2], k = dims[3];
    return k <= m && k <= n ? m * n : k * (m > n ? m : n);
  }
};

}  // namespace matmul
