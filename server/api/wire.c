#include "server/api/wire.h"

#include <math.h>
#include <string.h>

#include "engine/text/utf8.h"

/* The last three end a line for Python's splitlines(), with which some clients read streams. */
static bool needs_escape(int32_t code) {
    return code < ' ' || code == '"' || code == '\\' || code == 0x85 || code == 0x2028 ||
           code == 0x2029;
}

static void write_escape(struct buffer *json, int32_t code) {
    static const char short_forms[] = {
        ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't', ['"'] = '"', ['\\'] = '\\'};
    if (code <= '\\' && short_forms[code]) {
        buffer_append(json, (char[]){'\\', short_forms[code]}, 2);
    } else {
        buffer_printf(json, "\\u%04x", (unsigned)code);
    }
}

static void write_valid_text(struct buffer *json, const char *text, size_t length) {
    buffer_append(json, "\"", 1);
    size_t n_written = 0;
    for (size_t i = 0; i < length; i += utf8_width(text[i])) {
        int32_t code = utf8_code_point(text + i);
        if (needs_escape(code)) {
            buffer_append(json, text + n_written, i - n_written);
            write_escape(json, code);
            n_written = i + utf8_width(text[i]);
        }
    }
    buffer_append(json, text + n_written, length - n_written);
    buffer_append(json, "\"", 1);
}

void wire_text(struct buffer *json, const char *bytes, size_t length) {
    if (utf8_valid_length(bytes, length) == length) {
        write_valid_text(json, length ? bytes : "", length);
        return;
    }
    struct buffer valid = {0};
    utf8_append_valid(&valid, bytes, length);
    write_valid_text(json, valid.data, valid.length);
    buffer_free(&valid);
}

void wire_string(struct buffer *json, const char *string) {
    if (string) {
        wire_text(json, string, strlen(string));
    } else {
        buffer_append_string(json, "null");
    }
}

void wire_count(struct buffer *json, size_t count) {
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = (char)('0' + count % 10);
        count /= 10;
    } while (count);
    buffer_append(json, digits + first, sizeof digits - first);
}

void wire_bytes(struct buffer *json, const char *bytes, size_t length) {
    buffer_append(json, "[", 1);
    for (size_t i = 0; i < length; i++) {
        wire_next(json);
        wire_count(json, (uint8_t)bytes[i]);
    }
    buffer_append(json, "]", 1);
}

void wire_logprob(struct buffer *json, float logprob) {
    size_t start = json->length;
    buffer_printf(json, "%.9g", (double)fmaxf(logprob, -9999));
    if (!strpbrk(json->data + start, ".e")) {
        buffer_append_string(json, ".0"); /* typed clients tell a float from an integer */
    }
}

void wire_next(struct buffer *json) {
    if (json->length && !strchr("[{", json->data[json->length - 1])) {
        buffer_append(json, ",", 1);
    }
}
