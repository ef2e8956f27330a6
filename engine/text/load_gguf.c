/* A tokenizer from the tokenizer.ggml.* keys of a GGUF. */
#include <stdlib.h>

#include "engine/text/pipeline.h"
#include "kernels/alloc.h"

#define KEY(name) "tokenizer.ggml." name

enum token_type {
    TYPE_NORMAL = 1,
    TYPE_UNKNOWN,
    TYPE_CONTROL,
    TYPE_USER_DEFINED,
    TYPE_UNUSED,
    TYPE_BYTE,
};

static json_int_t type_of(const json_t *types, size_t id) {
    return types ? json_integer_value(json_array_get(types, id)) : TYPE_NORMAL;
}

/* The list, if there is one, has an item for each token. */
static bool check_parallel(const json_t *metadata, const char *key, struct error *error) {
    const json_t *list = json_object_get(metadata, key);
    size_t n_tokens = json_array_size(json_object_get(metadata, KEY("tokens")));
    return !list || json_array_size(list) == n_tokens ||
           error_set(error, "%s has %zu items for %zu tokens", key, json_array_size(list),
                     n_tokens);
}

static bool load_id(const json_t *metadata, const char *key, int32_t *id, struct error *error) {
    const json_t *value = json_object_get(metadata, key);
    *id = value ? id_of_json(value) : *id;
    return !value || json_is_integer(value) || error_set(error, "%s is not the id of a token", key);
}

/* The id, if the token there is spelled so. */
static int32_t id_if_spelled(const json_t *metadata, int32_t id, const char *spelling) {
    const json_t *token = json_array_get(json_object_get(metadata, KEY("tokens")), (size_t)id);
    return span_equals(span_of_json(token), span_of_string(spelling)) ? id : NO_TOKEN;
}

static bool load_token(struct tokenizer *tokenizer, int32_t id, struct span spelling,
                       json_int_t type, struct error *error) {
    struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    if (type < TYPE_NORMAL || type > TYPE_BYTE) {
        return error_set(error, "token %d has the unknown type %lld", id, (long long)type);
    }
    if (type == TYPE_UNUSED) {
        return vocabulary_set_piece(vocabulary, id, span_of_string(""), error);
    }
    if (!vocabulary_add(vocabulary, id, spelling, error)) {
        return false;
    }
    if (type == TYPE_BYTE || (type == TYPE_NORMAL && !pipeline_is_marker(spelling))) {
        return true;
    }
    if (type == TYPE_UNKNOWN && vocabulary->alphabet == ALPHABET_CHARACTERS) {
        tokenizer->bpe.unknown = id;
    }
    struct added_token token = {.id = id, .is_special = type != TYPE_USER_DEFINED};
    struct buffer text = {0};
    if (!token.is_special && vocabulary->alphabet == ALPHABET_CHARACTERS) {
        span_append_replacing(&text, spelling, SPACE_MARK, " ");
        spelling = span_of_buffer(&text);
    }
    bool ok = pipeline_add_token(tokenizer, spelling, token, false, error);
    buffer_free(&text);
    return ok;
}

static bool load_tokens(struct tokenizer *tokenizer, const json_t *metadata, struct error *error) {
    const json_t *tokens = json_object_get(metadata, KEY("tokens"));
    const json_t *types = json_object_get(metadata, KEY("token_type"));
    size_t count = json_array_size(tokens);
    bool ok = (json_is_string(json_array_get(tokens, 0)) ||
               error_set(error, KEY("tokens") " is not a list of strings")) &&
              vocabulary_reserve(&tokenizer->bpe.vocabulary, count, error) &&
              check_parallel(metadata, KEY("token_type"), error) &&
              load_id(metadata, KEY("bos_token_id"), &tokenizer->bos, error) &&
              load_id(metadata, KEY("eos_token_id"), &tokenizer->eos, error);
    for (size_t id = 0; ok && id < count; id++) {
        ok = load_token(tokenizer, (int32_t)id, span_of_json(json_array_get(tokens, id)),
                        type_of(types, id), error);
    }
    return ok && pipeline_add_bos_and_eos(tokenizer, error);
}

/* Any vocabulary with merges has an ordinary token of two bytes. */
static bool needs_merges(const struct vocabulary *vocabulary) {
    for (int32_t id = 0; id < vocabulary->size; id++) {
        if (vocabulary->entries[id].key_length == 2 && !vocabulary->entries[id].is_special) {
            return true;
        }
    }
    return false;
}

static bool load_listed_merges(struct bpe *bpe, const json_t *metadata, struct error *error) {
    /* The gguf package leaves out a list that is empty. */
    const json_t *lines = json_object_get(metadata, KEY("merges"));
    bpe->merges.skips_unknown = true; /* llama.cpp wants a merge, so small files make one up */
    bool ok = json_is_array(lines) || !needs_merges(&bpe->vocabulary) ||
              error_set(error, KEY("merges") " is missing or is not a list");
    for (size_t i = 0; ok && i < json_array_size(lines); i++) {
        ok = merges_add_line(&bpe->merges, &bpe->vocabulary, span_of_json(json_array_get(lines, i)),
                             error);
    }
    return ok;
}

