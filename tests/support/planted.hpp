// `packed` with one fault planted, or none. Delay is the time that it states to the tests' clock.
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include <string>

#include "packed.hpp"

enum class Fault {
  none,
  crash,
  hang,
  no_build,
  status,
  half,
  negate,
  small_rows,
  input,
  overrun,
  upper,
  flaky,
  odd_n,
  old_driver
};

template <Fault fault, int Delay>
struct Planted : cholesky::Packed<float, 4, 1, 4, 48, 64, cholesky::Sharing::matrices> {
  static_assert(fault != Fault::no_build, "planted build failure");

  static int run(const tuner::Call& call) {
    const int64_t batch = call.dims[0], n = call.dims[1], half[] = {batch / 2, n};
    float *a = static_cast<float*>(call.buffers[0]), *l = static_cast<float*>(call.buffers[1]);
    if (fault == Fault::crash) *static_cast<volatile int*>(nullptr) = 0;
    while (fault == Fault::hang) pause();
    if (fault == Fault::status) return 7;
    if (fault == Fault::old_driver) return 35;

    tuner::Call changed = call;
    if (fault == Fault::half) {
      changed.dims = half;
      memset(call.buffers[2], 0, batch * sizeof(int32_t));
    }
    Packed::run(changed);
    setenv("STATED_TIME_US", std::to_string(Delay).c_str(), 1);

    static int calls = 0;
    if (fault == Fault::negate)
      for (int64_t i = 1; i < n; ++i) l[n + i] = -l[n + i];
    if (fault == Fault::small_rows)
      for (int64_t i = 0; i < n; ++i)
        if (a[i * (n + 1)] < 1e-9f * largest_diagonal(a, n))
          for (int64_t j = 0; j <= i; ++j) l[j * n + i] *= 1.5f;
    if (fault == Fault::input) a[1] += 1;
    if (fault == Fault::overrun) l[batch * n * n] = 0;
    if (fault == Fault::upper) l[n] = 1e-30f;
    if (fault == Fault::flaky && ++calls % 2) l[0] = nextafterf(l[0], 0);
    if (fault == Fault::odd_n && n % 2) l[0] *= 1.01f;
    return tuner::kOk;
  }

  static const char* describe(int status) {
    return status == 35 ? "CUDA driver version is insufficient for CUDA runtime version" : "planted";
  }

  static float largest_diagonal(const float* a, int64_t n) {
    float largest = 0;
    for (int64_t i = 0; i < n; ++i) largest = fmaxf(largest, a[i * (n + 1)]);
    return largest;
  }
};
