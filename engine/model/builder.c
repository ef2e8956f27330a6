#include "engine/model/builder.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/alloc.h"

enum {
    MAX_NAME_BYTES = 160,
    COMPARED_ROWS = 64,
};

void blueprint_free(struct blueprint *blueprint) {
    for (int i = 0; i < blueprint->plan.n_weights; i++) {
        free(blueprint->sources[i].values);
    }
    free(blueprint->sources);
    free(blueprint->plan.weights);
    free(blueprint->plan.buffers);
    free(blueprint->plan.ops);
}

bool builder_run(void (*build)(struct builder *builder), const struct checkpoint *checkpoint,
                 const char *architecture, enum quantize quantize, struct blueprint *blueprint,
                 struct error *error) {
    size_t n_tensors;
    const struct tensor *tensors = checkpoint_tensors(checkpoint, &n_tensors);
    struct builder builder = {.checkpoint = checkpoint,
                              .architecture = architecture,
                              .is_gguf = checkpoint_is_gguf(checkpoint),
                              .quantize = quantize,
                              .blueprint = blueprint,
                              .error = error,
                              .used = alloc_zeroed(n_tensors, sizeof(bool))};
    if (n_tensors == 0) {
        builder_fail(&builder, "there are no weights%s",
                     builder.is_gguf ? " in this file"
                                     : ": model.safetensors is missing (.bin files are not read)");
    }
    build(&builder);
    for (size_t i = 0; i < n_tensors; i++) {
        if (!builder.used[i]) {
            builder_fail(&builder, "tensor %.100s is not supported: %s models have no use for it",
                         tensors[i].name, architecture);
        }
    }
    free(builder.used);
    return !builder.failed;
}

void builder_fail(struct builder *builder, const char *format, ...) {
    if (!builder->failed) {
        builder->failed = true;
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(builder->error->message, sizeof builder->error->message, format, arguments);
        va_end(arguments);
    }
}

static void spell(const struct builder *builder, struct tensor_name name,
                  char text[MAX_NAME_BYTES]) {
    const char *own = builder->is_gguf ? name.gguf : name.folder;
    if (!own || name.layer == NO_LAYER) {
        snprintf(text, MAX_NAME_BYTES, "%s", own ? own : "");
    } else {
        snprintf(text, MAX_NAME_BYTES, "%s.%d.%s", builder->is_gguf ? "blk" : "model.layers",
                 name.layer, own);
    }
}

const struct tensor *builder_find(const struct builder *builder, struct tensor_name name) {
    char text[MAX_NAME_BYTES];
    spell(builder, name, text);
    return text[0] ? checkpoint_find(builder->checkpoint, text) : NULL;
}

void builder_ignore(struct builder *builder, struct tensor_name name) {
    const struct tensor *tensor = builder_find(builder, name);
    if (tensor) {
        size_t count;
        builder->used[tensor - checkpoint_tensors(builder->checkpoint, &count)] = true;
    }
}

static void refuse_type(struct builder *builder, const struct tensor *tensor) {
    struct buffer supported = {0};
    for (enum format format = 0; format < FORMAT_COUNT; format++) {
        if (builder->is_gguf || !format_is_quantized(format)) {
            buffer_printf(&supported, "%s%s", format ? ", " : "", format_info(format)->name);
        }
    }
    builder_fail(builder, "tensor %s has type %s, which is not supported (supported: %s)",
                 tensor->name, tensor->type_name, supported.data);
    buffer_free(&supported);
}

/* The tensor, checked and marked as used; NULL once the build has failed. */
static const struct tensor *require(struct builder *builder, struct tensor_name name, int rows,
                                    int columns) {
    const struct tensor *tensor = builder_find(builder, name);
    if (!tensor) {
        char text[MAX_NAME_BYTES];
        spell(builder, name, text);
        builder_fail(builder, "tensor %s is missing", text);
    } else if (tensor->format == FORMAT_COUNT) {
        refuse_type(builder, tensor);
    } else if (tensor->rows != rows || tensor->columns != columns) {
        builder_fail(builder,
                     "tensor %s is %" PRId64 " x %" PRId64 ", but the settings call for %d x %d",
                     tensor->name, tensor->rows, tensor->columns, rows, columns);
    }
    builder_ignore(builder, name);
    return builder->failed ? NULL : tensor;
}

static bool read_rows(struct builder *builder, const struct tensor *tensor, int first_row,
                      int n_rows, void *rows) {
    builder->failed =
        builder->failed ||
        !checkpoint_read_rows(builder->checkpoint, tensor, first_row, n_rows, rows, builder->error);
    return !builder->failed;
}

bool builder_are_copies(struct builder *builder, struct tensor_name a, struct tensor_name b,
                        int columns) {
    const struct tensor *left = builder_find(builder, a), *right = builder_find(builder, b);
    if (builder->failed || !left || !right || left->format == FORMAT_COUNT ||
        left->format != right->format || left->columns != columns || right->columns != columns ||
        left->rows != right->rows || left->rows == 0 || left->rows > INT32_MAX - COMPARED_ROWS) {
        return false;
    }
    int n_rows = (int)left->rows, step = n_rows < COMPARED_ROWS ? n_rows : COMPARED_ROWS;
    size_t row_bytes = format_bytes(left->format, (size_t)columns);
    char *ours = alloc_zeroed((size_t)step * row_bytes, 2);
    char *theirs = ours + (size_t)step * row_bytes;
    bool equal = true;
    for (int row = 0; equal && row < n_rows; row += step) {
        int count = n_rows - row < step ? n_rows - row : step;
        equal = read_rows(builder, left, row, count, ours) &&
                read_rows(builder, right, row, count, theirs) &&
                memcmp(ours, theirs, (size_t)count * row_bytes) == 0;
    }
    free(ours);
    return equal;
}

