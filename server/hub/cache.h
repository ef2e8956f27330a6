/* One model's part of the Hugging Face cache. Under ROOT/models--ORG--REPO:
 *
 *     blobs/DIGEST            the bytes of a file
 *     snapshots/COMMIT/NAME   a link to its blob
 *     refs/main               a commit
 *     trees/COMMIT.json       huggingface_hub's list of the commit's files, if it made one
 *     sluice/COMMIT.json      ours, which tells a file that is missing from one that never existed
 *
 * A listing is a JSON object whose keys are file names. The caller owns what is returned. */
#ifndef SLUICE_SERVER_HUB_CACHE_H
#define SLUICE_SERVER_HUB_CACHE_H

#include <jansson.h>

#include "kernels/error.h"

enum {
    HUB_COMMIT_LENGTH = 40,
};

struct hub_cache {
    const char *repo; /* org/repo */
    char *folder, *lock_folder;
};

struct hub_cache hub_cache_locate(const char *root, const char *repo);
void hub_cache_free(struct hub_cache *cache);

/* Commits, digests and file names become parts of paths, so all from outside must pass these. */
bool hub_is_hex(const char *text, size_t length);
bool hub_is_safe_file_name(const char *name);

/* With a NULL name, the snapshot's folder. */
char *hub_cache_file_path(const struct hub_cache *cache, const char *commit, const char *name);
char *hub_cache_blob_path(const struct hub_cache *cache, const char *digest);
char *hub_cache_lock_path(const struct hub_cache *cache, const char *digest);

/* Opens for reading and writing, creating the file and its folders. Negative on failure. */
int hub_cache_open_file(const char *path, struct error *error);
bool hub_cache_link(const struct hub_cache *cache, const char *commit, const char *name,
                    const char *digest, struct error *error);

/* An array of the commits that are or were the main branch, latest first. */
json_t *hub_cache_commits(const struct hub_cache *cache);
bool hub_cache_set_main(const struct hub_cache *cache, const char *commit, struct error *error);

/* The files that the hub has, or NULL if that was not recorded. */
json_t *hub_cache_read_listing(const struct hub_cache *cache, const char *commit);
bool hub_cache_write_listing(const struct hub_cache *cache, const char *commit, json_t *listing,
                             struct error *error);

/* The files that the snapshot has. */
json_t *hub_cache_scan(const struct hub_cache *cache, const char *commit);

/* Reads a JSON file of the cache. */
json_t *hub_cache_read_json(const char *path, struct error *error);

#endif
