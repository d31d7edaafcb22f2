// Replays the paths of a warp's lanes in step, which turns their accesses into requests, and adds those up by site.
//
// Unoptimised code lies in the order of its source. So if the lanes in the deepest call and at the lowest address
// always go first, lanes that part at a branch meet again where its arms do. A lane that jumps back waits at its loop's
// end.
#pragma once
#include <map>
#include <string>
#include <vector>

#include "counting/costs.h"

namespace emulator::counting {

constexpr int kDeepestCall = 64;
constexpr int kCodeBits = 24;  // of an offset in this library

// For the offset of a loop's head, the last one from which a lane has jumped back to it.
inline uint32_t* const loop_ends = static_cast<uint32_t*>(calloc(1 << kCodeBits, sizeof(uint32_t)));

enum class Kind : uint8_t { kBranch, kLoop, kCall, kLoad, kStore, kMatrices, kAsyncCopy, kBulkCopy, kAtomic, kPoll };
constexpr const char* kKindNames[] = {"", "", "", "load", "store", "ldmatrix", "cp.async", "bulk", "atomic", "poll"};

struct Step {
  uint32_t depth, code;  // `code` is an offset in this library
  uintptr_t address;
  uint32_t bytes;
  Kind kind;
  bool shared;

  // Of two sides of one copy the global comes first, and of two loops with one end the inner.
  EMULATOR_UNCHECKED uint64_t order() const {
    const bool loops = kind == Kind::kLoop;
    const uint64_t place = loops ? loop_ends[code] : code, tie = loops ? (1 << kCodeBits) - code : shared;
    return (uint64_t{kDeepestCall - depth} << kCodeBits | place) << kCodeBits | tie;
  }
};

using Path = List<Step>;  // what a lane has done since its warp last met

struct Total {
  int64_t requests = 0;
  Cost cost;
};

// By whether it is shared, the kind, the bytes of a lane, and then the code's offsets from the outermost call inwards.
inline std::map<std::vector<uint32_t>, Total> totals;

class WarpPaths {
 public:
  Path lanes[kWarpSize];

  EMULATOR_UNCHECKED void replay() {
    size_t done[kWarpSize] = {};
    while (true) {
      const Step* next = nullptr;
      Request request;
      for (int lane = 0; lane < kWarpSize; ++lane) {
        if (done[lane] == lanes[lane].size) continue;
        const Step& step = lanes[lane].items[done[lane]];
        if (!next || step.order() < next->order()) next = &step, request.lanes = 0;
        if (step.order() == next->order()) request.lanes |= 1u << lane, request.addresses[lane] = step.address;
      }
      if (!next) break;
      code_[next->depth] = next->code;
      for (int lane = 0; lane < kWarpSize; ++lane) {
        if (!request.has(lane)) continue;
        const Step& own = lanes[lane].items[done[lane]++];
        if (own.kind == Kind::kBulkCopy) add(own, own.bytes, bulk(own.address, own.bytes, own.shared));
      }
      if (next->kind > Kind::kCall && next->kind != Kind::kBulkCopy) issue(*next, request);
    }
    for (Path& path : lanes) path.size = 0;
  }

 private:
  // An object moves in the widest pieces that its size and every lane's address allow.
  EMULATOR_UNCHECKED void issue(const Step& step, Request& request) {
    uintptr_t bits = step.bytes | kWidest;
    for (int lane = 0; lane < kWarpSize; ++lane) bits |= request.has(lane) ? request.addresses[lane] : 0;
    request.bytes = bits & -bits;
    for (uint32_t moved = 0; moved < step.bytes; moved += request.bytes) {
      add(step, request.bytes, step.shared ? wavefronts(request, step.kind == Kind::kLoad) : sectors(request));
      for (int lane = 0; lane < kWarpSize; ++lane)
        if (request.has(lane)) request.addresses[lane] += request.bytes;
    }
  }

  void add(const Step& step, uint32_t bytes, Cost cost) {
    std::vector<uint32_t> site{step.shared, static_cast<uint32_t>(step.kind), bytes};
    site.insert(site.end(), code_ + 1, code_ + step.depth + 1);
    Total& total = totals[site];
    ++total.requests, total.cost.taken += cost.taken, total.cost.least += cost.least;
  }

  uint32_t code_[kDeepestCall];  // where the warp is in each open call; the kernel's own depth is 1
};

}  // namespace emulator::counting

// The totals since it was last called, a site to a line: memory, kind, bytes, requests, taken, least and the offsets.
extern "C" __attribute__((visibility("default"))) const char* emulator_take_counts() {
  using namespace emulator::counting;
  static std::string text;
  text.clear();
  for (const auto& [site, total] : totals) {
    text += std::string(site[0] ? "shared " : "global ") + kKindNames[site[1]];
    for (const int64_t number : {int64_t{site[2]}, total.requests, total.cost.taken, total.cost.least})
      text += " " + std::to_string(number);
    for (size_t i = 3; i < site.size(); ++i) text += " " + std::to_string(site[i]);
    text += "\n";
  }
  totals.clear();
  return text.c_str();
}
