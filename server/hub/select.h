/* Which files of a repository make up the model. The caller owns the arrays of names. */
#ifndef SLUICE_SERVER_HUB_SELECT_H
#define SLUICE_SERVER_HUB_SELECT_H

#include <jansson.h>

#include "kernels/error.h"

#define HUB_SHARD_INDEX "model.safetensors.index.json"

bool hub_is_gguf(const char *name);

/* Either the parts of one GGUF, in order, or the files of a folder, which end with its weights or
 * with HUB_SHARD_INDEX. `tag` may be NULL. Every name is safe as a path. */
json_t *hub_select_files(json_t *listing, const char *tag, struct error *error);

json_t *hub_select_shards(const json_t *index, struct error *error);

#endif
