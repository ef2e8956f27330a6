#include "engine/model/decoder.h"

#include <math.h>
#include <stdio.h>

#include "engine/model/rope.h"
#include "engine/model/unsupported.h"

/* Far past any real model, and small enough that products of them fit an int. */
enum {
    MAX_LAYERS = 1024,
    MAX_HEADS = 4096,
    MAX_WIDTH = 1 << 20,
    MAX_VOCABULARY = 1 << 24,
    MAX_CONTEXT = 1 << 24, /* also the last position that a float holds exactly */
};

static const struct tensor_name EMBEDDINGS = {"model.embed_tokens.weight", "token_embd.weight",
                                              NO_LAYER};
static const struct tensor_name OUTPUT = {"lm_head.weight", "output.weight", NO_LAYER};

static int count(struct builder *builder, const char *folder, const char *gguf, int fallback,
                 int max) {
    return setting_count(builder, (struct setting){folder, gguf}, fallback, max);
}

static struct extent pad_width(int width) {
    return extent_of_runs(1, width, COLUMN_MULTIPLE);
}

/* Where the halves of a head turn together, each is padded by itself so that they stay aligned. */
static struct extent pad_heads(const struct decoder *decoder, int n_heads) {
    int n_parts = decoder->pairing == ROPE_HALVES ? 2 : 1;
    return extent_of_runs(n_heads * n_parts, decoder->head_size / n_parts,
                          HEAD_SIZE_MULTIPLE / n_parts);
}

struct decoder decoder_read(struct builder *builder) {
    struct decoder decoder = {.builder = builder};
    builder->blueprint->trained_context =
        count(builder, "max_position_embeddings", "context_length", REQUIRED, MAX_CONTEXT);
    decoder.n_layers = count(builder, "num_hidden_layers", "block_count", REQUIRED, MAX_LAYERS);
    unsupported_refuse(builder, decoder.n_layers);
    decoder.width = count(builder, "hidden_size", "embedding_length", REQUIRED, MAX_WIDTH);
    decoder.ffn_width =
        count(builder, "intermediate_size", "feed_forward_length", REQUIRED, MAX_WIDTH);
    decoder.n_heads =
        count(builder, "num_attention_heads", "attention.head_count", REQUIRED, MAX_HEADS);
    decoder.n_kv_heads = count(builder, "num_key_value_heads", "attention.head_count_kv",
                               decoder.n_heads, MAX_HEADS);
    decoder.head_size = count(builder, "head_dim", "attention.key_length", 0, MAX_HEAD_SIZE);
    decoder.norm_epsilon =
        setting_real(builder, (struct setting){"rms_norm_eps", "attention.layer_norm_rms_epsilon"},
                     builder->is_gguf ? REQUIRED : 1e-6F);
    return decoder;
}

static void settle_heads(struct decoder *decoder) {
    struct builder *builder = decoder->builder;
    if (decoder->head_size == 0) {
        decoder->head_size = decoder->width / decoder->n_heads;
    }
    int size = decoder->head_size;
    if (size == 0 || size > MAX_HEAD_SIZE || size % 2 != 0) {
        builder_fail(builder, "head size %d is not supported (supported: even sizes up to %d)",
                     size, MAX_HEAD_SIZE);
        decoder->head_size = HEAD_SIZE_MULTIPLE;
    }
    if (decoder->n_heads % decoder->n_kv_heads != 0) {
        builder_fail(builder, "%d attention heads cannot share %d key-value heads evenly",
                     decoder->n_heads, decoder->n_kv_heads);
    }
    setting_expect(builder, (struct setting){NULL, "attention.value_length"}, size);
}

/* Tied embeddings may be saved under either name, or under both. */
static void load_embeddings(struct decoder *decoder) {
    struct builder *builder = decoder->builder;
    bool may_tie =
        setting_flag(builder, (struct setting){"tie_word_embeddings", NULL}, builder->is_gguf);
    bool only_output =
        may_tie && !builder_find(builder, EMBEDDINGS) && builder_find(builder, OUTPUT);
    decoder->tied = only_output || (may_tie && !builder_find(builder, OUTPUT)) ||
                    builder_are_copies(builder, EMBEDDINGS, OUTPUT, decoder->width);

    struct tensor_name name = only_output ? OUTPUT : EMBEDDINGS;
    const struct tensor *table = builder_find(builder, name);
    int rows = table && table->rows > 0 && table->rows <= MAX_VOCABULARY ? (int)table->rows : 1;
    decoder->vocabulary_size = count(builder, "vocab_size", NULL, rows, MAX_VOCABULARY);
    decoder->embeddings = builder_matrix(builder, name, extent_exact(decoder->vocabulary_size),
                                         pad_width(decoder->width),
                                         decoder->tied ? SENSITIVITY_HIGH : SENSITIVITY_NORMAL);
}

