// What one request of a warp costs, and the least that it could.
#pragma once
#include "scheduler.h"

#if __GNUC__ < 12
#error "a counting build needs g++ 12 or later"
#endif

namespace emulator::counting {

constexpr int kBanks = 32, kBankBytes = 4, kWavefrontBytes = kBanks * kBankBytes, kSectorBytes = 32;
constexpr int kWidest = 16;  // the bytes that one instruction moves for a lane

struct Request {
  uint32_t lanes;  // a bit for each that takes part
  uint32_t bytes;  // of each lane, aligned to their own size
  uintptr_t addresses[kWarpSize];

  EMULATOR_UNCHECKED bool has(int lane) const { return lanes >> lane & 1; }
};

// In wavefronts for shared memory, and in sectors for global memory.
struct Cost {
  int64_t taken = 0, least = 0;
};

// Whether the lane is the first, from `first` on, with an address in its aligned run of `bytes`.
EMULATOR_UNCHECKED bool is_first_in(const Request& request, int lane, uintptr_t bytes, int first = 0) {
  for (int other = first; other < lane; ++other)
    if (request.has(other) && (request.addresses[other] ^ request.addresses[lane]) < bytes) return false;
  return request.has(lane);
}

EMULATOR_UNCHECKED bool is_paired(const Request& request, int distance) {
  for (int lane = 0; lane < kWarpSize; ++lane)
    if (request.has(lane) && request.has(lane ^ distance) &&
        request.addresses[lane] != request.addresses[lane ^ distance])
      return false;
  return true;
}

// Lanes are served in phases of 128 bytes: a warp, a half or a quarter. A load's phases are twice as long if every lane
// has the address of lane ^ 1, or every lane that of lane ^ 2. A phase takes as many wavefronts as its busiest bank has
// distinct words. A wide access is aligned, so the bank of its first word stands for its others.
EMULATOR_UNCHECKED Cost wavefronts(const Request& request, bool is_load) {
  int phase = request.bytes > kBankBytes ? kWavefrontBytes / request.bytes : kWarpSize;
  if (phase < kWarpSize && is_load && (is_paired(request, 1) || is_paired(request, 2))) phase *= 2;
  Cost cost;
  for (int first = 0; first < kWarpSize; first += phase) {
    int words[kBanks] = {}, most = 0;
    for (int lane = first; lane < first + phase; ++lane)
      if (is_first_in(request, lane, kBankBytes, first) &&
          ++words[request.addresses[lane] / kBankBytes % kBanks] > most)
        ++most;
    cost.taken += most, cost.least += most > 0;
  }
  return cost;
}

EMULATOR_UNCHECKED Cost sectors(const Request& request) {
  int64_t touched = 0, bytes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    touched += is_first_in(request, lane, kSectorBytes);
    bytes += is_first_in(request, lane, request.bytes) * request.bytes;
  }
  return {touched, (bytes + kSectorBytes - 1) / kSectorBytes};
}

// One side of a bulk copy. Adjacent words cannot conflict, but a run may start in the middle of a sector.
inline Cost bulk(uintptr_t address, int64_t bytes, bool shared) {
  const int64_t unit = shared ? kWavefrontBytes : kSectorBytes, skipped = shared ? 0 : address % unit;
  return {(skipped + bytes + unit - 1) / unit, (bytes + unit - 1) / unit};
}

}  // namespace emulator::counting
