/* The tables from which the kernels of a step learn their tokens, positions and pages.
 *
 * They make one block, written on the host and sent in one copy. Where each table starts depends
 * only on the step's shape, so a graph captured for a shape serves every step that has it. */
#ifndef SLUICE_KERNELS_CUDA_STEP_H
#define SLUICE_KERNELS_CUDA_STEP_H

#include "kernels/cuda/launchers.h"

/* Counts include padding. */
struct step_shape {
    int n_rows, n_outputs;
    struct tile_run decode, prompt; /* the spans of one row, and the longer ones */
};

struct run_tables {
    struct attention_tile *tiles; /* [n_tiles] */
    int32_t *tasks;               /* [tile_run_tasks()] */
};

struct step_tables {
    struct step_row *rows; /* [n_rows] */
    struct run_tables decode, prompt;
    int32_t *sources; /* [n_outputs]: the row of each */
    int32_t *pages;   /* for each span, [page][cache group] */
};

struct step_shape step_measure(const struct batch *batch, const struct attention_scratch *scratch);

/* The shape that holds any step of up to `n_spans` spans, if each is one row that wants logits. */
struct step_shape step_decode_shape(int n_spans, const struct attention_scratch *scratch);

size_t step_max_bytes(const struct backend_limits *limits, int n_cache_groups,
                      const struct attention_scratch *scratch);

/* Only does arithmetic, so `block` may be on the device. */
struct step_tables step_locate(const struct step_shape *shape, void *block);

/* Returns how many bytes of `block` it wrote. */
size_t step_write(const struct step_shape *shape, const struct batch *batch, int n_cache_groups,
                  void *block);

#endif
