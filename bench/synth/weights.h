/* Random weights, written about as fast as a disk takes them. */
#ifndef SLUICE_BENCH_SYNTH_WEIGHTS_H
#define SLUICE_BENCH_SYNTH_WEIGHTS_H

#include <stdio.h>

#include "kernels/ops.h"

/* A vector is near 1. A matrix multiplies the size of its input by about `gain`. A failure is left
 * for ferror() to tell. */
void synth_write_weights(FILE *file, const struct weight_shape *shape, float gain, uint64_t seed);

#endif
