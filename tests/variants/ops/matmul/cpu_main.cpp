// Calls a product's variant through the C interface at seeded random shapes, layouts, scalars and thread counts, as
// often as the argument says. SCALAR is its dtype. The entries are small integers, so every result is exact.
// Each buffer ends at a page that cannot be touched, which also stops the masked accesses that sanitizers cannot see.
#include <math.h>
#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern "C" int tuner_supports(const int64_t*);
extern "C" int64_t tuner_workspace(const int64_t*, int);
extern "C" int tuner_run(void* const*, const int64_t*, const int64_t*, void*, void*, int);

int below(int most) {
  static uint64_t state = 1;
  return int((state = state * 6364136223846793005 + 1442695040888963407) >> 33) % most;
}

// Full of NaN.
struct Buffer {
  explicit Buffer(int64_t bytes) : page(getpagesize()), usable((bytes + page - 1) / page * page) {
    start = static_cast<char*>(mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(start + page, usable, PROT_READ | PROT_WRITE);
    memset(start + page, 0xff, usable);
    data = reinterpret_cast<SCALAR*>(start + page + usable - bytes);
    ASAN_POISON_MEMORY_REGION(start + page, usable - bytes);
  }

  ~Buffer() {
    ASAN_UNPOISON_MEMORY_REGION(start + page, usable);
    munmap(start, usable + 2 * page);
  }

  int64_t page, usable;
  char* start;
  SCALAR* data;
};

// Chooses strides: by rows or columns, and perhaps padded, spread, shared or broadcast. Returns the bytes they span.
int64_t lay_out(int64_t* strides, int64_t batch, int64_t rows, int64_t columns) {
  const bool by_columns = below(2);
  const int64_t inner = below(8) ? 1 : below(3),
                outer = below(12) ? (by_columns ? rows : columns) * inner + (below(4) ? 0 : 3) : 0;
  strides[0] = below(4) ? (by_columns ? columns : rows) * outer + !below(4) : 0;
  strides[1] = rows == 1 ? below(99) : by_columns ? inner : outer;
  strides[2] = columns == 1 ? below(99) : by_columns ? outer : inner;
  return ((batch - 1) * strides[0] + (rows - 1) * strides[1] + (columns - 1) * strides[2] + 1) * sizeof(SCALAR);
}

struct Input : Buffer {
  Input(int64_t* strides, int64_t batch, int64_t rows, int64_t columns, bool is_filled = true)
      : Buffer(lay_out(strides, batch, rows, columns)), strides(strides) {
    for (int64_t e = 0; is_filled && e < batch * rows * columns; ++e)
      (*this)(e / columns / rows, e / columns % rows, e % columns) = below(9) - 4;
  }

  SCALAR& operator()(int64_t matrix, int64_t i, int64_t j) const {
    return data[matrix * strides[0] + i * strides[1] + j * strides[2]];
  }

  const int64_t* strides;
};

bool is_right(const int64_t* dims) {
  const int64_t batch = dims[0], m = dims[1], n = dims[2], k = dims[3];
  const int threads = 1 + below(4), has_addend = below(2);
  const double alpha = has_addend && below(2) ? -0.5 : 1, beta = has_addend ? below(3) : 0;
  int64_t strides[10];
  const Input a(strides, batch, m, k), b(strides + 3, batch, k, n), c(strides + 6, batch, m, n, beta != 0);
  const Buffer d(batch * m * n * sizeof(SCALAR)), workspace(tuner_workspace(dims, threads));
  void* buffers[6] = {a.data, b.data, has_addend ? c.data : d.data, d.data};
  memcpy(buffers + 4, &alpha, 8), memcpy(buffers + 5, &beta, 8);
  if (!(strides[9] = has_addend)) strides[6] = strides[7] = strides[8] = 0;
  bool right = tuner_run(buffers, dims, strides, workspace.data, nullptr, threads) == 0;
  for (int64_t e = 0; e < batch * m * n; ++e) {
    const int64_t matrix = e / n / m, i = e / n % m, j = e % n;
    double sum = 0;
    for (int64_t p = 0; p < k; ++p) sum += a(matrix, i, p) * b(matrix, p, j);
    right &= d.data[e] == alpha * sum + (beta ? beta * c(matrix, i, j) : 0);
  }
  if (!right) {
    printf("wrong at %ldx%ldx%ldx%ld, %d threads, alpha %g, beta %g, strides", batch, m, n, k, threads, alpha, beta);
    for (const int64_t stride : strides) printf(" %ld", stride);
    puts("");
  }
  return right;
}

int main(int, char** arguments) {
  constexpr int kLimits[] = {1, 4, 4, 9, 40, 70, 300, 2500, 9000};
  bool right = true;
  for (int rounds = atoi(arguments[1]); rounds > 0;) {
    int64_t dims[4];
    for (int64_t& size : dims) size = 1 + below(kLimits[below(9)]);
    if (!tuner_supports(dims) || dims[0] * (dims[1] + 2) * (dims[2] + 2) * (dims[3] + 2) > 3'000'000) continue;
    right &= is_right(dims);
    --rounds;
  }
  if (right) puts("right");
}
