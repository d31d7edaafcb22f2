// Makes the calls that arrive on standard input through the C interface, on buffers with not a byte to spare, and
// writes each call's outputs to standard output. A call is a thread count, a count of arrays and one of outputs. Then
// come the arrays, which are dims, strides and the inputs, each after its size in bytes, and then the outputs' sizes.
#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <deque>
#include <vector>

extern "C" int64_t tuner_workspace(const int64_t*, int);
extern "C" int tuner_run(void* const*, const int64_t*, const int64_t*, void*, void*, int);

// Full of NaN. It ends at a page that cannot be touched, which stops the masked accesses that sanitizers cannot see.
struct Buffer {
  explicit Buffer(int64_t bytes) : bytes(bytes), page(getpagesize()), usable((bytes + page - 1) / page * page) {
    start = static_cast<char*>(mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(start + page, usable, PROT_READ | PROT_WRITE);
    memset(start + page, 0xff, usable);
    data = start + page + usable - bytes;
    ASAN_POISON_MEMORY_REGION(start + page, usable - bytes);
  }

  ~Buffer() {
    ASAN_UNPOISON_MEMORY_REGION(start + page, usable);
    munmap(start, usable + 2 * page);
  }

  int64_t bytes, page, usable;
  char *start, *data;
};

int main() {
  for (int64_t header[3]; fread(header, sizeof header, 1, stdin) == 1;) {
    const int threads = header[0], given = header[1], all = given + header[2];
    std::deque<Buffer> buffers;
    std::vector<void*> arrays;
    for (int64_t at = 0, bytes; at < all; ++at) {
      if (fread(&bytes, sizeof bytes, 1, stdin) != 1) return 2;
      arrays.push_back(buffers.emplace_back(bytes).data);
      if (at < given && fread(arrays[at], bytes, 1, stdin) != 1) return 2;
    }
    const int64_t *dims = static_cast<int64_t*>(arrays[0]), *strides = static_cast<int64_t*>(arrays[1]);
    const Buffer workspace((tuner_workspace(dims, threads) + 63) / 64 * 64);  // which aligns it
    if (tuner_run(&arrays[2], dims, strides, workspace.data, nullptr, threads)) return 3;
    for (int at = given; at < all; ++at) fwrite(arrays[at], buffers[at].bytes, 1, stdout);
  }
}