void decoder_embed(struct decoder *decoder) {
    struct builder *builder = decoder->builder;
    settle_heads(decoder);
    int padded_size = extent_padded(pad_heads(decoder, 1));
    decoder->frequencies = rope_frequencies(builder, decoder->head_size, padded_size);
    load_embeddings(decoder);

    int query_width = decoder->n_heads * padded_size;
    int kv_width = decoder->n_kv_heads * padded_size;
    decoder->residual =
        builder_buffer(builder, ROWS_TOKENS, extent_padded(pad_width(decoder->width)));
    decoder->qkv = builder_buffer(builder, ROWS_TOKENS, query_width + 2 * kv_width);
    decoder->queries = builder_buffer(builder, ROWS_TOKENS, query_width);
    decoder->attended = builder_buffer(builder, ROWS_TOKENS, query_width);
    decoder->hidden =
        builder_buffer(builder, ROWS_TOKENS, extent_padded(pad_width(decoder->ffn_width)));
    builder_op(builder,
               (struct op){OP_EMBED, .output = decoder->residual, .embed = {decoder->embeddings}});
}

/* Padding lowers the mean of the squares; the weight and epsilon make up for it. */
static struct rms_norm norm(struct decoder *decoder, const char *folder, const char *gguf,
                            int layer, struct extent width) {
    struct tensor_name name = {folder, gguf, layer};
    float share = (float)width.stored / (float)width.padded;
    return (struct rms_norm){builder_vector(decoder->builder, name, width, sqrtf(share)),
                             decoder->norm_epsilon * share};
}

/* A matrix and its bias, named without ".weight" and ".bias". */
struct linear {
    const char *folder, *gguf;
    struct extent rows, columns;
    bool has_bias;
    enum sensitivity sensitivity;
};

static struct matmul_part linear(struct builder *builder, int layer, struct linear shape) {
    char folder[64], gguf[64];
    struct tensor_name name = {folder, gguf, layer};
    snprintf(folder, sizeof folder, "%s.weight", shape.folder);
    snprintf(gguf, sizeof gguf, "%s.weight", shape.gguf);
    int matrix = builder_matrix(builder, name, shape.rows, shape.columns, shape.sensitivity);
    snprintf(folder, sizeof folder, "%s.bias", shape.folder);
    snprintf(gguf, sizeof gguf, "%s.bias", shape.gguf);
    return (struct matmul_part){
        matrix, shape.has_bias ? builder_vector(builder, name, shape.rows, 1) : NO_WEIGHT};
}

static void add_to_residual(struct decoder *decoder, int input, struct matmul_part part) {
    struct op_matmul matmul = {
        .norm = {NO_WEIGHT, 0}, .n_parts = 1, .parts = {part}, .accumulate = true};
    builder_op(decoder->builder,
               (struct op){OP_MATMUL, input, decoder->residual, .matmul = matmul});
}

static bool gguf_has(const struct builder *builder, const char *name, int layer) {
    return builder_find(builder, (struct tensor_name){NULL, name, layer}) != NULL;
}

