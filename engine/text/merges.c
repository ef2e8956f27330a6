#include "engine/text/merges.h"

#include <stdlib.h>

#include "engine/text/utf8.h"
#include "kernels/alloc.h"

enum {
    MAX_MERGES = 1 << 23,
};

bool merges_reserve(struct merges *merges, size_t count, struct error *error) {
    if (count > MAX_MERGES) {
        return error_set(error, "more than %d merges", MAX_MERGES);
    }
    merges->n_slots = 2 * count + 1;
    merges->slots = alloc_zeroed(merges->n_slots, sizeof *merges->slots);
    return true;
}

/* `seam` points into the result's key, at the first byte of its right half. */
static void insert(struct merges *merges, const struct vocabulary *vocabulary, struct merge merge,
                   const char *seam) {
    if (vocabulary->entries[merge.result].is_special) {
        return;
    }
    *merges_find(merges, merge.left, merge.right) = merge;
    merges->joined[(uint8_t)seam[-1]][(uint8_t)seam[0] / 8] |= (uint8_t)(1 << (uint8_t)seam[0] % 8);
    merges->joins_byte_tokens |=
        vocabulary->entries[merge.left].is_byte || vocabulary->entries[merge.right].is_byte;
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
    struct merge merge = {.rank = (uint32_t)++merges->count};
    char bytes[MAX_SPELLING_BYTES];
    if (!left.length || !right.length || left.length + right.length > sizeof bytes) {
        return error_set(error, "merge %zu is not a pair of tokens", merges->count);
    }
    size_t cut = vocabulary_make_key(vocabulary, left, bytes);
    struct span key = {bytes, cut + vocabulary_make_key(vocabulary, right, bytes + cut)};
    if (cut == 0 || cut == key.length) {
        return true; /* outside the alphabet, so no text leads here */
    }
    merge.result = vocabulary_find(vocabulary, key);
    if (merge.result == NO_TOKEN || !find_halves(vocabulary, key, cut, &merge)) {
        return error_set(error, "merge %zu names a token that is not in the vocabulary",
                         merges->count);
    }
    insert(merges, vocabulary, merge, bytes + cut);
    return true;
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
    struct merge *found = NULL, merge = {0};
    size_t n_found = 0, capacity = 0;
    for (size_t i = 0; i < n_results && n_found <= MAX_MERGES; i++) {
        merge.rank += i == 0 || results[i].score != results[i - 1].score;
        merge.result = results[i].id;
        struct span key = vocabulary_key(vocabulary, merge.result);
        for (size_t cut = 1; cut < key.length; cut++) {
            if (!utf8_is_continuation(key.data[cut]) && find_halves(vocabulary, key, cut, &merge) &&
                !vocabulary->entries[merge.left].is_byte &&
                !vocabulary->entries[merge.right].is_byte) {
                found = alloc_grow(found, &capacity, n_found + 1, sizeof *found);
                found[n_found++] = merge;
            }
        }
    }
    bool ok = merges_reserve(merges, n_found, error);
    for (size_t i = 0; ok && i < n_found; i++) {
        size_t cut = vocabulary->entries[found[i].left].key_length;
        insert(merges, vocabulary, found[i],
               vocabulary_key(vocabulary, found[i].result).data + cut);
    }
    free(found);
    return ok;
}

void merges_free(struct merges *merges) {
    free(merges->slots);
}
