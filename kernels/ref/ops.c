#include "kernels/formats/floats.h"
#include "kernels/host.h"
#include "kernels/ref/ref.h"

#define F16_LARGEST 65504.0F

enum cache_half {
    KEY,
    VALUE,
};

static int width_of(const struct ref_memory *memory, int buffer) {
    return memory->plan->buffers[buffer].width;
}

static float *row_of(const struct ref_memory *memory, int buffer, int row) {
    return memory->buffers[buffer] + (size_t)row * (size_t)width_of(memory, buffer);
}

static const float *vector_of(const struct ref_memory *memory, int weight) {
    return (const float *)memory->weights[weight];
}

static void decode_row(const struct ref_memory *memory, int matrix, int row, float *values) {
    const struct weight_shape *shape = &memory->plan->weights[matrix];
    size_t columns = (size_t)shape->columns;
    size_t offset = (size_t)row * format_bytes(shape->format, columns);
    format_decode(shape->format, memory->weights[matrix] + offset, columns, values);
}

static double dot(const float *a, const float *b, int length) {
    double sum = 0;
    for (int i = 0; i < length; i++) {
        sum += (double)a[i] * b[i];
    }
    return sum;
}

static void normalize(const struct ref_memory *memory, struct rms_norm norm, const float *input,
                      int length, float *output) {
    if (norm.weight == NO_WEIGHT) {
        memcpy(output, input, (size_t)length * sizeof *output);
        return;
    }
    double root = sqrt(dot(input, input, length) / length + norm.epsilon);
    for (int i = 0; i < length; i++) {
        output[i] = (float)(input[i] / root * vector_of(memory, norm.weight)[i]);
    }
}

static float *normed_row(const struct ref_memory *memory, const struct op *op, int row) {
    return memory->normed + (size_t)row * (size_t)width_of(memory, op->input);
}

static void normalize_input(const struct ref_memory *memory, const struct op *op,
                            struct rms_norm norm, int n_rows) {
    for (int row = 0; row < n_rows; row++) {
        normalize(memory, norm, row_of(memory, op->input, row), width_of(memory, op->input),
                  normed_row(memory, op, row));
    }
}

/* The decoded row of weights times one row of the normed input. */
static double project(const struct ref_memory *memory, const struct op *op, int row) {
    return dot(memory->weight_row, normed_row(memory, op, row), width_of(memory, op->input));
}

static void matmul(const struct ref_memory *memory, const struct op *op, int n_rows) {
    normalize_input(memory, op, op->matmul.norm, n_rows);
    int column = 0;
    for (int p = 0; p < op->matmul.n_parts; p++) {
        struct matmul_part part = op->matmul.parts[p];
        for (int i = 0; i < memory->plan->weights[part.matrix].rows; i++, column++) {
            decode_row(memory, part.matrix, i, memory->weight_row);
            double bias = part.bias == NO_WEIGHT ? 0 : vector_of(memory, part.bias)[i];
            for (int row = 0; row < n_rows; row++) {
                float *output = &row_of(memory, op->output, row)[column];
                double residual = op->matmul.accumulate ? *output : 0;
                *output = (float)(project(memory, op, row) + bias + residual);
            }
        }
    }
}

static void gated_matmul(const struct ref_memory *memory, const struct op *op, int n_rows) {
    normalize_input(memory, op, op->gated_matmul.norm, n_rows);
    for (int column = 0; column < width_of(memory, op->output); column++) {
        decode_row(memory, op->gated_matmul.gate, column, memory->weight_row);
        for (int row = 0; row < n_rows; row++) {
            double gate = project(memory, op, row);
            row_of(memory, op->output, row)[column] = (float)(gate / (1 + exp(-gate)));
        }
        decode_row(memory, op->gated_matmul.up, column, memory->weight_row);
        for (int row = 0; row < n_rows; row++) {
            row_of(memory, op->output, row)[column] *= (float)project(memory, op, row);
        }
    }
}

/* [head_size] */
static uint16_t *cached_head(const struct ref_memory *memory, struct cache_layer cache,
                             const struct span *span, int position, enum cache_half half,
                             int head) {
    const struct cache_group *group = &memory->plan->cache_groups[cache.group];
    int64_t index = span->pages[cache.group][position / PAGE_TOKENS];
    index = index * group->n_layers + cache.layer;
    index = index * PAGE_TOKENS + position % PAGE_TOKENS;
    index = index * 2 + half;
    index = index * group->n_kv_heads + head;
    return memory->pages[cache.group] + index * group->head_size;
}

/* Written with comparisons, so that NaN stays NaN. */
static void store_head(const float *values, int head_size, uint16_t *cached) {
    for (int i = 0; i < head_size; i++) {
        float value = values[i] > F16_LARGEST ? F16_LARGEST : values[i];
        cached[i] = f16_from_float(value < -F16_LARGEST ? -F16_LARGEST : value);
    }
}

