/* Where everything lives. It is all reserved at once and committed as it is touched. */
#include <sys/mman.h>
#include <sys/param.h>

#include "kernels/cpu/cpu.h"

enum {
    HUGE_PAGE_BYTES = 2 << 20,
    SET_STRIDE_BYTES = 1024, /* rows a multiple of this apart would crowd into a few cache sets */
    MAX_PARTIALS = 8192,
};

/* The next piece of a region, or NULL while measuring. */
static void *take(struct cpu *cpu, enum region_kind kind, int count, size_t size) {
    struct region *region = &cpu->regions[kind];
    size_t start = roundup(region->used_bytes, (size_t)2 * CACHE_LINE_BYTES);
    region->used_bytes = start + (size_t)count * size;
    return region->base ? region->base + start : NULL;
}

/* Returns the most bytes that a band of activations takes. */
static size_t lay_out_weights(struct cpu *cpu) {
    const struct plan *plan = cpu->plan;
    size_t band_bytes = 0;
    cpu->weights = take(cpu, REGION_SPARSE, plan->n_weights, sizeof *cpu->weights);
    for (int i = 0; i < plan->n_weights; i++) {
        union weight weight = {0};
        if (plan->weights[i].role == WEIGHT_VECTOR) {
            weight.vector = take(cpu, REGION_DENSE, plan->weights[i].columns, sizeof(float));
        } else if (matrix_describe(&weight.matrix, &plan->weights[i], cpu->isa->tiling)) {
            struct matrix *matrix = &weight.matrix;
            matrix->tiles = take(cpu, REGION_DENSE, matrix->n_tiles, matrix->tile_bytes);
            band_bytes = MAX(band_bytes, matrix->band_bytes);
        }
        if (cpu->weights) {
            cpu->weights[i] = weight;
        }
    }
    return band_bytes;
}

/* Returns the greatest width. */
static int lay_out_buffers(struct cpu *cpu) {
    const struct plan *plan = cpu->plan;
    int widest = 0;
    cpu->buffers = take(cpu, REGION_SPARSE, plan->n_buffers, sizeof *cpu->buffers);
    for (int i = 0; i < plan->n_buffers; i++) {
        const struct buffer_shape *shape = &plan->buffers[i];
        size_t bytes = roundup((size_t)shape->width * sizeof(float), (size_t)CACHE_LINE_BYTES);
        bytes += bytes % SET_STRIDE_BYTES ? 0 : CACHE_LINE_BYTES;
        float *values = take(cpu, REGION_DENSE, buffer_max_rows(shape, &cpu->limits), bytes);
        if (cpu->buffers) {
            cpu->buffers[i] = (struct rows){values, bytes / sizeof(float), shape->width};
        }
        widest = MAX(widest, shape->width);
    }
    return widest;
}

static void lay_out_scratches(struct cpu *cpu, int widest, size_t band_bytes) {
    cpu->scratches = take(cpu, REGION_SPARSE, cpu->n_threads, sizeof *cpu->scratches);
    for (int thread = 0; thread < cpu->n_threads; thread++) {
        struct scratch unused, *scratch = cpu->scratches ? &cpu->scratches[thread] : &unused;
        scratch->row = take(cpu, REGION_SPARSE, widest, sizeof(float));
        for (int i = 0; i < MATMUL_MAX_PARTS; i++) {
            scratch->activations[i] = take(cpu, REGION_SPARSE, 1, band_bytes);
        }
    }
}

static void lay_out_seats(struct cpu *cpu) {
    int n_seats = cpu->limits.n_seats;
    int64_t n_distinct = (int64_t)cpu->limits.max_context + 1 + MAX_LOGIT_BIASES;
    int capacity = (int)MIN(n_distinct, plan_vocabulary(cpu->plan));
    cpu->seats = take(cpu, REGION_SPARSE, n_seats, sizeof *cpu->seats);
    for (int i = 0; i < n_seats; i++) {
        struct adjustment *adjustments = take(cpu, REGION_SPARSE, capacity, sizeof *adjustments);
        if (cpu->seats) {
            cpu->seats[i] = (struct seat){.adjustments = adjustments, .capacity = capacity};
        }
    }
    cpu->outputs = take(cpu, REGION_SPARSE, n_seats, sizeof *cpu->outputs);
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
        cpu->results[i].items = take(cpu, REGION_SPARSE, n_seats, sizeof(struct sampled));
    }
}

static int most_heads(const struct plan *plan) {
    int most = 1;
    for (const struct op *op = plan->ops; op < plan->ops + plan->n_ops; op++) {
        most = op->kind == OP_ATTENTION ? MAX(most, op->attention.n_heads) : most;
    }
    return most;
}

