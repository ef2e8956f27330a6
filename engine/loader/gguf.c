/* A GGUF file is a header, typed key-value pairs, a table of tensors and then, aligned, their
 * bytes. A split model is several such files, of which the first has the metadata. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/loader/contents.h"
#include "kernels/alloc.h"

enum {
    WINDOW_BYTES = 1 << 16,
    MAX_ARRAY_DEPTH = 4,
    MAX_NAME_BYTES = 65535,
    DEFAULT_ALIGNMENT = 32,
    PART_DIGITS = 5,
};

enum value_type {
    VALUE_U8,
    VALUE_I8,
    VALUE_U16,
    VALUE_I16,
    VALUE_U32,
    VALUE_I32,
    VALUE_F32,
    VALUE_BOOL,
    VALUE_STRING,
    VALUE_ARRAY,
    VALUE_U64,
    VALUE_I64,
    VALUE_F64,
};

/* So that a refusal can name the type. */
static const char *const other_type_names[] = {
    [3] = "Q4_1",    [7] = "Q5_1",     [9] = "Q8_1",    [10] = "Q2_K",    [11] = "Q3_K",
    [15] = "Q8_K",   [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S",
    [20] = "IQ4_NL", [21] = "IQ3_S",   [22] = "IQ2_S",  [23] = "IQ4_XS",  [24] = "I8",
    [25] = "I16",    [26] = "I32",     [27] = "I64",    [28] = "F64",     [29] = "IQ1_M",
    [34] = "TQ1_0",  [35] = "TQ2_0",   [39] = "MXFP4",
};

/* The first failure sticks, and later reads give zeros, so that parsing reads straight through. */
struct reader {
    const struct model_file *file;
    uint64_t position;
    char *window; /* the file from window_start to window_end */
    uint64_t window_start, window_end;
    size_t window_capacity;
    size_t n_values;
    bool failed;
    struct error *error;
};

static void fail(struct reader *reader, const char *fault) {
    if (!reader->failed) {
        error_set(reader->error, "%s: damaged: %s", reader->file->path, fault);
    }
    reader->failed = true;
}

/* The bytes are valid until the next read; NULL after a failure. */
static const char *take(struct reader *reader, uint64_t length) {
    const struct model_file *file = reader->file;
    if (reader->failed || !model_file_holds(file, reader->position, length, reader->error)) {
        reader->failed = true;
        return NULL;
    }
    if (reader->position + length > reader->window_end) {
        uint64_t left = file->size - reader->position;
        size_t size = length > WINDOW_BYTES ? length : left < WINDOW_BYTES ? left : WINDOW_BYTES;
        if (reader->position + length > FILE_MAX_TEXT_BYTES) {
            fail(reader, "the metadata is too large");
            return NULL;
        }
        reader->window = alloc_grow(reader->window, &reader->window_capacity, size, 1);
        reader->window_start = reader->position;
        reader->window_end = reader->position + size;
        if (!model_file_read(file, reader->position, size, reader->window, reader->error)) {
            reader->failed = true;
            return NULL;
        }
    }
    reader->position += length;
    return reader->window + (reader->position - length - reader->window_start);
}

static uint64_t read_unsigned(struct reader *reader, size_t n_bytes) {
    uint64_t value = 0;
    const char *bytes = take(reader, n_bytes);
    if (bytes) {
        memcpy(&value, bytes, n_bytes);
    }
    return value;
}

/* The caller frees it. */
static char *read_name(struct reader *reader) {
    uint64_t length = read_unsigned(reader, 8);
    if (length > MAX_NAME_BYTES) {
        fail(reader, "a name is too long");
    }
    const char *bytes = take(reader, length);
    return alloc_printf("%.*s", (int)length, bytes ? bytes : "");
}

static json_t *read_real(struct reader *reader, bool is_double) {
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } number = {read_unsigned(reader, is_double ? 8 : 4)};
    double value = is_double ? number.wide : number.narrow;
    return isnan(value) ? json_string("NaN")
                        : json_real(isinf(value) ? copysign(FLT_MAX, value) : value);
}

static json_t *read_value(struct reader *reader, uint64_t type, int depth);

