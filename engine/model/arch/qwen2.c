/* Qwen2 and Qwen2.5: Llama with a bias on queries, keys and values. */
#include "engine/model/arch/arch.h"
#include "engine/model/decoder.h"

void qwen2_build(struct builder *builder) {
    struct decoder decoder = decoder_read(builder);
    decoder.pairing = ROPE_HALVES;
    decoder.qkv_bias = true;

    decoder_embed(&decoder);
    for (int layer = 0; layer < decoder.n_layers; layer++) {
        decoder_attention(&decoder, layer);
        decoder_feed_forward(&decoder, layer);
    }
    decoder_logits(&decoder);
}
