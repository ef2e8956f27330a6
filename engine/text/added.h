/* Added tokens: those that are found by their text before the rest is cut into words. */
#ifndef SLUICE_ENGINE_TEXT_ADDED_H
#define SLUICE_ENGINE_TEXT_ADDED_H

#include "engine/text/normalizer.h"
#include "engine/text/tokenizer.h"

struct added_token {
    int32_t id;
    bool is_special;
    bool single_word;    /* only where no word character touches it */
    bool lstrip, rstrip; /* takes in the white space on that side */
    size_t n_prepended;  /* leading bytes of its text that the normalizer put there */
};

struct added_node;

/* A trie. Starts as {0}. */
struct added_tokens {
    uint32_t roots[256];
    struct added_node *nodes;
    size_t n_nodes, capacity;
};

/* Of two tokens with the same text the first stays. One with no text is ignored. */
void added_tokens_insert(struct added_tokens *added, struct span text, struct added_token token);

/* NO_TOKEN if there is none. */
int32_t added_tokens_find(const struct added_tokens *added, struct span text);
void added_tokens_free(struct added_tokens *added);

/* A walk through one text. Starts as {0}. */
struct added_match {
    int32_t id;
    size_t start, end; /* with the white space taken in */
    size_t resume;
};

/* Moves to the leftmost and then longest match, passing over special tokens that overlap literal
 * text. Returns false if there is none. */
bool added_tokens_next(const struct added_tokens *added, struct marked_text input,
                       struct added_match *match);

#endif
