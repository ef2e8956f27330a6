/* A tokenizer from a Hugging Face folder: tokenizer.json, and the files that name its BOS and EOS.
 */
#include <stdlib.h>

#include "engine/text/pipeline.h"

struct files {
    json_t *root;                 /* tokenizer.json */
    json_t *config, *special_map; /* tokenizer_config.json, special_tokens_map.json; may be NULL */
    const json_t *model_config;
};

static bool check_model(const json_t *model, struct error *error) {
    const char *type = string_field(model, "type");
    /* Files as old as GPT-2's have no type, and only BPE has merges. */
    if (*type ? strcmp(type, "BPE") != 0 : !json_object_get(model, "merges")) {
        return error_set(error, "unsupported tokenizer model \"%s\"", type);
    }
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < 2; i++) {
        if (*string_field(model, affixes[i])) {
            return error_set(error, "unsupported BPE option %s", affixes[i]);
        }
    }
    return json_number_value(json_object_get(model, "dropout")) == 0 ||
           error_set(error, "unsupported BPE option dropout");
}

static bool load_vocabulary(struct bpe *bpe, const json_t *model, struct error *error) {
    struct vocabulary *vocabulary = &bpe->vocabulary;
    vocabulary->byte_fallback = flag_field(model, "byte_fallback", false);
    bpe->ignore_merges = flag_field(model, "ignore_merges", false);
    bpe->fuse_unknown = flag_field(model, "fuse_unk", false);
    json_t *tokens = json_object_get(model, "vocab"), *id;
    if (!vocabulary_reserve(vocabulary, json_object_size(tokens), error)) {
        return false;
    }
    struct span spelling;
    json_object_keylen_foreach (tokens, spelling.data, spelling.length, id) {
        if (!json_is_integer(id)) {
            return error_set(error, "a token id is not an integer");
        }
        if (!vocabulary_add(vocabulary, json_integer_value(id), spelling, error)) {
            return false;
        }
    }
    bpe->unknown =
        vocabulary_find_spelling(vocabulary, span_of_json(json_object_get(model, "unk_token")));
    return true;
}

static bool load_merges(struct bpe *bpe, const json_t *list, struct error *error) {
    bool ok = json_is_array(list) || error_set(error, "the model has no list of merges");
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        const json_t *merge = json_array_get(list, i);
        ok =
            json_array_size(merge) == 2
                ? merges_add(&bpe->merges, &bpe->vocabulary, span_of_json(json_array_get(merge, 0)),
                             span_of_json(json_array_get(merge, 1)), error)
                : merges_add_line(&bpe->merges, &bpe->vocabulary, span_of_json(merge), error);
    }
    return ok;
}

/* A token is written as a string, or as an object with that string as its content. */
static struct span content_of(const json_t *token) {
    return span_of_json(json_is_object(token) ? json_object_get(token, "content") : token);
}

/* The added tokens of tokenizer.json, then those that only tokenizer_config.json has, which
 * `transformers` adds too. Each has its "id". The caller owns the list. */
static json_t *list_added(const struct files *files) {
    json_t *list = json_array(), *token;
    json_array_extend(list, json_object_get(files->root, "added_tokens"));
    const char *id;
    json_object_foreach (json_object_get(files->config, "added_tokens_decoder"), id, token) {
        char *end;
        json_int_t number = strtoll(id, &end, 10);
        json_object_set_new(token, "id", *id && !*end ? json_integer(number) : json_null());
        json_array_append(list, token);
    }
    return list;
}

static const json_t *find_name(const struct files *files, const char *key) {
    const json_t *name = json_object_get(files->config, key);
    return name ? name : json_object_get(files->special_map, key);
}

static void name_tokens(struct tokenizer *tokenizer, const struct files *files) {
    static const char *const keys[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        struct span text = content_of(find_name(files, keys[i]));
        if (text.length) {
            json_object_set_new(tokenizer->named_tokens, keys[i],
                                json_stringn(text.data, text.length));
        }
    }
}

static int32_t find_named(const struct vocabulary *vocabulary, const struct files *files,
                          const json_t *added, const char *key, const char *id_key) {
    struct span text = content_of(find_name(files, key));
    if (!text.length) {
        /* A null in tokenizer_config.json says that there is none. */
        const json_t *id = json_object_get(files->config, key)
                               ? NULL
                               : json_object_get(files->model_config, id_key);
        return id_of_json(json_is_array(id) ? json_array_get(id, 0) : id);
    }
    for (size_t i = 0; i < json_array_size(added); i++) {
        if (span_equals(content_of(json_array_get(added, i)), text)) {
            return id_of_json(json_object_get(json_array_get(added, i), "id"));
        }
    }
    return vocabulary_find_spelling(vocabulary, text);
}

