/* Growing bytes and growing token ids. Both start as {0} and are owned by whoever declares them. */
#ifndef SLUICE_ENGINE_BASE_BUFFER_H
#define SLUICE_ENGINE_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/error.h"

/* After any append, data[length] is NUL. The bytes may hold NULs of their own. */
struct buffer {
    char *data;
    size_t length, capacity;
};

void buffer_append(struct buffer *buffer, const void *bytes, size_t length);
void buffer_append_string(struct buffer *buffer, const char *string);
void buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void buffer_truncate(struct buffer *buffer, size_t length);
void buffer_free(struct buffer *buffer);

/* Appends a text file without its byte order mark. The error names the path. */
bool buffer_read_text_file(struct buffer *buffer, const char *path, size_t max_bytes,
                           struct error *error);

struct token_list {
    int32_t *ids;
    size_t count, capacity;
};

void token_list_push(struct token_list *list, int32_t id);
bool token_list_contains(const struct token_list *list, int32_t id);
void token_list_free(struct token_list *list);

#endif
