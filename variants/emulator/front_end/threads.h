// Which thread is running, how it reports a fault, and how it waits for the other threads of its block.
#pragma once
#include <stdarg.h>
#include <stdio.h>

#include "front_end/trace.h"
#include "runtime_api.h"

inline uint3 threadIdx, blockIdx;
constexpr int warpSize = emulator::kWarpSize;

namespace emulator {

// Built-in kernels are held to the letter of CUDA's rules. Of the warp functions only __syncwarp() then orders
// accesses, a fence excuses nothing, and the only harmless overlap of plain accesses is that of two writes of one
// value.
#ifdef EMULATOR_STRICT
constexpr bool kStrict = true;
#else
constexpr bool kStrict = false;
#endif

// A count that rises whenever threads meet. What happened at a lower count than a meeting came before it.
using Time = uint64_t;
inline Time now = 1;

enum class WarpFunction { kNone, kSync, kShuffle, kVote, kMatch, kReduce, kActiveMask };

struct ThreadState {
  uint3 index;
  WarpFunction waits_in;
  uint32_t mask, group;   // the lanes that it named in that function, and those that came
  uint64_t given, shown;  // its value while it waits, and once its group has been released
  const volatile void* polled;
  unsigned polls;
  Time* clock;  // what it has learnt by other means than a meeting of its whole block or warp: see clocks.h
  Time learnt;  // when that last changed
};

struct WarpState {
  uint32_t alive, waiting;  // a bit for each lane
  Time met;                 // when all its lanes last did
  Time acquired;            // when one of them last learnt of another warp's accesses
};

struct BlockState {
  uint3 index;
  Time met;               // at its last barrier, or its start
  bool signalled;         // since then, its threads have used a fence or a lock
  int votes, last_votes;  // at the coming barrier, and at the last
  ThreadState* threads;
  WarpState warps[kMostThreads / kWarpSize];
};

// The running thread: its block, which is null between launches, that block's place among the resident ones, and its
// rank.
inline BlockState* this_block;
inline unsigned this_slot, this_rank;
inline thread_local bool in_kernel;

EMULATOR_INLINE ThreadState& this_thread() { return this_block->threads[this_rank]; }
EMULATOR_INLINE WarpState& this_warp() { return this_block->warps[this_rank / kWarpSize]; }
EMULATOR_INLINE int this_lane() { return this_rank % kWarpSize; }

inline thread_local char fault_text[1024];

// Ends the launch with a sentence whose subject is the running thread.
EMULATOR_OUT_OF_LINE __attribute__((format(printf, 1, 2))) void stop(const char* predicate, ...) {
  if (*fault_text) return;
  const int used = sprintf(fault_text, "thread (%u, %u, %u) of block (%u, %u, %u) ", threadIdx.x, threadIdx.y,
                           threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z);
  if (!fault_trace.count) fault_trace.take();
  va_list values;
  va_start(values, predicate);
  vsnprintf(fault_text + used, sizeof fault_text - used, predicate, values);
  va_end(values);
  Grid::stop(fault_text);
}

template <class... Values>
[[noreturn]] EMULATOR_OUT_OF_LINE void fail(const char* predicate, Values... values) {
  stop(predicate, values...);
  Grid::fail(fault_text);
  __builtin_unreachable();
}

// Waits for every thread of the block that has not exited, and returns how many of them voted yes.
EMULATOR_OUT_OF_LINE int meet_block(bool yes) {
  BlockState& block = *this_block;
  const Time before = block.met;
  block.votes += yes;
  Grid::barrier();
  if (block.met == before) {  // this is the first thread to go on
    block.met = ++now, block.signalled = false;
    block.last_votes = block.votes, block.votes = 0;
  }
  return block.last_votes;
}

// The thread is about to order its accesses against another's by means that the race check cannot follow.
EMULATOR_UNCHECKED void suspend_race_check() { this_block->signalled = !kStrict; }

inline uint64_t idle_polls;  // since memory last changed or a thread exited
inline uint64_t lowest_priority;

// An atomic or volatile read. A thread that repeats them may be waiting for another, so now and then its warp goes
// to the back of the queue. With `in_step`, it always lets the other lanes of its warp take a step.
EMULATOR_OUT_OF_LINE void poll(const volatile void* address, bool in_step = false) {
  constexpr unsigned kPatience = 64;
  constexpr uint64_t kEndless = 20'000'000;
  ThreadState& thread = this_thread();
  if (thread.polled == address && ++idle_polls > kEndless)
    fail("is in a deadlock: it polls memory that no running thread changes");
  thread.polled = address;
  const bool steps_aside = ++thread.polls % kPatience == 0;
  if (steps_aside) Grid::thread->warp->priority = --lowest_priority;
  if (steps_aside || in_step) Grid::yield();
}

}  // namespace emulator

inline void __syncthreads() { emulator::meet_block(false); }
inline int __syncthreads_count(int yes) { return emulator::meet_block(yes); }
inline int __syncthreads_or(int yes) { return emulator::meet_block(yes) != 0; }
inline int __syncthreads_and(int yes) { return emulator::meet_block(!yes) == 0; }

// Fibers share one order of memory, so a fence only tells the race check that barriers are not the whole story.
inline void __threadfence_block() { emulator::suspend_race_check(); }
inline void __threadfence() { emulator::suspend_race_check(); }
inline void __threadfence_system() { emulator::suspend_race_check(); }
inline void __nanosleep(unsigned) { emulator::poll(emulator::this_thread().polled); }
