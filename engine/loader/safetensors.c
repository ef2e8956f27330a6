/* A safetensors file is a 64-bit length, a JSON header of that length, then the tensors' bytes. */
#include <stdlib.h>
#include <string.h>

#include "engine/base/json.h"
#include "engine/loader/contents.h"
#include "kernels/alloc.h"

enum {
    MAX_HEADER_BYTES = 100000000, /* the format's own limit */
};

static bool read_size(const json_t *array, size_t index, uint64_t *size) {
    const json_t *value = json_array_get(array, index);
    *size = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool add_tensor(struct contents *contents, const char *path, const char *name,
                       const json_t *fields, uint64_t data_start, struct error *error) {
    const json_t *shape = json_object_get(fields, "shape");
    const json_t *offsets = json_object_get(fields, "data_offsets");
    size_t rank = json_array_size(shape);
    struct tensor_entry entry = {.name = name,
                                 .type_name = json_string_value(json_object_get(fields, "dtype")),
                                 .n_dimensions = (int)rank};
    uint64_t start, end;
    bool ok = entry.type_name && json_is_array(shape) && rank <= MAX_DIMENSIONS &&
              read_size(offsets, 0, &start) && read_size(offsets, 1, &end) && start <= end;
    for (size_t i = 0; ok && i < rank; i++) {
        ok = read_size(shape, rank - 1 - i, &entry.dimensions[i]);
    }
    if (!ok) {
        return error_set(error, "%s: damaged: tensor %.100s has no valid dtype, shape and offsets",
                         path, name);
    }
    entry.offset = data_start + start;
    const struct tensor *tensor = contents_add_tensor(contents, &entry, error);
    if (tensor && tensor->format != FORMAT_COUNT && tensor_bytes(tensor) != end - start) {
        return error_set(error, "%s: damaged: the size of tensor %.100s does not match its shape",
                         path, name);
    }
    return tensor != NULL;
}

static json_t *read_header(const struct model_file *file, uint64_t *data_start,
                           struct error *error) {
    uint64_t length;
    if (!model_file_read(file, 0, sizeof length, &length, error)) {
        return NULL;
    }
    if (length == 0 || length > MAX_HEADER_BYTES) {
        error_set(error, "%s: not a safetensors file", file->path);
        return NULL;
    }
    *data_start = sizeof length + length;
    char *text = alloc_zeroed(length, 1);
    json_t *header = NULL;
    if (model_file_read(file, sizeof length, length, text, error)) {
        header = json_parse(text, length, FILE_MAX_VALUES, error);
        if (!header) {
            error_wrap(error, "%s: damaged header", file->path);
        }
    }
    free(text);
    return header;
}

static bool read_file(struct contents *contents, const char *path, struct error *error) {
    const struct model_file *file = contents_open_file(contents, path, error);
    uint64_t data_start = 0;
    json_t *header = file ? read_header(file, &data_start, error) : NULL;
    bool ok = header && (json_is_object(header) || error_set(error, "%s: damaged header", path));
    const char *name;
    json_t *fields;
    json_object_foreach (header, name, fields) {
        if (ok && strcmp(name, "__metadata__") != 0) {
            ok = add_tensor(contents, path, name, fields, data_start, error);
        }
    }
    json_decref(header);
    return ok;
}

static bool read_shards(struct contents *contents, const char *folder, const char *index_path,
                        struct error *error) {
    json_t *index = model_file_read_json(index_path, error);
    json_t *map = json_object_get(index, "weight_map");
    bool ok = index && (json_object_size(map) || error_set(error, "%s: no weight_map", index_path));
    json_t *seen = json_object(), *value;
    const char *name;
    json_object_foreach (map, name, value) {
        const char *shard = json_string_value(value);
        if (ok && (!shard || strchr(shard, '/'))) {
            ok = error_set(error, "%s: %.100s is not in a file of this folder", index_path, name);
        }
        if (ok && shard && !json_object_get(seen, shard)) {
            json_object_set_new(seen, shard, json_true());
            char *path = alloc_printf("%s/%s", folder, shard);
            ok = read_file(contents, path, error);
            free(path);
        }
    }
    json_decref(seen);
    json_decref(index);
    return ok;
}

/* As in transformers, a whole file beats an index. */
bool safetensors_read(struct contents *contents, const char *folder, struct error *error) {
    char *whole = alloc_printf("%s/model.safetensors", folder);
    char *index = alloc_printf("%s.index.json", whole);
    bool ok = model_file_exists(whole)
                  ? read_file(contents, whole, error)
                  : !model_file_exists(index) || read_shards(contents, folder, index, error);
    free(whole);
    free(index);
    return ok;
}
