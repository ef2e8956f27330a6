#include "engine/text/bpe.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "engine/text/utf8.h"
#include "kernels/alloc.h"

enum {
    NO_SYMBOL = -1,
    MAX_CACHED_WORDS = 1 << 14,
    BYTES_PER_CACHED_WORD = 8,
};

/* A token in the linked list that is the word so far. */
struct symbol {
    int32_t token, previous, next;
    uint32_t rank; /* of its merge with the next symbol; 0 for none */
    int32_t merged;
};

/* A word seen before, whose tokens are still in the output. */
struct cached_word {
    char bytes[22];
    uint8_t length, n_tokens;
    size_t first_token;
};

struct bpe_encoder {
    const struct bpe *bpe;
    struct token_list *tokens;
    struct symbol *symbols;
    size_t n_symbols, symbol_capacity;
    uint64_t *queue; /* a binary heap of rank << 32 | symbol, in which some entries are stale */
    size_t n_queued, queue_capacity;
    struct cached_word *cache; /* [cache_mask + 1] */
    size_t cache_mask;
};

static int32_t find_ordinary(const struct vocabulary *vocabulary, struct span key) {
    int32_t token = vocabulary_find(vocabulary, key);
    return token != NO_TOKEN && vocabulary->entries[token].is_special ? NO_TOKEN : token;
}

void bpe_prepare(struct bpe *bpe) {
    merges_index(&bpe->merges);
    const struct vocabulary *vocabulary = &bpe->vocabulary;
    bool has_every_byte = true;
    for (int byte = 0; byte < 256; byte++) {
        char key[8] = {(char)byte};
        size_t length = 1;
        if (vocabulary->alphabet == ALPHABET_CHARACTERS) {
            length = vocabulary->byte_fallback ? (size_t)snprintf(key, 8, "<0x%02X>", byte) : 0;
        }
        bpe->byte_tokens[byte] = find_ordinary(vocabulary, (struct span){key, length});
        has_every_byte &= bpe->byte_tokens[byte] != NO_TOKEN;
    }
    /* SentencePiece takes a whole text for one word. Cutting it where no merge could cross gives
     * the same tokens from short parts, which repeat. */
    bpe->cuts_words = vocabulary->alphabet == ALPHABET_CHARACTERS && has_every_byte &&
                      !bpe->merges.joins_byte_tokens && !bpe->ignore_merges;
}

void bpe_free(struct bpe *bpe) {
    vocabulary_free(&bpe->vocabulary);
    merges_free(&bpe->merges);
}

struct bpe_encoder *bpe_encoder_open(const struct bpe *bpe, size_t expected_bytes,
                                     struct token_list *tokens) {
    size_t n_cached = 1;
    while (n_cached < MAX_CACHED_WORDS && n_cached * BYTES_PER_CACHED_WORD < expected_bytes) {
        n_cached *= 2;
    }
    struct bpe_encoder encoder = {
        .bpe = bpe,
        .tokens = tokens,
        .cache = alloc_zeroed(n_cached, sizeof *encoder.cache),
        .cache_mask = n_cached - 1,
    };
    return alloc_copy(&encoder, 1, sizeof encoder);
}

void bpe_encoder_close(struct bpe_encoder *encoder) {
    free(encoder->symbols);
    free(encoder->queue);
    free(encoder->cache);
    free(encoder);
}

static void queue_push(struct bpe_encoder *encoder, uint64_t entry) {
    uint64_t *queue = encoder->queue;
    size_t at = encoder->n_queued++;
    for (; at && queue[(at - 1) / 2] > entry; at = (at - 1) / 2) {
        queue[at] = queue[(at - 1) / 2];
    }
    queue[at] = entry;
}

static uint64_t queue_pop(struct bpe_encoder *encoder) {
    uint64_t *queue = encoder->queue;
    size_t count = --encoder->n_queued, at = 0;
    uint64_t first = queue[0], last = queue[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += queue[child + 1] < queue[child];
        if (last <= queue[child]) {
            break;
        }
        queue[at] = queue[child];
    }
    queue[at] = last;
    return first;
}

static void add_symbol(struct bpe_encoder *encoder, int32_t token) {
    int32_t index = (int32_t)encoder->n_symbols++;
    encoder->symbols[index] =
        (struct symbol){.token = token, .previous = index - 1, .next = index + 1};
}

/* Adds a byte or a character, as the alphabet has it. Returns false if it has no tokens. */
static bool add_letter(struct bpe_encoder *encoder, struct span letter) {
    const struct bpe *bpe = encoder->bpe;
    if (bpe->vocabulary.alphabet == ALPHABET_CHARACTERS) {
        int32_t token = find_ordinary(&bpe->vocabulary, letter);
        if (token != NO_TOKEN) {
            add_symbol(encoder, token);
            return true;
        }
    }
    for (size_t i = 0; i < letter.length; i++) {
        int32_t token = bpe->byte_tokens[(uint8_t)letter.data[i]];
        if (token == NO_TOKEN) {
            encoder->n_symbols -= i;
            return false;
        }
        add_symbol(encoder, token);
    }
    return true;
}

