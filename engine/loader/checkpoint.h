/* A model on disk, GGUF or a Hugging Face folder, behind one view of metadata and tensors.
 *
 * The checkpoint owns all that it returns, unless a function says otherwise. Every error starts
 * with the path of the file at fault. */
#ifndef SLUICE_ENGINE_LOADER_CHECKPOINT_H
#define SLUICE_ENGINE_LOADER_CHECKPOINT_H

#include <jansson.h>

#include "engine/base/buffer.h"
#include "kernels/error.h"
#include "kernels/formats/format.h"

struct checkpoint;

/* A tensor whose format is supported lies wholly inside its file and overlaps no other. */
struct tensor {
    char *name;
    enum format format; /* FORMAT_COUNT for a type that we cannot read */
    char type_name[16];
    int64_t rows, columns; /* columns is the innermost dimension, rows the product of the others */
    int file;
    uint64_t offset;
};

/* `path` is a GGUF file (any part of a split one) or a folder. It need not hold any tensor. */
struct checkpoint *checkpoint_open(const char *path, struct error *error);
void checkpoint_close(struct checkpoint *checkpoint);

bool checkpoint_is_gguf(const struct checkpoint *checkpoint);

/* A GGUF's keys and values as one flat object, or a folder's config.json. Strings from a GGUF are
 * not checked to be UTF-8; its infinities become the largest floats, and NaN the string "NaN". */
const json_t *checkpoint_metadata(const struct checkpoint *checkpoint);

/* Frees the metadata, which in a GGUF holds the whole vocabulary. */
void checkpoint_drop_metadata(struct checkpoint *checkpoint);

/* Parses a file of the folder, such as "tokenizer.json", into the object *value, which the caller
 * owns. That is NULL, and no failure, where there is no such file, as always for a GGUF. */
bool checkpoint_read_json(const struct checkpoint *checkpoint, const char *name, json_t **value,
                          struct error *error);

/* The same for text, into an empty buffer. */
bool checkpoint_read_text(const struct checkpoint *checkpoint, const char *name,
                          struct buffer *text, struct error *error);

/* Sorted by name. */
const struct tensor *checkpoint_tensors(const struct checkpoint *checkpoint, size_t *count);
const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name);

/* Copies rows as the file has them. Threads may call this at once. */
bool checkpoint_read_rows(const struct checkpoint *checkpoint, const struct tensor *tensor,
                          int first_row, int n_rows, void *rows, struct error *error);

#endif
