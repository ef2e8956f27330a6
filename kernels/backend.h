/* What runs a plan: the scalar reference, the tuned CPU kernels or CUDA.
 *
 * A backend owns the bytes of weights, buffers and cache pages; the scheduler owns page numbers and
 * seats. The life of one is open, prepare, fill (every weight), steps, close. A step is forward,
 * sample, collect. Work takes effect in the order of the calls, but may still be running when they
 * return: only collect and read wait. After prepare nothing is allocated. Arguments are copied,
 * except for the plan. Only fill may be called from several threads at once. After a failure, only
 * close may be called. */
#ifndef SLUICE_KERNELS_BACKEND_H
#define SLUICE_KERNELS_BACKEND_H

#include "kernels/error.h"
#include "kernels/ops.h"
#include "kernels/sampling.h"

enum {
    MAX_STEPS_IN_FLIGHT = 2,
    FILL_ROW_MULTIPLE = 64,
    /* In place of a token id: the token last sampled for this seat, unknown yet to the host. */
    TOKEN_FROM_SEAT = -1,
};

struct backend_limits {
    int max_step_tokens;
    int n_seats;     /* also the most spans, and the most outputs, in a step */
    int max_context; /* every position is below this */
    int n_pages;     /* in each cache group */
};

/* Consecutive tokens of one sequence. Its earlier positions are in the cache already, written by an
 * earlier step or by another span of this one. A page may hold anything, NaN included, past them.
 */
struct span {
    int seat;
    int first_row, n_rows; /* spans tile the step's rows in order */
    int first_position;
    bool wants_output;                      /* sample from its last row; outputs keep span order */
    const int32_t *pages[MAX_CACHE_GROUPS]; /* [position / PAGE_TOKENS] */
};

/* One ragged step. Nothing tells prefill from decode but the lengths of the spans. */
struct batch {
    const int32_t *tokens; /* [n_tokens] */
    const struct span *spans;
    int n_tokens, n_spans, n_outputs;
};

/* The sampling state of a running sequence. Sampling then keeps the history up to date. */
struct seat_setup {
    struct sampling sampling;
    const struct logit_bias *biases; /* distinct tokens */
    int n_biases;
    const int32_t *tokens; /* the prompt, then anything generated before a preemption */
    int n_prompt_tokens, n_tokens;
};

struct backend {
    const struct backend_calls *calls;
    char description[160]; /* for the log, such as "cpu (AVX-512 VNNI, 8 threads)" */
    int steps_in_flight;   /* how many uncollected steps are worth having: 1 if forward blocks */
    int max_step_tokens;   /* the largest step that still pays */
    /* Zero for a backend that lives in host memory. */
    size_t device_total_bytes, device_free_bytes;
    bool device_is_integrated; /* its memory is the host's */
};

struct backend_calls {
    /* The memory that prepare takes for all but cache pages, which cost cache_page_bytes() each. */
    size_t (*footprint)(const struct backend *backend, const struct plan *plan,
                        const struct backend_limits *limits);

    /* Reserves everything, and refuses an op or a shape that it cannot run. The plan must outlive
     * the backend. Host memory for pages, buffers and seats is committed only as it is used. */
    bool (*prepare)(struct backend *backend, const struct plan *plan,
                    const struct backend_limits *limits, struct error *error);

    /* Repacks rows of a weight from their file format. Each range starts at a multiple of
     * FILL_ROW_MULTIPLE, and ends at one or at the last row. */
    bool (*fill)(struct backend *backend, int weight, int first_row, int n_rows, const void *rows,
                 struct error *error);

    bool (*seat)(struct backend *backend, int seat, const struct seat_setup *setup,
                 struct error *error);

    /* Starts a step. At most MAX_STEPS_IN_FLIGHT may be uncollected, this one included. */
    bool (*forward)(struct backend *backend, const struct batch *batch, struct error *error);

    /* Samples the outputs of the latest forward, leaving the logits as they are. */
    bool (*sample)(struct backend *backend, struct error *error);

    /* Waits for the oldest uncollected step and gives its n_outputs results. */
    bool (*collect)(struct backend *backend, struct sampled *results, struct error *error);

    /* Copy the first rows of a buffer, f32 [n_rows][width], from and to the host. */
    bool (*write)(struct backend *backend, int buffer, int n_rows, const float *values,
                  struct error *error);
    bool (*read)(struct backend *backend, int buffer, int n_rows, float *values,
                 struct error *error);

    void (*close)(struct backend *backend);
};

struct backend *ref_backend_open(void);

/* `isa` is NULL for the best that the processor has, or one of cpu_backend_isas(). */
struct backend *cpu_backend_open(int n_threads, const char *isa, struct error *error);

/* The instruction sets that both this build and this processor have: best first, then NULL. */
const char *const *cpu_backend_isas(void);

/* On failure the error names what is missing: CUDA in this build, a driver, a device or cuBLAS. */
struct backend *cuda_backend_open(int device, struct error *error);

#endif
