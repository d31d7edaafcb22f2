// Shares a batch of large problems among threads. Whole rounds go a problem to a thread, and the problems that are
// left over are each shared by all threads. Who does a piece of work never changes its result.
#pragma once
#include "tuner/cpu/memory.h"
#include "tuner/cpu/threads.h"

namespace tuner {

// The threads that work on one problem, as one of them sees it.
struct Team {
  bool is_shared;
  void* problem_memory;  // the same for the whole team
  void* own_memory;

  // Calls visit(0), … visit(count − 1), handed out in that order, and returns when all are done.
  template <class Visit>
  void each(int64_t count, Visit visit) const {
    if (is_shared) {
      threads::share(count, 1, visit);
    } else {
      for (int64_t piece = 0; piece < count; ++piece) visit(piece);
    }
  }
};

class Teams {
  static constexpr double kSmallestJob = 1 << 19;  // in flops: about what waking a thread costs

 public:
  // One problem has `flops`, in `pieces` that can run side by side. The two sizes are those of a Team's memory.
  Teams(int64_t batch, double flops, int64_t pieces, int threads, int64_t problem_bytes, int64_t own_bytes)
      : batch_(batch),
        threads_(batch * flops < kSmallestJob ? 1 : lesser<int64_t>(threads, batch * pieces)),
        unshared_(pieces < 2 || flops < 2 * kSmallestJob ? batch : batch - batch % threads_),
        problem_bytes_(round_up(problem_bytes, 64)),
        own_bytes_(round_up(own_bytes, 64)) {}

  int64_t workspace() const { return threads_ * own_bytes_ + (unshared_ ? lesser(threads_, unshared_) : 1) * problem_bytes_; }

  // Calls solve(problem, team) on every thread of each problem's team.
  template <class Solve>
  void run(void* workspace, Solve solve) const {
    ask_for_huge_pages(workspace, this->workspace());
    char *const own = static_cast<char*>(workspace), *const problems = own + threads_ * own_bytes_;
    const auto alone = [&](int member) { return Team{false, problems + member * problem_bytes_, own + member * own_bytes_}; };
    if (const int size = lesser(threads_, unshared_); size > 1) {
      threads::each(unshared_, size, [&](int64_t problem, int member) { solve(problem, alone(member)); });
    } else {
      for (int64_t problem = 0; problem < unshared_; ++problem) solve(problem, alone(0));
    }
    if (unshared_ == batch_) return;
    threads::together(threads_, [&] {
      for (int64_t problem = unshared_; problem < batch_; ++problem) solve(problem, Team{true, problems, own + threads::member() * own_bytes_});
    });
  }

 private:
  const int64_t batch_;
  const int threads_;
  const int64_t unshared_, problem_bytes_, own_bytes_;
};

}  // namespace tuner
