/* The reference backend: the oracle for the others, so it is written to be obviously right.
 *
 * Weights stay in their file format, activations are floats and sums are doubles. */
#ifndef SLUICE_KERNELS_REF_REF_H
#define SLUICE_KERNELS_REF_REF_H

#include "kernels/backend.h"

struct ref_seat {
    struct sampling sampling;
    struct logit_bias biases[MAX_LOGIT_BIASES];
    int n_biases;
    int32_t last_token;
    uint16_t *history; /* [vocabulary] */
};

struct ref_candidate {
    int32_t token;
    float score;
};

/* What the ops read and write. */
struct ref_memory {
    const struct plan *plan;
    uint8_t **weights;
    float **buffers;
    uint16_t *pages[MAX_CACHE_GROUPS]; /* [page][layer][PAGE_TOKENS][key, value][head][head_size] */
    struct ref_seat *seats;
    float *weight_row; /* [widest buffer] */
    float *normed;     /* [rows][widest buffer] */
    double *scores;    /* [max_context] */
};

void ref_run_op(const struct ref_memory *memory, const struct op *op, const struct batch *batch);

/* Also records the token in the seat. `candidates` is scratch, [vocabulary]. */
struct sampled ref_sample(struct ref_seat *seat, const float *logits, int vocabulary, int position,
                          struct ref_candidate *candidates);

#endif
