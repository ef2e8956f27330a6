#include "engine/text/vocabulary.h"

#include <ctype.h>
#include <stdlib.h>
#include <xxhash.h>

#include "kernels/alloc.h"

enum {
    SLOT_ID_MASK = 2 * MAX_VOCABULARY_SIZE - 1,
    MAX_VOCABULARY_BYTES = 1 << 28,
};

bool vocabulary_reserve(struct vocabulary *vocabulary, size_t n_spellings, struct error *error) {
    if (n_spellings == 0 || n_spellings > MAX_VOCABULARY_SIZE) {
        return error_set(error, "the vocabulary has %zu tokens, not 1 to %d", n_spellings,
                         MAX_VOCABULARY_SIZE);
    }
    size_t n_slots = 2;
    while (n_slots < 2 * n_spellings) {
        n_slots *= 2;
    }
    vocabulary->slots = alloc_zeroed(n_slots, sizeof *vocabulary->slots);
    vocabulary->slot_mask = n_slots - 1;
    vocabulary->entries =
        alloc_grow(NULL, &vocabulary->capacity, n_spellings, sizeof *vocabulary->entries);
    buffer_append_string(&vocabulary->bytes, "");
    return true;
}

/* GPT-2 spells a printable Latin-1 byte as itself and the 68 others, in order, from U+0100. */
static int byte_of_letter(int code) {
    if (code < 0x100) {
        return (code > ' ' && code < 0x7F) || (code > 0xA0 && code != 0xAD) ? code : -1;
    }
    int index = code - 0x100;
    return index <= ' ' ? index : index < 67 ? index - 33 + 0x7F : index == 67 ? 0xAD : -1;
}

size_t vocabulary_make_key(const struct vocabulary *vocabulary, struct span spelling, char *key) {
    if (vocabulary->alphabet == ALPHABET_CHARACTERS) {
        memcpy(key, spelling.data, spelling.length);
        return spelling.length;
    }
    const uint8_t *at = (const uint8_t *)spelling.data, *end = at + spelling.length;
    size_t length = 0;
    while (at < end) {
        int code = *at++;
        if (code >= 0x80) {
            if (code < 0xC2 || code > 0xC5 || at == end || (*at & 0xC0) != 0x80) {
                return 0;
            }
            code = (code & 0x1F) << 6 | (*at++ & 0x3F);
        }
        int byte = byte_of_letter(code);
        if (byte < 0) {
            return 0;
        }
        key[length++] = (char)byte;
    }
    return length;
}

static int32_t id_in_slot(uint32_t slot) {
    return (int32_t)(slot & SLOT_ID_MASK) - 1;
}

/* The slot that holds the key, or the free one where it belongs. */
static uint32_t *find_slot(const struct vocabulary *vocabulary, struct span key, uint32_t *tag) {
    uint64_t hash = XXH3_64bits(key.data, key.length);
    *tag = (uint32_t)(hash >> 32) & ~(uint32_t)SLOT_ID_MASK;
    for (;; hash++) {
        uint32_t *slot = &vocabulary->slots[hash & vocabulary->slot_mask];
        if (!*slot || ((*slot ^ *tag) <= SLOT_ID_MASK &&
                       span_equals(vocabulary_key(vocabulary, id_in_slot(*slot)), key))) {
            return slot;
        }
    }
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span key) {
    uint32_t tag;
    return id_in_slot(*find_slot(vocabulary, key, &tag));
}

int32_t vocabulary_find_spelling(const struct vocabulary *vocabulary, struct span spelling) {
    char key[MAX_SPELLING_BYTES];
    size_t length =
        spelling.length <= sizeof key ? vocabulary_make_key(vocabulary, spelling, key) : 0;
    return length ? vocabulary_find(vocabulary, (struct span){key, length}) : NO_TOKEN;
}

/* Checks a token against the limits and grows the vocabulary to hold it. */
static struct vocabulary_entry *admit(struct vocabulary *vocabulary, int64_t id, size_t length,
                                      struct error *error) {
    if (id < 0 || id >= MAX_VOCABULARY_SIZE) {
        error_set(error, "token id %lld is not from 0 to %d", (long long)id,
                  MAX_VOCABULARY_SIZE - 1);
        return NULL;
    }
    if (length > MAX_SPELLING_BYTES || vocabulary->bytes.length > MAX_VOCABULARY_BYTES) {
        error_set(error, "token %d is too long", (int)id);
        return NULL;
    }
    vocabulary->entries = alloc_grow(vocabulary->entries, &vocabulary->capacity, (size_t)id + 1,
                                     sizeof *vocabulary->entries);
    while (vocabulary->size <= id) {
        vocabulary->entries[vocabulary->size++] = (struct vocabulary_entry){0};
    }
    return &vocabulary->entries[id];
}

static void store_piece(struct vocabulary *vocabulary, struct vocabulary_entry *entry,
                        struct span piece, bool restore_spaces) {
    entry->piece_offset = (uint32_t)vocabulary->bytes.length;
    if (restore_spaces) {
        span_append_replacing(&vocabulary->bytes, piece, SPACE_MARK, " ");
    } else {
        buffer_append(&vocabulary->bytes, piece.data, piece.length);
    }
    entry->piece_length = (uint16_t)(vocabulary->bytes.length - entry->piece_offset);
}

static bool spells_byte(struct span spelling) {
    return spelling.length == 6 && span_starts_with(spelling, span_of_string("<0x")) &&
           isxdigit((uint8_t)spelling.data[3]) && isxdigit((uint8_t)spelling.data[4]) &&
           spelling.data[5] == '>';
}

bool vocabulary_add(struct vocabulary *vocabulary, int64_t id, struct span spelling,
                    struct error *error) {
    struct vocabulary_entry *entry = admit(vocabulary, id, spelling.length, error);
    if (!entry) {
        return false;
    }
    if (entry->piece_length) {
        return error_set(error, "two tokens have the id %d", (int)id);
    }
    char bytes[MAX_SPELLING_BYTES];
    struct span key = {bytes, vocabulary_make_key(vocabulary, spelling, bytes)};
    store_piece(vocabulary, entry, key.length ? key : spelling, false);
    if (!key.length) {
        return true;
    }
    entry->key_offset = entry->piece_offset;
    entry->key_length = entry->piece_length;
    uint32_t tag, *slot = find_slot(vocabulary, key, &tag);
    if (!*slot) {
        *slot = tag | (uint32_t)(id + 1);
    }
    if (vocabulary->alphabet == ALPHABET_CHARACTERS) {
        entry->is_byte = vocabulary->byte_fallback && spells_byte(key);
        if (entry->is_byte) {
            char byte = (char)strtol(spelling.data + 3, NULL, 16);
            store_piece(vocabulary, entry, (struct span){&byte, 1}, false);
        } else {
            store_piece(vocabulary, entry, key, true);
        }
    }
    return true;
}

bool vocabulary_set_piece(struct vocabulary *vocabulary, int64_t id, struct span piece,
                          struct error *error) {
    struct vocabulary_entry *entry = admit(vocabulary, id, piece.length, error);
    if (entry) {
        store_piece(vocabulary, entry, piece, false);
    }
    return entry;
}

void vocabulary_free(struct vocabulary *vocabulary) {
    free(vocabulary->entries);
    free(vocabulary->slots);
    buffer_free(&vocabulary->bytes);
}