static void spell_out(struct bpe_encoder *encoder, struct span word) {
    const struct bpe *bpe = encoder->bpe;
    encoder->n_symbols = 0;
    bool after_unknown = false;
    for (size_t at = 0, width; at < word.length; at += width) {
        width = bpe->vocabulary.alphabet == ALPHABET_BYTES ? 1 : utf8_width(word.data[at]);
        bool unknown = !add_letter(encoder, span_slice(word, at, at + width));
        if (unknown && bpe->unknown != NO_TOKEN && !(after_unknown && bpe->fuse_unknown)) {
            add_symbol(encoder, bpe->unknown);
        }
        after_unknown = unknown;
    }
}

/* Looks up the merge of a symbol with the next, and queues it. */
static void consider(struct bpe_encoder *encoder, int32_t index) {
    struct symbol *symbol = &encoder->symbols[index];
    symbol->rank = 0;
    if (symbol->next == NO_SYMBOL) {
        return;
    }
    const struct merge *merge =
        merges_find(&encoder->bpe->merges, symbol->token, encoder->symbols[symbol->next].token);
    if (merge) {
        symbol->rank = merge->rank;
        symbol->merged = merge->result;
        queue_push(encoder, (uint64_t)merge->rank << 32 | (uint32_t)index);
    }
}

static void merge_with_next(struct bpe_encoder *encoder, int32_t index) {
    struct symbol *symbol = &encoder->symbols[index], *absorbed = &encoder->symbols[symbol->next];
    symbol->token = symbol->merged;
    symbol->next = absorbed->next;
    absorbed->rank = 0;
    if (symbol->next != NO_SYMBOL) {
        encoder->symbols[symbol->next].previous = index;
    }
    if (symbol->previous != NO_SYMBOL) {
        consider(encoder, symbol->previous);
    }
    consider(encoder, index);
}

static void encode_by_merging(struct bpe_encoder *encoder, struct span word) {
    encoder->symbols = alloc_grow(encoder->symbols, &encoder->symbol_capacity, word.length,
                                  sizeof *encoder->symbols);
    /* Each merge takes one entry off the queue and puts at most two on. */
    encoder->queue = alloc_grow(encoder->queue, &encoder->queue_capacity, 2 * word.length,
                                sizeof *encoder->queue);
    spell_out(encoder, word);
    if (!encoder->n_symbols) {
        return;
    }
    encoder->symbols[encoder->n_symbols - 1].next = NO_SYMBOL;
    for (size_t i = 0; i < encoder->n_symbols; i++) {
        consider(encoder, (int32_t)i);
    }
    while (encoder->n_queued) {
        uint64_t entry = queue_pop(encoder);
        int32_t index = (int32_t)(entry & INT32_MAX);
        if (encoder->symbols[index].rank == entry >> 32) {
            merge_with_next(encoder, index);
        }
    }
    for (int32_t i = 0; i != NO_SYMBOL; i = encoder->symbols[i].next) {
        token_list_push(encoder->tokens, encoder->symbols[i].token);
    }
}

static void encode_new(struct bpe_encoder *encoder, struct span word) {
    const struct bpe *bpe = encoder->bpe;
    int32_t whole = bpe->ignore_merges ? find_ordinary(&bpe->vocabulary, word) : NO_TOKEN;
    if (whole != NO_TOKEN) {
        token_list_push(encoder->tokens, whole);
    } else {
        encode_by_merging(encoder, word);
    }
}

static void encode_cached(struct bpe_encoder *encoder, struct span word) {
    if (word.length > sizeof encoder->cache->bytes) {
        encode_new(encoder, word);
        return;
    }
    struct token_list *tokens = encoder->tokens;
    struct cached_word *cached =
        &encoder->cache[XXH3_64bits(word.data, word.length) & encoder->cache_mask];
    if (span_equals(word, (struct span){cached->bytes, cached->length})) {
        for (size_t i = 0; i < cached->n_tokens; i++) {
            token_list_push(tokens, tokens->ids[cached->first_token + i]);
        }
        return;
    }
    memcpy(cached->bytes, word.data, word.length);
    cached->length = (uint8_t)word.length;
    cached->first_token = tokens->count;
    encode_new(encoder, word);
    cached->n_tokens = (uint8_t)(tokens->count - cached->first_token);
}

void bpe_encoder_add_word(struct bpe_encoder *encoder, struct span word) {
    const struct bpe *bpe = encoder->bpe;
    size_t start = 0;
    for (size_t at = 1; bpe->cuts_words && at < word.length; at++) {
        if (!utf8_is_continuation(word.data[at]) &&
            !merges_may_join(&bpe->merges, word.data[at - 1], word.data[at])) {
            encode_cached(encoder, span_slice(word, start, at));
            start = at;
        }
    }
    encode_cached(encoder, span_slice(word, start, word.length));
}
