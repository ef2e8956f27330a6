/* Host-side logic that every backend needs. It keeps no state. */
#ifndef SLUICE_KERNELS_HOST_H
#define SLUICE_KERNELS_HOST_H

#include "kernels/backend.h"

/* Refuses a plan that breaks a rule of ops.h: an index out of range, or shapes that do not fit. */
bool plan_check(const struct plan *plan, struct error *error);

static inline int plan_vocabulary(const struct plan *plan) {
    return plan->buffers[plan->logits].width;
}

static inline int buffer_max_rows(const struct buffer_shape *buffer,
                                  const struct backend_limits *limits) {
    return buffer->rows == ROWS_TOKENS ? limits->max_step_tokens : limits->n_seats;
}

static inline size_t buffer_max_bytes(const struct buffer_shape *buffer,
                                      const struct backend_limits *limits) {
    return (size_t)buffer_max_rows(buffer, limits) * (size_t)buffer->width * sizeof(float);
}

static inline int buffer_step_rows(const struct buffer_shape *buffer, const struct batch *batch) {
    return buffer->rows == ROWS_TOKENS ? batch->n_tokens : batch->n_outputs;
}

/* How many entries of each page table a span uses. */
static inline int span_page_count(const struct span *span) {
    return pages_for(span->first_position + span->n_rows);
}

/* Overwrites history, [vocabulary], with what sampling_penalize() needs to know of the tokens. */
void seat_build_history(const struct seat_setup *setup, int vocabulary, uint16_t *history);

/* Zeroed, page-aligned memory that is committed only as it is touched. */
void *lazy_reserve(size_t bytes, struct error *error);

/* Takes the size that was reserved. NULL is ignored. */
void lazy_release(void *memory, size_t bytes);

#endif
