/* Hyperparameters, from config.json or a GGUF's keys. A bad value fails the builder, and the reader
 * then returns one that is safe to compute with. A null counts as absent. */
#ifndef SLUICE_ENGINE_MODEL_SETTINGS_H
#define SLUICE_ENGINE_MODEL_SETTINGS_H

#include "engine/model/builder.h"

enum {
    REQUIRED = -1, /* in place of a fallback */
};

/* A key in each container; NULL where one never has it. In a folder's, "a.b" is b inside the object
 * a. A GGUF's is given without the architecture's prefix. */
struct setting {
    const char *folder, *gguf;
};

const char *setting_name(const struct builder *builder, struct setting setting);
const json_t *setting_find(const struct builder *builder, struct setting setting);

/* From 1 to `max`, or the fallback. */
int setting_count(struct builder *builder, struct setting setting, int fallback, int max);

/* Positive and finite as a float, or the fallback. */
float setting_real(struct builder *builder, struct setting setting, float fallback);

bool setting_flag(struct builder *builder, struct setting setting, bool fallback);
const char *setting_text(struct builder *builder, struct setting setting, const char *fallback);

/* Refuses a feature that we lack: the setting must be absent or equal `neutral` (false is 0). */
void setting_expect(struct builder *builder, struct setting setting, double neutral);

/* Fails with the setting's name and value. */
void setting_refuse(struct builder *builder, struct setting setting, const char *supported);

#endif
