/* The blocks that decoder-only transformers share. An architecture reads the common settings,
 * changes what differs, and then lists its blocks in order. */
#ifndef SLUICE_ENGINE_MODEL_DECODER_H
#define SLUICE_ENGINE_MODEL_DECODER_H

#include "engine/model/settings.h"

struct decoder {
    struct builder *builder;
    int n_layers, width, ffn_width;
    int n_heads, n_kv_heads;
    int head_size; /* 0 where the file gives none, which then means width / n_heads */
    float norm_epsilon;

    /* Left for the architecture to set. A GGUF's attention has whichever biases the file holds. */
    enum rope_pairing pairing;
    bool qkv_bias, output_bias;
    bool head_norms; /* on each query and key, before it is turned */

    /* Set by decoder_embed(): weights, then the buffers that all layers reuse. */
    int vocabulary_size, embeddings, frequencies;
    bool tied;
    int residual, qkv, queries, attended, hidden;
};

struct decoder decoder_read(struct builder *builder);

void decoder_embed(struct decoder *decoder);
void decoder_attention(struct decoder *decoder, int layer);
void decoder_feed_forward(struct decoder *decoder, int layer);
void decoder_logits(struct decoder *decoder);

#endif
