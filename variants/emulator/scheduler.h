// Runs one grid, every CUDA thread a fiber.
//
// The order is hostile on purpose. Blocks start in a shuffled order, 16 at a time. Each warp draws a
// priority, and the highest that can run does so until it must wait, so a warp that a barrier should
// have held gets as far ahead as it can. Every launch draws anew from one fixed sequence: repeating
// a call tries other schedules, and repeating a process tries the same ones. One launch in four that
// is not cooperative finds the device nearly full, with room for one to three blocks.
#pragma once
#include "fiber.h"

namespace emulator {

constexpr int kWarpSize = 32;
constexpr int kResidentBlocks = 16;
constexpr int kMostThreads = 1024;

// Asynchronous work, which is put off until it is waited for.
struct Deferred {
  const void* key;  // says which wait that is
  void (*run)(const void* closure);
  alignas(8) char closure[48];

  EMULATOR_INLINE void operator()() const { run(closure); }
};

template <class Work>
EMULATOR_UNCHECKED void run_closure(const void* closure) {
  (*static_cast<const Work*>(closure))();
}

template <class Work>
EMULATOR_UNCHECKED void defer(List<Deferred>& queue, const void* key, const Work& work) {
  static_assert(sizeof work <= sizeof Deferred::closure && __is_trivially_copyable(Work));
  Deferred& added = queue.append();
  added.key = key, added.run = run_closure<Work>;
  memcpy(added.closure, &work, sizeof work);
}

EMULATOR_UNCHECKED void finish(List<Deferred>& queue, const void* key) {
  size_t kept = 0;
  for (const Deferred& each : queue) each.key == key ? each() : void(queue.items[kept++] = each);
  queue.size = kept;
}

// A thread's asynchronous work that ends in the order in which it began, a group at a time.
struct Groups {
  List<Deferred> queue;  // an entry with nothing to run closes a group

  EMULATOR_UNCHECKED void commit() { queue.append() = {}; }

  EMULATOR_OUT_OF_LINE void finish_all_but(int pending) {
    int closed = 0;
    for (const Deferred& each : queue) closed += !each.run;
    size_t done = 0;
    for (; closed > pending; ++done) queue.items[done].run ? queue.items[done]() : void(--closed);
    queue.remove_first(done);
  }
};

struct Block;
struct Warp;

struct Thread {
  Fiber fiber;
  unsigned rank;  // in its block
  Warp* warp;
  Groups copies, products;
};

// An instruction of the whole warp, given each lane's operands.
using Collective = void (*)(void* const (&operands)[kWarpSize]);

struct Warp {
  Block* block;
  Thread* lanes;
  uint64_t priority;
  uint32_t runnable, at_barrier, at_collective, asleep;  // a bit for each lane
  Collective collective;
  void* operands[kWarpSize];
};

struct Block {
  unsigned rank;          // in the grid
  int alive, at_barrier;  // threads
  Thread* threads;
  List<Warp> warps;
  List<Deferred> deferred;
  float* tensor_memory;
  size_t tensor_cells;
};

// What the scheduler tells the front end. They are defined in front_end/launch.h.
namespace events {
EMULATOR_UNCHECKED void block_starts(Block& block, int slot);
EMULATOR_UNCHECKED void thread_resumes(Thread& thread, int slot);
EMULATOR_UNCHECKED void thread_pauses();
EMULATOR_UNCHECKED void warp_pauses(Warp& warp);
EMULATOR_UNCHECKED void whole_warp_meets();
}  // namespace events

class Grid {
 public:
  static inline Grid* running;
  static inline Thread* thread;

  Grid(unsigned blocks, unsigned threads, const Stacks& stacks, void (*body)(const void*), const void* closure)
      : size_(blocks), block_size_(threads), stacks_(stacks), body_(body), closure_(closure) {}

  // Returns what went wrong, or null.
  EMULATOR_UNCHECKED const char* run(bool cooperative) {
    running = this;
    for (Block& block : resident_) {  // a launch that failed has left them as they were
      block.alive = block.at_barrier = 0;
      block.warps.size = block.deferred.size = block.tensor_cells = 0;
    }
    const int room = cooperative || draw() % 4 ? kResidentBlocks : 1 + draw() % 3;
    for (int slot = 0; slot < room; ++slot) admit(slot);
    while (Warp* warp = fault_ ? nullptr : choose()) {
      advance(*warp);
      if (warp->block->alive == 0) admit(warp->block - resident_);
    }
    for (const Block& block : resident_)
      if (block.alive && !fault_) fault_ = "deadlock: every thread that is left waits for another";
    return fault_;
  }

  // Ends the launch when the running thread next pauses. The first cause is the one reported.
  EMULATOR_UNCHECKED static void stop(const char* cause) {
    if (!running->fault_) running->fault_ = cause;
  }

  // Those below are called by the running thread.

  EMULATOR_INLINE static Block& block() { return *thread->warp->block; }