static json_t *read_array(struct reader *reader, int depth) {
    uint64_t type = read_unsigned(reader, 4), count = read_unsigned(reader, 8);
    if (depth == MAX_ARRAY_DEPTH) {
        fail(reader, "arrays are nested too deeply");
    }
    json_t *array = json_array();
    for (uint64_t i = 0; i < count && !reader->failed; i++) {
        json_array_append_new(array, read_value(reader, type, depth + 1));
    }
    return array;
}

static json_t *read_value(struct reader *reader, uint64_t type, int depth) {
    if (++reader->n_values > FILE_MAX_VALUES) {
        fail(reader, "the metadata has too many values");
    }
    switch (type) {
    case VALUE_U8:
        return json_integer((uint8_t)read_unsigned(reader, 1));
    case VALUE_I8:
        return json_integer((int8_t)read_unsigned(reader, 1));
    case VALUE_U16:
        return json_integer((uint16_t)read_unsigned(reader, 2));
    case VALUE_I16:
        return json_integer((int16_t)read_unsigned(reader, 2));
    case VALUE_U32:
        return json_integer((uint32_t)read_unsigned(reader, 4));
    case VALUE_I32:
        return json_integer((int32_t)read_unsigned(reader, 4));
    case VALUE_I64:
        return json_integer((json_int_t)read_unsigned(reader, 8));
    case VALUE_U64: {
        uint64_t value = read_unsigned(reader, 8);
        return value > INT64_MAX ? json_real((double)value) : json_integer((json_int_t)value);
    }
    case VALUE_F32:
    case VALUE_F64:
        return read_real(reader, type == VALUE_F64);
    case VALUE_BOOL:
        return json_boolean(read_unsigned(reader, 1));
    case VALUE_STRING: {
        uint64_t length = read_unsigned(reader, 8);
        const char *bytes = take(reader, length);
        return bytes ? json_stringn_nocheck(bytes, length) : json_null();
    }
    case VALUE_ARRAY:
        return read_array(reader, depth);
    default:
        fail(reader, "a value has an unknown type");
        return json_null();
    }
}

static void read_metadata(struct reader *reader, uint64_t n_keys, json_t *metadata) {
    for (uint64_t i = 0; i < n_keys && !reader->failed; i++) {
        char *key = read_name(reader);
        if (json_object_get(metadata, key)) {
            fail(reader, "a key occurs twice");
        }
        uint64_t type = read_unsigned(reader, 4);
        json_object_set_new_nocheck(metadata, key, read_value(reader, type, 0));
        free(key);
    }
}

/* NULL for a number that we have never heard of. */
static const char *find_type_name(uint64_t type) {
    for (enum format format = 0; format < FORMAT_COUNT; format++) {
        if ((uint64_t)format_info(format)->gguf_type == type) {
            return format_info(format)->name;
        }
    }
    size_t n_others = sizeof other_type_names / sizeof *other_type_names;
    return type < n_others ? other_type_names[type] : NULL;
}

static void read_tensor(struct reader *reader, struct contents *contents) {
    char *name = read_name(reader);
    struct tensor_entry entry = {.name = name};
    uint64_t rank = read_unsigned(reader, 4);
    if (rank > MAX_DIMENSIONS) {
        fail(reader, "a tensor has too many dimensions");
    }
    while (!reader->failed && entry.n_dimensions < (int)rank) {
        entry.dimensions[entry.n_dimensions++] = read_unsigned(reader, 8);
    }
    uint64_t type = read_unsigned(reader, 4);
    char number[16];
    snprintf(number, sizeof number, "%u", (unsigned)type);
    entry.type_name = find_type_name(type) ? find_type_name(type) : number;
    entry.offset = read_unsigned(reader, 8);
    reader->failed = reader->failed || !contents_add_tensor(contents, &entry, reader->error);
    free(name);
}

