/* A model as data: weights, activation buffers, caches and a list of coarse, already fused ops.
 *
 * The builder writes a plan once, at load, and owns it. Every backend runs the same plan. Weights
 * and buffers are named by their index in it. */
#ifndef SLUICE_KERNELS_OPS_H
#define SLUICE_KERNELS_OPS_H

#include <stdbool.h>
#include <stddef.h>

#include "kernels/formats/format.h"

enum {
    NO_WEIGHT = -1,
    MATMUL_MAX_PARTS = 3,
    MAX_CACHE_GROUPS = 4,
    PAGE_TOKENS = 32,
    COLUMN_MULTIPLE = 8, /* of every matrix; a quantised one also has whole blocks */
    HEAD_SIZE_MULTIPLE = 8,
    MAX_HEAD_SIZE = 256,
};

enum weight_role {
    WEIGHT_MATRIX, /* any format; a backend repacks it. Tied embeddings are one matrix */
    WEIGHT_VECTOR, /* one row of FORMAT_F32 */
};

struct weight_shape {
    enum weight_role role;
    enum format format;
    int rows, columns;
};

/* A buffer holds f32 [rows][width]; each step decides the number of rows. */
enum buffer_rows {
    ROWS_TOKENS,  /* one for each token of the step */
    ROWS_OUTPUTS, /* one for each token that needs logits; there may be none */
};

struct buffer_shape {
    enum buffer_rows rows;
    int width;
};

/* Layers that share a page table. One page holds the keys and values of PAGE_TOKENS positions for
 * every layer of the group, as f16 (saturating), in whatever order suits the backend. */
struct cache_group {
    int n_layers;
    int n_kv_heads;
    int head_size;
};

struct cache_layer {
    int group, layer;
};

/* x * weight / sqrt(mean(x^2) + epsilon); nothing is done when the weight is NO_WEIGHT. */
struct rms_norm {
    int weight;
    float epsilon;
};

/* output[row] = table[token of row] */
struct op_embed {
    int table;
};

/* output = norm(input) * matrix^T + bias, the parts side by side. They may differ in format. */
struct op_matmul {
    struct rms_norm norm;
    int n_parts;
    struct matmul_part {
        int matrix;
        int bias; /* or NO_WEIGHT */
    } parts[MATMUL_MAX_PARTS];
    bool accumulate; /* add to the output: the residual connection */
};

/* output = silu(x * gate^T) * (x * up^T), where x = norm(input). The two may differ in format. */
struct op_gated_matmul {
    struct rms_norm norm;
    int gate, up;
};

enum rope_pairing {
    ROPE_HALVES,   /* element i turns with element i + head_size / 2 */
    ROPE_ADJACENT, /* element 2i turns with element 2i + 1 */
};

/* The input is [n_heads + 2 * n_kv_heads][head_size]: queries, keys, values. Each query and key
 * head is normed, then pair i is turned by the f32 product position * frequencies[i]. Queries go to
 * the output, [n_heads][head_size]; keys and values go to the cache. */
struct op_rope_store {
    struct cache_layer cache;
    int n_heads;
    struct rms_norm query_norm, key_norm; /* [head_size] */
    int frequencies;                      /* [head_size / 2] */
    enum rope_pairing pairing;
};

/* Causal softmax(scale * q k^T) v over the cache. Input and output are [n_heads][head_size], and
 * head h reads cached head h / (n_heads / n_kv_heads). */
struct op_attention {
    struct cache_layer cache;
    int n_heads;
    float scale;
};

enum op_kind {
    OP_EMBED,
    OP_MATMUL,
    OP_GATED_MATMUL,
    OP_ROPE_STORE,
    OP_ATTENTION,
    OP_GATHER, /* copies the rows that need logits from a ROWS_TOKENS to a ROWS_OUTPUTS buffer */
    OP_KIND_COUNT,
};

struct op {
    enum op_kind kind;
    int input, output; /* two different buffers; OP_EMBED has no input */
    union {
        struct op_embed embed;
        struct op_matmul matmul;
        struct op_gated_matmul gated_matmul;
        struct op_rope_store rope_store;
        struct op_attention attention;
    };
};

struct plan {
    struct weight_shape *weights;
    struct buffer_shape *buffers;
    struct op *ops;
    int n_weights, n_buffers, n_ops;
    struct cache_group cache_groups[MAX_CACHE_GROUPS];
    int n_cache_groups;
    int logits; /* the ROWS_OUTPUTS buffer that is sampled; its width is the vocabulary size */
};

static inline size_t weight_bytes(const struct weight_shape *weight) {
    return (size_t)weight->rows * format_bytes(weight->format, (size_t)weight->columns);
}

static inline int pages_for(int n_tokens) {
    return divide_up(n_tokens, PAGE_TOKENS);
}

static inline size_t cache_page_bytes(const struct cache_group *group) {
    size_t width = (size_t)group->n_kv_heads * (size_t)group->head_size;
    return (size_t)group->n_layers * PAGE_TOKENS * 2 * width * sizeof(uint16_t);
}

#endif
