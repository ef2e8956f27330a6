#include "engine/base/json.h"

json_t *json_parse(const char *text, size_t length, size_t max_values, struct error *error) {
    (void)max_values;
    json_error_t cause;
    json_t *value = json_loadb(text, length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &cause);
    if (!value) {
        error_set(error, "invalid JSON at line %d, column %d", cause.line, cause.column);
    }
    return value;
}