  EMULATOR_UNCHECKED static void barrier() {
    thread->warp->at_barrier |= lane_bit();
    ++thread->warp->block->at_barrier;
    thread->fiber.suspend();
  }

  EMULATOR_UNCHECKED static void collective(Collective instruction, void* operands) {
    Warp& warp = *thread->warp;
    if (warp.at_collective && warp.collective != instruction) fail("the lanes of a warp are at different instructions");
    warp.collective = instruction;
    warp.operands[thread->rank % kWarpSize] = operands;
    warp.at_collective |= lane_bit();
    thread->fiber.suspend();
  }

  EMULATOR_UNCHECKED static void yield() {
    thread->warp->runnable |= lane_bit();
    thread->fiber.suspend();
  }

  // A polling thread sleeps until something that can be polled has changed, so an endless poll is found.
  EMULATOR_UNCHECKED static void sleep() {
    thread->warp->asleep |= lane_bit();
    thread->fiber.suspend();
  }

  EMULATOR_UNCHECKED static void wake(Block& block) {
    for (Warp& warp : block.warps) warp.runnable |= warp.asleep, warp.asleep = 0;
  }

  EMULATOR_UNCHECKED static void wake_all() {
    for (Block& block : resident_) wake(block);
  }

  EMULATOR_UNCHECKED static void fail(const char* cause) {
    stop(cause);
    thread->fiber.suspend();
  }

 private:
  EMULATOR_UNCHECKED static uint32_t lane_bit() { return 1u << thread->rank % kWarpSize; }

  EMULATOR_UNCHECKED static uint64_t draw() {  // splitmix64
    static uint64_t state = 0;
    uint64_t z = state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }

  EMULATOR_UNCHECKED static void thread_main() {
    Fiber::arrive();
    running->body_(running->closure_);
    if (thread->products.queue.size) stop("a thread ended with products under way");
    --thread->warp->block->alive;  // and no barrier waits for it any more
    thread->fiber.suspend();
  }

  // Starts the next block, if there is one, in a free slot.
  EMULATOR_UNCHECKED void admit(int slot) {
    constexpr uint64_t kPrime = 2147483659;  // above any grid size, so stepping by it visits each block once
    Block& block = resident_[slot];
    if (block.deferred.size) fault_ = "a block ended with asynchronous work under way";
    if (block.tensor_cells) fault_ = "a block ended without freeing its tensor memory";
    if (admitted_ == size_) return;
    block.rank = (shuffle_ + admitted_++ * kPrime) % size_;
    block.alive = block_size_;
    events::block_starts(block, slot);
    if (!block.threads) block.threads = zeroed<Thread>(kMostThreads);
    block.warps.size = 0;
    for (unsigned first = 0; first < block_size_; first += kWarpSize) block.warps.append() = {};
    const uint64_t priority = draw() / 2;
    for (unsigned i = 0; i < block_size_; ++i) {
      Warp& warp = block.warps.items[i / kWarpSize];
      Thread& member = block.threads[i];
      if (i % kWarpSize == 0) warp.block = &block, warp.lanes = &member, warp.priority = priority + draw() / 2;
      warp.runnable |= 1u << i % kWarpSize;
      member.rank = i;
      member.warp = &warp;
      member.copies.queue.size = member.products.queue.size = 0;
      member.fiber.start(stacks_[slot * block_size_ + i], thread_main);
    }
  }

  EMULATOR_UNCHECKED Warp* choose() {
    Warp* best = nullptr;
    for (Block& block : resident_)
      for (Warp& warp : block.warps)
        if (warp.runnable && (!best || warp.priority > best->priority)) best = &warp;
    return best;
  }

  // Runs each lane until it waits or ends, then releases whatever now has all its threads.
  EMULATOR_UNCHECKED void advance(Warp& warp) {
    const uint32_t lanes = warp.runnable;
    const unsigned order = draw() % kWarpSize;
    warp.runnable = 0;
    for (unsigned i = 0; i < kWarpSize && !fault_; ++i) {
      if (!(lanes >> (i ^ order) & 1)) continue;
      thread = warp.lanes + (i ^ order);
      events::thread_resumes(*thread, warp.block - resident_);
      thread->fiber.resume();
      events::thread_pauses();
    }
    events::warp_pauses(warp);
    if (warp.at_collective == ~0u) {
      events::whole_warp_meets();
      warp.collective(warp.operands);
      warp.runnable = warp.at_collective;
      warp.at_collective = 0;
    }
    Block& block = *warp.block;
    if (block.at_barrier == block.alive) {
      block.at_barrier = 0;
      for (Warp& held : block.warps) held.runnable = held.at_barrier, held.at_barrier = 0;
    }
  }

  const unsigned size_, block_size_;
  const Stacks& stacks_;
  void (*const body_)(const void*);
  const void* const closure_;
  const uint64_t shuffle_ = draw() % size_;
  uint64_t admitted_ = 0;
  const char* fault_ = nullptr;
  static inline Block resident_[kResidentBlocks];
};

}  // namespace emulator
