// Kernels whose requests can be counted by hand. Each lane takes the element that `places` gives it, or none if that is
// −1.
#include "tuner/cuda/floats.cuh"
#include "tuner/cuda/launch.cuh"
#include "tuner/cuda/ordering.cuh"

using namespace tuner::cuda;

struct Arguments {
  int places[32];
  char* global;
};

template <class T>
T* shared() {
  return &shared_memory<T>();
}

int place(const Arguments& arguments) { return arguments.places[threadIdx.x % 32]; }

template <class T, bool Shared>
void read(const Arguments arguments) {
  T* from = Shared ? shared<T>() : reinterpret_cast<T*>(arguments.global);
  if (place(arguments) >= 0) T value = from[place(arguments)];
}

Floats<4> ones() { return {{1, 1, 1, 1}}; }

void write_result(const Arguments arguments) { shared<Floats<4>>()[place(arguments)] = ones(); }
void write_list(const Arguments arguments) { shared<Floats<4>>()[place(arguments)] = {{1, 2, 3, float(threadIdx.x)}}; }
void update(const Arguments arguments) { shared<float>()[place(arguments)] += 1; }

void write_scalars(const Arguments arguments) {
  for (int i = 0; i < 4; ++i) shared<Floats<4>>()[place(arguments)].at[i] = 0;
}

void read_matrices(const Arguments arguments) {
  uint32_t words[4];
  load_matrices(words, shared<Floats<4>>() + place(arguments));
}

void copy_pieces(const Arguments arguments) {
  copy_async(shared<Floats<4>>() + place(arguments), arguments.global + 16 * place(arguments));
  commit_copies();
  wait_for_copies<0>();
}

void copy_run(const Arguments arguments) {
  Arrival& arrival = shared<Arrival>()[512];
  if (threadIdx.x > 0) return;
  arrival.init();
  arrival.arrive_expecting(1024);
  copy_bulk(shared<char>(), arguments.global + place(arguments), 1024, arrival);
  arrival.wait(0);
}

// Lane 0 polls through three increments, while the rest of its warp runs ahead to the load.
void hand_over(const Arguments arguments) {
  uint32_t* counter = reinterpret_cast<uint32_t*>(arguments.global);
  if (threadIdx.x == 0) acquire_above(counter, 2);
  for (int i = 0; i < 3; ++i)
    if (threadIdx.x == 1) release_increment(counter);
  atomicAdd(counter + 8 + threadIdx.x, 1u);
  float value = shared<float>()[threadIdx.x];
}

// The rows are 33 words long, so lanes would conflict if their rounds were mixed.
float element(int round) { return shared<float>()[33 * round + threadIdx.x]; }

void late_start(const Arguments) {
  for (int round = 0; round < 32; ++round)
    if (round >= threadIdx.x) element(round);
}

void uneven_loops(const Arguments) {
  for (int outer = 0; outer < 3; ++outer)
    for (int round = 0; round <= (threadIdx.x + outer) % 4; ++round) element(4 * outer + round);
}

void jumps(const Arguments) {
  int round = -1;
  while (true) {
    if (++round == 4 + threadIdx.x % 2 * 4) break;
    if ((round + threadIdx.x / 2) % 2) continue;
    element(round);
  }
  element(0);
}

void two_arms(const Arguments) {
  threadIdx.x % 2 ? element(0) : element(1);
  element(2);
}

#define KERNEL(name, ...)                                                            \
  TUNER_API int launch_##name(const Arguments* arguments, int blocks, int threads) { \
    return Launcher(__VA_ARGS__, threads, 32 * 1024, nullptr)(blocks, *arguments);   \
  }
#define READS(bytes, ...) KERNEL(shared##bytes, read<__VA_ARGS__, true>) KERNEL(global##bytes, read<__VA_ARGS__, false>)
#define NAMED(name) KERNEL(name, name)

READS(2, uint16_t)
// clang-format off
READS(4, float) READS(8, double) READS(16, Floats<4>) READS(32, Floats<8>) NAMED(write_result) NAMED(write_list)
NAMED(update) NAMED(write_scalars) NAMED(read_matrices) NAMED(copy_pieces) NAMED(copy_run) NAMED(hand_over)
NAMED(late_start) NAMED(uneven_loops) NAMED(jumps) NAMED(two_arms)
