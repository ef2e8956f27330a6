/* Writes GGUF models with random weights in the shapes of real ones, which time as real ones do.
 *
 * The same request always gives the same bytes. */
#ifndef SLUICE_BENCH_SYNTH_SYNTH_H
#define SLUICE_BENCH_SYNTH_SYNTH_H

#include <stdint.h>

#include "kernels/error.h"

struct synth_request {
    const char *shape; /* such as "llama-3.2-1b" */
    const char *type;  /* "q4_k_m", or the name of one format */
    int n_layers;      /* 0 for the shape's own */
    uint64_t seed;
};

/* An unknown shape or type is refused with a list of the known ones. A failure leaves `path` as it
 * was. */
bool synth_write(const struct synth_request *request, const char *path, struct error *error);

/* Removes a model, and anything that a killed writer left of one. */
void synth_remove(const char *path);

#endif
