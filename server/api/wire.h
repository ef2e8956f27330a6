/* Replies are written as JSON text directly: a tree for each token would cost more than sending it,
 * and jansson drops a string that is not UTF-8. */
#ifndef SLUICE_SERVER_API_WIRE_H
#define SLUICE_SERVER_API_WIRE_H

#include "engine/base/buffer.h"

/* Any bytes as a JSON string, with U+FFFD for what is not UTF-8. */
void wire_text(struct buffer *json, const char *bytes, size_t length);

/* NULL is written as null. */
void wire_string(struct buffer *json, const char *string);

void wire_count(struct buffer *json, size_t count);

/* An array of the bytes' values. */
void wire_bytes(struct buffer *json, const char *bytes, size_t length);

/* Finite, and with every bit of the float. */
void wire_logprob(struct buffer *json, float logprob);

/* Starts an element: a comma, unless it is the first of its array, its object or the buffer. */
void wire_next(struct buffer *json);

#endif
