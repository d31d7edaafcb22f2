// Loops over Eigen's fixed-size solvers, as a C++ program would write them. eigen_loops.py defines SCALAR, ORDER and
// STEP. The inputs are row-major, as torch's are, and `out` has room for 3·n² numbers of each problem.
#include <stdint.h>

#include <Eigen/Dense>

using Square = Eigen::Matrix<SCALAR, ORDER, ORDER>;
using Column = Eigen::Matrix<SCALAR, ORDER, 1>;
using Given = Eigen::Map<const Eigen::Matrix<SCALAR, ORDER, ORDER, Eigen::RowMajor>>;
constexpr int64_t kSquare = ORDER * ORDER;

// Each output is a dense batch. As members of a template, only the step that is called gets compiled.
template <class Matrix>
struct Steps {
  const SCALAR *a, *b;
  SCALAR* out;
  int64_t batch;

  Matrix matrix(int64_t m) const { return Given(a + m * kSquare); }
  Eigen::Map<Square> square(int output, int64_t m) const {
    return Eigen::Map<Square>(out + (output * batch + m) * kSquare);
  }
  Eigen::Map<Column> column(int output, int64_t m) const {
    return Eigen::Map<Column>(out + output * batch * kSquare + m * ORDER);
  }

  void solve(int64_t m) const {
    column(0, m) = matrix(m).partialPivLu().solve(Eigen::Map<const Column>(b + m * ORDER));
  }
  void inv(int64_t m) const { square(0, m) = matrix(m).partialPivLu().inverse(); }

  void eigh(int64_t m) const {
    const Eigen::SelfAdjointEigenSolver<Matrix> solver(matrix(m));
    column(0, m) = solver.eigenvalues(), square(1, m) = solver.eigenvectors();
  }

  void svd(int64_t m) const {
    const Eigen::JacobiSVD<Matrix> solver(matrix(m), Eigen::ComputeFullU | Eigen::ComputeFullV);
    column(0, m) = solver.singularValues(), square(1, m) = solver.matrixU(), square(2, m) = solver.matrixV();
  }
};

extern "C" __attribute__((visibility("default"))) void loop(const SCALAR* a, const SCALAR* b, SCALAR* out,
                                                            int64_t batch, int threads) {
  const Steps<Square> steps{a, b, out, batch};
  if (threads == 1 || batch < 1000) {
    for (int64_t m = 0; m < batch; ++m) steps.STEP(m);
  } else {
#pragma omp parallel for num_threads(threads)
    for (int64_t m = 0; m < batch; ++m) steps.STEP(m);
  }
}
