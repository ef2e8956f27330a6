/* What an architecture talks to while it writes its plan, once, at load.
 *
 * The first error sticks. Later calls then do nothing and return a harmless value, so a build
 * function reads straight through. The builder borrows the checkpoint and fills a blueprint, which
 * the caller owns whether or not the build succeeds. */
#ifndef SLUICE_ENGINE_MODEL_BUILDER_H
#define SLUICE_ENGINE_MODEL_BUILDER_H

#include "engine/loader/checkpoint.h"
#include "engine/model/extent.h"
#include "engine/model/quantize.h"
#include "kernels/ops.h"

/* Where a weight's values come from: a tensor, or floats worked out at load. */
struct weight_source {
    const struct tensor *tensor;
    struct extent rows, columns; /* of the tensor */
    float *values;               /* [columns] */
};

struct blueprint {
    struct plan plan;
    struct weight_source *sources; /* [plan.n_weights] */
    int trained_context;
};

void blueprint_free(struct blueprint *blueprint);

struct builder {
    const struct checkpoint *checkpoint;
    const char *architecture;
    bool is_gguf;
    enum quantize quantize;
    struct blueprint *blueprint;
    bool failed;
    struct error *error;

    bool *used; /* for each tensor of the checkpoint */
    size_t weight_capacity, source_capacity, buffer_capacity, op_capacity;
};

/* Runs `build`, then refuses any tensor that it left unused: that is a feature which it lacks. */
bool builder_run(void (*build)(struct builder *builder), const struct checkpoint *checkpoint,
                 const char *architecture, enum quantize quantize, struct blueprint *blueprint,
                 struct error *error);

void builder_fail(struct builder *builder, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

enum {
    NO_LAYER = -1,
};

/* A tensor's name in each container, without the layer's prefix; NULL where one never has it. */
struct tensor_name {
    const char *folder, *gguf;
    int layer;
};

/* NULL where the checkpoint has no such tensor. */
const struct tensor *builder_find(const struct builder *builder, struct tensor_name name);

/* Declares that a tensor, if it is there, makes no difference. */
void builder_ignore(struct builder *builder, struct tensor_name name);

/* Whether both are there, this wide and equal byte for byte. It stops at the first difference. */
bool builder_are_copies(struct builder *builder, struct tensor_name a, struct tensor_name b,
                        int columns);

/* Reads a small tensor now, for the architecture to compute with. */
void builder_read(struct builder *builder, struct tensor_name name, int length, float *values);

/* Each of these adds to the plan and returns an index in it. */
int builder_matrix(struct builder *builder, struct tensor_name name, struct extent rows,
                   struct extent columns, enum sensitivity sensitivity);
int builder_vector(struct builder *builder, struct tensor_name name, struct extent length,
                   float scale);
int builder_constant(struct builder *builder, const float *values, int length);
int builder_buffer(struct builder *builder, enum buffer_rows rows, int width);

/* Adds a layer to the cache group of this shape. */
struct cache_layer builder_cache(struct builder *builder, int n_kv_heads, int head_size);

void builder_op(struct builder *builder, struct op op);

#endif
