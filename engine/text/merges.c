#include "engine/text/merges.h"

#include <stdlib.h>

#include "engine/text/utf8.h"
#include "kernels/alloc.h"

enum {
    MAX_MERGES = 1 << 23,
    PREFETCH_DISTANCE = 16,
};

static bool joins_byte_token(const struct vocabulary *vocabulary, struct merge merge) {
    return vocabulary->entries[merge.left].is_byte || vocabulary->entries[merge.right].is_byte;
}

/* `seam` points into the result's key, at the first byte of its right half. */
static bool append(struct merges *merges, const struct vocabulary *vocabulary, struct merge merge,
                   const char *seam, struct error *error) {
    if (vocabulary->entries[merge.result].is_special) {
        return true;
    }
    if (merges->count == MAX_MERGES) {
        return error_set(error, "more than %d merges", MAX_MERGES);
    }
    merges->list = alloc_grow(merges->list, &merges->capacity, merges->count + 1, sizeof merge);
    merges->list[merges->count++] = merge;
    merges->joined[(uint8_t)seam[-1]][(uint8_t)seam[0] / 8] |= (uint8_t)(1 << (uint8_t)seam[0] % 8);
    merges->joins_byte_tokens |= joins_byte_token(vocabulary, merge);
    return true;
}

/* Fills in the tokens on either side of the cut, and returns whether both exist. */
static bool find_halves(const struct vocabulary *vocabulary, struct span key, size_t cut,
                        struct merge *merge) {
    merge->left = vocabulary_find(vocabulary, span_slice(key, 0, cut));
    merge->right = merge->left == NO_TOKEN
                       ? NO_TOKEN
                       : vocabulary_find(vocabulary, span_slice(key, cut, key.length));
    return merge->right != NO_TOKEN;
}

bool merges_add(struct merges *merges, const struct vocabulary *vocabulary, struct span left,
                struct span right, struct error *error) {
    struct merge merge = {.rank = (uint32_t)++merges->n_added};
    char bytes[MAX_SPELLING_BYTES];
    if (!left.length || !right.length || left.length + right.length > sizeof bytes) {
        return error_set(error, "merge %zu is not a pair of tokens", merges->n_added);
    }
    size_t cut = vocabulary_make_key(vocabulary, left, bytes);
    struct span key = {bytes, cut + vocabulary_make_key(vocabulary, right, bytes + cut)};
    if (cut == 0 || cut == key.length) {
        return true; /* outside the alphabet, so no text leads here */
    }
    merge.result = vocabulary_find(vocabulary, key);
    if (merge.result == NO_TOKEN || !find_halves(vocabulary, key, cut, &merge)) {
        return merges->skips_unknown ||
               error_set(error, "merge %zu names a token that is not in the vocabulary",
                         merges->n_added);
    }
    return append(merges, vocabulary, merge, bytes + cut, error);
}

bool merges_add_line(struct merges *merges, const struct vocabulary *vocabulary, struct span line,
                     struct error *error) {
    const char *space = memchr(line.data, ' ', line.length);
    size_t cut = space ? (size_t)(space - line.data) : line.length;
    return merges_add(merges, vocabulary, span_slice(line, 0, cut),
                      span_slice(line, space ? cut + 1 : cut, line.length), error);
}

static int compare_scores(const void *left, const void *right) {
    const struct scored_token *a = left, *b = right;
    return (a->score < b->score) - (a->score > b->score);
}

bool merges_derive(struct merges *merges, const struct vocabulary *vocabulary,
                   struct scored_token *results, size_t n_results, struct error *error) {
    qsort(results, n_results, sizeof *results, compare_scores);
    struct merge merge = {0};
    for (size_t i = 0; i < n_results; i++) {
        merge.rank += i == 0 || results[i].score != results[i - 1].score;
        merge.result = results[i].id;
        struct span key = vocabulary_key(vocabulary, merge.result);
        for (size_t cut = 1; cut < key.length; cut++) {
            if (!utf8_is_continuation(key.data[cut]) && find_halves(vocabulary, key, cut, &merge) &&
                !joins_byte_token(vocabulary, merge) &&
                !append(merges, vocabulary, merge, key.data + cut, error)) {
                return false;
            }
        }
    }
    return true;
}

/* Of a pair listed twice the later entry stays, as in `tokenizers`. */
void merges_index(struct merges *merges) {
    merges->n_slots = merges->count * 3 / 2 + 1;
    merges->slots = alloc_zeroed(merges->n_slots, sizeof *merges->slots);
    merges->filter = alloc_zeroed(merges->n_slots, 1);
    for (size_t i = 0; i < merges->count; i++) {
        if (i + PREFETCH_DISTANCE < merges->count) {
            struct merge later = merges->list[i + PREFETCH_DISTANCE];
            __builtin_prefetch(&merges->slots[merges_hash(merges, later.left, later.right) / 8]);
        }
        struct merge merge = merges->list[i];
        size_t hash = merges_hash(merges, merge.left, merge.right);
        *merges_probe(merges, hash, merge.left, merge.right) = merge;
        merges->filter[hash / 8] |= (uint8_t)(1 << hash % 8);
    }
    free(merges->list);
    merges->list = NULL;
}

void merges_free(struct merges *merges) {
    free(merges->list);
    free(merges->filter);
    free(merges->slots);
}
