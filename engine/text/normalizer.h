/* The rewriting that text goes through before it is cut into words. */
#ifndef SLUICE_ENGINE_TEXT_NORMALIZER_H
#define SLUICE_ENGINE_TEXT_NORMALIZER_H

#include "engine/text/span.h"

enum {
    MAX_NORMALIZER_STEPS = 4,
    MAX_NORMALIZER_STRING = 16,
};

enum normalizer_kind {
    NORMALIZE_NFC,
    NORMALIZE_PREPEND, /* `to` goes before any text that is not empty */
    NORMALIZE_REPLACE, /* each `from` becomes `to` */
};

struct normalizer_step {
    enum normalizer_kind kind;
    char from[MAX_NORMALIZER_STRING], to[MAX_NORMALIZER_STRING];
};

/* Starts as {0}, which changes nothing, and owns no memory. */
struct normalizer {
    struct normalizer_step steps[MAX_NORMALIZER_STEPS];
    int n_steps;
};

/* Valid UTF-8 that knows which of its bytes are users' text. */
struct marked_text {
    struct span text;
    const char *literal; /* [text.length], each 0 or 1; NULL for all 0 */
};

/* Where results live. Starts as {0} and serves any number of calls. */
struct normalizer_scratch {
    struct marked_buffer {
        struct buffer text, literal;
    } sides[2];
};

/* `from` is "" unless replacing, and `to` is "" for NFC. */
bool normalizer_add(struct normalizer *normalizer, enum normalizer_kind kind, const char *from,
                    const char *to, struct error *error);

/* The result is valid until the scratch is next used. What is made from literal text is literal. */
struct marked_text normalizer_apply(const struct normalizer *normalizer, struct marked_text input,
                                    struct normalizer_scratch *scratch);
void normalizer_scratch_free(struct normalizer_scratch *scratch);

/* The most bytes of input that one byte of the result can stand for, deleted text aside. */
size_t normalizer_max_shrink(const struct normalizer *normalizer);

bool normalizer_prepends_space(const struct normalizer *normalizer);

static inline struct marked_text marked_text_slice(struct marked_text whole, size_t start,
                                                   size_t end) {
    return (struct marked_text){span_slice(whole.text, start, end),
                                whole.literal ? whole.literal + start : NULL};
}

static inline bool marked_text_has_literal(struct marked_text whole, size_t start, size_t end) {
    return whole.literal && memchr(whole.literal + start, 1, end - start);
}

#endif