static bool load_scored_merges(struct bpe *bpe, const json_t *metadata, struct error *error) {
    const json_t *scores = json_object_get(metadata, KEY("scores"));
    const json_t *types = json_object_get(metadata, KEY("token_type"));
    struct scored_token *results = alloc_zeroed((size_t)bpe->vocabulary.size, sizeof *results);
    size_t count = 0;
    bool ok = check_parallel(metadata, KEY("scores"), error), all_tie = true;
    for (int32_t id = 0; ok && id < bpe->vocabulary.size; id++) {
        const json_t *score = json_array_get(scores, (size_t)id);
        if (type_of(types, (size_t)id) == TYPE_NORMAL && !bpe->vocabulary.entries[id].is_byte) {
            ok = !score || json_is_number(score) ||
                 error_set(error, "the score of token %d is not a number", id);
            results[count] = (struct scored_token){id, (float)json_number_value(score)};
            all_tie &= results[count++].score == results[0].score;
        }
    }
    /* A converter that had only tokenizer.json writes one score for all. Ids follow the order in
     * which the merges were learned, so they rank as the lost scores did. */
    for (size_t i = 0; all_tie && i < count; i++) {
        results[i].score = -(float)i;
    }
    ok = ok && merges_derive(&bpe->merges, &bpe->vocabulary, results, count, error);
    free(results);
    return ok;
}

static bool load_byte_level(struct tokenizer *tokenizer, const json_t *metadata, bool *adds_bos,
                            struct error *error) {
    const char *name = string_field(metadata, KEY("pre"));
    if (!*name) {
        return error_set(error, KEY("pre") " is missing, so the pre-tokenizer is unknown; "
                                           "convert the model again");
    }
    tokenizer->bpe.vocabulary.alphabet = ALPHABET_BYTES;
    return pipeline_load_preset(tokenizer, name, adds_bos, error) &&
           load_tokens(tokenizer, metadata, error) &&
           load_listed_merges(&tokenizer->bpe, metadata, error);
}

static bool load_sentencepiece(struct tokenizer *tokenizer, const json_t *metadata,
                               struct error *error) {
    if (flag_field(metadata, KEY("remove_extra_whitespaces"), false)) {
        return error_set(error, "unsupported normalizer " KEY("remove_extra_whitespaces"));
    }
    if (json_array_size(json_object_get(metadata, KEY("precompiled_charsmap")))) {
        return error_set(error, "unsupported normalizer " KEY("precompiled_charsmap"));
    }
    struct normalizer *normalizer = &tokenizer->normalizer;
    tokenizer->bpe.vocabulary.alphabet = ALPHABET_CHARACTERS;
    tokenizer->bpe.vocabulary.byte_fallback = true;
    tokenizer->bpe.fuse_unknown = true;
    /* SentencePiece's own ids, which a file need not repeat. */
    tokenizer->bos = id_if_spelled(metadata, 1, "<s>");
    tokenizer->eos = id_if_spelled(metadata, 2, "</s>");
    return (!flag_field(metadata, KEY("add_space_prefix"), true) ||
            normalizer_add(normalizer, NORMALIZE_PREPEND, "", SPACE_MARK, error)) &&
           normalizer_add(normalizer, NORMALIZE_REPLACE, " ", SPACE_MARK, error) &&
           load_tokens(tokenizer, metadata, error) &&
           load_scored_merges(&tokenizer->bpe, metadata, error);
}

static void name_tokens(struct tokenizer *tokenizer, const json_t *metadata) {
    static const char *const keys[][2] = {
        {"unk_token", KEY("unknown_token_id")},
        {"sep_token", KEY("seperator_token_id")}, /* as the format spells it */
        {"pad_token", KEY("padding_token_id")},
        {"mask_token", KEY("mask_token_id")},
    };
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        pipeline_name_token(tokenizer, keys[i][0],
                            id_of_json(json_object_get(metadata, keys[i][1])));
    }
}

bool pipeline_load_gguf(struct tokenizer *tokenizer, const json_t *metadata, struct error *error) {
    const char *model = string_field(metadata, KEY("model"));
    bool ok, adds_bos = true;
    if (strcmp(model, "gpt2") == 0) {
        ok = load_byte_level(tokenizer, metadata, &adds_bos, error);
    } else if (strcmp(model, "llama") == 0) {
        ok = load_sentencepiece(tokenizer, metadata, error);
    } else if (*model) {
        ok = error_set(error, "unsupported tokenizer model \"%s\"", model);
    } else {
        ok = error_set(error, "the GGUF has no tokenizer: " KEY("model") " is missing");
    }
    name_tokens(tokenizer, metadata);
    pipeline_frame(tokenizer, flag_field(metadata, KEY("add_bos_token"), adds_bos),
                   flag_field(metadata, KEY("add_eos_token"), false));
    return ok;
}
