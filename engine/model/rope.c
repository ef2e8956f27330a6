#include "engine/model/rope.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/model/settings.h"

/* transformers 5 keeps everything about RoPE in rope_parameters. Before, there were rope_theta and
 * rope_scaling; where a file has both, rope_scaling wins. */
struct rope_settings {
    struct builder *builder;
    const char *section;
    char key[64];
};

/* Valid until the next call. */
static struct setting field(struct rope_settings *rope, const char *name) {
    snprintf(rope->key, sizeof rope->key, "%s.%s", rope->section, name);
    return (struct setting){rope->key, NULL};
}

/* Single precision, step for step as the models were trained: positions magnify any difference. */
static void set_unscaled(float base, int n_pairs, float *frequencies) {
    for (int i = 0; i < n_pairs; i++) {
        frequencies[i] = 1 / powf(base, (float)i / (float)n_pairs);
    }
}

static void slow_down(float factor, int n_pairs, float *frequencies) {
    for (int i = 0; i < n_pairs; i++) {
        frequencies[i] /= factor;
    }
}

/* Pairs that turned often within the original context keep their speed, those that hardly turned
 * slow down by the whole factor, and those between are blended. */
static void scale_as_llama3(struct rope_settings *rope, int n_pairs, float *frequencies) {
    struct builder *builder = rope->builder;
    float factor = setting_real(builder, field(rope, "factor"), REQUIRED);
    float few_turns = setting_real(builder, field(rope, "low_freq_factor"), REQUIRED);
    float many_turns = setting_real(builder, field(rope, "high_freq_factor"), REQUIRED);
    if (many_turns < few_turns) {
        setting_refuse(builder, field(rope, "high_freq_factor"), "low_freq_factor or more");
    }
    float context = setting_real(builder, field(rope, "original_max_position_embeddings"),
                                 (float)builder->blueprint->trained_context);
    context =
        setting_real(builder, (struct setting){"original_max_position_embeddings", NULL}, context);
    for (int i = 0; i < n_pairs; i++) {
        float turns = context / (2 * (float)M_PI / frequencies[i]);
        float kept = turns >= many_turns  ? 1
                     : turns <= few_turns ? 0
                                          : (turns - few_turns) / (many_turns - few_turns);
        frequencies[i] = (1 - kept) * frequencies[i] / factor + kept * frequencies[i];
    }
}

static void read_config(struct builder *builder, int n_pairs, float *frequencies) {
    struct rope_settings rope = {.builder = builder, .section = "rope_scaling"};
    const json_t *section = setting_find(builder, (struct setting){rope.section, NULL});
    if (!section || (json_is_object(section) && json_object_size(section) == 0)) {
        rope.section = "rope_parameters";
        section = setting_find(builder, (struct setting){rope.section, NULL});
    }
    if (section && (!json_is_object(section) || json_object_get(section, "full_attention"))) {
        setting_refuse(builder, (struct setting){rope.section, NULL}, "one object for all layers");
    }
    setting_expect(builder, (struct setting){"partial_rotary_factor", NULL}, 1);
    setting_expect(builder, field(&rope, "partial_rotary_factor"), 1);
    setting_expect(builder, (struct setting){"rope_interleaved", NULL}, false);

    float base = setting_real(builder, (struct setting){"rope_theta", NULL}, 10000);
    base = setting_real(builder, (struct setting){"rope_parameters.rope_theta", NULL}, base);
    set_unscaled(setting_real(builder, field(&rope, "rope_theta"), base), n_pairs, frequencies);

    const char *type_key = json_object_get(section, "rope_type") ? "rope_type" : "type";
    const char *type = setting_text(builder, field(&rope, type_key), "default");
    if (strcmp(type, "linear") == 0) {
        slow_down(setting_real(builder, field(&rope, "factor"), REQUIRED), n_pairs, frequencies);
    } else if (strcmp(type, "llama3") == 0) {
        scale_as_llama3(&rope, n_pairs, frequencies);
    } else if (strcmp(type, "default") != 0) {
        setting_refuse(builder, field(&rope, type_key), "default, linear, llama3");
    }
}

static void read_gguf(struct builder *builder, int n_pairs, float *frequencies) {
    setting_expect(builder, (struct setting){NULL, "rope.dimension_count"}, 2 * n_pairs);
    setting_expect(builder, (struct setting){NULL, "rope.scaling.attn_factor"}, 1);
    set_unscaled(setting_real(builder, (struct setting){NULL, "rope.freq_base"}, 10000), n_pairs,
                 frequencies);

    /* Older files give a factor and no type. */
    struct setting type_key = {NULL, "rope.scaling.type"};
    const char *type = setting_text(builder, type_key, "linear");
    if (strcmp(type, "linear") == 0) {
        float factor = setting_real(builder, (struct setting){NULL, "rope.scale_linear"}, 1);
        slow_down(setting_real(builder, (struct setting){NULL, "rope.scaling.factor"}, factor),
                  n_pairs, frequencies);
    } else if (strcmp(type, "none") != 0) {
        setting_refuse(builder, type_key, "none, linear");
    }

    /* Llama 3's scaling arrives already worked out, as a divisor for each pair. */
    struct tensor_name name = {NULL, "rope_freqs.weight", NO_LAYER};
    if (builder_find(builder, name)) {
        float divisors[MAX_HEAD_SIZE / 2] = {0};
        builder_read(builder, name, n_pairs, divisors);
        for (int i = 0; i < n_pairs; i++) {
            frequencies[i] /= divisors[i];
        }
    }
}

int rope_frequencies(struct builder *builder, int head_size, int padded_size) {
    if (builder->failed) {
        return NO_WEIGHT;
    }
    float frequencies[MAX_HEAD_SIZE / 2] = {0};
    int n_pairs = head_size / 2;
    (builder->is_gguf ? read_gguf : read_config)(builder, n_pairs, frequencies);
    for (int i = 0; i < n_pairs; i++) {
        if (!isfinite(frequencies[i])) {
            builder_fail(builder, "the RoPE settings give a frequency that is not finite");
        }
    }
    return builder_constant(builder, frequencies, padded_size / 2);
}