void decoder_attention(struct decoder *decoder, int layer) {
    struct builder *builder = decoder->builder;
    struct extent width = pad_width(decoder->width), head = pad_heads(decoder, 1);
    struct extent query_width = pad_heads(decoder, decoder->n_heads);
    struct extent kv_width = pad_heads(decoder, decoder->n_kv_heads);
    bool bias = decoder->qkv_bias || gguf_has(builder, "attn_q.bias", layer);

    struct linear parts[] = {
        {"self_attn.q_proj", "attn_q", query_width, width, bias, SENSITIVITY_NORMAL},
        {"self_attn.k_proj", "attn_k", kv_width, width, bias, SENSITIVITY_NORMAL},
        {"self_attn.v_proj", "attn_v", kv_width, width, bias,
         quantize_layer_sensitivity(layer, decoder->n_layers)},
    };
    struct op_matmul project = {
        .norm = norm(decoder, "input_layernorm.weight", "attn_norm.weight", layer, width)};
    for (; project.n_parts < 3; project.n_parts++) {
        project.parts[project.n_parts] = linear(builder, layer, parts[project.n_parts]);
    }
    builder_op(builder, (struct op){OP_MATMUL, decoder->residual, decoder->qkv, .matmul = project});

    struct op_rope_store turn = {
        .cache = builder_cache(builder, decoder->n_kv_heads, extent_padded(head)),
        .n_heads = decoder->n_heads,
        .query_norm = {NO_WEIGHT, 0},
        .key_norm = {NO_WEIGHT, 0},
        .frequencies = decoder->frequencies,
        .pairing = decoder->pairing};
    if (decoder->head_norms) {
        turn.query_norm =
            norm(decoder, "self_attn.q_norm.weight", "attn_q_norm.weight", layer, head);
        turn.key_norm = norm(decoder, "self_attn.k_norm.weight", "attn_k_norm.weight", layer, head);
    }
    builder_op(builder,
               (struct op){OP_ROPE_STORE, decoder->qkv, decoder->queries, .rope_store = turn});
    /* Old checkpoints saved the frequencies that the settings already give. */
    builder_ignore(builder, (struct tensor_name){"self_attn.rotary_emb.inv_freq", NULL, layer});

    struct op_attention attend = {turn.cache, decoder->n_heads,
                                  1 / sqrtf((float)decoder->head_size)};
    builder_op(builder,
               (struct op){OP_ATTENTION, decoder->queries, decoder->attended, .attention = attend});

    bias = decoder->output_bias || gguf_has(builder, "attn_output.bias", layer);
    struct linear output = {"self_attn.o_proj", "attn_output", width, query_width,
                            .has_bias = bias};
    add_to_residual(decoder, decoder->attended, linear(builder, layer, output));
}

void decoder_feed_forward(struct decoder *decoder, int layer) {
    struct builder *builder = decoder->builder;
    struct extent width = pad_width(decoder->width), ffn_width = pad_width(decoder->ffn_width);
    struct linear gate = {"mlp.gate_proj", "ffn_gate", .rows = ffn_width, .columns = width};
    struct linear up = {"mlp.up_proj", "ffn_up", .rows = ffn_width, .columns = width};
    struct linear down = {"mlp.down_proj", "ffn_down", width, ffn_width,
                          .sensitivity = quantize_layer_sensitivity(layer, decoder->n_layers)};

    struct op_gated_matmul gated = {
        .norm = norm(decoder, "post_attention_layernorm.weight", "ffn_norm.weight", layer, width)};
    gated.gate = linear(builder, layer, gate).matrix;
    gated.up = linear(builder, layer, up).matrix;
    builder_op(builder, (struct op){OP_GATED_MATMUL, decoder->residual, decoder->hidden,
                                    .gated_matmul = gated});
    add_to_residual(decoder, decoder->hidden, linear(builder, layer, down));
}

void decoder_logits(struct decoder *decoder) {
    struct builder *builder = decoder->builder;
    int last = builder_buffer(builder, ROWS_OUTPUTS, extent_padded(pad_width(decoder->width)));
    builder_op(builder, (struct op){OP_GATHER, .input = decoder->residual, .output = last});

    struct op_matmul head = {.norm = norm(decoder, "model.norm.weight", "output_norm.weight",
                                          NO_LAYER, pad_width(decoder->width)),
                             .n_parts = 1,
                             .parts = {{decoder->embeddings, NO_WEIGHT}}};
    if (decoder->tied) {
        builder_ignore(builder, OUTPUT);
    } else {
        head.parts[0].matrix =
            builder_matrix(builder, OUTPUT, extent_exact(decoder->vocabulary_size),
                           pad_width(decoder->width), SENSITIVITY_HIGH);
    }
    int logits = builder_buffer(builder, ROWS_OUTPUTS, decoder->vocabulary_size);
    builder_op(builder, (struct op){OP_MATMUL, last, logits, .matmul = head});
    builder->blueprint->plan.logits = logits;
}
