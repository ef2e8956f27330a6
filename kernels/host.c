#include "kernels/host.h"

#include <errno.h>
#include <sys/mman.h>

static bool in_range(int index, int count) {
    return index >= 0 && index < count;
}

static bool check_weight(const struct weight_shape *weight, struct error *error) {
    if (!in_range((int)weight->format, FORMAT_COUNT) || weight->rows < 1 || weight->columns < 1) {
        return error_set(error, "it is empty or of no known format");
    }
    if (weight->role == WEIGHT_VECTOR) {
        return (weight->rows == 1 && weight->format == FORMAT_F32) ||
               error_set(error, "a vector must be one row of F32");
    }
    const struct format_info *info = format_info(weight->format);
    int multiple = info->block_weights > COLUMN_MULTIPLE ? info->block_weights : COLUMN_MULTIPLE;
    return weight->columns % multiple == 0 ||
           error_set(error, "%d columns of %s are not a multiple of %d", weight->columns,
                     info->name, multiple);
}

static bool check_group(const struct cache_group *group, struct error *error) {
    if (group->n_layers < 1 || group->n_kv_heads < 1) {
        return error_set(error, "a cache group is empty");
    }
    return (in_range(group->head_size - 1, MAX_HEAD_SIZE) &&
            group->head_size % HEAD_SIZE_MULTIPLE == 0) ||
           error_set(error, "head size %d is not a multiple of %d up to %d", group->head_size,
                     HEAD_SIZE_MULTIPLE, MAX_HEAD_SIZE);
}

static bool has_shape(const struct plan *plan, int weight, enum weight_role role, int columns) {
    return in_range(weight, plan->n_weights) && plan->weights[weight].role == role &&
           plan->weights[weight].columns == columns;
}

static bool optional_vector_fits(const struct plan *plan, int weight, int length) {
    return weight == NO_WEIGHT || has_shape(plan, weight, WEIGHT_VECTOR, length);
}

static bool matmul_fits(const struct plan *plan, const struct op_matmul *op, int in, int out) {
    if (!in_range(op->n_parts - 1, MATMUL_MAX_PARTS) ||
        !optional_vector_fits(plan, op->norm.weight, in)) {
        return false;
    }
    int64_t rows = 0;
    for (const struct matmul_part *part = op->parts; part < op->parts + op->n_parts; part++) {
        if (!has_shape(plan, part->matrix, WEIGHT_MATRIX, in) ||
            !optional_vector_fits(plan, part->bias, plan->weights[part->matrix].rows)) {
            return false;
        }
        rows += plan->weights[part->matrix].rows;
    }
    return rows == out;
}

static bool gated_fits(const struct plan *plan, const struct op_gated_matmul *op, int in, int out) {
    return optional_vector_fits(plan, op->norm.weight, in) &&
           has_shape(plan, op->gate, WEIGHT_MATRIX, in) &&
           has_shape(plan, op->up, WEIGHT_MATRIX, in) && plan->weights[op->gate].rows == out &&
           plan->weights[op->up].rows == out;
}

static bool heads_fit(const struct plan *plan, struct cache_layer cache, int n_heads, int width) {
    if (!in_range(cache.group, plan->n_cache_groups)) {
        return false;
    }
    const struct cache_group *group = &plan->cache_groups[cache.group];
    return in_range(cache.layer, group->n_layers) && n_heads % group->n_kv_heads == 0 &&
           (int64_t)n_heads * group->head_size == width;
}

static bool rope_fits(const struct plan *plan, const struct op_rope_store *op, int in, int out) {
    if (!heads_fit(plan, op->cache, op->n_heads, out)) {
        return false;
    }
    const struct cache_group *group = &plan->cache_groups[op->cache.group];
    return in == out + (int64_t)2 * group->n_kv_heads * group->head_size &&
           optional_vector_fits(plan, op->query_norm.weight, group->head_size) &&
           optional_vector_fits(plan, op->key_norm.weight, group->head_size) &&
           has_shape(plan, op->frequencies, WEIGHT_VECTOR, group->head_size / 2);
}

static bool op_fits(const struct plan *plan, const struct op *op) {
    if (!in_range(op->output, plan->n_buffers)) {
        return false;
    }
    struct buffer_shape out = plan->buffers[op->output];
    if (op->kind == OP_EMBED) {
        return out.rows == ROWS_TOKENS &&
               has_shape(plan, op->embed.table, WEIGHT_MATRIX, out.width);
    }
    if (!in_range(op->input, plan->n_buffers) || op->input == op->output) {
        return false;
    }
    struct buffer_shape in = plan->buffers[op->input];
    bool per_token = in.rows == ROWS_TOKENS && out.rows == ROWS_TOKENS;
    switch (op->kind) {
    case OP_MATMUL:
        return in.rows == out.rows && matmul_fits(plan, &op->matmul, in.width, out.width);
    case OP_GATED_MATMUL:
        return in.rows == out.rows && gated_fits(plan, &op->gated_matmul, in.width, out.width);
    case OP_ROPE_STORE:
        return per_token && rope_fits(plan, &op->rope_store, in.width, out.width);
    case OP_ATTENTION:
        return per_token && in.width == out.width &&
               heads_fit(plan, op->attention.cache, op->attention.n_heads, out.width);
    case OP_GATHER:
        return in.rows == ROWS_TOKENS && out.rows == ROWS_OUTPUTS && in.width == out.width;
    default:
        return false;
    }
}

bool plan_check(const struct plan *plan, struct error *error) {
    for (int i = 0; i < plan->n_weights; i++) {
        if (!check_weight(&plan->weights[i], error)) {
            return error_wrap(error, "weight %d of the plan", i);
        }
    }
    for (int i = 0; i < plan->n_buffers; i++) {
        if (plan->buffers[i].width < 1) {
            return error_set(error, "buffer %d of the plan is empty", i);
        }
    }
    if (!in_range(plan->n_cache_groups, MAX_CACHE_GROUPS + 1)) {
        return error_set(error, "the plan has more than %d cache groups", MAX_CACHE_GROUPS);
    }
    for (int i = 0; i < plan->n_cache_groups; i++) {
        if (!check_group(&plan->cache_groups[i], error)) {
            return false;
        }
    }
    for (int i = 0; i < plan->n_ops; i++) {
        if (!op_fits(plan, &plan->ops[i])) {
            return error_set(error, "op %d of the plan does not fit its buffers and weights", i);
        }
    }
    return (in_range(plan->logits, plan->n_buffers) &&
            plan->buffers[plan->logits].rows == ROWS_OUTPUTS) ||
           error_set(error, "the plan has no buffer of logits");
}

void seat_build_history(const struct seat_setup *setup, int vocabulary, uint16_t *history) {
    memset(history, 0, (size_t)vocabulary * sizeof *history);
    for (int i = 0; i < setup->n_tokens; i++) {
        uint16_t *entry = &history[setup->tokens[i]];
        *entry = i < setup->n_prompt_tokens ? HISTORY_IN_PROMPT : sampling_count_generated(*entry);
    }
}

void *lazy_reserve(size_t bytes, struct error *error) {
    void *memory = mmap(NULL, bytes ? bytes : 1, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) {
        error_set(error, "cannot reserve %zu MiB of memory: %s", bytes >> 20, strerror(errno));
        return NULL;
    }
    return memory;
}

void lazy_release(void *memory, size_t bytes) {
    if (memory) {
        munmap(memory, bytes ? bytes : 1);
    }
}
