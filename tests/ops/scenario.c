#include "tests/ops/scenario.h"

#include <assert.h>
#include <stdlib.h>

#include "kernels/alloc.h"
#include "kernels/formats/floats.h"

struct scenario *scenario_new(uint64_t seed) {
    struct scenario *scenario = alloc_zeroed(1, sizeof *scenario);
    struct plan *plan = &scenario->plan;
    scenario->random = seed;
    scenario->limits.n_pages = 1;
    plan->weights = scenario_alloc(scenario, SCENARIO_MAX_WEIGHTS, sizeof *plan->weights);
    plan->buffers = scenario_alloc(scenario, SCENARIO_MAX_BUFFERS, sizeof *plan->buffers);
    plan->ops = scenario_alloc(scenario, SCENARIO_MAX_OPS, sizeof *plan->ops);
    /* For the cases that have no logits of their own, and want no outputs. */
    plan->logits = scenario_buffer(scenario, ROWS_OUTPUTS, COLUMN_MULTIPLE);
    return scenario;
}

void scenario_free(struct scenario *scenario) {
    for (size_t i = 0; i < scenario->n_allocations; i++) {
        free(scenario->allocations[i]);
    }
    free(scenario->allocations);
    free(scenario);
}

void *scenario_alloc(struct scenario *scenario, int count, size_t size) {
    scenario->allocations = alloc_grow(scenario->allocations, &scenario->allocations_capacity,
                                       scenario->n_allocations + 1, sizeof(void *));
    return scenario->allocations[scenario->n_allocations++] = alloc_zeroed((size_t)count, size);
}

float scenario_uniform(struct scenario *scenario, float low, float high) {
    return low + (high - low) * (random_signed(&scenario->random) + 1) / 2;
}

static int add_weight(struct scenario *scenario, struct weight_shape shape) {
    int index = scenario->plan.n_weights++;
    assert(index < SCENARIO_MAX_WEIGHTS);
    scenario->plan.weights[index] = shape;
    scenario->weights[index] = scenario_alloc(scenario, 1, weight_bytes(&shape));
    return index;
}

/* Every field takes its whole range, as no quantiser would make it do. */
static void random_block(struct scenario *scenario, const struct format_info *info, float largest,
                         void *bytes) {
    uint64_t *random = &scenario->random;
    struct block block;
    int n_codes = 1 << info->code_bits;
    for (int i = 0; i < info->block_weights; i++) {
        block.codes[i] = (uint8_t)random_between(random, 0, n_codes - 1);
    }
    for (int g = 0; g < BLOCK_MAX_GROUPS; g++) {
        block.group_scales[g] =
            (int8_t)random_between(random, info->group_scale_min, info->group_scale_max);
        block.group_offsets[g] = (uint8_t)random_between(random, 0, info->group_scale_max);
    }
    float half_range = (float)n_codes / 2;
    float scale = largest / half_range * scenario_uniform(scenario, 0.7F, 1.3F);
    if (info->group_scale_max) {
        scale /= (float)info->group_scale_max * (info->has_offsets ? 0.9F : 0.6F);
    }
    bool negative = !info->has_offsets && random_between(random, 0, 1);
    block.scale = f16_from_float(negative ? -scale : scale);
    block.offset_scale = f16_from_float(scale * (half_range - 0.5F));
    info->pack(&block, bytes);
}

int scenario_matrix(struct scenario *scenario, enum format format, int rows, int columns) {
    int index = add_weight(scenario, (struct weight_shape){WEIGHT_MATRIX, format, rows, columns});
    const struct format_info *info = format_info(format);
    void *bytes = scenario->weights[index];
    float largest = sqrtf(3 / (float)columns);
    for (int i = 0; i < rows * columns / info->block_weights; i++) {
        float value = scenario_uniform(scenario, -largest, largest);
        if (format == FORMAT_F32) {
            ((float *)bytes)[i] = value;
        } else if (format_is_quantized(format)) {
            random_block(scenario, info, largest, (uint8_t *)bytes + i * info->block_bytes);
        } else {
            ((uint16_t *)bytes)[i] =
                format == FORMAT_F16 ? f16_from_float(value) : bf16_from_float(value);
        }
    }
    return index;
}

int scenario_vector(struct scenario *scenario, int length, float low, float high) {
    int index = add_weight(scenario, (struct weight_shape){WEIGHT_VECTOR, FORMAT_F32, 1, length});
    float *values = scenario->weights[index];
    for (int i = 0; i < length; i++) {
        values[i] = scenario_uniform(scenario, low, high);
    }
    return index;
}

int scenario_frequencies(struct scenario *scenario, int head_size) {
    int index = scenario_vector(scenario, head_size / 2, 0.9F, 1);
    float *values = scenario->weights[index];
    for (int i = 0; i < head_size / 2; i++) {
        values[i] *= powf(10000, -2 * (float)i / (float)head_size);
    }
    return index;
}

