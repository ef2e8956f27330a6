/* Text to token ids and back. A tokenizer never changes once open, so threads may share it. */
#ifndef SLUICE_ENGINE_TEXT_TOKENIZER_H
#define SLUICE_ENGINE_TEXT_TOKENIZER_H

#include "engine/base/buffer.h"
#include "engine/loader/checkpoint.h"

enum {
    NO_TOKEN = -1,
};

struct tokenizer;

/* Keeps no reference to the checkpoint. */
struct tokenizer *tokenizer_open(const struct checkpoint *checkpoint, struct error *error);
void tokenizer_close(struct tokenizer *tokenizer);

struct byte_range {
    size_t start, end;
};

struct encode_input {
    const char *text; /* UTF-8; NUL is an ordinary character */
    size_t length;
    /* Ascending, disjoint ranges that hold users' text. No special token may overlap one; apart
     * from that they change nothing, so merges cross their edges, and added tokens that are not
     * special, such as Qwen's <think>, are found in them as anywhere else. */
    const struct byte_range *literal;
    size_t n_literal;
    /* Frame the text as the model expects of a raw prompt, usually with a BOS token, which is not
     * added to text that already starts with one. */
    bool add_special;
};

/* Appends to `tokens`, in time near-linear in the length. Fails on invalid UTF-8. */
bool tokenizer_encode(const struct tokenizer *tokenizer, const struct encode_input *input,
                      struct token_list *tokens, struct error *error);

/* No text of this many bytes encodes to fewer tokens: lets an over-long prompt be refused at once.
 * What the model's tokenizer discards, such as a character with no token, counts as if kept. */
size_t tokenizer_min_tokens(const struct tokenizer *tokenizer, size_t length);

/* The bytes of a token, which may be part of a character. Empty for an id that the tokenizer lacks,
 * as where a model's vocabulary is padded. */
const char *tokenizer_piece(const struct tokenizer *tokenizer, int32_t token, size_t *length);

/* Appends the bytes of a whole text, special tokens included, without the space that SentencePiece
 * puts in front. They may be invalid UTF-8. */
void tokenizer_decode(const struct tokenizer *tokenizer, const int32_t *tokens, size_t n_tokens,
                      struct buffer *text);

int tokenizer_size(const struct tokenizer *tokenizer);
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t token);

/* The added or special token spelled exactly so, or NO_TOKEN. */
int32_t tokenizer_find_added(const struct tokenizer *tokenizer, const char *text);

/* What a chat template may call bos_token, pad_token and so on: an object of strings. */
const json_t *tokenizer_named_tokens(const struct tokenizer *tokenizer);

/* NO_TOKEN where the model has none. */
int32_t tokenizer_bos(const struct tokenizer *tokenizer);
int32_t tokenizer_eos(const struct tokenizer *tokenizer);

#endif
