// Where in this library's code a fault happened. variants/load/emulated_faults.py finds the line of the source from
// that.
#pragma once
#include <unwind.h>

#include "scheduler.h"

namespace emulator {

// The linker's names for this library's bounds.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start, _end;

// The calls that the running thread is in, the innermost first, as offsets in the library.
struct Trace {
  static constexpr uint32_t kDeepest = 15;
  uint32_t count, calls[kDeepest];

  // It is empty if the scheduler is running, and no thread.
  EMULATOR_OUT_OF_LINE void take() {
    count = 0;
    const uintptr_t frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    if (frame - reinterpret_cast<uintptr_t>(Grid::thread->fiber.stack()) < Fiber::kStackBytes)
      _Unwind_Backtrace(add, this);
  }

  EMULATOR_UNREPORTED static _Unwind_Reason_Code add(_Unwind_Context* frame, void* self) {
    Trace& trace = *static_cast<Trace*>(self);
    const char* const after = reinterpret_cast<const char*>(_Unwind_GetIP(frame));
    if (after <= &__ehdr_start || after > &_end || trace.count == kDeepest) return _URC_END_OF_STACK;
    trace.calls[trace.count++] = after - 1 - &__ehdr_start;
    return _URC_NO_REASON;
  }
};

inline thread_local Trace fault_trace;

}  // namespace emulator

extern "C" __attribute__((visibility("default"))) void emulator_take_trace(emulator::Trace* to) {
  *to = emulator::fault_trace;
  emulator::fault_trace.count = 0;
}
