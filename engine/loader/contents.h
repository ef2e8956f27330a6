/* Private to the loader: what the reader of each container fills in, and the checkpoint owns. */
#ifndef SLUICE_ENGINE_LOADER_CONTENTS_H
#define SLUICE_ENGINE_LOADER_CONTENTS_H

#include "engine/loader/checkpoint.h"
#include "engine/loader/file.h"

enum {
    MAX_TENSORS = 1 << 20,
    MAX_DIMENSIONS = 8,
};

struct contents {
    json_t *metadata;
    struct model_file *files;
    struct tensor *tensors;
    size_t n_files, n_tensors, file_capacity, tensor_capacity;
};

/* The file is valid until the next is opened. */
const struct model_file *contents_open_file(struct contents *contents, const char *path,
                                            struct error *error);

/* A tensor of the latest file, as its header describes it. */
struct tensor_entry {
    const char *name;
    const char *type_name;
    uint64_t dimensions[MAX_DIMENSIONS]; /* innermost first */
    int n_dimensions;
    uint64_t offset;
};

/* Checks the shape. The tensor is valid until the next is added. */
struct tensor *contents_add_tensor(struct contents *contents, const struct tensor_entry *entry,
                                   struct error *error);

/* Checks all tensors against their files and each other, and sorts them by name. */
bool contents_finish(struct contents *contents, struct error *error);
void contents_free(struct contents *contents);

/* Zero for an unsupported type. */
uint64_t tensor_bytes(const struct tensor *tensor);

bool gguf_read(struct contents *contents, const char *path, struct error *error);
bool safetensors_read(struct contents *contents, const char *folder, struct error *error);

#endif
