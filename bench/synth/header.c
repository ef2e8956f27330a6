#include "bench/synth/header.h"

enum value_type {
    VALUE_UINT32 = 4,
    VALUE_INT32 = 5,
    VALUE_FLOAT32 = 6,
    VALUE_BOOL = 7,
    VALUE_STRING = 8,
    VALUE_ARRAY = 9,
};

static void put_u32(struct buffer *buffer, uint32_t value) {
    buffer_append(buffer, &value, sizeof value);
}

static void put_u64(struct buffer *buffer, uint64_t value) {
    buffer_append(buffer, &value, sizeof value);
}

static void put_string(struct buffer *buffer, const char *text) {
    put_u64(buffer, strlen(text));
    buffer_append_string(buffer, text);
}

static struct buffer *start_value(struct header *header, const char *key, enum value_type type) {
    header->n_keys++;
    put_string(&header->keys, key);
    put_u32(&header->keys, type);
    return &header->keys;
}

static void start_array(struct header *header, const char *key, enum value_type type, int count) {
    put_u32(start_value(header, key, VALUE_ARRAY), type);
    put_u64(&header->keys, (uint64_t)count);
}

void header_integer(struct header *header, const char *key, int value) {
    put_u32(start_value(header, key, VALUE_UINT32), (uint32_t)value);
}

void header_real(struct header *header, const char *key, float value) {
    buffer_append(start_value(header, key, VALUE_FLOAT32), &value, sizeof value);
}

void header_flag(struct header *header, const char *key, bool value) {
    buffer_append(start_value(header, key, VALUE_BOOL), &(uint8_t){value}, 1);
}

void header_text(struct header *header, const char *key, const char *text) {
    put_string(start_value(header, key, VALUE_STRING), text);
}

void header_integers(struct header *header, const char *key, const int32_t *values, int count) {
    start_array(header, key, VALUE_INT32, count);
    buffer_append(&header->keys, values, (size_t)count * sizeof *values);
}

void header_texts(struct header *header, const char *key, int count) {
    start_array(header, key, VALUE_STRING, count);
}

void header_item(struct header *header, const char *text) {
    put_string(&header->keys, text);
}

void header_tensor(struct header *header, const char *name, const struct weight_shape *shape) {
    struct buffer *tensors = &header->tensors;
    bool is_matrix = shape->role == WEIGHT_MATRIX;
    put_string(tensors, name);
    put_u32(tensors, is_matrix ? 2 : 1);
    put_u64(tensors, (uint64_t)shape->columns);
    if (is_matrix) {
        put_u64(tensors, (uint64_t)shape->rows);
    }
    put_u32(tensors, (uint32_t)format_info(shape->format)->gguf_type);
    put_u64(tensors, header->data_bytes);
    header->data_bytes += weight_bytes(shape) + gguf_padding(weight_bytes(shape));
    header->n_tensors++;
}

struct buffer header_finish(struct header *header) {
    struct buffer bytes = {0};
    buffer_append_string(&bytes, "GGUF");
    put_u32(&bytes, 3);
    put_u64(&bytes, header->n_tensors);
    put_u64(&bytes, header->n_keys);
    buffer_append(&bytes, header->keys.data, header->keys.length);
    buffer_append(&bytes, header->tensors.data, header->tensors.length);
    buffer_append(&bytes, (char[GGUF_ALIGNMENT]){0}, gguf_padding(bytes.length));
    buffer_free(&header->keys);
    buffer_free(&header->tensors);
    return bytes;
}
