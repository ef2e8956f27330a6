/* Arbitrary bytes to valid UTF-8, a piece at a time.
 *
 * Each maximal invalid or cut sequence becomes one U+FFFD, as with Python's errors="replace". The
 * result does not depend on how the bytes were split. */
#ifndef SLUICE_ENGINE_TEXT_UTF8_H
#define SLUICE_ENGINE_TEXT_UTF8_H

#include "engine/base/buffer.h"

/* Starts as {0} and owns no memory. */
struct utf8_assembler {
    char pending[4]; /* the start of a character that may still be completed */
    size_t n_pending;
};

/* Appends the characters that these bytes complete. */
void utf8_assembler_feed(struct utf8_assembler *assembler, const char *bytes, size_t length,
                         struct buffer *text);

/* Ends the text: a cut character becomes U+FFFD. */
void utf8_assembler_flush(struct utf8_assembler *assembler, struct buffer *text);

/* Feed and flush in one call. */
void utf8_append_valid(struct buffer *text, const char *bytes, size_t length);

/* How many leading bytes are whole valid characters. */
size_t utf8_valid_length(const char *bytes, size_t length);

/* The bytes in the character that starts with `lead`, in text known to be valid. */
static inline size_t utf8_width(char lead) {
    uint8_t byte = (uint8_t)lead;
    return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

static inline bool utf8_is_continuation(char byte) {
    return ((uint8_t)byte & 0xC0) == 0x80;
}

/* The code point at `text`, which is known to be valid. */
static inline int32_t utf8_code_point(const char *text) {
    size_t width = utf8_width(text[0]);
    int32_t code = (uint8_t)text[0] & (width == 1 ? 0x7F : 0x7F >> width);
    for (size_t i = 1; i < width; i++) {
        code = code << 6 | (text[i] & 0x3F);
    }
    return code;
}

#endif
