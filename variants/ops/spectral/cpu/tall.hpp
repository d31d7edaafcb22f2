// The family `tall`. It cuts a matrix into chunks of rows, which fit in a cache and which threads share. Each chunk is
// factored, and then so is the *stack* of their triangles.
//
// The first n rows go into the stack as they are. Householder's choice of signs depends only on those and on the inner
// products of the columns below them, which factoring a chunk keeps. So R has the signs that LAPACK gives it.
#pragma once
#include "column_reflectors.hpp"
#include "solvers.hpp"

namespace spectral::cpu {

template <class Scalar, int Lanes, int ChunkRows>
class ChunkedQr {
  using Reflectors = ColumnReflectors<Scalar, Lanes>;
  using Scratch = typename Reflectors::Scratch;

 public:
  static bool supports(int64_t m, int64_t n) { return m > n; }

  ChunkedQr(Arena& arena, int64_t m, int64_t n)
      : n_(n),
        m_(m),
        chunks_(chunks_for(m, n)),
        stack_(arena, chunks_ ? n * (chunks_ + 1) : m, n),
        slab_(arena, chunks_ ? widest_slab(n) : 0, stack_.height()),
        r_(arena, n, n),
        first_chunk_(arena.next) {
    Arena one;
    if (chunks_) Reflectors(one, (m - n) / chunks_ + 1, n);
    chunk_bytes_ = one.next, arena.next += chunks_ * chunk_bytes_;
  }

  int64_t pieces() const { return chunks_ ? chunks_ : 1; }
  Matrix<Scalar> r() const { return r_.from().transposed(); }

  int64_t own_bytes() const {
    Arena arena;
    Scratch(arena, n_, widest_slab(n_));
    return arena.next;
  }

  void factor(Matrix<const Scalar> a, bool for_q, tuner::Team& team) const {
    const Scratch scratch = scratch_for(team, n_);
    team.each_piece(chunks_, [&](int64_t number) {
      const Reflectors part = chunk(number);
      copy<Lanes>(a.from(start_of(number), 0), part.matrix(), part.height(), n_);
      part.factor(stack_.matrix().from(n_ * (number + 1), 0), for_q, scratch);
    });
    team.each_piece(1, [&](int64_t) {
      copy<Lanes>(a, stack_.matrix(), chunks_ ? n_ : m_, n_);
      stack_.factor(r(), for_q, scratch);
    });
  }

  void store_q(Matrix<Scalar> q, int64_t columns, Matrix<Scalar> x, tuner::Team& team) const {
    in_slabs(n_, columns, x, [&](int64_t first, int64_t width, Matrix<Scalar> top, bool is_triangular) {
      const Scratch scratch = scratch_for(team, width);
      const Matrix<Scalar> slab = chunks_ ? slab_.from().transposed() : q.from(0, first);
      team.each_piece(1, [&](int64_t) {
        stack_.multiply(top, first, is_triangular, slab, width, scratch);
        if (chunks_) copy<Lanes>(slab, q.from(0, first), n_, width);
      });
      team.each_piece(chunks_, [&](int64_t number) {
        // The rows of the stack have the first columns of the identity, and the chunks' other rows follow in order.
        const int64_t diagonal = first - (stack_.height() + start_of(number) - n_ * (number + 2));
        const Matrix<Scalar> own = slab.from(n_ * (number + 1), 0);
        chunk(number).multiply(own, diagonal, is_triangular, q.from(start_of(number), first), width, scratch);
      });
    });
  }

 private:
  // An even number, for the threads' sake. Chunks grow where the stack would be taller than they are.
  static int64_t chunks_for(int64_t m, int64_t n) {
    const int64_t most = int64_t(simd::root(double(m) / n)), count = lesser(ceil_div(m, ChunkRows), most);
    return count > 1 ? round_up(count, 2) : 0;
  }

  int64_t start_of(int64_t chunk) const { return n_ + (m_ - n_) * chunk / chunks_; }

  Reflectors chunk(int64_t number) const {
    Arena arena{first_chunk_ + number * chunk_bytes_};
    return {arena, start_of(number + 1) - start_of(number), n_};
  }

  Scratch scratch_for(const tuner::Team& team, int64_t columns) const {
    Arena arena{reinterpret_cast<uintptr_t>(team.own_memory())};
    return {arena, n_, columns};
  }

  int64_t n_, m_, chunks_;
  Reflectors stack_;
  Rows<Scalar, Lanes> slab_, r_;  // both are transposed. The first is a slab of the stack's Q.
  uintptr_t first_chunk_, chunk_bytes_;
};

}  // namespace spectral::cpu
