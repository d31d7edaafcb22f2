// Calls a tridiagonal variant through the C interface, on buffers with not a byte to spare, as often as the
// argument says, at a seeded random size, layout and thread count. Each x is all ones. Each matrix is (1, 4, 1),
// but every third has a zero for its first pivot, if it has a second.
// The build defines SCALAR as the variant's own type.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <limits>
#include <vector>

extern "C" int64_t tuner_workspace(const int64_t*, int);
extern "C" int tuner_run(void* const*, const int64_t*, const int64_t*, void*, void*, int);

int main(int, char** arguments) {
  for (int round = atoi(arguments[1]); round > 0; --round) {
    const int64_t n = 1 + rand() % (round % 4 ? 20 : 600), batch = 1 + rand() % 70, rhs = 1 + rand() % 3,
                  dims[] = {batch, n, rhs};
    const int64_t threads = 1 + rand() % 3, step = rand() % 2 ? 1 : batch, across = step == 1 ? n : 1;
    int64_t strides[17] = {};
    for (int k = 0; k < 4; ++k)
      strides[4 * k + 1] = k < 3 ? 0 : batch * n, strides[4 * k + 2] = across, strides[4 * k + 3] = step;
    strides[16] = batch;
    std::vector<SCALAR> ones(batch * n, 1), fours(batch * n, 4), sums(rhs * batch * n), x(rhs * batch * n);
    for (int64_t e = 0; e < rhs * batch * n; ++e) sums[e] = 4 + (e / step % n > 0) + (e / step % n < n - 1);
    for (int64_t system = 0; system < batch && n > 1; system += 3) {
      fours[system * across] = 0;
      for (int64_t side = 0; side < rhs; ++side) sums[side * batch * n + system * across] = 1;
    }
    void *workspace, *buffers[] = {ones.data(), fours.data(), ones.data(), sums.data(), x.data()};
    if (posix_memalign(&workspace, 64, tuner_workspace(dims, threads)) ||
        tuner_run(buffers, dims, strides, workspace, nullptr, threads))
      return 1;
    free(workspace);
    for (const SCALAR each : x)
      if (!(fabs(each - 1) < 80 * std::numeric_limits<SCALAR>::epsilon()))
        return printf("wrong at %ldx%ldx%ld, step %ld\n", batch, n, rhs, step), 1;
  }
  puts("right");
}
