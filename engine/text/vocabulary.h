/* The bytes of every token, and the way back from bytes to an id.
 *
 * A token has three forms. Its spelling is what the model file says. Its key is the pre-tokenized
 * text that it covers, and its piece is what it decodes to:
 *
 *     alphabet      spelling    key         piece
 *     bytes         Ġthe        " the"      " the"
 *     characters    ▁the        ▁the        " the"
 *     characters    <0x0A>      <0x0A>      "\n"
 */
#ifndef SLUICE_ENGINE_TEXT_VOCABULARY_H
#define SLUICE_ENGINE_TEXT_VOCABULARY_H

#include "engine/text/span.h"
#include "engine/text/tokenizer.h"

enum {
    MAX_VOCABULARY_SIZE = 1 << 22,
    MAX_SPELLING_BYTES = 4096,
};

enum alphabet {
    ALPHABET_BYTES,      /* GPT-2 and its heirs */
    ALPHABET_CHARACTERS, /* SentencePiece */
};

struct vocabulary_entry {
    uint32_t key_offset, piece_offset;
    uint16_t key_length, piece_length;
    bool is_special, is_byte;
};

/* Set the first two fields and zero the rest, then call vocabulary_reserve(). */
struct vocabulary {
    enum alphabet alphabet;
    bool byte_fallback;
    struct vocabulary_entry *entries; /* [size] */
    int size;
    size_t capacity;
    struct buffer bytes;
    uint32_t *slots; /* [slot_mask + 1]: high bits of a key's hash above its id + 1; 0 if free */
    size_t slot_mask;
};

/* Makes room for this many calls of vocabulary_add(). */
bool vocabulary_reserve(struct vocabulary *vocabulary, size_t n_spellings, struct error *error);

/* Of two tokens spelled alike, the first added is the one found. */
bool vocabulary_add(struct vocabulary *vocabulary, int64_t id, struct span spelling,
                    struct error *error);

/* Sets what an id decodes to, whether or not it has a key. */
bool vocabulary_set_piece(struct vocabulary *vocabulary, int64_t id, struct span piece,
                          struct error *error);

/* Writes the key of a spelling to key[spelling.length] and returns its length, or 0 for a spelling
 * outside the alphabet. */
size_t vocabulary_make_key(const struct vocabulary *vocabulary, struct span spelling, char *key);

/* NO_TOKEN if there is none. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span key);
int32_t vocabulary_find_spelling(const struct vocabulary *vocabulary, struct span spelling);

void vocabulary_free(struct vocabulary *vocabulary);

static inline struct span vocabulary_key(const struct vocabulary *vocabulary, int32_t id) {
    const struct vocabulary_entry *entry = &vocabulary->entries[id];
    return (struct span){vocabulary->bytes.data + entry->key_offset, entry->key_length};
}

static inline struct span vocabulary_piece(const struct vocabulary *vocabulary, int32_t id) {
    const struct vocabulary_entry *entry = &vocabulary->entries[id];
    return (struct span){vocabulary->bytes.data + entry->piece_offset, entry->piece_length};
}

static inline bool vocabulary_has(const struct vocabulary *vocabulary, int64_t id) {
    return id >= 0 && id < vocabulary->size;
}

#endif
