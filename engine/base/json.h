/* Parsing JSON as people really write it, which is more than jansson accepts. */
#ifndef SLUICE_ENGINE_BASE_JSON_H
#define SLUICE_ENGINE_BASE_JSON_H

#include <jansson.h>
#include <stdint.h>

#include "kernels/error.h"

/* Any JSON value, after a byte order mark or not. A lone surrogate escape becomes U+FFFD, NUL is an
 * ordinary character in a string or a key, and an integer past int64
 * becomes a real. A document with more than `max_values` values is refused before any is built. The
 * error is ASCII and quotes nothing from the text. */
json_t *json_parse(const char *text, size_t length, size_t max_values, struct error *error);

/* The same for a file that Python wrote, in which NaN and the infinities are read as the string
 * "not finite": harmless under a key that nobody reads, and refused where a number is wanted. */
json_t *json_parse_python(const char *text, size_t length, size_t max_values, struct error *error);

/* Reads exactly what json_parse() rounded to a real: a member of the document's top-level object.
 * False unless that is written as an integer from 2^63 to 2^64 - 1. Costs a second parse. */
bool json_parse_wide_member(const char *text, size_t length, const char *key, uint64_t *value);

#endif
