// Shuffles, votes and the other warp functions, for any mask. A lane that has exited, or that a partial warp does
// not have, is not waited for.
#pragma once
#include <initializer_list>
#include <type_traits>

#include "front_end/clocks.h"

namespace emulator {

EMULATOR_INLINE int lowest(uint32_t lanes) { return __builtin_ctz(lanes); }

// The waiting lanes that are in the same function as `one`, with the same mask.
EMULATOR_UNCHECKED uint32_t companions(const ThreadState& one, uint32_t waiting, const ThreadState* lanes) {
  uint32_t group = 0;
  for (; waiting; waiting &= waiting - 1) {
    const ThreadState& other = lanes[lowest(waiting)];
    if (other.waits_in == one.waits_in && other.mask == one.mask) group |= 1u << lowest(waiting);
  }
  return group;
}

// Lets each group of the running warp go on if all its lanes have come. Lanes in __activemask() go on only when no
// group does, so that those behind them can catch up.
EMULATOR_OUT_OF_LINE void release_groups(Warp& scheduled) {
  WarpState& warp = this_warp();
  ThreadState* lanes = &this_thread() - this_lane();
  for (const bool asks_who_is_active : {false, true}) {
    uint32_t released = 0;
    for (uint32_t rest = warp.waiting; rest;) {
      const ThreadState& first = lanes[lowest(rest)];
      const uint32_t group = companions(first, rest, lanes);
      rest &= ~group;
      if ((first.waits_in == WarpFunction::kActiveMask) != asks_who_is_active) continue;
      if (!asks_who_is_active && group != (first.mask & warp.alive)) {
        if (const uint32_t held = first.mask & scheduled.at_barrier) {
          threadIdx = first.index;
          stop("is in a deadlock: its warp function's mask 0x%08x names lane %d, which waits at __syncthreads()",
               first.mask, lowest(held));
        }
        continue;
      }
      if (kStrict ? first.waits_in == WarpFunction::kSync : !asks_who_is_active) order_lanes(group);
      for (uint32_t each = group; each; each &= each - 1) {
        ThreadState& lane = lanes[lowest(each)];
        lane.group = group, lane.shown = lane.given;
      }
      released |= group;
    }
    warp.waiting &= ~released, scheduled.runnable |= released;
    if (released) return;
  }
}

// Waits for the lanes of the mask, and returns those that came. Their values are in `shown` until this lane next
// pauses, since all of a group run before any of its lanes is released again.
EMULATOR_OUT_OF_LINE uint32_t meet_lanes(WarpFunction function, uint32_t mask, uint64_t given) {
  if (function != WarpFunction::kActiveMask && !(mask >> this_lane() & 1))
    fail("calls a warp function with the mask 0x%08x, which leaves out its own lane", mask);
  ThreadState& thread = this_thread();
  thread.waits_in = function, thread.mask = mask, thread.given = given;
  this_warp().waiting |= 1u << this_lane();
  Grid::thread->fiber.suspend();
  return thread.group;
}

EMULATOR_INLINE uint64_t shown_by(int lane) { return (&this_thread() - this_lane())[lane].shown; }

enum class Shuffle { kIndex, kUp, kDown, kXor };

EMULATOR_OUT_OF_LINE uint64_t shuffle_bits(Shuffle kind, uint32_t mask, uint64_t bits, unsigned operand, int width) {
  if (width < 1 || width > kWarpSize || width & (width - 1))
    fail("shuffles with a width of %d, which is not a power of two up to 32", width);
  const int lane = this_lane(), first = lane & -width, step = operand % kWarpSize;
  int source = kind == Shuffle::kIndex  ? first + step % width
               : kind == Shuffle::kUp   ? lane - step
               : kind == Shuffle::kDown ? lane + step
                                        : lane ^ step;
  // A butterfly may read from an earlier segment, but not from a later one.
  if (source >= first + width || (kind == Shuffle::kUp && source < first)) source = lane;
  const uint32_t group = meet_lanes(WarpFunction::kShuffle, mask, bits);
  return group >> source & 1 ? shown_by(source) : ~uint64_t{0};  // an absent lane's value is undefined, so it is NaN
}

// The lanes that gave the same bits as this one. `group` receives all that took part.
EMULATOR_OUT_OF_LINE uint32_t agreeing(WarpFunction function, uint32_t mask, uint64_t bits, uint32_t& group) {
  uint32_t same = 0;
  for (uint32_t rest = group = meet_lanes(function, mask, bits); rest; rest &= rest - 1)
    if (shown_by(lowest(rest)) == bits) same |= 1u << lowest(rest);
  return same;
}

template <class Word>
uint64_t bits_of(Word value) {
  static_assert(sizeof value <= 8, "a warp function moves at most 64 bits");
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  return bits;
}

// CUDA's overloads start at int, so a narrower integer is promoted.
template <class Word>
using Promoted = std::conditional_t<std::is_integral_v<Word> && sizeof(Word) < 4, int, Word>;

template <class Word>
Word shuffle(Shuffle kind, uint32_t mask, Word value, unsigned operand, int width) {
  const uint64_t bits = shuffle_bits(kind, mask, bits_of(value), operand, width);
  memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

template <class Word, class Combine>
Word reduce_lanes(uint32_t mask, Word value, Combine combine) {
  const uint32_t others = meet_lanes(WarpFunction::kReduce, mask, value) & ~(1u << this_lane());
  for (uint32_t rest = others; rest; rest &= rest - 1)
    value = combine(value, static_cast<Word>(shown_by(lowest(rest))));
  return value;
}

}  // namespace emulator

inline void __syncwarp(unsigned mask = ~0u) { emulator::meet_lanes(emulator::WarpFunction::kSync, mask, 0); }

// Lanes count as converged if they ask from the same line of the source.
inline unsigned __activemask(int line = __builtin_LINE()) {
  return emulator::meet_lanes(emulator::WarpFunction::kActiveMask, line, 0);
}

#define EMULATOR_SHUFFLE(name, kind)                                                                          \
  template <class Word>                                                                                       \
  emulator::Promoted<Word> name(unsigned mask, Word value, unsigned operand, int width = warpSize) {          \
    return emulator::shuffle<emulator::Promoted<Word>>(emulator::Shuffle::kind, mask, value, operand, width); \
  }
EMULATOR_SHUFFLE(__shfl_sync, kIndex)
EMULATOR_SHUFFLE(__shfl_up_sync, kUp)
EMULATOR_SHUFFLE(__shfl_down_sync, kDown)
EMULATOR_SHUFFLE(__shfl_xor_sync, kXor)

inline unsigned __ballot_sync(unsigned mask, int yes) {
  uint32_t group;
  const uint32_t same = emulator::agreeing(emulator::WarpFunction::kVote, mask, yes != 0, group);
  return yes ? same : group & ~same;
}
inline int __any_sync(unsigned mask, int yes) { return __ballot_sync(mask, yes) != 0; }
inline int __all_sync(unsigned mask, int yes) { return __ballot_sync(mask, !yes) == 0; }

inline int __uni_sync(unsigned mask, int yes) {
  uint32_t group;
  const uint32_t same = emulator::agreeing(emulator::WarpFunction::kVote, mask, yes != 0, group);
  return same == group;
}

template <class Word>
unsigned __match_any_sync(unsigned mask, Word value) {
  uint32_t group;
  return emulator::agreeing(emulator::WarpFunction::kMatch, mask, emulator::bits_of(value), group);
}

template <class Word>
unsigned __match_all_sync(unsigned mask, Word value, int* all_agree) {
  uint32_t group;
  const uint32_t same = emulator::agreeing(emulator::WarpFunction::kMatch, mask, emulator::bits_of(value), group);
  *all_agree = same == group;
  return same == group ? mask : 0;
}

#define EMULATOR_REDUCE(name, Word, combined)                                            \
  inline Word name(unsigned mask, Word value) {                                          \
    return emulator::reduce_lanes(mask, value, [](Word a, Word b) { return combined; }); \
  }
EMULATOR_REDUCE(__reduce_add_sync, int, int(unsigned(a) + b))
EMULATOR_REDUCE(__reduce_min_sync, int, a < b ? a : b)
EMULATOR_REDUCE(__reduce_max_sync, int, a > b ? a : b)
EMULATOR_REDUCE(__reduce_add_sync, unsigned, a + b)
EMULATOR_REDUCE(__reduce_min_sync, unsigned, a < b ? a : b)
EMULATOR_REDUCE(__reduce_max_sync, unsigned, a > b ? a : b)
EMULATOR_REDUCE(__reduce_and_sync, unsigned, a & b)
EMULATOR_REDUCE(__reduce_or_sync, unsigned, a | b)
EMULATOR_REDUCE(__reduce_xor_sync, unsigned, a ^ b)
