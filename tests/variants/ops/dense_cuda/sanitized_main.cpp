// Calls one kernel at random sizes, in both storage orders, on buffers with no byte to spare. The sanitizers judge it.
// Arguments: the number of calls, the variant's id, the largest n, and the size of an element.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

extern "C" int tuner_run(void* const*, const int64_t*, const int64_t*, void*, void*, int);

int main(int, char** arguments) {
  const std::string id = arguments[2];
  const bool is_solve = id.find("solve") != id.npos, is_backward = id.find("backward") != id.npos;
  const int64_t largest = atoi(arguments[3]), itemsize = atoi(arguments[4]);
  std::mt19937 random(0);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };

  for (int call = 0; call < atoi(arguments[1]); ++call) {
    const int64_t n = up_to(call % 2 ? largest : 20), batch = up_to(2 + 40 / n);
    const int64_t groups = is_solve ? up_to(3) : 1,
                  width = !is_solve ? n : up_to(id.find("vector") != id.npos ? 2 : 20);
    const int64_t dims[] = {batch, n, groups * width};
    std::vector<int64_t> strides;
    const auto add_matrix = [&](int64_t columns) {
      const bool is_row_major = random() % 2;
      strides.insert(strides.end(), {is_row_major ? columns : 1, is_row_major ? 1 : n});
    };
    strides.push_back(n * n);
    add_matrix(n);
    for (int operand = 0; operand < (is_solve ? 2 : is_backward); ++operand) {
      strides.push_back(groups * n * width);
      if (is_solve) strides.push_back(n * width);
      add_matrix(width);
    }
    const bool has_flags = id.find("solve_triangular") == 0;
    strides.insert(strides.end(), {width, has_flags && random() % 2, has_flags && random() % 2});

    std::vector<char> factor(batch * n * n * itemsize, 0x3f), second(batch * groups * n * width * itemsize, 0x3f),
        third(second);
    void* const buffers[] = {factor.data(), second.data(), third.data()};
    if (const int status = tuner_run(buffers, dims, strides.data(), nullptr, nullptr, 1))
      return printf("status %d\n", status), 1;
  }
  puts("done");
}
