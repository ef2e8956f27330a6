/* Dense Qwen3: Llama with a norm on each query and key, and heads of a size of their own. */
#include "engine/model/arch/arch.h"
#include "engine/model/decoder.h"

void qwen3_build(struct builder *builder) {
    struct decoder decoder = decoder_read(builder);
    decoder.pairing = ROPE_HALVES;
    decoder.head_norms = true;
    decoder.qkv_bias = setting_flag(builder, (struct setting){"attention_bias", NULL}, false);
    decoder.output_bias = decoder.qkv_bias;
    if (decoder.head_size == 0 && !builder->is_gguf) {
        decoder.head_size = 128;
    }

    decoder_embed(&decoder);
    for (int layer = 0; layer < decoder.n_layers; layer++) {
        decoder_attention(&decoder, layer);
        decoder_feed_forward(&decoder, layer);
    }
    decoder_logits(&decoder);
}