static void rotate(const struct ref_memory *memory, const struct op_rope_store *rope, int position,
                   int head_size, float *head) {
    for (int pair = 0; pair < head_size / 2; pair++) {
        double angle = (float)((float)position * vector_of(memory, rope->frequencies)[pair]);
        int first = rope->pairing == ROPE_HALVES ? pair : 2 * pair;
        int second = rope->pairing == ROPE_HALVES ? pair + head_size / 2 : 2 * pair + 1;
        double x = head[first], y = head[second];
        head[first] = (float)(x * cos(angle) - y * sin(angle));
        head[second] = (float)(x * sin(angle) + y * cos(angle));
    }
}

static void rope_store(const struct ref_memory *memory, const struct op *op,
                       const struct span *span, int row, int position) {
    const struct op_rope_store *rope = &op->rope_store;
    const struct cache_group *group = &memory->plan->cache_groups[rope->cache.group];
    int size = group->head_size;
    const float *queries = row_of(memory, op->input, row);
    const float *keys = queries + rope->n_heads * size;
    const float *values = keys + group->n_kv_heads * size;
    for (int head = 0; head < rope->n_heads; head++) {
        float *query = row_of(memory, op->output, row) + head * size;
        normalize(memory, rope->query_norm, queries + head * size, size, query);
        rotate(memory, rope, position, size, query);
    }
    for (int head = 0; head < group->n_kv_heads; head++) {
        float key[MAX_HEAD_SIZE] = {0};
        normalize(memory, rope->key_norm, keys + head * size, size, key);
        rotate(memory, rope, position, size, key);
        store_head(key, size, cached_head(memory, rope->cache, span, position, KEY, head));
        store_head(values + head * size, size,
                   cached_head(memory, rope->cache, span, position, VALUE, head));
    }
}

static void attention(const struct ref_memory *memory, const struct op *op, const struct span *span,
                      int row, int position) {
    struct cache_layer cache = op->attention.cache;
    const struct cache_group *group = &memory->plan->cache_groups[cache.group];
    int size = group->head_size;
    for (int head = 0; head < op->attention.n_heads; head++) {
        int kv_head = head / (op->attention.n_heads / group->n_kv_heads);
        const float *query = row_of(memory, op->input, row) + head * size;
        double best = -INFINITY;
        for (int seen = 0; seen <= position; seen++) {
            const uint16_t *key = cached_head(memory, cache, span, seen, KEY, kv_head);
            double product = 0;
            for (int i = 0; i < size; i++) {
                product += (double)query[i] * f16_to_float(key[i]);
            }
            memory->scores[seen] = product * op->attention.scale;
            best = fmax(best, memory->scores[seen]);
        }
        double total = 0, sums[MAX_HEAD_SIZE] = {0};
        for (int seen = 0; seen <= position; seen++) {
            const uint16_t *value = cached_head(memory, cache, span, seen, VALUE, kv_head);
            double weight = exp(memory->scores[seen] - best);
            total += weight;
            for (int i = 0; i < size; i++) {
                sums[i] += weight * f16_to_float(value[i]);
            }
        }
        for (int i = 0; i < size; i++) {
            row_of(memory, op->output, row)[head * size + i] = (float)(sums[i] / total);
        }
    }
}

static void run_per_token(const struct ref_memory *memory, const struct op *op,
                          const struct batch *batch) {
    for (const struct span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        for (int i = 0; i < span->n_rows; i++) {
            int row = span->first_row + i, position = span->first_position + i;
            if (op->kind == OP_EMBED) {
                int32_t token = batch->tokens[row];
                token = token == TOKEN_FROM_SEAT ? memory->seats[span->seat].last_token : token;
                decode_row(memory, op->embed.table, token, row_of(memory, op->output, row));
            } else if (op->kind == OP_ROPE_STORE) {
                rope_store(memory, op, span, row, position);
            } else {
                attention(memory, op, span, row, position);
            }
        }
    }
}

static void gather(const struct ref_memory *memory, const struct op *op,
                   const struct batch *batch) {
    int n_outputs = 0;
    for (const struct span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        if (span->wants_output) {
            memcpy(row_of(memory, op->output, n_outputs++),
                   row_of(memory, op->input, span->first_row + span->n_rows - 1),
                   (size_t)width_of(memory, op->input) * sizeof(float));
        }
    }
}

void ref_run_op(const struct ref_memory *memory, const struct op *op, const struct batch *batch) {
    int n_rows = buffer_step_rows(&memory->plan->buffers[op->output], batch);
    if (n_rows == 0) {
        return;
    }
    switch (op->kind) {
    case OP_MATMUL:
        matmul(memory, op, n_rows);
        break;
    case OP_GATED_MATMUL:
        gated_matmul(memory, op, n_rows);
        break;
    case OP_EMBED:
    case OP_ROPE_STORE:
    case OP_ATTENTION:
        run_per_token(memory, op, batch);
        break;
    case OP_GATHER:
        gather(memory, op, batch);
        break;
    case OP_KIND_COUNT:
        break;
    }
}
