// A user's function that calls what has changed in glibc and the C++ library since 2018. It throws if a result is
// wrong.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <shared_mutex>
#include <sstream>
#include <thread>
#include <vector>

#define REQUIRE(test) \
  if (!(test)) throw std::runtime_error(#test)

// What the binary is linked to must agree, to the last bit, with the newest version that this machine has.
template <class T, class... Arguments>
bool is_as_newest(T (*linked)(Arguments...), const char* name, Arguments... arguments) {
  T (*volatile opaque)(Arguments...) = linked;
  const T found = opaque(arguments...),
          wanted = reinterpret_cast<decltype(linked)>(dlsym(RTLD_DEFAULT, name))(arguments...);
  return (found != found && wanted != wanted) || memcmp(&found, &wanted, sizeof found) == 0;
}
#define UNARY(T, name) REQUIRE((is_as_newest<T, T>(name, #name, x)))
#define BINARY(T, name) REQUIRE((is_as_newest<T, T, T>(name, #name, x, y)))

static void check_mathematics() {
  std::vector<double> values;
  for (double size : {0.0, 5e-324, 1e-40, 0.3, 1.0, 2.0, 3.0, 41.7, 709.9, 745.2, 1e308, double(INFINITY), double(NAN)})
    values.push_back(size), values.push_back(-size);
  for (double x : values) {
    UNARY(double, exp);
    UNARY(double, exp2);
    UNARY(double, exp10);
    UNARY(float, exp10f);
    UNARY(float, expf);
    UNARY(double, log);
    UNARY(double, log2);
    UNARY(float, log10f);
    UNARY(double, sinh);
    UNARY(float, acosf);
    for (double y : values) {
      BINARY(double, pow);
      BINARY(double, hypot);
      BINARY(float, hypotf);
      BINARY(double, fmod);
      BINARY(float, fmodf);
    }
  }
}

static void check_text_and_files() {
  std::ostringstream text;
  text << -17 << ' ' << 2.5;
  int whole = 0;
  double real = 0;
  REQUIRE(sscanf(text.str().c_str(), "%d %lf", &whole, &real) == 2 && whole == -17 && real == 2.5);
  REQUIRE(std::stoi(text.str()) == -17 && strtoull(text.str().c_str() + 1, nullptr, 16) == 23);
  struct stat status;
  REQUIRE(stat("/proc/self", &status) == 0 && S_ISDIR(status.st_mode));
  REQUIRE(lstat("/proc/self", &status) == 0 && S_ISLNK(status.st_mode));
  REQUIRE(stat("/no such file", &status) == -1 && errno == ENOENT);
  const int file = open("/dev/null", O_RDONLY);
  REQUIRE(fstat(file, &status) == 0 && S_ISCHR(status.st_mode) && close(file) == 0);
  std::cout << std::flush;
}

static void check_threads() {
  using namespace std::chrono;
  std::mutex mutex;
  std::condition_variable never;
  std::unique_lock<std::mutex> held(mutex);
  const auto start = steady_clock::now();
  REQUIRE(!never.wait_for(held, milliseconds(2), [] { return false; }) &&
          steady_clock::now() - start >= milliseconds(2));

  std::timed_mutex timed;
  std::shared_timed_mutex shared;
  const auto took = std::make_shared<std::map<int, bool>>();
  timed.lock(), shared.lock();
  std::thread([&, took] {
    *took = {{0, timed.try_lock_for(milliseconds(1))}, {1, shared.try_lock_shared_for(milliseconds(1))}};
  }).join();
  timed.unlock(), shared.unlock();
  REQUIRE(!took->at(0) && !took->at(1));
  std::random_device random;
  REQUIRE(random() != random() || random() != random());
}

void exponentials(double* y, const double* x, int n) {
  static std::once_flag checked;
  std::call_once(checked, [] { check_mathematics(), check_text_and_files(), check_threads(); });
  try {
    std::vector<int>(n).at(n);
  } catch (const std::out_of_range&) {
    for (int at = 0; at < n; ++at) y[at] = std::exp(x[at]);
  }
}
