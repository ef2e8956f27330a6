/* Typed, range-checked reading of one object of a request.
 *
 * null means absent. A bad field sets the error, which names it by its whole path, and then reads
 * as absent too. The JSON is borrowed. */
#ifndef SLUICE_SERVER_API_FIELDS_H
#define SLUICE_SERVER_API_FIELDS_H

#include <jansson.h>

#include "server/api/error.h"

struct fields {
    json_t *object;                 /* NULL has no fields */
    char path[API_MAX_PARAM_BYTES]; /* such as "messages[2]"; empty at the top */
    struct api_error *error;
};

static inline bool fields_ok(const struct fields *fields) {
    return !fields->error->status;
}

/* A 400 whose message is the field's path, a space and the rest. */
void fields_fail(const struct fields *fields, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A 400 for a known field that would change the answer and cannot be honoured. */
void fields_refuse(const struct fields *fields, const char *name, const char *feature);

json_t *fields_get(const struct fields *fields, const char *name);
json_t *fields_typed(const struct fields *fields, const char *name, json_type type);
json_t *fields_required(const struct fields *fields, const char *name, json_type type);

/* Of two names for one field, the first unless only the second is present. */
const char *fields_either(const struct fields *fields, const char *name, const char *alias);

bool fields_bool(const struct fields *fields, const char *name, bool absent);
double fields_number(const struct fields *fields, const char *name, double min, double max,
                     double absent);

/* A number with no fraction. Where `max` is INT_MAX, larger ones read as that. */
int fields_integer(const struct fields *fields, const char *name, int min, int max, int absent);

/* Appends an array of ids that are below `vocabulary_size`. */
void fields_tokens(const struct fields *fields, const char *name, const json_t *array,
                   int vocabulary_size, struct token_list *tokens);

/* The object in a field, or at an index of the array in a field. */
struct fields fields_object(const struct fields *fields, const char *name);
struct fields fields_element(const struct fields *fields, const char *name, size_t index);

/* Whether the value is exactly this string, where a NUL does not end it. */
bool json_is_text(const json_t *value, const char *text);

#endif
