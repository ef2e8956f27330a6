/* Brings one file from the hub into the cache. */
#ifndef SLUICE_SERVER_HUB_DOWNLOAD_H
#define SLUICE_SERVER_HUB_DOWNLOAD_H

#include "server/hub/cache.h"
#include "server/hub/http.h"

/* Does nothing if the snapshot has the file. A blob gets its name only when its checksum is right;
 * until then it is NAME.incomplete, from which a later call resumes. */
bool hub_download(struct hub_http *http, const struct hub_cache *cache, const char *commit,
                  const char *name, struct error *error);

#endif
