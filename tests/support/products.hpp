// The plainest kernel of matmul, which takes every shape. Tests of the runtime use it in place of a tuned one.
#include "tuner/cpu/memory.h"
#include "tuner/product.h"

template <class Scalar>
struct Loops : tuner::CpuFamily {
  static bool supports(const int64_t*) { return true; }
  static int64_t workspace(const int64_t*, int) { return 0; }
  static int run(const tuner::Call& call) {
    const tuner::Product<Scalar> p(call);
    for (int64_t matrix = 0; matrix < p.batch; ++matrix)
      for (int64_t i = 0; i < p.m; ++i)
        for (int64_t j = 0; j < p.n; ++j) {
          long double sum = 0;
          for (int64_t l = 0; l < p.k; ++l) sum += *p.a[matrix].at(i, l) * *p.b[matrix].at(l, j);
          *p.result(matrix).at(i, j) = p.alpha * sum + (p.beta ? p.beta * *p.c[matrix].at(i, j) : 0);
        }
    return tuner::kOk;
  }
};
