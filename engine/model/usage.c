#include "engine/model/usage.h"

#include <string.h>

#include "engine/text/utf8.h"

/* A GGUF has room for one end token or a few, and many fine-tunes keep their base model's, so a
 * reply would run on past the end of its turn. */
static const char *const END_MARKERS[] = {
    "<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>",
};

static const json_t *find(const json_t *object, const char *key) {
    const json_t *value = key ? json_object_get(object, key) : NULL;
    return json_is_null(value) ? NULL : value;
}

/* The value is a template, or a list of named ones of which we want the default. */
static bool take_template(const json_t *value, struct buffer *template, struct error *error) {
    const json_t *chosen = json_is_array(value) ? NULL : value;
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *name = json_string_value(find(json_array_get(value, i), "name"));
        if (name && strcmp(name, "default") == 0) {
            chosen = find(json_array_get(value, i), "template");
        }
    }
    if (chosen && !json_is_string(chosen)) {
        return error_set(error, "the chat template is not a string");
    }
    buffer_append(template, json_string_value(chosen), json_string_length(chosen));
    return true;
}

static bool read_template(const struct checkpoint *checkpoint, struct buffer *template,
                          struct error *error) {
    if (checkpoint_is_gguf(checkpoint)) {
        const json_t *metadata = checkpoint_metadata(checkpoint);
        return take_template(find(metadata, "tokenizer.chat_template"), template, error);
    }
    if (!checkpoint_read_text(checkpoint, "chat_template.jinja", template, error)) {
        return false;
    }
    json_t *config = NULL;
    bool ok = template->length > 0 ||
              (checkpoint_read_json(checkpoint, "tokenizer_config.json", &config, error) &&
               take_template(find(config, "chat_template"), template, error));
    json_decref(config);
    return ok;
}

static bool check_template(const struct buffer *template, struct error *error) {
    return (strlen(template->data) == template->length &&
            utf8_valid_length(template->data, template->length) == template->length) ||
           error_set(error, "the chat template is not UTF-8 text");
}

/* An id outside the vocabulary, which some files use for "none", can never be sampled. */
static void add_stop_token(struct model_info *info, json_int_t id) {
    if (id >= 0 && id < info->vocabulary_size &&
        !token_list_contains(&info->stop_tokens, (int32_t)id)) {
        token_list_push(&info->stop_tokens, (int32_t)id);
    }
}

static bool add_stop_tokens(struct model_info *info, const json_t *object, const char *key,
                            struct error *error) {
    enum {
        MAX_LISTED = 1024
    };
    const json_t *value = find(object, key);
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_integer(id) || i == MAX_LISTED) {
            return error_set(error, "%s must be a token id or a list of at most %d", key,
                             MAX_LISTED);
        }
        add_stop_token(info, json_integer_value(id));
    }
    return true;
}

static bool read_stop_tokens(const struct checkpoint *checkpoint, const json_t *generation,
                             struct model_info *info, struct error *error) {
    const json_t *metadata = checkpoint_metadata(checkpoint);
    add_stop_token(info, tokenizer_eos(info->tokenizer));
    for (size_t i = 0; i < sizeof END_MARKERS / sizeof *END_MARKERS; i++) {
        if (checkpoint_is_gguf(checkpoint) ||
            (info->chat_template && strstr(info->chat_template, END_MARKERS[i]))) {
            add_stop_token(info, tokenizer_find_added(info->tokenizer, END_MARKERS[i]));
        }
    }
    return add_stop_tokens(info, find(generation, "eos_token_id") ? generation : metadata,
                           "eos_token_id", error) &&
           add_stop_tokens(info, metadata, "tokenizer.ggml.eot_token_id", error) &&
           add_stop_tokens(info, metadata, "tokenizer.ggml.eom_token_id", error);
}

static bool read_sampling(const json_t *source, bool is_gguf, struct sampling *sampling,
                          struct error *error) {
    *sampling = (struct sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1};
    float top_k = 0;
    const struct {
        const char *folder, *gguf;
        double low, high;
        float *value;
    } fields[] = {
        {"temperature", "general.sampling.temp", 0, 100, &sampling->temperature},
        {"top_p", "general.sampling.top_p", 1e-9, 1, &sampling->top_p},
        {"top_k", "general.sampling.top_k", -1, 1 << 24, &top_k},
        {"min_p", "general.sampling.min_p", 0, 1, &sampling->min_p},
        {"repetition_penalty", "general.sampling.penalty_repeat", 0.01, 100,
         &sampling->repetition_penalty},
        {"frequency_penalty", NULL, -2, 2, &sampling->frequency_penalty},
        {"presence_penalty", NULL, -2, 2, &sampling->presence_penalty},
    };
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        const char *key = is_gguf ? fields[i].gguf : fields[i].folder;
        const json_t *value = find(source, key);
        if (!value) {
            continue;
        }
        double number = json_number_value(value);
        if (!json_is_number(value) || number < fields[i].low || number > fields[i].high) {
            return error_set(error, "%s%s must be a number from %g to %g",
                             is_gguf ? "" : "generation_config.json: ", key, fields[i].low,
                             fields[i].high);
        }
        *fields[i].value = (float)number;
    }
    sampling->top_k = top_k > 0 ? (int)top_k : 0;
    if (sampling->temperature < 1e-5F || json_is_false(find(source, "do_sample"))) {
        sampling->temperature = 0;
    }
    return true;
}

bool usage_read(const struct checkpoint *checkpoint, struct model_info *info,
                struct buffer *template, struct error *error) {
    if (!read_template(checkpoint, template, error) || !check_template(template, error)) {
        return false;
    }
    info->chat_template = template->length ? template->data : NULL;

    bool is_gguf = checkpoint_is_gguf(checkpoint);
    json_t *generation;
    bool ok = checkpoint_read_json(checkpoint, "generation_config.json", &generation, error) &&
              read_stop_tokens(checkpoint, generation, info, error) &&
              read_sampling(is_gguf ? checkpoint_metadata(checkpoint) : generation, is_gguf,
                            &info->default_sampling, error);
    json_decref(generation);
    return ok;
}
