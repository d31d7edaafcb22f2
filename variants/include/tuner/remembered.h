// Remembers what the CUDA runtime has answered, so that a warm call makes only its launches and fills.
#pragma once
#include <stdint.h>

namespace tuner {

// An answer holds for one device, and finding out which device is current would itself be a call of the runtime. So the
// loader makes a copy of the library for each device, and says so. Under a loader that does not, nothing is remembered.
static bool serves_one_device = false;

// Calls `ask(answer)`, which returns a status, unless that has succeeded before for this kernel and `detail`.
// Each lambda has a table of its own, and so has each thread, which therefore needs no lock.
template <class Ask>
int remembered(const void* kernel, uint64_t detail, int& answer, Ask ask) {
  constexpr unsigned kEntries = 32;
  static thread_local struct {
    const void* kernel;
    uint64_t detail;
    int answer;
  } entries[kEntries];
  static thread_local unsigned written;
  for (const auto& entry : entries)
    if (entry.kernel == kernel && entry.detail == detail) return answer = entry.answer, 0;
  const int status = ask(answer);
  if (status == 0 && serves_one_device) entries[written++ % kEntries] = {kernel, detail, answer};
  return status;
}

}  // namespace tuner

// An optional addition to the C interface. It is called before any launch. A library may have several units that define
// it.
extern "C" __attribute__((visibility("default"), weak)) void tuner_serve_one_device() {
  tuner::serves_one_device = true;
}
