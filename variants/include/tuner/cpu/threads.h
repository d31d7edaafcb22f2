// Shares a batch of problems among threads. Whole rounds go a problem to a thread, and the problems that are left over
// are each shared by all threads. Who does a piece of work never changes its result.
#pragma once
#include <sched.h>
#include <string.h>

#include "tuner/cpu/memory.h"

namespace tuner {

// The threads are those of libgomp, which torch has loaded and uses for its own work. These are the calls that g++
// makes for OpenMP's pragmas. With pragmas, clang would call its own runtime instead, which a serving machine may lack,
// and whose threads would compete with torch's.
namespace gomp {
void parallel(void (*work)(void*), void* data, unsigned threads, unsigned flags) noexcept asm("GOMP_parallel");
void barrier() noexcept asm("GOMP_barrier");
int member() noexcept asm("omp_get_thread_num");
int members() noexcept asm("omp_get_num_threads");  // which may be fewer than were asked for
}  // namespace gomp

// What a call has to do. A family describes that, and `run` does the rest.
struct Job {
  int64_t problems;
  double flops;                // of all problems, or as many as take the same time
  int64_t own_bytes;           // of scratch memory for each thread
  int64_t problem_bytes = 0;   // of scratch memory for each problem that is under way
  int64_t pieces = 1;          // of one problem, which can run side by side
  bool shares_all = false;     // every problem is shared, so that the cache holds one and not one for each thread
  bool may_use_stack = false;  // little scratch memory then needs no workspace, which saves a short call an allocation
  // Threads take runs of adjacent problems as they come free, about so many each. Long runs let a kernel prefetch along
  // them. With one, each thread gets the same problems in every call, and may find them in its cache.
  int runs = 16;

  int64_t workspace(int threads) const;

  // Calls work(team) on each thread, which must call team.each_problem once.
  template <class Work>
  void run(const Call& call, Work work) const;
};

// How a job is divided among at most so many threads.
struct Schedule {
  static constexpr double kSmallestJob = 1 << 19;  // in flops: about what waking a thread costs
  static constexpr int64_t kOnStack = 1 << 14;     // bytes

  Schedule(const Job& job, int most_threads)
      : problems(job.problems), own_bytes(round_up(job.own_bytes, 64)), problem_bytes(round_up(job.problem_bytes, 64)) {
    const bool can_share = job.pieces > 1 && job.flops >= 2 * kSmallestJob * problems;
    threads = job.flops < kSmallestJob ? 1 : lesser(most_threads, can_share ? problems * job.pieces : problems);
    unshared = !can_share || threads == 1 ? problems : job.shares_all ? 0 : problems - problems % threads;
    runs = lesser(unshared, threads > 1 ? job.runs * threads : 1);
    is_on_stack = job.may_use_stack && unshared == problems && own_bytes + problem_bytes <= kOnStack;
  }

  // Each thread's own memory comes first, and then each problem's.
  int64_t workspace() const { return is_on_stack ? 0 : threads * own_bytes + (unshared ? threads : 1) * problem_bytes; }

  int64_t problems, own_bytes, problem_bytes, unshared, runs;
  int threads;
  bool is_on_stack;
};

// The threads of a job, as one of them sees it.
class Team {
 public:
  char* own_memory() const { return own_; }
  char* problem_memory() const { return is_shared_ ? shared_ : unshared_; }  // the same for all who share the problem
  bool is_shared() const { return is_shared_; }

  // Calls visit(problem) for each problem that this thread has a part in, in ascending order.
  template <class Visit>
  void each_problem(Visit visit) {
    const int64_t unshared = schedule_.unshared, runs = schedule_.runs;
    deal(runs, schedule_.threads > 1, [&](int64_t run) {
      for (int64_t problem = unshared * run / runs, end = unshared * (run + 1) / runs; problem < end; ++problem)
        visit(problem);
    });
    if (unshared == schedule_.problems) return;
    gomp::barrier();
    is_shared_ = true;
    for (int64_t problem = unshared; problem < schedule_.problems; ++problem) visit(problem);
  }

  // All who share a problem call this. Between them they call visit(0), … visit(count − 1), and each returns when all
  // are done. Pieces are handed out in that order, so one may wait for an earlier one.
  template <class Visit>
  void each_piece(int64_t count, Visit visit) {
    if (!is_shared_) return deal(count, false, visit);
    deal(count, true, visit);
    gomp::barrier();
  }

 private:
  friend Job;

  Team(const Schedule& schedule, int member, int members, int64_t& taken, char* workspace, char* stack)
      : schedule_(schedule), member_(member), members_(members), taken_(taken) {
    own_ = schedule.is_on_stack ? stack : workspace + member * schedule.own_bytes;
    shared_ = schedule.is_on_stack ? stack + schedule.own_bytes : workspace + schedule.threads * schedule.own_bytes;
    unshared_ = shared_ + (schedule.unshared && !schedule.is_on_stack ? member * schedule.problem_bytes : 0);
  }

  // A thread's first ticket is its own number. It takes another after each visit, so a deal adds `count` to the
  // counter, which needs no reset. A barrier must come before the next deal among all.
  template <class Visit>
  void deal(int64_t count, bool among_all, Visit visit) {
    for (int64_t ticket = among_all ? member_ : 0; ticket < count;) {
      visit(ticket);
      ticket = among_all ? members_ + __atomic_fetch_add(&taken_, 1, __ATOMIC_RELAXED) - dealt_ : ticket + 1;
    }
    if (among_all) dealt_ += count;
  }

  const Schedule& schedule_;
  const int member_, members_;
  int64_t &taken_, dealt_ = 0;
  char *own_, *unshared_, *shared_;
  bool is_shared_ = false;
};

inline int64_t Job::workspace(int threads) const { return Schedule(*this, threads).workspace(); }

template <class Work>
void Job::run(const Call& call, Work work) const {
  const Schedule schedule(*this, call.threads);
  ask_for_huge_pages(call.workspace, schedule.workspace());
  alignas(kLineBytes) int64_t taken = 0;
  auto as_member = [&](int member, int members) {
    alignas(64) char stack[Schedule::kOnStack];
    Team team(schedule, member, members, taken, static_cast<char*>(call.workspace), stack);
    work(team);
  };
  if (schedule.threads == 1) return as_member(0, 1);
  const auto start = [](void* data) { (*static_cast<decltype(as_member)*>(data))(gomp::member(), gomp::members()); };
  gomp::parallel(start, &as_member, schedule.threads, 0);
}

// Counters by which the pieces of a problem wait for earlier ones. A thread that is alone with a problem never has to.
class Progress {
 public:
  static int64_t bytes(int64_t counters) { return counters * sizeof(int32_t); }

  // All who share the problem make one, with the same arguments. The counters start at 0.
  Progress(void* memory, int64_t counters, Team& team)
      : counters_(team.is_shared() ? static_cast<int32_t*>(memory) : nullptr) {
    if (counters_) team.each_piece(1, [&](int64_t) { memset(memory, 0, bytes(counters)); });
  }

  // What a thread has written before it sets a counter is visible to those that have waited for that value.
  void set(int64_t counter, int32_t value) const {
    if (counters_) __atomic_store_n(counters_ + counter, value, __ATOMIC_RELEASE);
  }

  void wait(int64_t counter, int64_t at_least) const {
    while (counters_ && __atomic_load_n(counters_ + counter, __ATOMIC_ACQUIRE) < at_least) sched_yield();
  }

 private:
  int32_t* const counters_;
};

}  // namespace tuner
