// Adds up the time that a program spends in each of torch's operators, for `tuner tune`.
//
// An operator's time includes those that it calls, but for any that our ops stand behind: a recording counts these.
// It takes no lock, so a fork cannot leave one held.
#pragma once
#include <atomic>
#include <string>

#include "route.h"

namespace tuner::operator_times {

struct Entry {
  std::atomic<size_t> hash;  // of the name
  std::atomic<int64_t> calls, nanoseconds;
  bool is_ours;
  char name[100];
};

constexpr int kEntries = 4093;       // a prime, and more than torch has operators
inline Entry entries[kEntries + 1];  // the last takes any that find no room
inline Entry unlisted;
constexpr int kTiming = 2;  // as in __init__.py
inline std::string ours;    // their names, each between spaces
inline std::atomic<int64_t> observed;

inline Entry& entry_of(std::string_view name) {
  const size_t hash = std::hash<std::string_view>()(name);
  for (int probe = 0; probe < kEntries; ++probe) {
    Entry& entry = entries[(hash + probe) % kEntries];
    size_t held = entry.hash;
    if (!held && entry.hash.compare_exchange_strong(held, hash)) {
      name.copy(entry.name, sizeof entry.name - 1);
      entry.is_ours = ours.find(" " + std::string(name) + " ") != std::string::npos;
      return entry;
    }
    if (held == hash) return entry;
  }
  return entries[kEntries];
}

// torch also reports the nodes of a backward pass, and compiled regions.
inline bool is_operator(const void* call) {
  const char* name = torch::name_of(call);
  return strstr(name, "::") && !strchr(name, ' ');
}

struct Thread {
  int depth, depth_of_ours;  // the second is 0 outside our operators
  int64_t since, nested;
  Entry* outermost;
};
inline thread_local Thread thread;

inline torch::NoContext enter(const void* call) {
  if (!is_operator(call)) return {};
  Thread& t = thread;
  ++t.depth, ++t.nested;
  if (t.depth_of_ours) return {};
  Entry& entry = entry_of(torch::name_of(call));
  const bool is_recorded = thread_flags & kTiming;  // as the operators in a backward pass of ours are
  if (t.depth == 1) t.outermost = is_recorded ? &unlisted : &entry, t.since = now();
  if (entry.is_ours || is_recorded) {
    t.depth_of_ours = t.depth;
    t.outermost->nanoseconds += now() - t.since;
  }
  return {};
}

inline void leave(const void* call, void*) {
  if (!is_operator(call)) return;
  Thread& t = thread;
  if (t.depth == t.depth_of_ours) t.depth_of_ours = 0, t.since = now();
  if (!--t.depth) {
    t.outermost->nanoseconds += now() - t.since;
    ++t.outermost->calls;
    observed += std::exchange(t.nested, 0);
  }
}

}  // namespace tuner::operator_times
