#include "engine/text/utf8.h"

static const char REPLACEMENT[] = "\xEF\xBF\xBD";

static bool is_lead(char byte) {
    return (uint8_t)byte < 0x80 || ((uint8_t)byte >= 0xC2 && (uint8_t)byte <= 0xF4);
}

/* Whether `next` may follow the first `n_seen` bytes of a character. The second byte is the one
 * that rules out overlong forms, surrogates and values past U+10FFFF. */
static bool may_follow(char lead, size_t n_seen, char next) {
    uint8_t first = n_seen == 1 ? (uint8_t)lead : 0;
    int low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    int high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    return (uint8_t)next >= low && (uint8_t)next <= high;
}

size_t utf8_valid_length(const char *bytes, size_t length) {
    size_t at = 0;
    while (at < length) {
        size_t width = utf8_width(bytes[at]);
        if (!is_lead(bytes[at]) || width > length - at) {
            return at;
        }
        for (size_t i = 1; i < width; i++) {
            if (!may_follow(bytes[at], i, bytes[at + i])) {
                return at;
            }
        }
        at += width;
    }
    return at;
}

static void feed_byte(struct utf8_assembler *assembler, char byte, struct buffer *text) {
    if (assembler->n_pending && !may_follow(assembler->pending[0], assembler->n_pending, byte)) {
        utf8_assembler_flush(assembler, text);
    }
    if (!assembler->n_pending && !is_lead(byte)) {
        buffer_append_string(text, REPLACEMENT);
        return;
    }
    assembler->pending[assembler->n_pending++] = byte;
    if (assembler->n_pending == utf8_width(assembler->pending[0])) {
        buffer_append(text, assembler->pending, assembler->n_pending);
        assembler->n_pending = 0;
    }
}

void utf8_assembler_feed(struct utf8_assembler *assembler, const char *bytes, size_t length,
                         struct buffer *text) {
    for (size_t at = 0; at < length;) {
        size_t n_valid = assembler->n_pending ? 0 : utf8_valid_length(bytes + at, length - at);
        buffer_append(text, bytes + at, n_valid);
        at += n_valid;
        if (at < length) {
            feed_byte(assembler, bytes[at++], text);
        }
    }
}

void utf8_assembler_flush(struct utf8_assembler *assembler, struct buffer *text) {
    buffer_append_string(text, assembler->n_pending ? REPLACEMENT : "");
    assembler->n_pending = 0;
}

void utf8_append_valid(struct buffer *text, const char *bytes, size_t length) {
    struct utf8_assembler assembler = {0};
    utf8_assembler_feed(&assembler, bytes, length, text);
    utf8_assembler_flush(&assembler, text);
}
