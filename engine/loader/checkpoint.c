#include "engine/loader/checkpoint.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/loader/contents.h"
#include "kernels/alloc.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "both containers are read in place");

struct checkpoint {
    char *folder; /* NULL for a GGUF */
    struct contents contents;
};

/* The path of a file in the folder, which the caller frees, or NULL if there is none. */
static char *find_file(const struct checkpoint *checkpoint, const char *name) {
    if (!checkpoint->folder) {
        return NULL;
    }
    char *path = alloc_printf("%s/%s", checkpoint->folder, name);
    if (!model_file_exists(path)) {
        free(path);
        return NULL;
    }
    return path;
}

static bool read_folder(struct checkpoint *checkpoint, const char *path, struct error *error) {
    size_t length = strlen(path);
    checkpoint->folder = alloc_printf("%.*s", (int)length - (path[length - 1] == '/'), path);
    struct contents *contents = &checkpoint->contents;
    if (!checkpoint_read_json(checkpoint, "config.json", &contents->metadata, error)) {
        return false;
    }
    if (!contents->metadata) {
        return error_set(
            error, "%s: the folder has no config.json; for a GGUF, name the file itself", path);
    }
    return safetensors_read(contents, checkpoint->folder, error);
}

struct checkpoint *checkpoint_open(const char *path, struct error *error) {
    struct checkpoint *checkpoint = alloc_zeroed(1, sizeof *checkpoint);
    struct stat status;
    bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    bool ok = is_folder ? read_folder(checkpoint, path, error)
                        : gguf_read(&checkpoint->contents, path, error);
    if (!ok || !contents_finish(&checkpoint->contents, error)) {
        checkpoint_close(checkpoint);
        return NULL;
    }
    return checkpoint;
}

void checkpoint_close(struct checkpoint *checkpoint) {
    if (checkpoint) {
        contents_free(&checkpoint->contents);
        free(checkpoint->folder);
        free(checkpoint);
    }
}

bool checkpoint_is_gguf(const struct checkpoint *checkpoint) {
    return !checkpoint->folder;
}

const json_t *checkpoint_metadata(const struct checkpoint *checkpoint) {
    return checkpoint->contents.metadata;
}

void checkpoint_drop_metadata(struct checkpoint *checkpoint) {
    json_decref(checkpoint->contents.metadata);
    checkpoint->contents.metadata = NULL;
}

bool checkpoint_read_json(const struct checkpoint *checkpoint, const char *name, json_t **value,
                          struct error *error) {
    char *path = find_file(checkpoint, name);
    *value = path ? model_file_read_json(path, error) : NULL;
    bool ok = !path || *value;
    free(path);
    return ok;
}

bool checkpoint_read_text(const struct checkpoint *checkpoint, const char *name,
                          struct buffer *text, struct error *error) {
    char *path = find_file(checkpoint, name);
    bool ok = !path || model_file_read_text(path, text, error);
    free(path);
    return ok;
}

const struct tensor *checkpoint_tensors(const struct checkpoint *checkpoint, size_t *count) {
    *count = checkpoint->contents.n_tensors;
    return checkpoint->contents.tensors;
}

static int compare_name(const void *name, const void *tensor) {
    return strcmp(name, ((const struct tensor *)tensor)->name);
}

const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name) {
    size_t count;
    const struct tensor *tensors = checkpoint_tensors(checkpoint, &count);
    return count ? bsearch(name, tensors, count, sizeof *tensors, compare_name) : NULL;
}

bool checkpoint_read_rows(const struct checkpoint *checkpoint, const struct tensor *tensor,
                          int first_row, int n_rows, void *rows, struct error *error) {
    assert(tensor->format != FORMAT_COUNT && first_row + n_rows <= tensor->rows);
    size_t row_bytes = format_bytes(tensor->format, (size_t)tensor->columns);
    return model_file_read(&checkpoint->contents.files[tensor->file],
                           tensor->offset + (size_t)first_row * row_bytes,
                           (size_t)n_rows * row_bytes, rows, error);
}
