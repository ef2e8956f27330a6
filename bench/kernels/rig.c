/* A backend under test, with random weights, inputs and tokens. */
#include <stdlib.h>
#include <sys/param.h>

#include "bench/kernels/bench.h"
#include "kernels/alloc.h"
#include "kernels/formats/floats.h"

static uint32_t random_bits(struct rig *rig) {
    return (uint32_t)sampling_mix(++rig->random);
}

/* Roughly normal, with a deviation of 1. */
static float random_normal(struct rig *rig) {
    float sum = 0;
    for (int i = 0; i < 3; i++) {
        sum += (float)random_bits(rig) * 0x1p-31F - 1;
    }
    return sum;
}

bool rig_open(struct rig *rig, struct bench *bench, const struct plan *plan, int n_users,
              int context) {
    *rig = (struct rig){
        .backend = cpu_backend_open(bench->n_threads, bench->isa, &bench->error),
        .plan = plan,
        .n_users = n_users,
        .n_pages_each = howmany(context, PAGE_TOKENS),
    };
    if (!rig->backend) {
        return false;
    }
    struct backend_limits limits = {.max_step_tokens = rig->backend->max_step_tokens,
                                    .n_seats = n_users,
                                    .max_context = context,
                                    .n_pages = n_users * rig->n_pages_each};
    rig->pages = alloc_zeroed((size_t)limits.n_pages, sizeof *rig->pages);
    rig->spans = alloc_zeroed((size_t)n_users, sizeof *rig->spans);
    rig->results = alloc_zeroed((size_t)n_users, sizeof *rig->results);
    rig->tokens = alloc_zeroed((size_t)limits.max_step_tokens, sizeof *rig->tokens);
    for (int i = 0; i < limits.n_pages; i++) {
        rig->pages[i] = i;
    }
    for (int i = 0; i < limits.max_step_tokens; i++) {
        rig->tokens[i] = (int32_t)(random_bits(rig) % (uint32_t)plan_vocabulary(plan));
    }
    return rig->backend->calls->prepare(rig->backend, plan, &limits, &bench->error);
}

void rig_close(struct rig *rig) {
    if (rig->backend) {
        rig->backend->calls->close(rig->backend);
    }
    free(rig->pages);
    free(rig->spans);
    free(rig->results);
    free(rig->tokens);
}

static void make_block(struct rig *rig, enum format format, uint8_t *bytes) {
    const struct format_info *info = format_info(format);
    float value = random_normal(rig) / 32;
    if (format == FORMAT_F32) {
        memcpy(bytes, &value, sizeof value);
    } else if (!format_is_quantized(format)) {
        uint16_t half = format == FORMAT_F16 ? f16_from_float(value) : bf16_from_float(value);
        memcpy(bytes, &half, sizeof half);
    } else {
        struct block block = {.scale = f16_from_float(1e-4F),
                              .offset_scale = f16_from_float(1e-3F)};
        for (int i = 0; i < info->block_weights; i++) {
            block.codes[i] = (uint8_t)(random_bits(rig) >> (32 - info->code_bits));
        }
        for (int g = 0; g < BLOCK_MAX_GROUPS; g++) {
            block.group_scales[g] = (int8_t)(random_bits(rig) % 64);
            block.group_offsets[g] = (uint8_t)(random_bits(rig) % 64);
        }
        info->pack(&block, bytes);
    }
}

/* A few random blocks, repeated: values do not change how long a kernel takes. */
static bool fill_weight(struct rig *rig, int weight, struct error *error) {
    enum {
        N_DISTINCT_BLOCKS = 251
    };
    const struct weight_shape *shape = &rig->plan->weights[weight];
    size_t block_bytes = (size_t)format_info(shape->format)->block_bytes;
    size_t distinct_bytes = N_DISTINCT_BLOCKS * block_bytes;
    size_t chunk_bytes = FILL_ROW_MULTIPLE * format_bytes(shape->format, (size_t)shape->columns);
    uint8_t *rows = alloc_zeroed(chunk_bytes + distinct_bytes, 1);
    for (size_t at = 0; at < distinct_bytes; at += block_bytes) {
        make_block(rig, shape->format, rows + at);
    }
    for (size_t at = distinct_bytes; at < chunk_bytes; at += distinct_bytes) {
        memcpy(rows + at, rows, distinct_bytes);
    }
    bool filled = true;
    for (int row = 0; filled && row < shape->rows; row += FILL_ROW_MULTIPLE) {
        filled = rig->backend->calls->fill(rig->backend, weight, row,
                                           MIN(FILL_ROW_MULTIPLE, shape->rows - row), rows, error);
    }
    free(rows);
    return filled;
}

bool rig_fill_randomly(struct rig *rig, struct error *error) {
    bool filled = true;
    for (int weight = 0; filled && weight < rig->plan->n_weights; weight++) {
        filled = fill_weight(rig, weight, error);
    }
    return filled;
}

bool rig_write_randomly(struct rig *rig, int buffer, float deviation, struct error *error) {
    const struct buffer_shape *shape = &rig->plan->buffers[buffer];
    int n_rows = shape->rows == ROWS_TOKENS ? rig->backend->max_step_tokens : rig->n_users;
    size_t count = (size_t)n_rows * (size_t)shape->width;
    float *values = alloc_zeroed(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i] = deviation * random_normal(rig);
    }
    bool written = rig->backend->calls->write(rig->backend, buffer, n_rows, values, error);
    free(values);
    return written;
}

bool rig_seat(struct rig *rig, struct sampling sampling, struct error *error) {
    bool seated = true;
    for (int user = 0; seated && user < rig->n_users; user++) {
        sampling.seed = random_bits(rig);
        struct seat_setup setup = {.sampling = sampling,
                                   .tokens = rig->tokens,
                                   .n_prompt_tokens = rig->backend->max_step_tokens,
                                   .n_tokens = rig->backend->max_step_tokens};
        seated = rig->backend->calls->seat(rig->backend, user, &setup, error);
    }
    return seated;
}

bool rig_run(struct rig *rig, struct load load, struct error *error) {
    struct backend *backend = rig->backend;
    for (int n_done = 0, n_rows; n_done < load.n_tokens; n_done += n_rows) {
        n_rows = MIN(load.n_tokens - n_done, backend->max_step_tokens / load.n_users);
        bool wants_output = load.wants_output && n_done + n_rows == load.n_tokens;
        for (int user = 0; user < load.n_users; user++) {
            rig->spans[user] = (struct span){
                user, user * n_rows, n_rows, load.first_position + n_done, wants_output, {0}};
            for (int g = 0; g < MAX_CACHE_GROUPS; g++) {
                rig->spans[user].pages[g] = rig->pages + user * rig->n_pages_each;
            }
        }
        struct batch batch = {rig->tokens, rig->spans, load.n_users * n_rows, load.n_users,
                              wants_output ? load.n_users : 0};
        if (!backend->calls->forward(backend, &batch, error) ||
            !backend->calls->sample(backend, error) ||
            !backend->calls->collect(backend, rig->results, error)) {
            return false;
        }
    }
    return true;
}
