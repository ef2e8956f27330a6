#include "engine/text/tokenizer.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/text/pipeline.h"
#include "engine/text/utf8.h"
#include "kernels/alloc.h"

enum {
    MAX_TEXT_BYTES = 1 << 28, /* at four bytes a character, a word still has 32-bit positions */
    MAX_CHARACTER_BYTES = 4,
};

static size_t max_bytes_per_token(const struct tokenizer *tokenizer) {
    const struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    size_t longest = MAX_CHARACTER_BYTES;
    for (int id = 0; id < vocabulary->size; id++) {
        const struct vocabulary_entry *entry = &vocabulary->entries[id];
        longest = entry->key_length > longest ? entry->key_length : longest;
        longest = entry->piece_length > longest ? entry->piece_length : longest;
    }
    return longest * normalizer_max_shrink(&tokenizer->normalizer);
}

/* Names quoted from a damaged file may hold anything, and an error is one line of text. */
static void make_printable(struct error *error) {
    char *message = error->message;
    size_t length = strlen(message);
    for (size_t at = 0; (at += utf8_valid_length(message + at, length - at)) < length;) {
        message[at] = '?';
    }
    for (size_t at = 0; at < length; at++) {
        if ((uint8_t)message[at] < ' ') {
            message[at] = '?';
        }
    }
}

struct tokenizer *tokenizer_open(const struct checkpoint *checkpoint, struct error *error) {
    struct tokenizer *tokenizer = alloc_zeroed(1, sizeof *tokenizer);
    tokenizer->bos = tokenizer->eos = tokenizer->bpe.unknown = NO_TOKEN;
    tokenizer->named_tokens = json_object();
    if (checkpoint_is_gguf(checkpoint)
            ? !pipeline_load_gguf(tokenizer, checkpoint_metadata(checkpoint), error)
            : !pipeline_load_json(tokenizer, checkpoint, error)) {
        make_printable(error);
        tokenizer_close(tokenizer);
        return NULL;
    }
    pipeline_name_token(tokenizer, "bos_token", tokenizer->bos);
    pipeline_name_token(tokenizer, "eos_token", tokenizer->eos);
    bpe_prepare(&tokenizer->bpe);
    tokenizer->max_bytes_per_token = max_bytes_per_token(tokenizer);
    return tokenizer;
}

void tokenizer_close(struct tokenizer *tokenizer) {
    if (!tokenizer) {
        return;
    }
    added_tokens_free(&tokenizer->raw_added);
    added_tokens_free(&tokenizer->normalized_added);
    added_tokens_free(&tokenizer->added_by_name);
    pretokenizer_free(&tokenizer->pretokenizer);
    bpe_free(&tokenizer->bpe);
    token_list_free(&tokenizer->prefix);
    token_list_free(&tokenizer->suffix);
    json_decref(tokenizer->named_tokens);
    free(tokenizer);
}

/* The state of one call. */
struct encoding {
    const struct tokenizer *tokenizer;
    struct token_list *tokens;
    struct normalizer_scratch scratch;
    struct word_splitter splitter;
    struct error *error;
};

typedef bool encode_stage(struct encoding *encoding, struct marked_text input, bool is_first);

/* Emits the added tokens in a text, and hands what lies between them to the next stage. */
static bool encode_around(struct encoding *encoding, const struct added_tokens *added,
                          struct marked_text input, bool is_first, encode_stage *next) {
    struct added_match match = {0};
    for (;;) {
        size_t start = match.end;
        bool found = added_tokens_next(added, input, &match);
        size_t end = found ? match.start : input.text.length;
        if (start < end &&
            !next(encoding, marked_text_slice(input, start, end), is_first && start == 0)) {
            return false;
        }
        if (!found) {
            return true;
        }
        token_list_push(encoding->tokens, match.id);
    }
}

static void encode_word(void *encoder, struct span word) {
    bpe_encoder_add_word(encoder, word);
}

static bool encode_words(struct encoding *encoding, struct marked_text input, bool is_first) {
    return word_splitter_run(&encoding->splitter, input.text, is_first, encoding->error);
}

static bool encode_normalized(struct encoding *encoding, struct marked_text input, bool is_first) {
    const struct tokenizer *tokenizer = encoding->tokenizer;
    if (!tokenizer->normalized_added.n_nodes) {
        input.literal = NULL; /* nothing further on reads it */
    }
    input = normalizer_apply(&tokenizer->normalizer, input, &encoding->scratch);
    return encode_around(encoding, &tokenizer->normalized_added, input, is_first, encode_words);
}

