#include "engine/model/arch/arch.h"

#include <string.h>

static const struct architecture architectures[] = {
    {"llama", llama_build},
    {"qwen2", qwen2_build},
    {"qwen3", qwen3_build},
};

const struct architecture *architecture_find(const struct checkpoint *checkpoint,
                                             struct error *error) {
    const char *key = checkpoint_is_gguf(checkpoint) ? "general.architecture" : "model_type";
    const char *name = json_string_value(json_object_get(checkpoint_metadata(checkpoint), key));
    if (!name) {
        error_set(error, "the setting %s is missing", key);
        return NULL;
    }
    struct buffer supported = {0};
    const struct architecture *found = NULL;
    for (size_t i = 0; i < sizeof architectures / sizeof *architectures; i++) {
        found = strcmp(architectures[i].name, name) == 0 ? &architectures[i] : found;
        buffer_printf(&supported, "%s%s", i ? ", " : "", architectures[i].name);
    }
    if (!found) {
        error_set(error, "architecture %.100s is not supported (supported: %s)", name,
                  supported.data);
    }
    buffer_free(&supported);
    return found;
}
