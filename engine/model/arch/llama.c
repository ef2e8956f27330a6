/* Llama 1 to 3 and the models that share their layout, such as SmolLM2. */
#include "engine/model/arch/arch.h"
#include "engine/model/decoder.h"

void llama_build(struct builder *builder) {
    struct decoder decoder = decoder_read(builder);
    /* Converters to GGUF reorder the rows of Q and K so that the two of a pair are neighbours. */
    decoder.pairing = builder->is_gguf ? ROPE_ADJACENT : ROPE_HALVES;
    decoder.qkv_bias = setting_flag(builder, (struct setting){"attention_bias", NULL}, false);
    decoder.output_bias = decoder.qkv_bias;

    decoder_embed(&decoder);
    for (int layer = 0; layer < decoder.n_layers; layer++) {
        decoder_attention(&decoder, layer);
        decoder_feed_forward(&decoder, layer);
    }
    decoder_logits(&decoder);
}
