// Runs work on the threads of libgomp, which torch has loaded and uses for its own work.
//
// These are the calls that g++ makes for OpenMP's pragmas. With pragmas, clang would call its own runtime instead, which
// a serving machine may lack, and whose threads would compete with torch's.
#pragma once
#include <stdint.h>

namespace tuner::threads {

namespace gomp {
void parallel(void (*work)(void*), void* data, unsigned threads, unsigned flags) noexcept asm("GOMP_parallel");
bool loop_start(long start, long end, long step, long chunk, long* first, long* last) noexcept asm("GOMP_loop_dynamic_start");
bool loop_next(long* first, long* last) noexcept asm("GOMP_loop_dynamic_next");
void loop_end() noexcept asm("GOMP_loop_end");
void loop_end_nowait() noexcept asm("GOMP_loop_end_nowait");
}  // namespace gomp

// The calling thread's number in its team, and the size of that team, which may be less than was asked for.
__attribute__((const)) int member() noexcept asm("omp_get_thread_num");
__attribute__((const)) int members() noexcept asm("omp_get_num_threads");

// Calls work() on each thread of a team, and returns when all are done.
template <class Work>
void together(int threads, Work work) {
  gomp::parallel([](void* data) { (*static_cast<Work*>(data))(); }, &work, threads, 0);
}

// Every thread of a team calls this. Between them they call visit(0), … visit(count − 1), handed out in that order and
// `chunk` at a time. With Waits, each thread returns only when all are done.
template <bool Waits = true, class Visit>
inline __attribute__((always_inline)) void share(int64_t count, int64_t chunk, Visit visit) {
  long first, last;
  for (bool more = gomp::loop_start(0, count, 1, chunk, &first, &last); more; more = gomp::loop_next(&first, &last))
    for (int64_t piece = first, end = last; piece < end; ++piece) visit(piece);
  Waits ? gomp::loop_end() : gomp::loop_end_nowait();
}

// Starts a team that shares the calls of visit(piece, member), about 16 chunks to a thread.
template <class Visit>
void each(int64_t count, int threads, Visit visit) {
  const int64_t chunk = (count + 16 * threads - 1) / (16 * threads);
  together(threads, [&] { share<false>(count, chunk, [&, own = member()](int64_t piece) { visit(piece, own); }); });
}

}  // namespace tuner::threads