static bool load_added_token(struct tokenizer *tokenizer, const json_t *entry,
                             struct error *error) {
    struct span text = content_of(entry);
    struct added_token token = {
        .id = id_of_json(json_object_get(entry, "id")),
        .is_special = flag_field(entry, "special", false),
        .single_word = flag_field(entry, "single_word", false),
        .lstrip = flag_field(entry, "lstrip", false),
        .rstrip = flag_field(entry, "rstrip", false),
    };
    if (token.id == NO_TOKEN || !json_is_string(json_object_get(entry, "content"))) {
        return error_set(error, "an added token lacks a valid id or content");
    }
    if (!text.length || added_tokens_find(&tokenizer->added_by_name, text) != NO_TOKEN) {
        return true;
    }
    return pipeline_add_token(tokenizer, text, token,
                              flag_field(entry, "normalized", !token.is_special), error);
}

static bool load_added(struct tokenizer *tokenizer, const struct files *files,
                       struct error *error) {
    const json_t *own = json_object_get(files->root, "added_tokens");
    if (own && !json_is_array(own)) {
        return error_set(error, "added_tokens is not a list");
    }
    const struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    json_t *added = list_added(files);
    tokenizer->bos = find_named(vocabulary, files, added, "bos_token", "bos_token_id");
    tokenizer->eos = find_named(vocabulary, files, added, "eos_token", "eos_token_id");
    name_tokens(tokenizer, files);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(added); i++) {
        ok = load_added_token(tokenizer, json_array_get(added, i), error);
    }
    json_decref(added);
    return ok && pipeline_add_bos_and_eos(tokenizer, error);
}

static bool load_template(struct tokenizer *tokenizer, const json_t *step, struct error *error) {
    const json_t *items = json_object_get(step, "single");
    int n_texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (json_object_get(item, "Sequence")) {
            n_texts++;
            continue;
        }
        const char *name = string_field(json_object_get(item, "SpecialToken"), "id");
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(step, "special_tokens"), name), "ids");
        for (size_t k = 0; k == 0 || k < json_array_size(ids); k++) {
            int32_t id = id_of_json(json_array_get(ids, k));
            if (!vocabulary_has(&tokenizer->bpe.vocabulary, id)) {
                return error_set(error, "the post-processor names an unknown token \"%s\"", name);
            }
            token_list_push(n_texts ? &tokenizer->suffix : &tokenizer->prefix, id);
        }
    }
    return n_texts == 1 || error_set(error, "the post-processor must hold the text once");
}

static bool load_post_processor(struct tokenizer *tokenizer, const json_t *step, bool *has_template,
                                struct error *error) {
    const char *type = string_field(step, "type");
    if (strcmp(type, "Sequence") == 0) {
        const json_t *steps = json_object_get(step, "processors");
        bool ok = true;
        for (size_t i = 0; ok && i < json_array_size(steps); i++) {
            ok = load_post_processor(tokenizer, json_array_get(steps, i), has_template, error);
        }
        return ok;
    }
    if (strcmp(type, "TemplateProcessing") == 0 && !*has_template) {
        *has_template = true;
        return load_template(tokenizer, step, error);
    }
    /* ByteLevel changes offsets only. */
    return !step || json_is_null(step) || strcmp(type, "ByteLevel") == 0 ||
           error_set(error, "unsupported post-processor \"%s\"", type);
}

static bool load_framing(struct tokenizer *tokenizer, const struct files *files,
                         struct error *error) {
    bool has_template = false;
    if (!load_post_processor(tokenizer, json_object_get(files->root, "post_processor"),
                             &has_template, error)) {
        return false;
    }
    if (!has_template) {
        pipeline_frame(tokenizer, flag_field(files->config, "add_bos_token", false),
                       flag_field(files->config, "add_eos_token", false));
    }
    return true;
}

static bool load(struct tokenizer *tokenizer, const struct files *files, struct error *error) {
    if (!files->root) {
        return error_set(error, "the model folder has no tokenizer.json");
    }
    const json_t *model = json_object_get(files->root, "model");
    return (check_model(model, error) && pipeline_load_steps(tokenizer, files->root, error) &&
            load_vocabulary(&tokenizer->bpe, model, error) && load_added(tokenizer, files, error) &&
            load_merges(&tokenizer->bpe, json_object_get(model, "merges"), error) &&
            load_framing(tokenizer, files, error)) ||
           error_wrap(error, "tokenizer.json");
}

bool pipeline_load_json(struct tokenizer *tokenizer, const struct checkpoint *checkpoint,
                        struct error *error) {
    struct files files = {.model_config = checkpoint_metadata(checkpoint)};
    bool ok =
        checkpoint_read_json(checkpoint, "tokenizer.json", &files.root, error) &&
        checkpoint_read_json(checkpoint, "tokenizer_config.json", &files.config, error) &&
        checkpoint_read_json(checkpoint, "special_tokens_map.json", &files.special_map, error) &&
        load(tokenizer, &files, error);
    json_decref(files.root);
    json_decref(files.config);
    json_decref(files.special_map);
    return ok;
}
