/* The reference backend's memory and steps. Its asserts hold every caller to backend.h. */
#include <assert.h>
#include <stdlib.h>

#include "kernels/alloc.h"
#include "kernels/host.h"
#include "kernels/ref/ref.h"

struct output {
    int seat, position;
};

struct step {
    struct sampled *results; /* [n_seats] */
    int n_outputs;
};

/* Hands out consecutive pieces of one reservation. With no base it only measures. */
struct arena {
    uint8_t *base;
    size_t bytes;
};

struct ref {
    struct backend backend;
    struct backend_limits limits;
    struct arena arena;
    struct ref_memory memory;
    struct ref_candidate *candidates; /* [vocabulary] */
    uint16_t *histories;              /* [n_seats][vocabulary] */
    struct output *outputs;           /* [n_seats], of the latest step */
    struct step steps[MAX_STEPS_IN_FLIGHT];
    uint64_t n_started, n_collected;
};

static void *take(struct arena *arena, size_t count, size_t size) {
    void *piece = arena->base ? arena->base + arena->bytes : NULL;
    arena->bytes += (count * size + sizeof(double) - 1) / sizeof(double) * sizeof(double);
    return piece;
}

/* Places everything but the cache pages. */
static void lay_out(struct ref *ref, const struct plan *plan) {
    struct arena *arena = &ref->arena;
    struct ref_memory *memory = &ref->memory;
    memory->weights = take(arena, (size_t)plan->n_weights, sizeof *memory->weights);
    for (int i = 0; i < plan->n_weights; i++) {
        uint8_t *weight = take(arena, weight_bytes(&plan->weights[i]), 1);
        if (memory->weights) {
            memory->weights[i] = weight;
        }
    }
    size_t largest = 0;
    memory->buffers = take(arena, (size_t)plan->n_buffers, sizeof *memory->buffers);
    for (int i = 0; i < plan->n_buffers; i++) {
        size_t bytes = buffer_max_bytes(&plan->buffers[i], &ref->limits);
        largest = bytes > largest ? bytes : largest;
        float *buffer = take(arena, bytes, 1);
        if (memory->buffers) {
            memory->buffers[i] = buffer;
        }
    }
    size_t n_seats = (size_t)ref->limits.n_seats, vocabulary = (size_t)plan_vocabulary(plan);
    memory->normed = take(arena, largest, 1);
    memory->weight_row = take(arena, largest, 1);
    memory->scores = take(arena, (size_t)ref->limits.max_context, sizeof *memory->scores);
    memory->seats = take(arena, n_seats, sizeof *memory->seats);
    ref->candidates = take(arena, vocabulary, sizeof *ref->candidates);
    ref->histories = take(arena, n_seats * vocabulary, sizeof *ref->histories);
    ref->outputs = take(arena, n_seats, sizeof *ref->outputs);
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
        ref->steps[i].results = take(arena, n_seats, sizeof(struct sampled));
    }
}

static size_t ref_footprint(const struct backend *backend, const struct plan *plan,
                            const struct backend_limits *limits) {
    (void)backend;
    struct ref measured = {.limits = *limits};
    lay_out(&measured, plan);
    return measured.arena.bytes;
}

static bool ref_prepare(struct backend *backend, const struct plan *plan,
                        const struct backend_limits *limits, struct error *error) {
    struct ref *ref = (struct ref *)backend;
    if (!plan_check(plan, error)) {
        return false;
    }
    size_t bytes = ref_footprint(backend, plan, limits);
    for (int g = 0; g < plan->n_cache_groups; g++) {
        bytes += (size_t)limits->n_pages * cache_page_bytes(&plan->cache_groups[g]);
    }
    ref->arena.base = lazy_reserve(bytes, error);
    if (!ref->arena.base) {
        return false;
    }
    ref->limits = *limits;
    ref->memory.plan = plan;
    lay_out(ref, plan);
    for (int g = 0; g < plan->n_cache_groups; g++) {
        ref->memory.pages[g] =
            take(&ref->arena, (size_t)limits->n_pages, cache_page_bytes(&plan->cache_groups[g]));
    }
    assert(ref->arena.bytes == bytes);
    return true;
}

static bool ref_fill(struct backend *backend, int weight, int first_row, int n_rows,
                     const void *rows, struct error *error) {
    (void)error;
    const struct ref_memory *memory = &((struct ref *)backend)->memory;
    const struct weight_shape *shape = &memory->plan->weights[weight];
    assert(first_row % FILL_ROW_MULTIPLE == 0 && first_row + n_rows <= shape->rows);
    assert(n_rows % FILL_ROW_MULTIPLE == 0 || first_row + n_rows == shape->rows);
    size_t row_bytes = format_bytes(shape->format, (size_t)shape->columns);
    memcpy(memory->weights[weight] + (size_t)first_row * row_bytes, rows,
           (size_t)n_rows * row_bytes);
    return true;
}

