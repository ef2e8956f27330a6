#include "engine/model/unsupported.h"

#include <string.h>

#include "engine/model/settings.h"

/* Settings that would change the answer, each with the value at which it does not. */
static const struct {
    struct setting setting;
    double neutral;
} MISSING_FEATURES[] = {
    {{"mlp_bias", NULL}, false},
    {{"is_causal", "attention.causal"}, true},
    {{"num_local_experts", "expert_count"}, 0},
    {{"attn_logit_softcapping", "attn_logit_softcapping"}, 0},
    {{"final_logit_softcapping", "final_logit_softcapping"}, 0},
    {{"clip_qkv", "attention.clamp_kqv"}, 0},
    {{NULL, "attention.max_alibi_bias"}, 0},
    {{NULL, "attention.scale"}, 0},
    {{NULL, "pooling_type"}, 0},
};

/* A window that no layer uses, or that spans the whole context, changes nothing. */
static void refuse_sliding_window(struct builder *builder, int n_layers) {
    struct setting window = {"sliding_window", "attention.sliding_window"};
    struct setting layer_types = {"layer_types", NULL};
    const json_t *types = setting_find(builder, layer_types);
    const json_t *first_windowed =
        setting_find(builder, (struct setting){"max_window_layers", NULL});
    bool used = !types && json_integer_value(first_windowed) < n_layers;
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (type && strcmp(type, "sliding_attention") == 0) {
            used = true;
        } else if (!type || strcmp(type, "full_attention") != 0) {
            builder_fail(builder, "layer type %.100s is not supported (supported: full_attention)",
                         type ? type : "?");
        }
    }
    /* Qwen's configs, which count their windowed layers, must also switch them on. Their window
     * then has a default size, unless it is null. */
    struct setting use_window = {"use_sliding_window", NULL};
    bool enabled = setting_flag(builder, use_window, !first_windowed);
    bool by_default = setting_find(builder, use_window) &&
                      !json_object_get(checkpoint_metadata(builder->checkpoint), window.folder);
    double size = by_default ? 4096 : json_number_value(setting_find(builder, window));
    if (used && enabled && size > 0 && size < builder->blueprint->trained_context) {
        setting_refuse(builder, by_default ? use_window : window,
                       "attention over the whole context");
    }
}

void unsupported_refuse(struct builder *builder, int n_layers) {
    struct setting quantization = {"quantization_config", NULL};
    if (setting_find(builder, quantization)) {
        builder_fail(builder,
                     "quantization_config (%.40s) is not supported: use a GGUF file, or float "
                     "weights with --quantize",
                     setting_text(builder,
                                  (struct setting){"quantization_config.quant_method", NULL},
                                  "unnamed"));
    }
    struct setting activation = {"hidden_act", NULL};
    const char *name = setting_text(builder, activation, "silu");
    if (strcmp(name, "silu") != 0 && strcmp(name, "swish") != 0) {
        setting_refuse(builder, activation, "silu");
    }
    for (size_t i = 0; i < sizeof MISSING_FEATURES / sizeof *MISSING_FEATURES; i++) {
        setting_expect(builder, MISSING_FEATURES[i].setting, MISSING_FEATURES[i].neutral);
    }
    refuse_sliding_window(builder, n_layers);
}
