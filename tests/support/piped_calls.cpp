// Makes the calls that arrive on standard input through the C interface, on buffers with not a byte to spare, and
// writes each call's one output to standard output. A call is a thread count, and then arrays that each follow their
// size in bytes: dims, strides, the inputs, and what the output holds beforehand.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <vector>

extern "C" int64_t tuner_workspace(const int64_t*, int);
extern "C" int tuner_run(void* const*, const int64_t*, const int64_t*, void*, void*, int);

int main() {
  for (int64_t header[2], bytes = 0; fread(header, sizeof header, 1, stdin) == 1;) {
    const int threads = header[0];
    std::vector<void*> arrays(header[1]);
    for (void*& array : arrays)
      if (fread(&bytes, sizeof bytes, 1, stdin) != 1 || fread(array = malloc(bytes), bytes, 1, stdin) != 1) return 2;
    const int64_t *dims = static_cast<int64_t*>(arrays[0]), *strides = static_cast<int64_t*>(arrays[1]);
    void* workspace;
    if (posix_memalign(&workspace, 64, tuner_workspace(dims, threads))) return 2;
    if (tuner_run(&arrays[2], dims, strides, workspace, nullptr, threads)) return 3;
    fwrite(arrays.back(), bytes, 1, stdout);
    for (void* array : arrays) free(array);
    free(workspace);
  }
}
