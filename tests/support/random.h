/* Seeded random numbers, the same on every machine. */
#ifndef SLUICE_TESTS_SUPPORT_RANDOM_H
#define SLUICE_TESTS_SUPPORT_RANDOM_H

#include "kernels/sampling.h"

static inline uint64_t random_next(uint64_t *state) {
    *state += 0x9E3779B97F4A7C15U;
    return sampling_mix(*state);
}

/* From low to high, both included. */
static inline int random_between(uint64_t *state, int low, int high) {
    return low + (int)(random_next(state) % (uint64_t)(high - low + 1));
}

/* In [-1, 1). */
static inline float random_signed(uint64_t *state) {
    return (float)(random_next(state) >> 40) * 0x1p-23F - 1;
}

#endif
