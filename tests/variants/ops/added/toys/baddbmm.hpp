// beta · C + alpha · A · B. The scalars follow the output, and the activation follows the strides.
#include <string.h>

#include "tuner/matrices.h"

template <class Scalar>
struct Baddbmm {
  static bool supports(const int64_t*) { return true; }
  static int64_t workspace(const int64_t*, int) { return 0; }
  static const char* describe(int) { return "unknown status"; }

  static int run(const tuner::Call& call) {
    const tuner::Matrices<Scalar> c(call.buffers[0], call.strides);
    const tuner::Matrices<Scalar> a(call.buffers[1], call.strides + 3);
    const tuner::Matrices<Scalar> b(call.buffers[2], call.strides + 6);
    Scalar* d = static_cast<Scalar*>(call.buffers[3]);
    double beta, alpha;
    memcpy(&beta, call.buffers + 4, sizeof beta);
    memcpy(&alpha, call.buffers + 5, sizeof alpha);
    if (alpha == 0) return tuner::kUnsupported;
    const bool has_relu = call.strides[9] == 1;
    for (int64_t p = 0; p < call.dims[0]; ++p)
      for (int64_t i = 0; i < call.dims[1]; ++i)
        for (int64_t j = 0; j < call.dims[2]; ++j) {
          double sum = beta * *c[p].at(i, j);
          for (int64_t e = 0; e < call.dims[3]; ++e) sum += alpha * *a[p].at(i, e) * *b[p].at(e, j);
          *d++ = has_relu && sum < 0 ? 0 : sum;
        }
    return tuner::kOk;
  }
};