void builder_read(struct builder *builder, struct tensor_name name, int length, float *values) {
    const struct tensor *tensor = require(builder, name, 1, length);
    void *bytes = alloc_zeroed((size_t)length, sizeof(float));
    if (tensor && read_rows(builder, tensor, 0, 1, bytes)) {
        format_decode(tensor->format, bytes, (size_t)length, values);
    }
    free(bytes);
}

static int add_weight(struct builder *builder, struct weight_shape shape,
                      struct weight_source source) {
    struct blueprint *blueprint = builder->blueprint;
    struct plan *plan = &blueprint->plan;
    size_t count = (size_t)plan->n_weights + 1;
    plan->weights = alloc_grow(plan->weights, &builder->weight_capacity, count, sizeof shape);
    blueprint->sources =
        alloc_grow(blueprint->sources, &builder->source_capacity, count, sizeof source);
    plan->weights[plan->n_weights] = shape;
    blueprint->sources[plan->n_weights] = source;
    return plan->n_weights++;
}

static enum format choose_format(enum quantize quantize, enum sensitivity sensitivity,
                                 enum format stored, struct extent columns) {
    /* Zeros inside a row shift its blocks, so it is rounded again, as finely as we can. */
    if (format_is_quantized(stored) && extent_has_padding(columns)) {
        return quantize_choose(QUANTIZE_Q8_0, sensitivity, FORMAT_F32, extent_padded(columns));
    }
    return quantize_choose(quantize, sensitivity, stored, extent_padded(columns));
}

int builder_matrix(struct builder *builder, struct tensor_name name, struct extent rows,
                   struct extent columns, enum sensitivity sensitivity) {
    const struct tensor *tensor =
        require(builder, name, extent_stored(rows), extent_stored(columns));
    if (!tensor) {
        return NO_WEIGHT;
    }
    if (builder->quantize != QUANTIZE_NONE && format_is_quantized(tensor->format)) {
        builder_fail(builder,
                     "the file is already quantised (%s is %s); --quantize needs F32, F16 or BF16",
                     tensor->name, tensor->type_name);
    }
    struct weight_shape shape = {
        WEIGHT_MATRIX, choose_format(builder->quantize, sensitivity, tensor->format, columns),
        extent_padded(rows), extent_padded(columns)};
    return add_weight(builder, shape,
                      (struct weight_source){.tensor = tensor, .rows = rows, .columns = columns});
}

int builder_vector(struct builder *builder, struct tensor_name name, struct extent length,
                   float scale) {
    if (!require(builder, name, 1, extent_stored(length))) {
        return NO_WEIGHT;
    }
    float *values = alloc_zeroed((size_t)extent_padded(length), sizeof *values);
    builder_read(builder, name, extent_stored(length), values);
    for (int i = 0; i < extent_stored(length); i++) {
        values[i] *= scale;
    }
    extent_spread(length, 1, sizeof *values, values);
    int weight = builder_constant(builder, values, extent_padded(length));
    free(values);
    return weight;
}

int builder_constant(struct builder *builder, const float *values, int length) {
    struct weight_source source = {.values = alloc_copy(values, (size_t)length, sizeof *values)};
    return add_weight(builder, (struct weight_shape){WEIGHT_VECTOR, FORMAT_F32, 1, length}, source);
}

int builder_buffer(struct builder *builder, enum buffer_rows rows, int width) {
    struct plan *plan = &builder->blueprint->plan;
    plan->buffers = alloc_grow(plan->buffers, &builder->buffer_capacity,
                               (size_t)plan->n_buffers + 1, sizeof *plan->buffers);
    plan->buffers[plan->n_buffers] = (struct buffer_shape){rows, width};
    return plan->n_buffers++;
}

struct cache_layer builder_cache(struct builder *builder, int n_kv_heads, int head_size) {
    struct plan *plan = &builder->blueprint->plan;
    struct cache_group *groups = plan->cache_groups;
    int g = 0;
    while (g < plan->n_cache_groups &&
           (groups[g].n_kv_heads != n_kv_heads || groups[g].head_size != head_size)) {
        g++;
    }
    if (g == plan->n_cache_groups) {
        assert(g < MAX_CACHE_GROUPS);
        groups[plan->n_cache_groups++] =
            (struct cache_group){.n_kv_heads = n_kv_heads, .head_size = head_size};
    }
    return (struct cache_layer){g, groups[g].n_layers++};
}

void builder_op(struct builder *builder, struct op op) {
    struct plan *plan = &builder->blueprint->plan;
    plan->ops = alloc_grow(plan->ops, &builder->op_capacity, (size_t)plan->n_ops + 1, sizeof op);
    plan->ops[plan->n_ops++] = op;
}
