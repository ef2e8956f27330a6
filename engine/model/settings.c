#include "engine/model/settings.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *setting_name(const struct builder *builder, struct setting setting) {
    return builder->is_gguf ? setting.gguf : setting.folder;
}

const json_t *setting_find(const struct builder *builder, struct setting setting) {
    const json_t *object = checkpoint_metadata(builder->checkpoint);
    const char *key = setting_name(builder, setting);
    if (!key) {
        return NULL;
    }
    char prefixed[128];
    const char *dot = strchr(key, '.');
    if (builder->is_gguf) {
        snprintf(prefixed, sizeof prefixed, "%s.%s", builder->architecture, key);
        key = prefixed;
    } else if (dot) {
        object = json_object_getn(object, key, (size_t)(dot - key));
        key = dot + 1;
    }
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

void setting_refuse(struct builder *builder, struct setting setting, const char *supported) {
    char *value = json_dumps(setting_find(builder, setting),
                             JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(7));
    builder_fail(builder, "%s = %.100s is not supported (supported: %s)",
                 setting_name(builder, setting), value ? value : "?", supported);
    free(value);
}

static const json_t *find(struct builder *builder, struct setting setting, bool required) {
    const json_t *value = setting_find(builder, setting);
    if (!value && required) {
        builder_fail(builder, "the setting %s is missing", setting_name(builder, setting));
    }
    return value;
}

/* A GGUF may list a count for each layer. */
static const json_t *common_item(const json_t *value) {
    for (size_t i = 1; i < json_array_size(value); i++) {
        if (!json_equal(json_array_get(value, i), json_array_get(value, 0))) {
            return NULL;
        }
    }
    return json_is_array(value) ? json_array_get(value, 0) : value;
}

int setting_count(struct builder *builder, struct setting setting, int fallback, int max) {
    const json_t *value = find(builder, setting, fallback == REQUIRED);
    if (!value) {
        return fallback == REQUIRED ? 1 : fallback;
    }
    double number = json_number_value(builder->is_gguf ? common_item(value) : value);
    if (number < 1 || number > max || number != (int)number) {
        char range[48];
        snprintf(range, sizeof range, "a whole number from 1 to %d", max);
        setting_refuse(builder, setting, range);
        return 1;
    }
    return (int)number;
}

float setting_real(struct builder *builder, struct setting setting, float fallback) {
    const json_t *value = find(builder, setting, fallback == REQUIRED);
    if (!value) {
        return fallback == REQUIRED ? 1 : fallback;
    }
    double number = json_number_value(value);
    if (number < FLT_MIN || number >= FLT_MAX) {
        setting_refuse(builder, setting, "a positive number");
        return 1;
    }
    return (float)number;
}

bool setting_flag(struct builder *builder, struct setting setting, bool fallback) {
    const json_t *value = setting_find(builder, setting);
    if (value && !json_is_boolean(value)) {
        setting_refuse(builder, setting, "true, false");
    }
    return value ? json_is_true(value) : fallback;
}

const char *setting_text(struct builder *builder, struct setting setting, const char *fallback) {
    const json_t *value = setting_find(builder, setting);
    if (value && !json_is_string(value)) {
        setting_refuse(builder, setting, "a string");
    }
    return json_is_string(value) ? json_string_value(value) : fallback;
}

void setting_expect(struct builder *builder, struct setting setting, double neutral) {
    const json_t *value = setting_find(builder, setting);
    if (json_is_boolean(value) && json_is_true(value) != (neutral != 0)) {
        setting_refuse(builder, setting, neutral != 0 ? "true" : "false");
    } else if (value && !json_is_boolean(value) &&
               (!json_is_number(value) || json_number_value(value) != neutral)) {
        char number[32];
        snprintf(number, sizeof number, "%g", neutral);
        setting_refuse(builder, setting, number);
    }
}
