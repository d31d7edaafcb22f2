// The compiler reports each access to memory, except in functions that have one of these marks. They serve speed, and
// keep the checks from checking themselves. A function with no mark is never inlined into one that has a mark.
#pragma once
#include <stdlib.h>
#include <string.h>

#ifdef EMULATOR_COUNTING
#define EMULATOR_UNREPORTED __attribute__((no_sanitize("thread", "alignment"), no_sanitize_coverage))
#else
#define EMULATOR_UNREPORTED __attribute__((no_sanitize("thread", "alignment")))
#endif
#define EMULATOR_UNCHECKED EMULATOR_UNREPORTED inline
#define EMULATOR_OUT_OF_LINE __attribute__((noinline)) EMULATOR_UNCHECKED
// The unit is optimised only lightly, which would be slow for the few functions that take most of the time.
#define EMULATOR_HOT __attribute__((optimize("O3", "no-strict-aliasing"))) EMULATOR_OUT_OF_LINE
// For a small function that both kinds call. It is checked if its caller is. Checks of alignment are added before
// inlining, and would come along into every caller, so it has none and must not follow a kernel's pointers.
#define EMULATOR_INLINE __attribute__((always_inline, no_sanitize("alignment"))) inline

namespace emulator {

// Only the pages that are touched take memory.
template <class Item>
EMULATOR_UNCHECKED Item* zeroed(size_t count) {
  void* memory = calloc(count + 1, sizeof(Item));
  if (!memory) abort();
  return static_cast<Item*>(memory);
}

// A growing array of plain data, whose memory is never given back. The code of a std::vector would be checked.
template <class Item>
struct List {
  Item* items;
  size_t size, capacity;

  EMULATOR_INLINE Item* begin() const { return items; }
  EMULATOR_INLINE Item* end() const { return items + size; }

  EMULATOR_UNCHECKED Item& append() {
    if (size == capacity) items = static_cast<Item*>(realloc(items, (capacity = 2 * capacity + 4) * sizeof(Item)));
    if (!items) abort();
    return items[size++];
  }

  EMULATOR_UNCHECKED void remove_first(size_t count) {
    if (count) memmove(items, items + count, (size -= count) * sizeof(Item));
  }
};

}  // namespace emulator
