// Cuts one product into a piece for each thread. A thread gets the same piece in every call, and may find it cached.
#pragma once
#include "operands.hpp"

namespace matmul {

struct Grid {
  int64_t rows, columns, slices;  // of a piece. A slice is a fixed range of k.
  int64_t down = 1, across = 1, deep = 1;

  // One piece.
  Grid(int64_t m, int64_t n, int64_t all_slices) : rows(m), columns(n), slices(all_slices) {}

  // Of the ways to cut m × n × all_slices into whole tiles, takes the one whose largest piece is quickest.
  Grid(int64_t m, int64_t n, int64_t all_slices, int threads, int tile_rows, int tile_columns)
      : Grid(m, n, all_slices) {
    if (threads == 1) return;
    for (int in_k = 1; in_k <= lesser(threads, all_slices); ++in_k)
      for (int in_m = threads / in_k; in_m >= 1; in_m = threads / in_k / (threads / in_k / in_m + 1)) {
        const int64_t height = lesser(m, round_up(ceil_div(m, in_m), tile_rows));
        const int64_t width = lesser(n, round_up(ceil_div(n, threads / in_k / in_m), tile_columns));
        if (cost(height, width, ceil_div(all_slices, in_k)) < cost(rows, columns, slices))
          rows = height, columns = width, slices = ceil_div(all_slices, in_k);
      }
    down = (m + rows - 1) / rows, across = (n + columns - 1) / columns, deep = (all_slices + slices - 1) / slices;
  }

  // Calls visit(first row, first column, first slice) for each piece of this thread.
  template <class Visit>
  void each_piece(tuner::Team& team, Visit visit) const {
    team.each_piece(down * across * deep, [&](int64_t piece) {
      visit(piece % down * rows, piece / down % across * columns, piece / down / across * slices);
    });
  }

 private:
  // Fetching an element of A or B takes about as long as 32 products.
  static double cost(double height, double width, int64_t count) {
    return count * (height * width + 32 * (height + width));
  }
};

}  // namespace matmul
