/* One file of a model. Opening recognises what a failed download leaves behind, and every error
 * starts with the path. */
#ifndef SLUICE_ENGINE_LOADER_FILE_H
#define SLUICE_ENGINE_LOADER_FILE_H

#include <jansson.h>

#include "engine/base/buffer.h"

enum {
    /* Bounds on what is parsed into memory, each several times what the largest vocabulary needs.
     */
    FILE_MAX_TEXT_BYTES = 256 << 20,
    FILE_MAX_VALUES = 8 << 20,
};

struct model_file {
    char *path;
    int descriptor;
    uint64_t size;
};

/* True for a dangling link too, which is damage to report and not a file left out. */
bool model_file_exists(const char *path);

bool model_file_open(struct model_file *file, const char *path, struct error *error);
void model_file_close(struct model_file *file);

/* Fails, saying "truncated", unless the file has these bytes. */
bool model_file_holds(const struct model_file *file, uint64_t offset, uint64_t length,
                      struct error *error);
bool model_file_read(const struct model_file *file, uint64_t offset, size_t length, void *bytes,
                     struct error *error);

bool model_file_read_text(const char *path, struct buffer *text, struct error *error);

/* The caller owns the result, which is an object. */
json_t *model_file_read_json(const char *path, struct error *error);

#endif
