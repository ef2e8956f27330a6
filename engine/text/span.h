/* Bytes that belong to someone else. */
#ifndef SLUICE_ENGINE_TEXT_SPAN_H
#define SLUICE_ENGINE_TEXT_SPAN_H

#include <string.h>

#include "engine/base/buffer.h"

/* U+2581, which SentencePiece writes for a space. */
#define SPACE_MARK "\xE2\x96\x81"

struct span {
    const char *data;
    size_t length;
};

static inline struct span span_of_string(const char *string) {
    return (struct span){string, strlen(string)};
}

static inline struct span span_of_buffer(const struct buffer *buffer) {
    return (struct span){buffer->data ? buffer->data : "", buffer->length};
}

static inline struct span span_slice(struct span span, size_t start, size_t end) {
    return (struct span){span.data + start, end - start};
}

static inline bool span_equals(struct span a, struct span b) {
    return a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
}

static inline bool span_starts_with(struct span span, struct span head) {
    return span.length >= head.length && span_equals(span_slice(span, 0, head.length), head);
}

static inline bool span_ends_with(struct span span, struct span tail) {
    return span.length >= tail.length &&
           span_equals(span_slice(span, span.length - tail.length, span.length), tail);
}

/* Where `part` first occurs at or after `start`, or span.length. */
static inline size_t span_find(struct span span, size_t start, struct span part) {
    const char *found = memmem(span.data + start, span.length - start, part.data, part.length);
    return found ? (size_t)(found - span.data) : span.length;
}

static inline void span_append_replacing(struct buffer *result, struct span span, const char *from,
                                         const char *to) {
    for (size_t at = 0, found; at <= span.length; at = found + strlen(from)) {
        found = span_find(span, at, span_of_string(from));
        buffer_append(result, span.data + at, found - at);
        buffer_append_string(result, found < span.length ? to : "");
    }
}

#endif
