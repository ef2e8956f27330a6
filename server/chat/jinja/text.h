/* Valid UTF-8 that remembers, byte by byte, whether it is literal: text of the request, which must
 * never become a special token.
 *
 * A text is an immutable view, {0} when empty. Slices share bytes, and so does a text with its
 * extension where there is room, which makes repeated appending or prepending linear. */
#ifndef SLUICE_SERVER_CHAT_JINJA_TEXT_H
#define SLUICE_SERVER_CHAT_JINJA_TEXT_H

#include <string.h>

#include "server/chat/jinja/run.h"

#define TEXT_NOT_FOUND SIZE_MAX

struct text {
    const char *bytes;
    struct text_store *store; /* NULL if the bytes outlive the run */
    uint32_t length;
    bool is_literal; /* of all bytes, where there is no store to ask */
};

/* For "%.*s" in an error. */
#define TEXT_QUOTE(text) (int)(text).length, (text).length ? (text).bytes : ""

/* Both are views of bytes that outlive the run. */
struct text text_borrow(struct run *run, const char *bytes, size_t length, bool is_literal);

static inline struct text text_constant(const char *string) {
    return (struct text){.bytes = string, .length = (uint32_t)strlen(string)};
}

static inline struct text text_slice(struct text text, size_t start, size_t end) {
    if (start >= end) {
        return (struct text){0};
    }
    text.bytes += start;
    text.length = (uint32_t)(end - start);
    return text;
}

static inline struct text text_from(struct text text, size_t start) {
    return text_slice(text, start, text.length);
}

static inline bool text_equal(struct text a, struct text b) {
    return a.length == b.length && (!a.length || memcmp(a.bytes, b.bytes, a.length) == 0);
}

static inline bool text_is(struct text text, const char *string) {
    return text_equal(text, text_constant(string));
}

static inline bool text_has_at(struct text text, size_t offset, struct text part) {
    return offset + part.length <= text.length &&
           text_equal(text_slice(text, offset, offset + part.length), part);
}

/* The byte at an offset, or NUL past the end. */
static inline char text_byte(struct text text, size_t offset) {
    return (char)(offset < text.length ? text.bytes[offset] : '\0');
}

/* Whether a byte is one of `set`, which NUL never is. */
static inline bool text_byte_in(struct text text, size_t offset, const char *set) {
    return text_byte(text, offset) && strchr(set, text_byte(text, offset));
}

void text_append(struct run *run, struct text *text, struct text tail);
void text_append_bytes(struct run *run, struct text *text, const char *bytes, size_t length,
                       bool is_literal);
void text_append_string(struct run *run, struct text *text, const char *string);
void text_append_character(struct run *run, struct text *text, int32_t character, bool is_literal);
void text_append_repeated(struct run *run, struct text *text, struct text part, int64_t count);

/* A copy that ends in NUL. */
char *text_to_string(struct run *run, struct text text);

bool text_is_literal_at(struct text text, size_t offset);

/* The end of the bytes that have the same origin as the one at `offset`. */
size_t text_span_end(struct text text, size_t offset);

/* Each returns a character and moves *offset over it. */
int32_t text_next(struct text text, size_t *offset);
int32_t text_previous(struct text text, size_t *offset);

size_t text_count_characters(struct run *run, struct text text);

/* The offset of a character, which may be the one past the last. */
size_t text_offset_of(struct run *run, struct text text, size_t character);

/* Byte offsets, or TEXT_NOT_FOUND. */
size_t text_find(struct run *run, struct text text, size_t start, struct text part);
size_t text_find_last(struct run *run, struct text text, struct text part);

#endif
