// A stack of its own for each CUDA thread, and the switch between it and the scheduler.
#pragma once
#include <stdint.h>
#include <sys/mman.h>

#include "unchecked.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

// swapcontext makes a system call at each switch, and a tensor-core instruction is 64 switches. With AVX-512 the
// compiler has more registers than this switch names.
#if defined(__x86_64__) && !defined(__AVX512F__) && !defined(EMULATOR_UCONTEXT)

namespace emulator {
struct Context {
  void* stack_pointer;

  EMULATOR_UNCHECKED void prepare(char* stack, size_t bytes, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + bytes);
    top[-1] = nullptr;  // where a call would have left its return address
    top[-2] = reinterpret_cast<void*>(entry);
    stack_pointer = top - 2;
  }

  // It neither calls nor returns. Lanes mostly pause at one place, so the returns that follow are then predicted.
  EMULATOR_INLINE void switch_to(Context& other) {
    void **save = &stack_pointer, *restore = other.stack_pointer;
    __asm__ volatile("lea -128(%%rsp), %%rsp\n"  // past the red zone
                     "push %%rbp\n"              // the compiler may not give up this register or the next
                     "push %%rbx\n"
                     "lea 1f(%%rip), %%rax\n"
                     "push %%rax\n"
                     "mov %%rsp, (%0)\n"
                     "mov %1, %%rsp\n"
                     "pop %%rax\n"
                     "jmp *%%rax\n"
                     "1: pop %%rbx\n"
                     "pop %%rbp\n"
                     "lea 128(%%rsp), %%rsp"
                     : "+D"(save), "+S"(restore)
                     :
                     : "rax", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1",
                       "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",
                       "xmm13", "xmm14", "xmm15", "cc", "memory");
  }
};
}  // namespace emulator

#else

#include <ucontext.h>

namespace emulator {
struct Context {
  ucontext_t state;

  EMULATOR_UNCHECKED void prepare(char* stack, size_t bytes, void (*entry)()) {
    getcontext(&state);
    state.uc_stack.ss_sp = stack;
    state.uc_stack.ss_size = bytes;
    state.uc_link = nullptr;
    makecontext(&state, entry, 0);
  }

  EMULATOR_UNCHECKED void switch_to(Context& other) { swapcontext(&state, &other.state); }
};
}  // namespace emulator

#endif

namespace emulator {

class Fiber {
 public:
  // Not a multiple of the page size, so that the tops of the stacks fall into different cache sets.
  // A kernel may have the 512 KiB of local memory that a GPU allows.
  static constexpr size_t kStackBytes = 576 * 1024 + 320;

  // `entry` calls arrive() first, and ends in a suspend() that is never resumed.
  EMULATOR_UNCHECKED void start(char* stack, void (*entry)()) {
    stack_ = stack;
#if defined(__SANITIZE_ADDRESS__)
    __asan_unpoison_memory_region(stack, kStackBytes);  // the stack's last user never unwound
#endif
    own_.prepare(stack, kStackBytes, entry);
  }

  EMULATOR_INLINE void resume() {
    announce(stack_, kStackBytes);
    scheduler_.switch_to(own_);
    complete(nullptr, nullptr);
  }

  EMULATOR_UNCHECKED void suspend() {
    announce(scheduler_stack_, scheduler_bytes_);
    own_.switch_to(scheduler_);
    arrive();
  }

  EMULATOR_INLINE const char* stack() const { return stack_; }

  EMULATOR_INLINE static void arrive() { complete(&scheduler_stack_, &scheduler_bytes_); }

 private:
#if defined(__SANITIZE_ADDRESS__)
  EMULATOR_INLINE static void announce(const void* stack, size_t bytes) {
    __sanitizer_start_switch_fiber(nullptr, stack, bytes);
  }
  EMULATOR_INLINE static void complete(const void** stack, size_t* bytes) {
    __sanitizer_finish_switch_fiber(nullptr, stack, bytes);
  }
#else
  EMULATOR_INLINE static void announce(const void*, size_t) {}
  EMULATOR_INLINE static void complete(const void**, size_t*) {}
#endif

  static inline Context scheduler_;
  static inline const void* scheduler_stack_;
  static inline size_t scheduler_bytes_;
  Context own_;
  char* stack_;
};

// Address space for many stacks. Only the pages that a fiber touches take memory.
struct Stacks {
  char* memory;
  size_t count;

  void reserve(size_t needed) {
    if (needed <= count) return;
    release();
    const size_t bytes = needed * Fiber::kStackBytes;
    void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) abort();
    madvise(mapped, bytes, MADV_NOHUGEPAGE);
    memory = static_cast<char*>(mapped), count = needed;
  }

  void release() {
    if (count) munmap(memory, count * Fiber::kStackBytes);
    count = 0;
  }

  EMULATOR_INLINE char* operator[](size_t index) const { return memory + index * Fiber::kStackBytes; }
};

}  // namespace emulator
