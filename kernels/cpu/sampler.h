/* Sampling from one row of logits, as kernels/sampling.h defines it, and the state it keeps. */
#ifndef SLUICE_KERNELS_CPU_SAMPLER_H
#define SLUICE_KERNELS_CPU_SAMPLER_H

#include "kernels/backend.h"
#include "kernels/cpu/isa.h"

/* A token whose score differs from its logit. */
struct adjustment {
    int32_t token;
    uint16_t history;
    float bias;
    float logit; /* kept here while the row holds the score */
};

struct seat {
    alignas(CACHE_LINE_BYTES) struct sampling sampling;
    struct adjustment *adjustments; /* [capacity], of distinct tokens */
    int n_adjustments, capacity;
    int32_t last_token;
};

struct draw {
    const struct isa *isa;
    float *logits; /* [vocabulary], with room up to a multiple of MAX_LANES; changed and restored */
    int vocabulary, position;
    float *scratch; /* [vocabulary] */
};

void seat_fill(struct seat *seat, const struct seat_setup *setup, int vocabulary,
               uint16_t *scratch /* [vocabulary] */);

/* Pads the logits. Returns a bar that fewer than k of them reach, but all that beat the k-th. */
float draw_bar(const struct draw *draw, int k);

void seat_sample(struct seat *seat, const struct draw *draw, struct sampled *result);

#endif
