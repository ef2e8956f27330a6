#include "engine/loader/contents.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/alloc.h"

/* Past any real tensor, and small enough that no size in bytes overflows. */
static const int64_t MAX_ELEMENTS = INT64_C(1) << 48;

const struct model_file *contents_open_file(struct contents *contents, const char *path,
                                            struct error *error) {
    contents->files = alloc_grow(contents->files, &contents->file_capacity, contents->n_files + 1,
                                 sizeof *contents->files);
    struct model_file *file = &contents->files[contents->n_files];
    if (!model_file_open(file, path, error)) {
        return NULL;
    }
    contents->n_files++;
    return file;
}

/* GGUF and safetensors spell the types that they share as we do. */
static enum format find_format(const char *name) {
    enum format format = 0;
    while (format < FORMAT_COUNT && strcmp(format_info(format)->name, name) != 0) {
        format++;
    }
    return format;
}

/* Returns what is wrong with the shape, or NULL. */
static const char *set_shape(struct tensor *tensor, const struct tensor_entry *entry) {
    int64_t elements = 1;
    tensor->rows = tensor->columns = 1;
    for (int i = 0; i < entry->n_dimensions; i++) {
        uint64_t size = entry->dimensions[i];
        if (size > (uint64_t)(MAX_ELEMENTS / elements)) {
            return "is impossibly large";
        }
        elements *= size ? (int64_t)size : 1;
        *(i == 0 ? &tensor->columns : &tensor->rows) *= (int64_t)size;
    }
    if (tensor->format != FORMAT_COUNT &&
        tensor->columns % format_info(tensor->format)->block_weights != 0) {
        return "has rows that are not whole blocks";
    }
    return NULL;
}

struct tensor *contents_add_tensor(struct contents *contents, const struct tensor_entry *entry,
                                   struct error *error) {
    struct tensor tensor = {.format = find_format(entry->type_name),
                            .file = (int)contents->n_files - 1,
                            .offset = entry->offset};
    snprintf(tensor.type_name, sizeof tensor.type_name, "%s", entry->type_name);
    const char *fault = contents->n_tensors == MAX_TENSORS ? "is one too many"
                        : entry->offset > INT64_MAX        ? "has an impossible offset"
                                                           : set_shape(&tensor, entry);
    if (fault) {
        error_set(error, "%s: damaged: tensor %.100s %s", contents->files[tensor.file].path,
                  entry->name, fault);
        return NULL;
    }
    tensor.name = alloc_printf("%s", entry->name);
    contents->tensors = alloc_grow(contents->tensors, &contents->tensor_capacity,
                                   contents->n_tensors + 1, sizeof tensor);
    contents->tensors[contents->n_tensors] = tensor;
    return &contents->tensors[contents->n_tensors++];
}

uint64_t tensor_bytes(const struct tensor *tensor) {
    return tensor->format == FORMAT_COUNT
               ? 0
               : (uint64_t)tensor->rows * format_bytes(tensor->format, (size_t)tensor->columns);
}

static int compare_places(const void *left, const void *right) {
    const struct tensor *a = left, *b = right;
    if (a->file != b->file) {
        return a->file - b->file;
    }
    if (a->offset != b->offset) {
        return a->offset < b->offset ? -1 : 1;
    }
    return (tensor_bytes(a) > 0) - (tensor_bytes(b) > 0);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct tensor *)left)->name, ((const struct tensor *)right)->name);
}

bool contents_finish(struct contents *contents, struct error *error) {
    if (contents->n_tensors == 0) {
        return true;
    }
    struct tensor *tensors = contents->tensors;
    qsort(tensors, contents->n_tensors, sizeof *tensors, compare_places);
    for (size_t i = 0; i < contents->n_tensors; i++) {
        const struct model_file *file = &contents->files[tensors[i].file];
        if (!model_file_holds(file, tensors[i].offset, tensor_bytes(&tensors[i]), error)) {
            return false;
        }
        if (i > 0 && tensors[i - 1].file == tensors[i].file &&
            tensors[i - 1].offset + tensor_bytes(&tensors[i - 1]) > tensors[i].offset) {
            return error_set(error, "%s: damaged: tensors %.100s and %.100s overlap", file->path,
                             tensors[i - 1].name, tensors[i].name);
        }
    }
    qsort(tensors, contents->n_tensors, sizeof *tensors, compare_names);
    for (size_t i = 1; i < contents->n_tensors; i++) {
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0) {
            return error_set(error, "%s: damaged: tensor %.100s occurs twice",
                             contents->files[tensors[i].file].path, tensors[i].name);
        }
    }
    return true;
}

void contents_free(struct contents *contents) {
    for (size_t i = 0; i < contents->n_files; i++) {
        model_file_close(&contents->files[i]);
    }
    for (size_t i = 0; i < contents->n_tensors; i++) {
        free(contents->tensors[i].name);
    }
    free(contents->files);
    free(contents->tensors);
    json_decref(contents->metadata);
}
