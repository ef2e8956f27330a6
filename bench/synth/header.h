/* Builds the header of a GGUF file, version 3. It starts as {0}, and header_finish() releases it.
 */
#ifndef SLUICE_BENCH_SYNTH_HEADER_H
#define SLUICE_BENCH_SYNTH_HEADER_H

#include "engine/base/buffer.h"
#include "kernels/ops.h"

enum {
    GGUF_ALIGNMENT = 32, /* of the start of each tensor */
};

struct header {
    struct buffer keys, tensors;
    uint64_t n_keys, n_tensors, data_bytes;
};

void header_integer(struct header *header, const char *key, int value);
void header_real(struct header *header, const char *key, float value);
void header_flag(struct header *header, const char *key, bool value);
void header_text(struct header *header, const char *key, const char *text);
void header_integers(struct header *header, const char *key, const int32_t *values, int count);

/* Starts an array, which the next `count` calls of header_item() fill. */
void header_texts(struct header *header, const char *key, int count);
void header_item(struct header *header, const char *text);

void header_tensor(struct header *header, const char *name, const struct weight_shape *shape);

/* All that comes before the first tensor's bytes. The caller frees it. */
struct buffer header_finish(struct header *header);

static inline size_t gguf_padding(size_t n_bytes) {
    return -n_bytes % GGUF_ALIGNMENT;
}

#endif
