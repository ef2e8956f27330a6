/* Byte-pair encoding of one word after another, in O(n log n) time. */
#ifndef SLUICE_ENGINE_TEXT_BPE_H
#define SLUICE_ENGINE_TEXT_BPE_H

#include "engine/text/merges.h"

/* A loader fills the first five fields, then bpe_prepare() the rest. */
struct bpe {
    struct vocabulary vocabulary;
    struct merges merges;
    bool ignore_merges; /* a word that is a token is taken whole */
    int32_t unknown;    /* stands for what has no token; with NO_TOKEN that is dropped */
    bool fuse_unknown;
    int32_t byte_tokens[256];
    bool cuts_words;
};

void bpe_prepare(struct bpe *bpe);
void bpe_free(struct bpe *bpe);

/* One thread's working memory. It remembers words, so `tokens` may only grow while it is open. */
struct bpe_encoder;

struct bpe_encoder *bpe_encoder_open(const struct bpe *bpe, size_t expected_bytes,
                                     struct token_list *tokens);

/* Appends the tokens of a word of valid UTF-8, under 2 GiB. None is special but the unknown one. */
void bpe_encoder_add_word(struct bpe_encoder *encoder, struct span word);
void bpe_encoder_close(struct bpe_encoder *encoder);

#endif
