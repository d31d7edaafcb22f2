// Brings an operand with any strides and any alignment into shared memory, a panel at a time. An operand is A or Bᵀ,
// so its rows run along k.
#pragma once
#include "parts.cuh"
#include "tuner/cuda/gemm/chunk.cuh"

namespace matmul {

namespace gemm = cuda::gemm;

// The padding lets 16 bytes from each of eight adjacent rows cover all banks.
template <class T, int Rows, int Depth>
struct alignas(16) Panel {
  T at[Rows][Depth + gemm::kInPiece<T>];
};

// The lanes lie along the axis that is denser in memory. Along k, a thread has one element from each of several rows.
// Otherwise it has adjacent elements of one row, and stores them together. Zeros stand for all that is past the
// operand.
template <class T, int Rows, int Depth, int Threads>
class PanelReader {
  static constexpr int kCount = Rows * Depth / Threads, kApart = Threads / Depth;
  static_assert(kCount > 0 && Threads % Depth == 0 && Threads % Rows == 0, "the threads must share a panel evenly");

 public:
  __device__ __forceinline__ PanelReader(const Matrix<const T>& operand, int rows, int depth)
      : is_along_k_(rows == 1 || (depth > 1 && operand.column_stride <= operand.row_stride)) {
    const int row = is_along_k_ ? threadIdx.x / Depth : threadIdx.x % Rows;
    const int column = is_along_k_ ? threadIdx.x % Depth : threadIdx.x / Rows * kCount;
    place_ = row * kPitch + column;
    rows_ = ceil_div(rows - row, kApart), left_ = row < rows ? depth - column : 0;
    from_ = operand.at(row, column);
    stride_ = is_along_k_ ? kApart * operand.row_stride : operand.column_stride;
    to_next_ = Depth * operand.column_stride;
  }

  // Starts to load the next panel into registers. Past the last one it loads nothing.
  __device__ __forceinline__ void fetch() {
    const int count = is_along_k_ && left_ > 0 ? rows_ : left_;
    const T* from = from_;
#pragma unroll
    for (int e = 0; e < kCount; ++e, from += stride_) held_.at[e] = e < count ? *from : T{0};
    from_ += to_next_, left_ -= Depth;
  }

  __device__ __forceinline__ void land(Panel<T, Rows, Depth>& panel) const {
    T* const to = reinterpret_cast<T*>(&panel) + place_;
    if (is_along_k_) {
#pragma unroll
      for (int e = 0; e < kCount; ++e) to[e * kApart * kPitch] = held_.at[e];
    } else {
      cuda::store(to, held_);
    }
  }

 private:
  static constexpr int kPitch = sizeof(Panel<T, 1, Depth>) / sizeof(T);

  const bool is_along_k_;
  int place_;        // of the thread's first element in a panel
  int rows_, left_;  // how many of the thread's rows the operand has, and how many columns from its next one on
  const T* from_;
  int64_t stride_, to_next_;
  Scalars<T, kCount> held_;
};

}  // namespace matmul
