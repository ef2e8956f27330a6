/* A model on disk, GGUF or a Hugging Face folder, behind one view of metadata and tensors.
 *
 * The checkpoint owns all that it returns, unless a function says otherwise. */
#ifndef SLUICE_ENGINE_LOADER_CHECKPOINT_H
#define SLUICE_ENGINE_LOADER_CHECKPOINT_H

#include <jansson.h>

#include "kernels/error.h"

struct checkpoint;

/* `path` is a GGUF file (any part of a split one) or a folder. */
struct checkpoint *checkpoint_open(const char *path, struct error *error);
void checkpoint_close(struct checkpoint *checkpoint);

bool checkpoint_is_gguf(const struct checkpoint *checkpoint);

/* A GGUF's keys and values as one flat object, or a folder's config.json. Strings from a GGUF are
 * not checked to be UTF-8. */
const json_t *checkpoint_metadata(const struct checkpoint *checkpoint);

/* Parses a file of the folder, such as "tokenizer.json", into *value, which the caller owns. That
 * is NULL, and no failure, where there is no such file, as always for a GGUF. */
bool checkpoint_read_json(const struct checkpoint *checkpoint, const char *name, json_t **value,
                          struct error *error);

#endif