static char *mark_literal(const struct encode_input *input) {
    char *literal = input->n_literal ? alloc_zeroed(input->length, 1) : NULL;
    for (size_t i = 0; i < input->n_literal; i++) {
        struct byte_range range = input->literal[i];
        assert(range.start <= range.end && range.end <= input->length);
        memset(literal + range.start, 1, range.end - range.start);
    }
    return literal;
}

static bool encode_text(const struct tokenizer *tokenizer, const struct encode_input *input,
                        struct token_list *tokens, struct error *error) {
    char *literal = mark_literal(input);
    struct bpe_encoder *encoder = bpe_encoder_open(&tokenizer->bpe, input->length, tokens);
    struct encoding encoding = {
        .tokenizer = tokenizer,
        .tokens = tokens,
        .splitter = {.pretokenizer = &tokenizer->pretokenizer,
                     .on_word = encode_word,
                     .context = encoder},
        .error = error,
    };
    struct marked_text text = {{input->text, input->length}, literal};
    bool ok = encode_around(&encoding, &tokenizer->raw_added, text, true, encode_normalized);
    word_splitter_free(&encoding.splitter);
    normalizer_scratch_free(&encoding.scratch);
    bpe_encoder_close(encoder);
    free(literal);
    return ok;
}

static void push_all(struct token_list *tokens, const struct token_list *more) {
    for (size_t i = 0; i < more->count; i++) {
        token_list_push(tokens, more->ids[i]);
    }
}

/* Removes the prefix at `first` if the text after it began with the same token. */
static void drop_doubled_prefix(struct token_list *tokens, size_t first, size_t n_prefix) {
    size_t n_text = tokens->count - first - n_prefix;
    if (n_prefix && n_text && tokens->ids[first + n_prefix] == tokens->ids[first]) {
        memmove(tokens->ids + first, tokens->ids + first + n_prefix, n_text * sizeof *tokens->ids);
        tokens->count -= n_prefix;
    }
}

bool tokenizer_encode(const struct tokenizer *tokenizer, const struct encode_input *input,
                      struct token_list *tokens, struct error *error) {
    if (input->length > MAX_TEXT_BYTES) {
        return error_set(error, "the text is longer than %d bytes", MAX_TEXT_BYTES);
    }
    size_t n_valid = utf8_valid_length(input->text, input->length);
    if (n_valid != input->length) {
        return error_set(error, "the text is not valid UTF-8 at byte %zu", n_valid);
    }
    size_t first = tokens->count;
    if (input->add_special) {
        push_all(tokens, &tokenizer->prefix);
    }
    if (!encode_text(tokenizer, input, tokens, error)) {
        tokens->count = first;
        return false;
    }
    if (input->add_special) {
        drop_doubled_prefix(tokens, first, tokenizer->prefix.count);
        push_all(tokens, &tokenizer->suffix);
    }
    return true;
}

size_t tokenizer_min_tokens(const struct tokenizer *tokenizer, size_t length) {
    return length / tokenizer->max_bytes_per_token;
}

const char *tokenizer_piece(const struct tokenizer *tokenizer, int32_t token, size_t *length) {
    const struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    struct span piece = vocabulary_has(vocabulary, token) ? vocabulary_piece(vocabulary, token)
                                                          : span_of_string("");
    *length = piece.length;
    return piece.data;
}

void tokenizer_decode(const struct tokenizer *tokenizer, const int32_t *tokens, size_t n_tokens,
                      struct buffer *text) {
    /* The ByteLevel decoder keeps such a space. */
    bool has_prefix = tokenizer->bpe.vocabulary.alphabet == ALPHABET_CHARACTERS &&
                      (normalizer_prepends_space(&tokenizer->normalizer) ||
                       pretokenizer_prepends_space(&tokenizer->pretokenizer));
    buffer_append_string(text, "");
    for (size_t i = 0; i < n_tokens; i++) {
        size_t length;
        const char *piece = tokenizer_piece(tokenizer, tokens[i], &length);
        size_t skip = i == 0 && has_prefix && length && piece[0] == ' ';
        buffer_append(text, piece + skip, length - skip);
    }
}

int tokenizer_size(const struct tokenizer *tokenizer) {
    return tokenizer->bpe.vocabulary.size;
}

bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t token) {
    const struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    return vocabulary_has(vocabulary, token) && vocabulary->entries[token].is_special;
}

int32_t tokenizer_find_added(const struct tokenizer *tokenizer, const char *text) {
    return added_tokens_find(&tokenizer->added_by_name, span_of_string(text));
}

const json_t *tokenizer_named_tokens(const struct tokenizer *tokenizer) {
    return tokenizer->named_tokens;
}

int32_t tokenizer_bos(const struct tokenizer *tokenizer) {
    return tokenizer->bos;
}

int32_t tokenizer_eos(const struct tokenizer *tokenizer) {
    return tokenizer->eos;
}
