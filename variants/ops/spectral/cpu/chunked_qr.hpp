// QR of a matrix of any height. A tall one is cut into chunks of rows, which fit in a cache and which threads share.
// Each chunk is factored, and then so is the *stack* of their triangles.
//
// The first n rows go into the stack as they are. Householder's choice of signs depends only on those and on the inner
// products of the columns below them, which factoring a chunk keeps. So R has the signs that LAPACK gives it.
#pragma once
#include "reflectors.hpp"
#include "tuner/cpu/threads.h"

namespace spectral::cpu {

template <class Scalar, int Lanes, int ChunkRows>
class ChunkedQr {
  using Rows = cpu::Rows<Scalar, Lanes>;
  using Reflectors = cpu::Reflectors<Scalar, Lanes>;
  static constexpr int kSlab = 48;  // so many of the columns of Q that follow the first n are made at a time

 public:
  ChunkedQr(Arena& arena, int64_t m, int64_t n)
      : m_(m),
        n_(n),
        chunks_(chunks_for(m, n)),
        stack_(arena, chunks_ ? n * (chunks_ + 1) : m, n),
        slab_(arena.take<Scalar>(slab_elements(stack_.v.rows))),
        r(arena, lesser(m, n), n),
        first_chunk_(arena.next) {
    Arena one;
    if (chunks_) Reflectors(one, longest_chunk(), n);
    chunk_bytes_ = one.next, arena.next += chunks_ * chunk_bytes_;
  }

  int64_t pieces() const { return chunks_ ? chunks_ : 1; }
  int64_t own_bytes() const { return chunks_ ? slab_elements(longest_chunk()) * sizeof(Scalar) : 0; }

  // The whole team calls this and the next. It leaves R in `r`.
  void factor(Matrix<const Scalar> a, tuner::Team& team) const {
    team.each_piece(1, [&](int64_t) { load(stack_, a, chunks_ ? n_ : m_); });
    team.each_piece(chunks_, [&](int64_t number) {
      const Reflectors part = chunk(number);
      load(part, a.from(start_of(number), 0), part.v.rows);
      part.factor(stack_.v.from(n_ * (number + 1)));
    });
    team.each_piece(1, [&](int64_t) { stack_.factor(r.from()); });
  }

  // Stores the first columns of Q. If there is a square `x`, the first n of them are multiplied by it.
  void store_q(Matrix<Scalar> q, int64_t columns, Matrix<Scalar> x, tuner::Team& team) const {
    for (int64_t first = 0, width = r.rows; first < columns; first += width, width = lesser(kSlab, columns - first)) {
      const bool has_x = first == 0 && x.data, is_triangular = first == 0 && !has_x;
      const Rows slab(slab_, stack_.v.rows, width);
      team.each_piece(1, [&](int64_t) {
        start(slab, 0, -first);
        if (has_x) copy<Lanes>(x, slab.from(), n_, n_);
        stack_.multiply(slab, is_triangular);
        copy<Lanes>(slab.from(), q.from(0, first), chunks_ ? n_ : m_, width);
      });
      team.each_piece(chunks_, [&](int64_t number) {
        const Reflectors part = chunk(number);
        const Rows own(reinterpret_cast<Scalar*>(team.own_memory()), part.v.rows, width);
        // The rows of the stack have the first columns of the identity, and the chunks' other rows follow in order.
        start(own, n_, slab.rows + start_of(number) - n_ * (number + 2) - first);
        copy<Lanes>(slab.from(n_ * (number + 1)), own.from(), n_, width);
        part.multiply(own, is_triangular);
        copy<Lanes>(own.from(), q.from(start_of(number), first), own.rows, width);
      });
    }
  }

 private:
  // An even number, for the threads' sake. Chunks grow where the stack would be taller than they are.
  static int64_t chunks_for(int64_t m, int64_t n) {
    const int64_t most = int64_t(simd::root(double(m) / n)), count = lesser(ceil_div(m, ChunkRows), most);
    return count > 1 ? round_up(count, 2) : 0;
  }

  int64_t start_of(int64_t chunk) const { return n_ + (m_ - n_) * chunk / chunks_; }
  int64_t longest_chunk() const { return (m_ - n_) / chunks_ + 1; }
  int64_t slab_elements(int64_t rows) const { return Rows::elements(rows, lesser(m_, n_ > kSlab ? n_ : kSlab)); }

  Reflectors chunk(int64_t number) const {
    Arena arena{first_chunk_ + number * chunk_bytes_};
    return {arena, start_of(number + 1) - start_of(number), n_};
  }

  void load(const Reflectors& part, Matrix<const Scalar> a, int64_t rows) const {
    part.clear();
    copy<Lanes>(a, part.v.from(), rows, n_);
  }

  // Makes zeros, with ones on a diagonal from this row on.
  static void start(Rows c, int64_t row, int64_t diagonal) {
    c.clear();
    for (int64_t j = 0; j < c.columns; ++j)
      if (j - diagonal >= row && j - diagonal < c.rows) c[j - diagonal][j] = 1;
  }

  int64_t m_, n_, chunks_;
  Reflectors stack_;
  Scalar* slab_;

 public:
  Rows r;

 private:
  uintptr_t first_chunk_, chunk_bytes_;
};

}  // namespace spectral::cpu
