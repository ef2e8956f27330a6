/* Which two tokens merge into which, and how early. The table is built once the vocabulary is whole
 * and its special tokens are marked: no merge ever makes one of those. */
#ifndef SLUICE_ENGINE_TEXT_MERGES_H
#define SLUICE_ENGINE_TEXT_MERGES_H

#include "engine/text/vocabulary.h"

struct merge {
    int32_t left, right, result;
    uint32_t rank; /* from 1, and the lowest merges first; 0 in a free slot */
};

/* Starts as {0}. Add or derive the merges, then index them. */
struct merges {
    struct merge *list; /* [count], until indexed */
    size_t count, capacity, n_added;
    bool skips_unknown;  /* a merge of or into no token is left out, and is no error */
    struct merge *slots; /* [n_slots] */
    size_t n_slots;
    /* [n_slots]: a one-hash Bloom filter. Most pairs do not merge, and it fits a cache. */
    uint8_t *filter;
    /* A bit for each two bytes that meet where some merge joins its halves. */
    uint8_t joined[256][32];
    bool joins_byte_tokens;
};

/* Adds the merge of two spellings, to rank after all added before. */
bool merges_add(struct merges *merges, const struct vocabulary *vocabulary, struct span left,
                struct span right, struct error *error);

/* The same for the form "left right". */
bool merges_add_line(struct merges *merges, const struct vocabulary *vocabulary, struct span line,
                     struct error *error);

struct scored_token {
    int32_t id;
    float score;
};

/* SentencePiece lists no merges: any two tokens that spell one of `results` merge, the highest
 * score first. Sorts `results`. */
bool merges_derive(struct merges *merges, const struct vocabulary *vocabulary,
                   struct scored_token *results, size_t n_results, struct error *error);

void merges_index(struct merges *merges);
void merges_free(struct merges *merges);

/* The pair's first slot, times 8, plus its bit in that slot's byte of the filter. */
static inline size_t merges_hash(const struct merges *merges, int32_t left, int32_t right) {
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * 0x9E3779B97F4A7C15U;
    return (size_t)((hash >> 32) * (merges->n_slots * 8) >> 32);
}

/* The slot that holds the pair, or the free one where it belongs. */
static inline struct merge *merges_probe(const struct merges *merges, size_t hash, int32_t left,
                                         int32_t right) {
    for (size_t index = hash / 8;; index = index + 1 == merges->n_slots ? 0 : index + 1) {
        struct merge *slot = &merges->slots[index];
        if (!slot->rank || (slot->left == left && slot->right == right)) {
            return slot;
        }
    }
}

/* NULL if the two do not merge. */
static inline const struct merge *merges_find(const struct merges *merges, int32_t left,
                                              int32_t right) {
    size_t hash = merges_hash(merges, left, right);
    if (!(merges->filter[hash / 8] >> hash % 8 & 1)) {
        return NULL;
    }
    const struct merge *slot = merges_probe(merges, hash, left, right);
    return slot->rank ? slot : NULL;
}

static inline bool merges_may_join(const struct merges *merges, char before, char after) {
    return merges->joined[(uint8_t)before][(uint8_t)after / 8] >> (uint8_t)after % 8 & 1;
}

#endif