/* Places everything but the cache pages. */
static void lay_out(struct cpu *cpu) {
    int n_tokens = cpu->limits.max_step_tokens, n_heads = most_heads(cpu->plan);
    int n_bands = divide_up(MAX(n_tokens, cpu->limits.n_seats), cpu->isa->tiling.tile_tokens);
    size_t band_bytes = lay_out_weights(cpu);
    lay_out_scratches(cpu, lay_out_buffers(cpu), band_bytes);
    lay_out_seats(cpu);
    for (int i = 0; i < MATMUL_MAX_PARTS; i++) {
        cpu->activations[i] = take(cpu, REGION_DENSE, n_bands, band_bytes);
    }
    cpu->tokens = take(cpu, REGION_SPARSE, n_tokens, sizeof *cpu->tokens);
    cpu->positions = take(cpu, REGION_SPARSE, n_tokens, sizeof *cpu->positions);
    cpu->turns = take(cpu, REGION_SPARSE, n_tokens, sizeof *cpu->turns);
    cpu->pieces =
        take(cpu, REGION_SPARSE, n_tokens * divide_up(n_heads, MAX_QUERIES), sizeof *cpu->pieces);
    cpu->max_partials = MAX(MAX_PARTIALS, n_heads * (cpu->limits.max_context / SEGMENT_TOKENS + 1));
    cpu->partials = take(cpu, REGION_SPARSE, cpu->max_partials, sizeof *cpu->partials);
}

static void lay_out_pages(struct cpu *cpu) {
    for (int g = 0; g < cpu->plan->n_cache_groups; g++) {
        size_t page_bytes = cache_page_bytes(&cpu->plan->cache_groups[g]);
        cpu->pages[g] = take(cpu, REGION_DENSE, cpu->limits.n_pages, page_bytes);
    }
    take(cpu, REGION_DENSE, MAX_TILE_ROWS, sizeof(uint16_t)); /* which attention may read */
}

static struct cpu measured(const struct cpu *cpu, const struct plan *plan,
                           const struct backend_limits *limits) {
    struct cpu empty = {
        .isa = cpu->isa, .n_threads = cpu->n_threads, .plan = plan, .limits = *limits};
    lay_out(&empty);
    return empty;
}

size_t cpu_measure(const struct cpu *cpu, const struct plan *plan,
                   const struct backend_limits *limits) {
    struct cpu sizes = measured(cpu, plan, limits);
    return sizes.regions[REGION_DENSE].used_bytes + sizes.regions[REGION_SPARSE].used_bytes;
}

bool cpu_reserve(struct cpu *cpu, struct error *error) {
    struct cpu sizes = measured(cpu, cpu->plan, &cpu->limits);
    lay_out_pages(&sizes);
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        size_t bytes = sizes.regions[kind].used_bytes;
        uint8_t *base = lazy_reserve(bytes, error);
        if (!base) {
            return false;
        }
        /* Only advice: a kernel without huge pages refuses it, and nothing is lost but speed. */
        madvise(base, bytes, kind == REGION_DENSE ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
        cpu->regions[kind] = (struct region){.base = base, .bytes = bytes};
    }
    lay_out(cpu);
    lay_out_pages(cpu);
    return true;
}

struct commitment {
    const struct cpu *cpu;
    int group;
    size_t page_bytes;
    int n_touches; /* in each page, no more than a huge page apart */
};

static void commit_task(const void *context, int task, int thread) {
    (void)thread;
    const struct commitment *job = context;
    const struct piece *piece = &job->cpu->pieces[task / job->n_touches];
    size_t page = (size_t)piece->span->pages[job->group][piece->first / PAGE_TOKENS];
    size_t at = MIN((size_t)(task % job->n_touches) * HUGE_PAGE_BYTES, job->page_bytes - 1);
    uint8_t *byte = (uint8_t *)job->cpu->pages[job->group] + page * job->page_bytes + at;
    __atomic_fetch_or(byte, 0, __ATOMIC_RELAXED);
}

/* Left to the first layer, every thread would fault on the same huge page at the same moment, and
 * each would have the system clear one. */
void cpu_commit_pages(struct cpu *cpu, const struct batch *batch) {
    int n_pages = 0;
    for (const struct span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        for (int position = roundup(span->first_position, PAGE_TOKENS);
             position < span->first_position + span->n_rows; position += PAGE_TOKENS) {
            cpu->pieces[n_pages++] = (struct piece){.span = span, .first = position};
        }
    }
    for (int g = 0; g < cpu->plan->n_cache_groups; g++) {
        size_t page_bytes = cache_page_bytes(&cpu->plan->cache_groups[g]);
        struct commitment job = {cpu, g, page_bytes, (int)(page_bytes / HUGE_PAGE_BYTES) + 2};
        pool_run(cpu->pool, n_pages * job.n_touches, commit_task, &job);
    }
}

void cpu_release(struct cpu *cpu) {
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        lazy_release(cpu->regions[kind].base, cpu->regions[kind].bytes);
    }
}
