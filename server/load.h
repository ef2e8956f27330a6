/* From the configuration to a model that is ready to serve. Each of these blocks, and may download.
 */
#ifndef SLUICE_SERVER_LOAD_H
#define SLUICE_SERVER_LOAD_H

#include "server/api/api.h"
#include "server/config.h"

/* Owns the engine and the template, which `model` points into. */
struct loaded {
    struct engine *engine;
    struct chat_template *chat_template;
    struct api_model model;
};

/* `loaded` starts as {0}, and is closed after a failure too. */
bool load_open(struct loaded *loaded, const struct config *config, struct error *error);
void load_close(struct loaded *loaded);

/* Makes every check of load_open(), but reads no weights. */
bool load_check(const struct config *config, struct error *error);

#endif
