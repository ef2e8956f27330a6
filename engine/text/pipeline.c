/* What both loaders know about added tokens. */
#include "engine/text/pipeline.h"

#include <ctype.h>

#include "engine/text/utf8.h"

static bool is_enclosed(struct span text, const char *opening, const char *closing) {
    if (!span_starts_with(text, span_of_string(opening)) ||
        !span_ends_with(text, span_of_string(closing))) {
        return false;
    }
    /* A vocabulary trained on code may hold operators such as <|> and <||>. */
    for (size_t i = 0; i < text.length; i++) {
        if (isalnum((uint8_t)text.data[i])) {
            return true;
        }
    }
    return false;
}

bool pipeline_is_marker(struct span text) {
    return text.length && text.data[0] == '<' &&
           (is_enclosed(text, "<|", "|>") || is_enclosed(text, "<｜", "｜>"));
}

/* Such a token is looked for as the normalizer would write it, and so covers any space in front. */
static bool add_normalized(struct tokenizer *tokenizer, struct span text, struct added_token token,
                           struct error *error) {
    struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    struct normalizer_scratch scratch = {0};
    struct span normalized =
        normalizer_apply(&tokenizer->normalizer, (struct marked_text){.text = text}, &scratch).text;
    token.n_prepended = span_ends_with(normalized, text) ? normalized.length - text.length : 0;
    added_tokens_insert(&tokenizer->normalized_added, normalized, token);

    bool ok = true;
    if (!token.is_special && vocabulary->alphabet == ALPHABET_CHARACTERS) {
        struct buffer piece = {0};
        span_append_replacing(&piece, normalized, SPACE_MARK, " ");
        ok = vocabulary_set_piece(vocabulary, token.id, span_of_buffer(&piece), error);
        buffer_free(&piece);
    }
    normalizer_scratch_free(&scratch);
    return ok;
}

bool pipeline_add_token(struct tokenizer *tokenizer, struct span text, struct added_token token,
                        bool is_normalized, struct error *error) {
    struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    if (utf8_valid_length(text.data, text.length) != text.length) {
        return error_set(error, "added token %d is not valid UTF-8", token.id);
    }
    if (!vocabulary_set_piece(vocabulary, token.id, text, error)) {
        return false;
    }
    token.is_special |=
        token.id == tokenizer->bos || token.id == tokenizer->eos || pipeline_is_marker(text);
    vocabulary->entries[token.id].is_special = token.is_special;
    added_tokens_insert(&tokenizer->added_by_name, text, token);
    if (is_normalized) {
        return add_normalized(tokenizer, text, token, error);
    }
    added_tokens_insert(&tokenizer->raw_added, text, token);
    return true;
}

static bool make_special(struct tokenizer *tokenizer, int32_t id, struct error *error) {
    const struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    if (id == NO_TOKEN) {
        return true;
    }
    /* One character stays ordinary, since users' text could be written in no other way. */
    struct span piece = vocabulary_piece(vocabulary, id);
    if (vocabulary->entries[id].is_special || piece.length <= utf8_width(piece.data[0]) ||
        utf8_valid_length(piece.data, piece.length) != piece.length) {
        return true;
    }
    struct buffer text = {0}; /* the piece moves when the vocabulary grows */
    buffer_append(&text, piece.data, piece.length);
    bool ok = pipeline_add_token(tokenizer, span_of_buffer(&text), (struct added_token){.id = id},
                                 false, error);
    buffer_free(&text);
    return ok;
}

bool pipeline_add_bos_and_eos(struct tokenizer *tokenizer, struct error *error) {
    /* Files say "none" with an id outside the vocabulary, or keep one from a larger model. */
    const struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    tokenizer->bos = vocabulary_has(vocabulary, tokenizer->bos) ? tokenizer->bos : NO_TOKEN;
    tokenizer->eos = vocabulary_has(vocabulary, tokenizer->eos) ? tokenizer->eos : NO_TOKEN;
    return make_special(tokenizer, tokenizer->bos, error) &&
           make_special(tokenizer, tokenizer->eos, error);
}

void pipeline_name_token(struct tokenizer *tokenizer, const char *name, int32_t id) {
    const struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    if (vocabulary_has(vocabulary, id) && !json_object_get(tokenizer->named_tokens, name)) {
        struct span piece = vocabulary_piece(vocabulary, id);
        json_object_set_new(tokenizer->named_tokens, name, json_stringn(piece.data, piece.length));
    }
}

void pipeline_frame(struct tokenizer *tokenizer, bool adds_bos, bool adds_eos) {
    if (adds_bos && tokenizer->bos != NO_TOKEN) {
        token_list_push(&tokenizer->prefix, tokenizer->bos);
    }
    if (adds_eos && tokenizer->eos != NO_TOKEN) {
        token_list_push(&tokenizer->suffix, tokenizer->eos);
    }
}
