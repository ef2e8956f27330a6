/* The inside of a tokenizer, for the loaders that fill it and for tokenizer.c, which runs it:
 *
 *     raw added tokens -> normalizer -> normalized added tokens -> pre-tokenizer -> BPE
 *
 * A loader sets up the normalizer and the vocabulary, then the added tokens, then the merges. */
#ifndef SLUICE_ENGINE_TEXT_PIPELINE_H
#define SLUICE_ENGINE_TEXT_PIPELINE_H

#include "engine/text/added.h"
#include "engine/text/bpe.h"
#include "engine/text/pretokenizer.h"

struct tokenizer {
    struct added_tokens raw_added, normalized_added;
    struct added_tokens added_by_name; /* all of them, by their text as the file has it */
    struct normalizer normalizer;
    struct pretokenizer pretokenizer;
    struct bpe bpe;
    struct token_list prefix, suffix; /* what add_special puts around a text */
    int32_t bos, eos;
    json_t *named_tokens;
    size_t max_bytes_per_token;
};

bool pipeline_load_json(struct tokenizer *tokenizer, const struct checkpoint *checkpoint,
                        struct error *error);
bool pipeline_load_gguf(struct tokenizer *tokenizer, const json_t *metadata, struct error *error);

/* Sets up what a GGUF's tokenizer.ggml.pre stands for. */
bool pipeline_load_preset(struct tokenizer *tokenizer, const char *name, bool *adds_bos,
                          struct error *error);

/* The normalizer and pre-tokenizer of a tokenizer.json. They decide the vocabulary's alphabet. */
bool pipeline_load_steps(struct tokenizer *tokenizer, const json_t *root, struct error *error);

/* Adds a token, as a special one if it is the BOS or the EOS or is shaped like a marker. */
bool pipeline_add_token(struct tokenizer *tokenizer, struct span text, struct added_token token,
                        bool is_normalized, struct error *error);

/* Makes special tokens of a BOS and an EOS that the file left ordinary. */
bool pipeline_add_bos_and_eos(struct tokenizer *tokenizer, struct error *error);

/* Lets templates spell a token, if there is one, unless the name is taken. */
void pipeline_name_token(struct tokenizer *tokenizer, const char *name, int32_t id);

/* Sets what add_special adds, where the model has such tokens. */
void pipeline_frame(struct tokenizer *tokenizer, bool adds_bos, bool adds_eos);

/* Whether text is shaped like <|name|>, with narrow or wide bars. */
bool pipeline_is_marker(struct span text);

/* Empty unless the value is a string. */
static inline struct span span_of_json(const json_t *value) {
    return json_is_string(value)
               ? (struct span){json_string_value(value), json_string_length(value)}
               : span_of_string("");
}

/* "" unless the object has a string under that key. */
static inline const char *string_field(const json_t *object, const char *key) {
    return span_of_json(json_object_get(object, key)).data;
}

static inline bool flag_field(const json_t *object, const char *key, bool otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

/* NO_TOKEN unless the value is an integer that an id can be. */
static inline int32_t id_of_json(const json_t *value) {
    json_int_t id = json_is_integer(value) ? json_integer_value(value) : NO_TOKEN;
    return id >= 0 && id < MAX_VOCABULARY_SIZE ? (int32_t)id : NO_TOKEN;
}

#endif
