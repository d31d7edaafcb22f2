// Which earlier accesses are ordered before the running thread's next. A meeting of a whole block or warp is one time,
// and orders all that came before it. For any other order there are clocks. Entry r of a clock is a time before which
// the accesses of thread r are ordered. Time never runs back, so what is left in a clock from an earlier block says
// nothing.
#pragma once
#include "front_end/shared.h"

namespace emulator {

// The copy engine and the tensor cores count as one more thread, in a warp of its own.
inline unsigned engine_rank;

EMULATOR_INLINE bool in_this_warp(unsigned rank) { return (rank ^ this_rank) < kWarpSize; }

// What the running thread comes after. It is a copy, so that a loop can keep it in registers.
struct Past {
  const Time block_met = this_block->met, warp_met = this_warp().met, learnt = this_thread().learnt;
  const Time* const clock = this_thread().clock;
  const unsigned own_rank = this_rank;

  EMULATOR_INLINE Past() {}

  EMULATOR_INLINE bool holds(Stamp stamp) const {
    if (stamp.time() < block_met || stamp.rank() == own_rank || (shares_warp(stamp) && stamp.time() < warp_met))
      return true;
    return stamp.time() < learnt && stamp.time() < clock[stamp.rank()];
  }

  EMULATOR_INLINE bool shares_warp(Stamp stamp) const { return (stamp.rank() ^ own_rank) < kWarpSize; }
};

EMULATOR_UNCHECKED void join(Time* clock, const Time* other, unsigned first = 0, unsigned last = engine_rank) {
  for (unsigned rank = first; rank <= last; ++rank) clock[rank] = other[rank] > clock[rank] ? other[rank] : clock[rank];
}

EMULATOR_UNCHECKED void learn(ThreadState& thread, const Time* other, unsigned first = 0, unsigned last = engine_rank) {
  if (!thread.clock) thread.clock = zeroed<Time>(kMostThreads + 1);
  join(thread.clock, other, first, last);
  thread.learnt = now;
}

// Each lane of a group of the running warp now comes after whatever any of them came after.
EMULATOR_OUT_OF_LINE void order_lanes(uint32_t group) {
  WarpState& warp = this_warp();
  const bool has_news = warp.acquired >= this_block->met && warp.acquired >= warp.met;
  ++now;
  if (group == warp.alive) warp.met = now;
  if (group == warp.alive && !has_news) return;
  const unsigned lane_0 = this_rank - this_lane();
  const unsigned first = has_news ? 0 : lane_0, last = has_news ? engine_rank : lane_0 + kWarpSize - 1;
  static Time joint[kMostThreads + 1];
  memset(joint + first, 0, (last + 1 - first) * sizeof(Time));
  for (uint32_t rest = group; rest; rest &= rest - 1) {
    const unsigned rank = lane_0 + __builtin_ctz(rest);
    if (const Time* clock = this_block->threads[rank].clock) join(joint, clock, first, last);
    joint[rank] = now;
  }
  for (uint32_t rest = group; rest; rest &= rest - 1)
    learn(this_block->threads[lane_0 + __builtin_ctz(rest)], joint, first, last);
}

// What threads of a block have released through a counter or a phase of an mbarrier, since the block last met.
struct Channel {
  const void* key;
  Time released;
  Time* clock;
};
inline List<Channel> channels[kResidentBlocks];

EMULATOR_UNCHECKED Channel* open_channel(const void* key) {
  for (Channel& each : channels[this_slot])
    if (each.key == key && each.released >= this_block->met) return &each;
  return nullptr;
}

EMULATOR_OUT_OF_LINE Time* clock_to_release(const void* key) {
  Channel* channel = open_channel(key);
  for (Channel& each : channels[this_slot])
    if (!channel && each.released < this_block->met) channel = &each;
  if (!channel) channel = &(channels[this_slot].append() = {key, 0, zeroed<Time>(kMostThreads + 1)});
  channel->key = key, channel->released = ++now;
  return channel->clock;
}

// Whoever acquires the key from now on comes after whatever this thread came after.
EMULATOR_OUT_OF_LINE void release(const void* key) {
  Time* clock = clock_to_release(key);
  if (this_thread().clock) join(clock, this_thread().clock);
  for (unsigned rank = this_rank - this_lane(); in_this_warp(rank); ++rank)
    if (clock[rank] < this_warp().met) clock[rank] = this_warp().met;
  clock[this_rank] = now;
}

// Likewise for the work that the engines have finished.
EMULATOR_UNCHECKED void release_engines(const void* key) {
  Time* clock = clock_to_release(key);
  clock[engine_rank] = now;
}

EMULATOR_OUT_OF_LINE void acquire(const void* key) {
  if (const Channel* channel = open_channel(key)) learn(this_thread(), channel->clock), this_warp().acquired = now;
}

}  // namespace emulator
