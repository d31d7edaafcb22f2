// Runs the microkernel and the sharing of work by themselves. It prints each case that fails.
#include <stdio.h>

#include <algorithm>
#include <vector>

#include "tuner/cpu/microkernel.h"
#include "tuner/cpu/threads.h"

// A is transposed and three rows short of a tile, and B's rows are not aligned. Small integers make every sum exact.
template <tuner::Sign sign, int Unroll>
void multiply(int depth) {
  constexpr int kHeight = 3, kPitch = 9;
  std::vector<float> a(kHeight * depth), b(kPitch * depth), c(kPitch * (kHeight + 1), 7), expected = c;
  for (size_t e = 0; e < a.size(); ++e) a[e] = e % 7;
  for (size_t e = 0; e < b.size(); ++e) b[e] = e % 5;
  for (int i = 0; i < kHeight; ++i)
    for (int j = 0; j < 8; ++j)
      for (int k = 0; k < depth; ++k)
        expected[i * kPitch + j] += (sign == tuner::Sign::plus ? 1 : -1) * a[k * kHeight + i] * b[k * kPitch + j];
  using Matrix = tuner::Matrix<float>;
  tuner::Microtile<tuner::simd::Vector<4>, kHeight + 3, 2> tile;
  tile.template gemm<sign, Unroll>(Matrix{a.data(), 1, kHeight}, Matrix{b.data(), kPitch, 1}, depth, {}, kHeight);
  const auto add = [](auto& sum, float* place) { tuner::simd::store(place, sum + tuner::simd::load<4>(place)); };
  tile.for_each_in(Matrix{c.data(), kPitch, 1}, add, kHeight);
  if (c != expected) printf("gemm: unrolled %d times, depth %d\n", Unroll, depth);
}

// Each piece waits for the one before, and adds 1 to a count in its problem's memory. The last piece reports that
// count.
void share(int problems, int pieces, int threads, bool shares_all, bool may_use_stack) {
  const tuner::Job job{problems, 1e9,        sizeof(void*), 64 + tuner::Progress::bytes(1),
                       pieces,   shares_all, may_use_stack, 2};
  std::vector<char> workspace(job.workspace(threads));
  std::vector<int> counted(problems);
  job.run({nullptr, nullptr, nullptr, workspace.data(), nullptr, threads}, [&](tuner::Team& team) {
    void*& owner = *reinterpret_cast<void**>(team.own_memory());
    owner = &team;
    team.each_problem([&](int64_t problem) {
      int& count = *reinterpret_cast<int*>(team.problem_memory());
      const tuner::Progress done(team.problem_memory() + 64, 1, team);
      team.each_piece(pieces, [&](int64_t piece) {
        done.wait(0, piece);
        count = (piece ? count : 0) + (owner == &team);
        if (piece == pieces - 1) counted[problem] += count;
        done.set(0, piece + 1);
      });
    });
  });
  if (std::count(counted.begin(), counted.end(), pieces) != problems)
    printf("job: %d problems of %d pieces, %d threads, %d, %d\n", problems, pieces, threads, shares_all, may_use_stack);
}

int main() {
  for (int depth = 1; depth < 10; ++depth)
    multiply<tuner::Sign::plus, 1>(depth), multiply<tuner::Sign::minus, 2>(depth),
        multiply<tuner::Sign::plus, 4>(depth);
  for (int problems : {1, 2, 5, 23})
    for (int pieces : {1, 2, 7})
      for (int threads : {1, 2, 3})
        for (int flags = 0; flags < 4; ++flags) share(problems, pieces, threads, flags & 1, flags & 2);
  puts("done");
}
