// C that is linked into each binary, in place of symbols that glibc 2.28 lacks. A newer glibc's headers, or a C++
// library that was built with them, bring these into code that never names them. Each is weak, so a user's own
// definition wins.
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/syscall.h>

// The symbol's name is given apart from the function's, so that the headers can neither rename it nor conflict with it.
#define STAND_IN(Result, name, ...)                                                          \
  __attribute__((weak, visibility("hidden"))) Result own_##name(__VA_ARGS__) __asm__(#name); \
  Result own_##name(__VA_ARGS__)

long syscall(long number, ...);
int getentropy(void* buffer, size_t bytes);

// The old version of `exp` is a slower wrapper around `__exp_finite`, which is the same code as the new version.
// In spite of its name, it handles infinities and NaN.
#ifdef __aarch64__
#define FINITE_VERSION "GLIBC_2.17"
#else
#define FINITE_VERSION "GLIBC_2.15"
#endif
#define UNWRAPPED(name) __asm__(".symver unwrapped_" #name ", __" #name "_finite@" FINITE_VERSION);
#define UNARY(T, name)                   \
  UNWRAPPED(name) T unwrapped_##name(T); \
  STAND_IN(T, name, T x) { return unwrapped_##name(x); }
#define BINARY(T, name)                     \
  UNWRAPPED(name) T unwrapped_##name(T, T); \
  STAND_IN(T, name, T x, T y) { return unwrapped_##name(x, y); }
// clang-format off
UNARY(double, exp) UNARY(double, exp2) UNARY(double, exp10) UNARY(float, exp10f) UNARY(double, log) UNARY(double, log2)
BINARY(double, pow) BINARY(double, hypot) BINARY(float, hypotf) BINARY(double, fmod) BINARY(float, fmodf)
// clang-format on

// 0 says that the process may have several threads, which is always safe to assume.
__attribute__((weak, visibility("hidden"))) char own_single_threaded __asm__("__libc_single_threaded") = 0;

// The C23 forms of these differ only in that they also read binary numbers that begin with 0b.
#define TO_INTEGER(name)                                   \
  long c99_##name(const void*, void*, int) __asm__(#name); \
  STAND_IN(long, __isoc23_##name, const void* text, void* end, int base) { return c99_##name(text, end, base); }
// clang-format off
TO_INTEGER(strtol) TO_INTEGER(strtoll) TO_INTEGER(strtoul) TO_INTEGER(strtoull) TO_INTEGER(strtoimax) TO_INTEGER(strtoumax)
TO_INTEGER(wcstol) TO_INTEGER(wcstoll) TO_INTEGER(wcstoul) TO_INTEGER(wcstoull)
// clang-format on

#define SCAN(name)                                                                   \
  int __isoc99_v##name(void*, const char*, va_list);                                 \
  STAND_IN(int, __isoc23_v##name, void* from, const char* format, va_list targets) { \
    return __isoc99_v##name(from, format, targets);                                  \
  }                                                                                  \
  STAND_IN(int, __isoc23_##name, void* from, const char* format, ...) {              \
    va_list targets;                                                                 \
    va_start(targets, format);                                                       \
    const int count = __isoc99_v##name(from, format, targets);                       \
    va_end(targets);                                                                 \
    return count;                                                                    \
  }
SCAN(sscanf)
SCAN(fscanf)

// On x86-64 and AArch64, glibc's `struct stat` is the kernel's.
enum { kCurrentFolder = -100, kNoFollow = 0x100 };
#define STATUS(suffix)                                                                      \
  STAND_IN(int, fstat##suffix, int file, void* to) { return syscall(SYS_fstat, file, to); } \
  STAND_IN(int, stat##suffix, const char* path, void* to) {                                 \
    return syscall(SYS_newfstatat, kCurrentFolder, path, to, 0);                            \
  }                                                                                         \
  STAND_IN(int, lstat##suffix, const char* path, void* to) {                                \
    return syscall(SYS_newfstatat, kCurrentFolder, path, to, kNoFollow);                    \
  }                                                                                         \
  STAND_IN(int, fstatat##suffix, int folder, const char* path, void* to, int flags) {       \
    return syscall(SYS_newfstatat, folder, path, to, flags);                                \
  }
STATUS()
STATUS(64)

// std::random_device calls this.
STAND_IN(uint32_t, arc4random, void) {
  uint32_t value;
  if (getentropy(&value, sizeof value)) __builtin_trap();
  return value;
}

// The C++ library's timed waits give a deadline on the steady clock. The older functions take one on the wall clock.
static struct timespec on_wall_clock(clockid_t clock, const struct timespec* deadline) {
  enum { kSecond = 1000000000 };
  struct timespec now, wall;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &wall);
  const long nanoseconds = wall.tv_nsec + deadline->tv_nsec - now.tv_nsec + kSecond;
  return (struct timespec){wall.tv_sec + deadline->tv_sec - now.tv_sec - 1 + nanoseconds / kSecond,
                           nanoseconds % kSecond};
}

STAND_IN(int, pthread_cond_clockwait, void* condition, void* mutex, clockid_t clock, const struct timespec* deadline) {
  const struct timespec wall = on_wall_clock(clock, deadline);
  return pthread_cond_timedwait(condition, mutex, &wall);
}

#define LOCK(object, how)                                                                            \
  STAND_IN(int, object##_clock##how, void* lock, clockid_t clock, const struct timespec* deadline) { \
    const struct timespec wall = on_wall_clock(clock, deadline);                                     \
    return object##_timed##how(lock, &wall);                                                         \
  }
LOCK(pthread_mutex, lock)
LOCK(pthread_rwlock, rdlock)
LOCK(pthread_rwlock, wrlock)
