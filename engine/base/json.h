/* Parsing JSON as people really write it, which is more than jansson accepts. */
#ifndef SLUICE_ENGINE_BASE_JSON_H
#define SLUICE_ENGINE_BASE_JSON_H

#include <jansson.h>

#include "kernels/error.h"

/* Any JSON value. A lone surrogate escape becomes U+FFFD, NUL is an ordinary character in a string
 * and an integer past int64 becomes a real. A document with more than `max_values` values is
 * refused before any is built. The error is valid UTF-8. */
json_t *json_parse(const char *text, size_t length, size_t max_values, struct error *error);

#endif
