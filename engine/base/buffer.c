#include "engine/base/buffer.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/alloc.h"

/* Returns where `length` more bytes and a NUL can be written. */
static char *extend(struct buffer *buffer, size_t length) {
    buffer->data = alloc_grow(buffer->data, &buffer->capacity, buffer->length + length + 1, 1);
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
    return buffer->data + buffer->length - length;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t length) {
    char *end = extend(buffer, length);
    if (length) {
        memcpy(end, bytes, length);
    }
}

void buffer_append_string(struct buffer *buffer, const char *string) {
    buffer_append(buffer, string, strlen(string));
}

void buffer_printf(struct buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    va_start(arguments, format);
    vsnprintf(extend(buffer, length), length + 1, format, arguments);
    va_end(arguments);
}

void buffer_truncate(struct buffer *buffer, size_t length) {
    if (length < buffer->length) {
        buffer->length = length;
        buffer->data[length] = '\0';
    }
}

void buffer_free(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}

bool buffer_read_text_file(struct buffer *buffer, const char *path, size_t max_bytes,
                           struct error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return error_set(error, "%s: %s", path, strerror(errno));
    }
    char chunk[1 << 14];
    size_t total = 0, length;
    do {
        length = fread(chunk, 1, sizeof chunk, file);
        size_t mark = total == 0 && length >= 3 && memcmp(chunk, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
        buffer_append(buffer, chunk + mark, length - mark);
        total += length;
    } while (length == sizeof chunk && total <= max_bytes);
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause) {
        return error_set(error, "%s: %s", path, strerror(cause));
    }
    return total <= max_bytes || error_set(error, "%s: larger than %zu bytes", path, max_bytes);
}

void token_list_push(struct token_list *list, int32_t id) {
    list->ids = alloc_grow(list->ids, &list->capacity, list->count + 1, sizeof *list->ids);
    list->ids[list->count++] = id;
}

bool token_list_contains(const struct token_list *list, int32_t id) {
    for (size_t i = 0; i < list->count; i++) {
        if (list->ids[i] == id) {
            return true;
        }
    }
    return false;
}

void token_list_free(struct token_list *list) {
    free(list->ids);
    *list = (struct token_list){0};
}
