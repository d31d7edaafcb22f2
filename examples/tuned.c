// Factors a batch and calls an op of your own, with no Python. docs/library.md shows how to build it.
#include "tuned.h"

#include <stdio.h>

enum { BATCH = 256, N = 8, BAGS = 64, PICKS = 4, ROWS = 100, WIDTH = 32 };
static float A[BATCH][N][N], L[BATCH][N][N], table[ROWS][WIDTH], weights[BAGS][PICKS], sums[BAGS][WIDTH];
static int64_t indices[BAGS][PICKS];
static int32_t info[BATCH];

int main(void) {
  for (int i = 0; i < BATCH * N; ++i) A[i / N][i % N][i % N] = 9;
  table[7][0] = 5, indices[0][0] = 7, weights[0][0] = 2;

  int status = tuned_cholesky_f32(BATCH, N, &A[0][0][0], &L[0][0][0], info, NULL);
  if (status == TUNED_OK)
    status = tuned_embedding_bag_f32(BAGS, PICKS, ROWS, WIDTH, table[0], indices[0], weights[0], sums[0], NULL);
  if (status != TUNED_OK) {
    fprintf(stderr, "status %d: %s\n", status, tuned_message());
    return 1;
  }
  printf("L[0][0][0] = %g, sums[0][0] = %g\n", L[0][0][0], sums[0][0]);
  return 0;
}