int scenario_buffer(struct scenario *scenario, enum buffer_rows rows, int width) {
    assert(scenario->plan.n_buffers < SCENARIO_MAX_BUFFERS);
    scenario->plan.buffers[scenario->plan.n_buffers] = (struct buffer_shape){rows, width};
    return scenario->plan.n_buffers++;
}

struct rms_norm scenario_norm(struct scenario *scenario, int length) {
    return (struct rms_norm){scenario_vector(scenario, length, 0.5F, 1.5F), 1e-5F};
}

void scenario_op(struct scenario *scenario, struct op op) {
    assert(scenario->plan.n_ops < SCENARIO_MAX_OPS);
    scenario->plan.ops[scenario->plan.n_ops++] = op;
}

void scenario_pool(struct scenario *scenario, int n_pages) {
    scenario->limits.n_pages = scenario->n_free_pages = n_pages;
    for (int g = 0; g < scenario->plan.n_cache_groups; g++) {
        int32_t *pages = scenario->free_pages[g] = scenario_alloc(scenario, n_pages, sizeof *pages);
        for (int i = 0; i < n_pages; i++) {
            int other = random_between(&scenario->random, 0, i);
            pages[i] = pages[other];
            pages[other] = i;
        }
    }
}

struct step *scenario_step(struct scenario *scenario) {
    assert(scenario->n_steps < SCENARIO_MAX_STEPS);
    struct step *step = &scenario->steps[scenario->n_steps++];
    step->batch = (struct batch){.tokens = step->tokens, .spans = step->spans};
    return step;
}

static void raise_to(int *limit, int needed) {
    *limit = needed > *limit ? needed : *limit;
}

void scenario_seat(struct scenario *scenario, int seat, const struct seat_setup *setup) {
    static const int32_t prompt[] = {0};
    static const struct seat_setup greedy = {.sampling = {.top_p = 1, .repetition_penalty = 1},
                                             .tokens = prompt,
                                             .n_prompt_tokens = 1,
                                             .n_tokens = 1};
    assert(seat < SCENARIO_MAX_SEATS);
    setup = setup ? setup : &greedy;
    scenario->steps[scenario->n_steps - 1].setups[seat] = setup;
    struct sequence *sequence = &scenario->sequences[seat];
    sequence->length = 0;
    for (int g = 0; g < MAX_CACHE_GROUPS; g++) {
        int n_entries = g < scenario->plan.n_cache_groups ? SCENARIO_MAX_PAGES : 0;
        sequence->pages[g] = scenario_alloc(scenario, n_entries, sizeof(int32_t));
    }
    raise_to(&scenario->limits.n_seats, seat + 1);
    raise_to(&scenario->limits.max_step_tokens, seat + 1);
    raise_to(&scenario->limits.max_context, setup->n_tokens);
}

static void take_page(struct scenario *scenario, struct sequence *sequence) {
    assert(scenario->n_free_pages > 0 && sequence->length < SCENARIO_MAX_PAGES * PAGE_TOKENS);
    scenario->n_free_pages--;
    for (int g = 0; g < scenario->plan.n_cache_groups; g++) {
        sequence->pages[g][sequence->length / PAGE_TOKENS] =
            scenario->free_pages[g][scenario->n_free_pages];
    }
}

int32_t *scenario_span(struct scenario *scenario, int seat, int n_rows, bool wants_output) {
    struct sequence *sequence = &scenario->sequences[seat];
    if (!sequence->pages[0]) {
        scenario_seat(scenario, seat, NULL);
    }
    struct step *step = &scenario->steps[scenario->n_steps - 1];
    struct batch *batch = &step->batch;
    struct span *span = &step->spans[batch->n_spans++];
    *span = (struct span){.seat = seat,
                          .first_row = batch->n_tokens,
                          .n_rows = n_rows,
                          .first_position = sequence->length,
                          .wants_output = wants_output};
    for (int g = 0; g < scenario->plan.n_cache_groups; g++) {
        span->pages[g] = sequence->pages[g];
    }
    for (int i = 0; i < n_rows; i++, sequence->length++) {
        if (scenario->plan.n_cache_groups > 0 && sequence->length % PAGE_TOKENS == 0) {
            take_page(scenario, sequence);
        }
    }
    batch->n_tokens += n_rows;
    batch->n_outputs += wants_output;
    assert(batch->n_tokens <= SCENARIO_MAX_STEP_TOKENS);
    raise_to(&scenario->limits.max_step_tokens, batch->n_tokens);
    raise_to(&scenario->limits.max_context, sequence->length);
    return step->tokens + span->first_row;
}

float *scenario_input(struct scenario *scenario, int buffer, float size) {
    struct step *step = &scenario->steps[scenario->n_steps - 1];
    int count = step->batch.n_tokens * scenario->plan.buffers[buffer].width;
    float *values = step->inputs[buffer] = scenario_alloc(scenario, count, sizeof *values);
    for (int i = 0; i < count; i++) {
        values[i] = size * random_signed(&scenario->random);
    }
    return values;
}
