#include "server/api/fields.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const type_names[] = {
    [JSON_OBJECT] = "an object",
    [JSON_ARRAY] = "an array",
    [JSON_STRING] = "a string",
};

static struct fields child(const struct fields *fields, const char *name) {
    struct fields inner = {.error = fields->error};
    snprintf(inner.path, sizeof inner.path, "%.80s%s%.40s", fields->path,
             fields->path[0] && name[0] ? "." : "", name);
    return inner;
}

void fields_fail(const struct fields *fields, const char *name, const char *format, ...) {
    char complaint[sizeof fields->error->cause.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);
    struct fields field = child(fields, name);
    api_fail(fields->error, API_BAD_REQUEST, NULL, field.path, "%s %s", field.path, complaint);
}

void fields_refuse(const struct fields *fields, const char *name, const char *feature) {
    struct fields field = child(fields, name);
    api_fail(fields->error, API_BAD_REQUEST, "unsupported_parameter", field.path,
             "%s: %s is not supported by this server", field.path, feature);
}

json_t *fields_get(const struct fields *fields, const char *name) {
    json_t *value = json_object_get(fields->object, name);
    return json_is_null(value) ? NULL : value;
}

json_t *fields_typed(const struct fields *fields, const char *name, json_type type) {
    json_t *value = fields_get(fields, name);
    if (value && json_typeof(value) != type) {
        fields_fail(fields, name, "must be %s", type_names[type]);
        return NULL;
    }
    return value;
}

json_t *fields_required(const struct fields *fields, const char *name, json_type type) {
    if (!fields_get(fields, name)) {
        fields_fail(fields, name, "is required");
    }
    return fields_typed(fields, name, type);
}

const char *fields_either(const struct fields *fields, const char *name, const char *alias) {
    return !fields_get(fields, name) && fields_get(fields, alias) ? alias : name;
}

bool fields_bool(const struct fields *fields, const char *name, bool absent) {
    const json_t *value = fields_get(fields, name);
    if (value && !json_is_boolean(value)) {
        fields_fail(fields, name, "must be true or false");
    }
    return json_is_boolean(value) ? json_is_true(value) : absent;
}

/* NaN for anything else, which then fails every comparison. */
static double number_of(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : (double)NAN;
}

double fields_number(const struct fields *fields, const char *name, double min, double max,
                     double absent) {
    const json_t *value = fields_get(fields, name);
    double number = number_of(value);
    if (number >= min && number <= max) {
        return number;
    }
    if (value) {
        fields_fail(fields, name, "must be a number from %g to %g", min, max);
    }
    return absent;
}

static bool is_integer_within(double number, int min, int max) {
    return number == floor(number) && number >= min && number <= max;
}

int fields_integer(const struct fields *fields, const char *name, int min, int max, int absent) {
    const json_t *value = fields_get(fields, name);
    double number = number_of(value) > INT_MAX ? INT_MAX : number_of(value);
    if (is_integer_within(number, min, max)) {
        return (int)number;
    }
    if (value && max == INT_MAX) {
        fields_fail(fields, name, "must be an integer of at least %d", min);
    } else if (value) {
        fields_fail(fields, name, "must be an integer from %d to %d", min, max);
    }
    return absent;
}

void fields_tokens(const struct fields *fields, const char *name, const json_t *array,
                   int vocabulary_size, struct token_list *tokens) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        double id = number_of(json_array_get(array, i));
        if (!is_integer_within(id, 0, vocabulary_size - 1)) {
            fields_fail(fields, name, "must hold token ids from 0 to %d, and item %zu is not one",
                        vocabulary_size - 1, i);
            return;
        }
        token_list_push(tokens, (int32_t)id);
    }
}

struct fields fields_object(const struct fields *fields, const char *name) {
    struct fields inner = child(fields, name);
    inner.object = fields_typed(fields, name, JSON_OBJECT);
    return inner;
}

struct fields fields_element(const struct fields *fields, const char *name, size_t index) {
    char indexed[64];
    snprintf(indexed, sizeof indexed, "%s[%zu]", name, index);
    struct fields inner = child(fields, indexed);
    json_t *value = json_array_get(fields_get(fields, name), index);
    if (json_is_object(value)) {
        inner.object = value;
    } else {
        fields_fail(&inner, "", "must be an object");
    }
    return inner;
}

bool json_is_text(const json_t *value, const char *text) {
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}
