/* The tuned kernels of one table, from `tuner export --library`. Link with -ltuned.
 *
 * A function takes the sizes of its op's axes, its inputs and its outputs. Each array is dense, and row-major unless
 * its comment says that its matrices are column-major. An array that is written may not overlap any other.
 */
#ifndef TUNED_H
#define TUNED_H
#include <stdint.h>

#ifdef __cplusplus
#define TUNED_API extern "C" __attribute__((visibility("default")))
#else
#define TUNED_API extern
#endif

/* What a function returns. */
enum {
  TUNED_OK = 0,
  TUNED_NO_ROW = 1,       /* No row serves this call, and no input has changed. Use your own code. */
  TUNED_GAVE_UP = 2,      /* The kernel ran, and left a problem unsolved. Do not use the outputs. */
  TUNED_BAD_ARGUMENT = 3, /* An array is null, overlaps one that is written, or is misaligned on a GPU. */
  TUNED_FAILED = 4        /* The kernel did not load, or it reported an error. */
};

/* A null pointer stands for options that are all zero. */
typedef struct {
  int threads;  /* The most threads to use on the CPU, or 0 for OpenMP's number. */
  int on_gpu;   /* Whether the arrays are on the calling thread's current GPU. */
  void* stream; /* A cudaStream_t. */
} tuned_options;

/* Why this thread's latest failed call failed. */
TUNED_API const char* tuned_message(void);

/* The variant that the function of this name would run at these sizes, or null if no row serves them. */
TUNED_API const char* tuned_select(const char* function, const int64_t* sizes, const tuned_options* options);

/* The functions. */

#endif
