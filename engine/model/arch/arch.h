/* The model families. To add one, write its build function in a file of this folder, declare it
 * here and list it in arch.c. */
#ifndef SLUICE_ENGINE_MODEL_ARCH_ARCH_H
#define SLUICE_ENGINE_MODEL_ARCH_ARCH_H

#include "engine/model/builder.h"

struct architecture {
    const char *name; /* config.json's model_type, and a GGUF's general.architecture */
    void (*build)(struct builder *builder);
};

const struct architecture *architecture_find(const struct checkpoint *checkpoint,
                                             struct error *error);

void llama_build(struct builder *builder);
void qwen2_build(struct builder *builder);
void qwen3_build(struct builder *builder);

#endif
