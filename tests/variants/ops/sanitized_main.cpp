// Calls a Cholesky variant through the C interface, on buffers with not a byte to spare: first at fixed sizes,
// then as often as the argument says at a seeded random n, batch, layout, alignment, thread count and failure.
// Matrix m is (m + 1)² · (min(i, j) + 1), whose factor is all m + 1.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <initializer_list>

extern "C" int tuner_supports(const int64_t*);
extern "C" int64_t tuner_workspace(const int64_t*, int);
extern "C" int tuner_run(void* const*, const int64_t*, const int64_t*, void*, void*, int);

enum Layout { rows, columns, padded, spread, kLayouts };

bool is_right(int64_t batch, int64_t n, int layout, int offset, int threads, int64_t bad_matrix, int64_t bad_row) {
  const int64_t dims[] = {batch, n}, inner = layout == spread ? 2 : 1, outer = n * inner + (layout == padded ? 3 : 0);
  const int64_t strides[] = {n * outer, layout == columns ? inner : outer, layout == columns ? outer : inner};
  if (!tuner_supports(dims)) return true;
  const int64_t span = (batch - 1) * strides[0] + (n - 1) * (outer + inner) + 1;
  float *const memory = new float[span + offset], *const a = memory + offset, *const l = new float[batch * n * n];
  int32_t* const info = new int32_t[batch];
  void *workspace, *buffers[] = {a, l, info};
  if (posix_memalign(&workspace, 64, tuner_workspace(dims, threads))) return false;
  for (int64_t e = 0; e < batch * n * n; ++e) {
    const int64_t m = e / n / n, i = e % n, j = e / n % n;
    const bool bad = m == bad_matrix && i == bad_row && j == i;
    a[m * strides[0] + i * strides[1] + j * strides[2]] = i < j ? NAN : bad ? -1 : (m + 1) * (m + 1) * (j + 1);
    l[e] = NAN;
  }
  bool right = tuner_run(buffers, dims, strides, workspace, nullptr, threads) == 0;
  for (int64_t e = 0; e < batch * n * n; ++e) {
    const int64_t m = e / n / n, i = e % n, j = e / n % n;
    right &=
        m == bad_matrix ? info[m] == bad_row + 1 : info[m] == 0 && (i < j ? l[e] == 0 : fabs(l[e] / (m + 1) - 1) < 0.1);
  }
  if (!right) printf("wrong at %ldx%ld, layout %d, offset %d, %d threads\n", batch, n, layout, offset, threads);
  delete[] memory, delete[] l, delete[] info, free(workspace);
  return right;
}

int main(int, char** arguments) {
  bool right = true;
  for (const int n : {1, 2, 7, 12, 33, 64, 136, 197, 389}) right &= is_right(n > 200 ? 1 : 3, n, rows, 0, 2, -1, 0);
  uint64_t state = 1;
  const auto below = [&](int most) {
    return int((state = state * 6364136223846793005 + 1442695040888963407) >> 33) % most;
  };
  for (int round = atoi(arguments[1]); round > 0; --round) {
    const int n = 1 + below(round % 4 ? 40 : 200), batch = 1 + below(n > 40 ? 5 : 37);
    const int layout = below(kLayouts), offset = below(4), threads = 1 + below(3), bad_matrix = below(2 * batch);
    right &= is_right(batch, n, layout, offset, threads, bad_matrix, below(n));
  }
  if (right) puts("right");
}
