/* One side of a weight, as the file has it and as the plan does.
 *
 * Kernels want widths and head sizes that are multiples of eight. The few models that have others
 * get zeros, which add nothing to any product. */
#ifndef SLUICE_ENGINE_MODEL_EXTENT_H
#define SLUICE_ENGINE_MODEL_EXTENT_H

#include <stdbool.h>
#include <string.h>

/* Runs of `stored` values from the file, each followed by zeros up to `padded`. */
struct extent {
    int n_runs, stored, padded;
};

static inline struct extent extent_exact(int length) {
    return (struct extent){1, length, length};
}

/* Pads each run to a multiple. */
static inline struct extent extent_of_runs(int n_runs, int length, int multiple) {
    int padded = (length + multiple - 1) / multiple * multiple;
    return padded == length ? extent_exact(n_runs * length)
                            : (struct extent){n_runs, length, padded};
}

static inline int extent_stored(struct extent extent) {
    return extent.n_runs * extent.stored;
}

static inline int extent_padded(struct extent extent) {
    return extent.n_runs * extent.padded;
}

static inline bool extent_has_padding(struct extent extent) {
    return extent.padded != extent.stored;
}

/* Turns rows as stored into padded rows, in a buffer that has room for those. */
static inline void extent_spread(struct extent extent, int n_rows, size_t value_bytes, void *rows) {
    size_t from = (size_t)extent.stored * value_bytes, to = (size_t)extent.padded * value_bytes;
    for (size_t run = (size_t)n_rows * (size_t)extent.n_runs; run-- > 0;) {
        memmove((char *)rows + run * to, (char *)rows + run * from, from);
        memset((char *)rows + run * to + from, 0, to - from);
    }
}

#endif
