/* The state of one CPU backend, shared by its files. memory.c owns every array here. */
#ifndef SLUICE_KERNELS_CPU_CPU_H
#define SLUICE_KERNELS_CPU_CPU_H

#include "kernels/cpu/sampler.h"
#include "kernels/host.h"

/* With fewer, the threads that finish first wait too long, so an op is cut finer if it can be. */
enum {
    MIN_TASKS_PER_THREAD = 8
};

union weight {
    struct matrix matrix;
    float *vector;
};

struct rows {
    float *values; /* [rows][stride] */
    size_t stride; /* whole cache lines, so that no two tasks write to one */
    int width;
};

/* Consecutive tokens of a span, or consecutive queries of it for one cached head. */
struct piece {
    const struct span *span;
    int first, count;
    int n_before; /* in the step's earlier pieces */
};

struct output {
    int row, seat, position;
};

/* What one thread works in. */
struct scratch {
    struct queries queries;
    struct partial totals[MAX_QUERIES], partials[MAX_QUERIES];
    float *row;                             /* [the widest buffer] */
    uint8_t *activations[MATMUL_MAX_PARTS]; /* one band each */
    uint64_t product_number;                /* of the product that they are encoded for */
};

struct region {
    uint8_t *base; /* NULL while it is only being measured */
    size_t bytes, used_bytes;
};

enum region_kind {
    REGION_DENSE,  /* arrays that fill from their start, in huge pages */
    REGION_SPARSE, /* arrays of which little may be touched */
    REGION_COUNT,
};

struct cpu {
    struct backend backend;
    const struct isa *isa;
    struct pool *pool;
    int n_threads;

    const struct plan *plan;
    struct backend_limits limits;
    struct region regions[REGION_COUNT];
    union weight *weights;             /* [n_weights] */
    struct rows *buffers;              /* [n_buffers] */
    uint16_t *pages[MAX_CACHE_GROUPS]; /* [n_pages][n_layers][n_kv_heads], see struct segment */
    uint8_t *activations[MATMUL_MAX_PARTS]; /* all bands, for each format in a product */
    struct scratch *scratches;              /* [n_threads] */
    struct seat *seats;                     /* [n_seats] */
    struct piece *pieces;
    struct partial *partials; /* [max_partials], when threads share the segments of a query */
    int max_partials;
    struct turn *turns; /* [max_step_tokens] */

    /* The latest step. */
    int32_t *tokens;        /* [max_step_tokens] */
    int *positions;         /* [max_step_tokens] */
    struct output *outputs; /* [n_seats] */
    int n_outputs;
    int turned_by;              /* the frequencies that `turns` are for, or NO_WEIGHT */
    const struct op *postponed; /* the product that gives the logits, if it has yet to run */
    uint64_t n_products;

    struct results {
        struct sampled *items; /* [n_seats] */
        int count;
    } results[MAX_STEPS_IN_FLIGHT];
    uint64_t n_started, n_collected;
};

static inline float *cpu_row(const struct cpu *cpu, int buffer, int row) {
    return cpu->buffers[buffer].values + (size_t)row * cpu->buffers[buffer].stride;
}

static inline const float *cpu_vector(const struct cpu *cpu, int weight) {
    return weight == NO_WEIGHT ? NULL : cpu->weights[weight].vector;
}

/* Returns `input` if the norm is absent, and otherwise `output`. */
static inline const float *cpu_normalize(const struct cpu *cpu, struct rms_norm norm,
                                         const float *input, int count, float *output) {
    if (norm.weight == NO_WEIGHT) {
        return input;
    }
    cpu->isa->normalize(input, cpu_vector(cpu, norm.weight), norm.epsilon, count, output);
    return output;
}

size_t cpu_measure(const struct cpu *cpu, const struct plan *plan,
                   const struct backend_limits *limits);
bool cpu_reserve(struct cpu *cpu, struct error *error);
/* Commits the cache pages that a step begins, on the pool. */
void cpu_commit_pages(struct cpu *cpu, const struct batch *batch);
void cpu_release(struct cpu *cpu);

/* Either kind of matmul, from the input's rows at `first_row` to the output's first rows. */
void cpu_run_product(struct cpu *cpu, const struct op *op, int first_row, int n_rows);
void cpu_run_rope_store(struct cpu *cpu, const struct op *op, const struct batch *batch);
void cpu_run_attention(struct cpu *cpu, const struct op *op, const struct batch *batch);

#endif
