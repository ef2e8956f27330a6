/* A case as data: a plan, its weights, and steps with their inputs. It can be played on any
 * backend.
 *
 * The scenario owns all that it points to. */
#ifndef SLUICE_TESTS_OPS_SCENARIO_H
#define SLUICE_TESTS_OPS_SCENARIO_H

#include "kernels/host.h"
#include "tests/ops/cases.h"
#include "tests/support/random.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define NO_NORM ((struct rms_norm){.weight = NO_WEIGHT})

enum {
    SCENARIO_MAX_WEIGHTS = 40,
    SCENARIO_MAX_BUFFERS = 12,
    SCENARIO_MAX_OPS = 20,
    SCENARIO_MAX_SEATS = 40,
    SCENARIO_MAX_STEPS = 64,
    SCENARIO_MAX_STEP_TOKENS = 256,
    SCENARIO_MAX_PAGES = 4096, /* of one sequence */
};

struct step {
    const struct seat_setup *setups[SCENARIO_MAX_SEATS]; /* applied first, where not NULL */
    float *inputs[SCENARIO_MAX_BUFFERS];                 /* [n_tokens][width], or NULL */
    int32_t tokens[SCENARIO_MAX_STEP_TOKENS];
    struct span spans[SCENARIO_MAX_SEATS];
    struct batch batch;
    bool unchecked;  /* it only prepares the cache */
    bool overlapped; /* the next step starts before this one is collected */
};

struct sequence {
    int length;
    int32_t *pages[MAX_CACHE_GROUPS]; /* [SCENARIO_MAX_PAGES] */
};

struct scenario {
    uint64_t random;
    struct plan plan;
    struct backend_limits limits; /* no larger than the steps need */
    void *weights[SCENARIO_MAX_WEIGHTS];

    /* A value may be off by this fraction of the larger of itself and its row's root mean square.
     * A buffer with no tolerance is not compared. */
    double tolerances[SCENARIO_MAX_BUFFERS];
    bool exact_logits; /* so the samples must match too */

    struct step steps[SCENARIO_MAX_STEPS];
    int n_steps;
    struct sequence sequences[SCENARIO_MAX_SEATS];
    int32_t *free_pages[MAX_CACHE_GROUPS]; /* [n_free_pages], shuffled */
    int n_free_pages;

    void **allocations;
    size_t n_allocations, allocations_capacity;
};

/* Each file of cases exports one family. */
struct op_case {
    const char *name;
    void (*build)(struct scenario *scenario, const void *settings);
    const void *settings;
};

struct op_family {
    const struct op_case *cases;
    int n_cases;
};

extern const struct op_family matmul_family, attention_family, model_family, sample_family;

struct scenario *scenario_new(uint64_t seed);
void scenario_free(struct scenario *scenario);
void *scenario_alloc(struct scenario *scenario, int count, size_t size)
    __attribute__((returns_nonnull));
float scenario_uniform(struct scenario *scenario, float low, float high);

/* The plan. These return an index. A matrix roughly keeps the size of what it multiplies. */
int scenario_matrix(struct scenario *scenario, enum format format, int rows, int columns);
int scenario_vector(struct scenario *scenario, int length, float low, float high);
int scenario_frequencies(struct scenario *scenario, int head_size);
int scenario_buffer(struct scenario *scenario, enum buffer_rows rows, int width);
struct rms_norm scenario_norm(struct scenario *scenario, int length);
void scenario_op(struct scenario *scenario, struct op op);

/* Call once, after the cache groups are declared. */
void scenario_pool(struct scenario *scenario, int n_pages);

/* Starts a step, to which the calls below add. */
struct step *scenario_step(struct scenario *scenario);

/* Starts a new sequence in a seat. A NULL setup is greedy, and comes by itself with a first span.
 */
void scenario_seat(struct scenario *scenario, int seat, const struct seat_setup *setup);

/* Continues a seat's sequence on fresh pages. Returns the span's tokens, all 0. */
int32_t *scenario_span(struct scenario *scenario, int seat, int n_rows, bool wants_output);

/* After the spans. Returns the values, [n_tokens][width], uniform between -size and size. */
float *scenario_input(struct scenario *scenario, int buffer, float size);

/* What op_case_run() does with the scenario of a case. */
bool scenario_judge(struct scenario *scenario, const struct op_subject *subject, double *worst,
                    struct error *error);

#endif