static bool ref_seat(struct backend *backend, int index, const struct seat_setup *setup,
                     struct error *error) {
    (void)error;
    struct ref *ref = (struct ref *)backend;
    assert(index >= 0 && index < ref->limits.n_seats && setup->n_biases <= MAX_LOGIT_BIASES);
    int vocabulary = plan_vocabulary(ref->memory.plan);
    struct ref_seat *seat = &ref->memory.seats[index];
    seat->sampling = setup->sampling;
    seat->n_biases = setup->n_biases;
    for (int i = 0; i < setup->n_biases; i++) {
        seat->biases[i] = setup->biases[i];
    }
    seat->history = ref->histories + (size_t)index * (size_t)vocabulary;
    seat_build_history(setup, vocabulary, seat->history);
    return true;
}

static void assert_span_fits(const struct ref *ref, const struct span *span) {
    assert(span->seat >= 0 && span->seat < ref->limits.n_seats && span->n_rows > 0);
    assert(span->first_position + span->n_rows <= ref->limits.max_context);
    for (int g = 0; g < ref->memory.plan->n_cache_groups; g++) {
        for (int i = 0; i < span_page_count(span); i++) {
            assert(span->pages[g][i] >= 0 && span->pages[g][i] < ref->limits.n_pages);
        }
    }
}

static bool ref_forward(struct backend *backend, const struct batch *batch, struct error *error) {
    (void)error;
    struct ref *ref = (struct ref *)backend;
    assert(ref->n_started - ref->n_collected < MAX_STEPS_IN_FLIGHT);
    assert(batch->n_tokens <= ref->limits.max_step_tokens && batch->n_spans <= ref->limits.n_seats);
    int n_rows = 0, n_outputs = 0;
    for (const struct span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        assert_span_fits(ref, span);
        assert(span->first_row == n_rows);
        n_rows += span->n_rows;
        if (span->wants_output) {
            ref->outputs[n_outputs++] =
                (struct output){span->seat, span->first_position + span->n_rows - 1};
        }
    }
    assert(n_rows == batch->n_tokens && n_outputs == batch->n_outputs);
    ref->steps[ref->n_started++ % MAX_STEPS_IN_FLIGHT].n_outputs = n_outputs;
    for (int i = 0; i < ref->memory.plan->n_ops; i++) {
        ref_run_op(&ref->memory, &ref->memory.plan->ops[i], batch);
    }
    return true;
}

static bool ref_sample_step(struct backend *backend, struct error *error) {
    (void)error;
    struct ref *ref = (struct ref *)backend;
    assert(ref->n_collected < ref->n_started);
    const struct step *step = &ref->steps[(ref->n_started - 1) % MAX_STEPS_IN_FLIGHT];
    int vocabulary = plan_vocabulary(ref->memory.plan);
    const float *logits = ref->memory.buffers[ref->memory.plan->logits];
    for (int i = 0; i < step->n_outputs; i++, logits += vocabulary) {
        struct ref_seat *seat = &ref->memory.seats[ref->outputs[i].seat];
        assert(seat->history);
        step->results[i] =
            ref_sample(seat, logits, vocabulary, ref->outputs[i].position, ref->candidates);
    }
    return true;
}

static bool ref_collect(struct backend *backend, struct sampled *results, struct error *error) {
    (void)error;
    struct ref *ref = (struct ref *)backend;
    assert(ref->n_collected < ref->n_started);
    const struct step *step = &ref->steps[ref->n_collected++ % MAX_STEPS_IN_FLIGHT];
    for (int i = 0; i < step->n_outputs; i++) {
        results[i] = step->results[i];
    }
    return true;
}

static size_t rows_bytes(const struct ref *ref, int buffer, int n_rows) {
    const struct buffer_shape *shape = &ref->memory.plan->buffers[buffer];
    assert(n_rows <= buffer_max_rows(shape, &ref->limits));
    return (size_t)n_rows * (size_t)shape->width * sizeof(float);
}

static bool ref_write(struct backend *backend, int buffer, int n_rows, const float *values,
                      struct error *error) {
    (void)error;
    struct ref *ref = (struct ref *)backend;
    memcpy(ref->memory.buffers[buffer], values, rows_bytes(ref, buffer, n_rows));
    return true;
}

static bool ref_read(struct backend *backend, int buffer, int n_rows, float *values,
                     struct error *error) {
    (void)error;
    struct ref *ref = (struct ref *)backend;
    memcpy(values, ref->memory.buffers[buffer], rows_bytes(ref, buffer, n_rows));
    return true;
}

static void ref_close(struct backend *backend) {
    struct ref *ref = (struct ref *)backend;
    lazy_release(ref->arena.base, ref->arena.bytes);
    free(ref);
}

struct backend *ref_backend_open(void) {
    static const struct backend_calls calls = {
        .footprint = ref_footprint,
        .prepare = ref_prepare,
        .fill = ref_fill,
        .seat = ref_seat,
        .forward = ref_forward,
        .sample = ref_sample_step,
        .collect = ref_collect,
        .write = ref_write,
        .read = ref_read,
        .close = ref_close,
    };
    struct ref *ref = alloc_zeroed(1, sizeof *ref);
    ref->backend = (struct backend){
        .calls = &calls,
        .description = "reference (scalar)",
        .steps_in_flight = 1,
        .max_step_tokens = 256,
    };
    return &ref->backend;
}