static void read_tensors(struct reader *reader, uint64_t count, const json_t *metadata,
                         struct contents *contents) {
    size_t first = contents->n_tensors;
    for (uint64_t i = 0; i < count && !reader->failed; i++) {
        read_tensor(reader, contents);
    }
    const json_t *given = json_object_get(metadata, "general.alignment");
    uint64_t alignment = given ? (uint64_t)json_integer_value(given) : DEFAULT_ALIGNMENT;
    if (alignment == 0 || alignment > UINT32_MAX) {
        fail(reader, "general.alignment is invalid");
        return;
    }
    uint64_t data_start = (reader->position + alignment - 1) / alignment * alignment;
    for (size_t i = first; i < contents->n_tensors; i++) {
        if (contents->tensors[i].offset % alignment != 0) {
            fail(reader, "a tensor is not aligned");
        }
        contents->tensors[i].offset += data_start;
    }
}

static bool read_signature(struct reader *reader) {
    const char *path = reader->file->path;
    size_t length = reader->file->size < 4 ? (size_t)reader->file->size : 4;
    const char *magic = take(reader, length);
    if (magic && memcmp(magic, "GGUF", length) != 0) {
        return error_set(reader->error,
                         "%s: not a GGUF file; for a safetensors model, name its folder", path);
    }
    uint32_t version = (uint32_t)read_unsigned(reader, 4);
    if (reader->failed || version == 2 || version == 3) {
        return !reader->failed;
    }
    if (__builtin_bswap32(version) == 3) {
        return error_set(reader->error, "%s: big-endian GGUF files are not supported", path);
    }
    return error_set(reader->error, "%s: GGUF version %u is not supported (supported: 2, 3)", path,
                     version);
}

static json_int_t split_value(const json_t *metadata, const char *key) {
    return json_integer_value(json_object_get(metadata, key));
}

static bool check_place(const json_t *metadata, const char *path, int part, int n_parts,
                        struct error *error) {
    json_int_t number = split_value(metadata, "split.no");
    json_int_t count = split_value(metadata, "split.count");
    if (number == part && (count > 1 ? count : 1) == n_parts) {
        return true;
    }
    return error_set(error,
                     "%s: the name does not fit the contents (split.no %lld, split.count %lld); "
                     "the parts of a model keep names that end like -00001-of-00003.gguf",
                     path, number, count);
}

static bool read_part(struct contents *contents, const char *path, int part, int n_parts,
                      struct error *error) {
    struct reader reader = {.file = contents_open_file(contents, path, error), .error = error};
    json_t *metadata = json_object();
    bool ok = reader.file && read_signature(&reader);
    if (ok) {
        uint64_t n_tensors = read_unsigned(&reader, 8), n_keys = read_unsigned(&reader, 8);
        read_metadata(&reader, n_keys, metadata);
        read_tensors(&reader, n_tensors, metadata, contents);
        ok = !reader.failed && check_place(metadata, path, part, n_parts, error);
    }
    if (part == 0) {
        contents->metadata = json_incref(metadata);
    }
    json_decref(metadata);
    free(reader.window);
    return ok;
}

/* The number of parts that a name such as model-00002-of-00003.gguf promises, else 1. */
static int count_parts(const char *path, int *stem_length) {
    static const char shape[] = "-#####-of-#####.gguf";
    *stem_length = (int)strlen(path) - (int)strlen(shape);
    if (*stem_length < 0) {
        return 1;
    }
    const char *suffix = path + *stem_length;
    for (size_t i = 0; shape[i]; i++) {
        if (shape[i] == '#' ? suffix[i] < '0' || suffix[i] > '9' : suffix[i] != shape[i]) {
            return 1;
        }
    }
    return (int)strtol(suffix + strlen("-#####-of-"), NULL, 10);
}

bool gguf_read(struct contents *contents, const char *path, struct error *error) {
    int stem_length;
    int n_parts = count_parts(path, &stem_length);
    if (n_parts <= 1) {
        return read_part(contents, path, 0, 1, error);
    }
    bool ok = true;
    for (int part = 0; ok && part < n_parts; part++) {
        char *name = alloc_printf("%.*s-%0*d-of-%0*d.gguf", stem_length, path, PART_DIGITS,
                                  part + 1, PART_DIGITS, n_parts);
        ok = read_part(contents, name, part, n_parts, error);
        free(name);
    }
    return ok;
}
