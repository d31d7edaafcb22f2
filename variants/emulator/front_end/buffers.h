// The global buffers whose bounds are checked. For the length of a call each is copied to a place far from all
// others, so that an overrun never lands in a neighbour, wherever the caller's allocator put them.
#pragma once
#include "front_end/address_space.h"

namespace emulator {

// variants/load/emulated_buffers.py has the same struct.
struct Buffer {
  const char* name;
  char* original;
  size_t bytes;
  char* copy;
};

// Buffer i lies a quarter of the way into stretch i of this space.
inline AddressSpace global_space;
inline int stretch_bits;
inline Buffer* placed;
inline size_t placed_count;
inline pthread_mutex_t placing = PTHREAD_MUTEX_INITIALIZER;  // one call's buffers at a time

// Memory that is checked where it lies, because nothing else is near it: a piece of the workspace, or a tensor between
// the gate's guards.
inline List<Buffer> watched;
constexpr intptr_t kWatchedMargin = 1 << 16;

extern "C" __attribute__((visibility("default"))) void emulator_watch(const char* name, char* start, size_t bytes) {
  watched.append() = {name, start, bytes, start};
}

extern "C" __attribute__((visibility("default"))) void emulator_stop_watching() { watched.size = 0; }

inline void watch_part(const char* name, void* start, size_t bytes) {
  if (global_space.holds(reinterpret_cast<uintptr_t>(start))) emulator_watch(name, static_cast<char*>(start), bytes);
}

EMULATOR_OUT_OF_LINE void check_watched(uintptr_t address, size_t bytes, Access access) {
  const Buffer* nearest = nullptr;
  intptr_t least = kWatchedMargin;
  for (const Buffer& each : watched) {
    const intptr_t offset = address - reinterpret_cast<uintptr_t>(each.copy);
    const intptr_t beyond = offset < 0 ? -offset : offset + bytes - each.bytes;
    if (beyond < least) nearest = &each, least = beyond;
  }
  if (nearest && in_kernel)
    check_bounds(access, address - reinterpret_cast<uintptr_t>(nearest->copy), bytes, "the buffer", nearest->name,
                 nearest->bytes);
}

inline bool place_buffers() {
  constexpr size_t kStretch = size_t{1} << 37;  // any 32-bit index of 16-byte elements stays inside it
  constexpr size_t kKeptAlignment = 4096;
  size_t stretches = 1, largest = 0;
  while (stretches < placed_count) stretches *= 2;
  for (size_t i = 0; i < placed_count; ++i) largest = placed[i].bytes > largest ? placed[i].bytes : largest;
  if (!global_space.reserve(stretches * kStretch, stretches * 4 * (largest + 16 * kKeptAlignment))) return false;
  const size_t stretch = global_space.bytes / stretches;
  stretch_bits = __builtin_ctzll(stretch);
  for (size_t i = 0; i < placed_count; ++i) {
    Buffer& buffer = placed[i];
    const size_t offset = i * stretch + stretch / 4 + reinterpret_cast<uintptr_t>(buffer.original) % kKeptAlignment;
    if (!(buffer.copy = global_space.open(offset, buffer.bytes))) return false;
    memcpy(buffer.copy, buffer.original, buffer.bytes);
  }
  return true;
}

// Copies buffers that do not overlap, or returns false if there is not enough memory. Either way the caller must then
// return them.
extern "C" __attribute__((visibility("default"))) bool emulator_place_buffers(Buffer* buffers, size_t count) {
  pthread_mutex_lock(&placing);
  placed = buffers, placed_count = count;
  return count == 0 || place_buffers();
}

extern "C" __attribute__((visibility("default"))) void emulator_return_buffers() {
  for (const Buffer* each = placed; each < placed + placed_count;
       ++each)  // an input may lie in memory that cannot be written
    if (each->copy && memcmp(each->original, each->copy, each->bytes)) memcpy(each->original, each->copy, each->bytes);
  global_space.release();
  placed_count = watched.size = 0;
  pthread_mutex_unlock(&placing);
}

EMULATOR_INLINE Buffer& buffer_near(uintptr_t address) {
  const size_t index = (address - global_space.start) >> stretch_bits;
  return placed[index < placed_count ? index : placed_count - 1];
}

// Messages will call the buffer that holds this address so.
inline void name_buffer(const char* name, const void* pointer) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  if (global_space.holds(address)) buffer_near(address).name = name;
}

EMULATOR_OUT_OF_LINE void check_global(uintptr_t address, size_t bytes, Access access) {
  const Buffer& buffer = buffer_near(address);
  const intptr_t offset = address - reinterpret_cast<uintptr_t>(buffer.copy);
  if ((offset < 0 || offset + bytes > buffer.bytes) && in_kernel)
    check_bounds(access, offset, bytes, "the buffer", buffer.name, buffer.bytes);
}

}  // namespace emulator
