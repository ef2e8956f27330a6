#include "bench/synth/synth.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "bench/synth/vocabulary.h"
#include "bench/synth/weights.h"
#include "engine/model/quantize.h"
#include "kernels/alloc.h"
#include "kernels/sampling.h"

enum {
    MAX_LAYERS = 256,
    MAX_NAME_BYTES = 64,
};

#define LOGIT_GAIN 2.0F /* so that logits spread over several units, as a trained model's do */
#define PARTIAL_PATH "%s.partial"
#define MIXED_TYPE "Q4_K_M"

static const struct shape {
    const char *name, *architecture;
    int n_layers, width, hidden_width, n_heads, n_kv_heads, head_size, vocabulary, context;
    float rope_base, epsilon;
    bool is_tied;
} shapes[] = {
    {"tiny", "llama", 2, 256, 512, 4, 2, 64, 512, 4096, 1e4F, 1e-5F, false},
    {"smollm2-135m", "llama", 30, 576, 1536, 9, 3, 64, 49152, 8192, 1e5F, 1e-5F, true},
    {"qwen3-0.6b", "qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 40960, 1e6F, 1e-6F, true},
    {"llama-3.2-1b", "llama", 16, 2048, 8192, 32, 8, 64, 128256, 131072, 5e5F, 1e-5F, true},
    {"llama-3.1-8b", "llama", 32, 4096, 14336, 32, 8, 128, 128256, 131072, 5e5F, 1e-5F, false},
};

struct tensor {
    struct weight_shape shape;
    float gain;
};

struct recipe {
    struct shape shape;
    enum quantize mix;
    enum format format; /* where there is no mix */
    struct header header;
    struct tensor *tensors;
    size_t n_tensors, capacity;
};

static bool refuse(const char *kind, const char *name, struct buffer *known, struct error *error) {
    error_set(error, "unknown %s '%s'; known are%s", kind, name, known->data);
    buffer_free(known);
    return false;
}

static bool choose_shape(struct recipe *recipe, const char *name, struct error *error) {
    struct buffer known = {0};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        if (strcasecmp(name, shapes[i].name) == 0) {
            recipe->shape = shapes[i];
            buffer_free(&known);
            return true;
        }
        buffer_printf(&known, " %s", shapes[i].name);
    }
    return refuse("shape", name, &known, error);
}

static bool choose_type(struct recipe *recipe, const char *name, struct error *error) {
    recipe->mix = strcasecmp(name, MIXED_TYPE) == 0 ? QUANTIZE_Q4_K_M : QUANTIZE_NONE;
    struct buffer known = {0};
    buffer_append_string(&known, " " MIXED_TYPE);
    for (enum format format = 0; format < FORMAT_COUNT; format++) {
        if (recipe->mix || strcasecmp(name, format_info(format)->name) == 0) {
            recipe->format = format;
            buffer_free(&known);
            return true;
        }
        buffer_printf(&known, " %s", format_info(format)->name);
    }
    return refuse("type", name, &known, error);
}

static const char *setting_key(const struct shape *shape, const char *name, char *key) {
    snprintf(key, MAX_NAME_BYTES, "%s.%s", shape->architecture, name);
    return key;
}

static void add_settings(struct header *header, const struct shape *shape) {
    char key[MAX_NAME_BYTES];
    header_text(header, "general.architecture", shape->architecture);
    snprintf(key, sizeof key, "synthetic %s", shape->name);
    header_text(header, "general.name", key);
    const struct {
        const char *name;
        int value;
    } integers[] = {
        {"block_count", shape->n_layers},           {"context_length", shape->context},
        {"embedding_length", shape->width},         {"feed_forward_length", shape->hidden_width},
        {"attention.head_count", shape->n_heads},   {"attention.head_count_kv", shape->n_kv_heads},
        {"attention.key_length", shape->head_size}, {"attention.value_length", shape->head_size},
    };
    for (size_t i = 0; i < sizeof integers / sizeof *integers; i++) {
        header_integer(header, setting_key(shape, integers[i].name, key), integers[i].value);
    }
    header_real(header, setting_key(shape, "rope.freq_base", key), shape->rope_base);
    header_real(header, setting_key(shape, "attention.layer_norm_rms_epsilon", key),
                shape->epsilon);
}

/* `layer` is negative for a tensor of the whole model. */
static void add_tensor(struct recipe *recipe, int layer, const char *stem, struct tensor tensor) {
    char *name =
        layer < 0 ? alloc_printf("%s.weight", stem) : alloc_printf("blk.%d.%s.weight", layer, stem);
    header_tensor(&recipe->header, name, &tensor.shape);
    free(name);
    recipe->tensors =
        alloc_grow(recipe->tensors, &recipe->capacity, recipe->n_tensors + 1, sizeof tensor);
    recipe->tensors[recipe->n_tensors++] = tensor;
}

static struct tensor vector(int length) {
    return (struct tensor){{WEIGHT_VECTOR, FORMAT_F32, 1, length}, 1};
}

static struct tensor matrix(const struct recipe *recipe, int rows, int columns,
                            enum sensitivity sensitivity, float gain) {
    enum format format = quantize_choose(recipe->mix, sensitivity, recipe->format, columns);
    bool fits = columns % format_info(format)->block_weights == 0;
    return (struct tensor){{WEIGHT_MATRIX, fits ? format : FORMAT_Q8_0, rows, columns}, gain};
}

static void add_layer(struct recipe *recipe, int layer) {
    const struct shape *shape = &recipe->shape;
    int width = shape->width, hidden = shape->hidden_width;
    int queries = shape->n_heads * shape->head_size, keys = shape->n_kv_heads * shape->head_size;
    enum sensitivity plain = SENSITIVITY_NORMAL;
    enum sensitivity keen = quantize_layer_sensitivity(layer, shape->n_layers);
    add_tensor(recipe, layer, "attn_norm", vector(width));
    add_tensor(recipe, layer, "attn_q", matrix(recipe, queries, width, plain, 1));
    add_tensor(recipe, layer, "attn_k", matrix(recipe, keys, width, plain, 1));
    add_tensor(recipe, layer, "attn_v", matrix(recipe, keys, width, keen, 1));
    if (strcmp(shape->architecture, "qwen3") == 0) {
        add_tensor(recipe, layer, "attn_q_norm", vector(shape->head_size));
        add_tensor(recipe, layer, "attn_k_norm", vector(shape->head_size));
    }
    add_tensor(recipe, layer, "attn_output", matrix(recipe, width, queries, plain, 1));
    add_tensor(recipe, layer, "ffn_norm", vector(width));
    add_tensor(recipe, layer, "ffn_gate", matrix(recipe, hidden, width, plain, 1));
    add_tensor(recipe, layer, "ffn_up", matrix(recipe, hidden, width, plain, 1));
    add_tensor(recipe, layer, "ffn_down", matrix(recipe, width, hidden, keen, 1));
}

static void add_tensors(struct recipe *recipe) {
    const struct shape *shape = &recipe->shape;
    struct tensor head =
        matrix(recipe, shape->vocabulary, shape->width, SENSITIVITY_HIGH, LOGIT_GAIN);
    struct tensor table =
        matrix(recipe, shape->vocabulary, shape->width, SENSITIVITY_NORMAL, LOGIT_GAIN);
    add_tensor(recipe, -1, "token_embd", shape->is_tied ? head : table);
    for (int layer = 0; layer < shape->n_layers; layer++) {
        add_layer(recipe, layer);
    }
    add_tensor(recipe, -1, "output_norm", vector(shape->width));
    if (!shape->is_tied) {
        add_tensor(recipe, -1, "output", head);
    }
}

static bool write_file(const struct recipe *recipe, const struct buffer *header, uint64_t seed,
                       const char *path) {
    FILE *file = fopen(path, "wb");
    if (!file) {
        return false;
    }
    fwrite(header->data, 1, header->length, file);
    for (size_t i = 0; i < recipe->n_tensors && !ferror(file); i++) {
        const struct tensor *tensor = &recipe->tensors[i];
        synth_write_weights(file, &tensor->shape, tensor->gain, sampling_key(seed, (int)i));
        fwrite((char[GGUF_ALIGNMENT]){0}, 1, gguf_padding(weight_bytes(&tensor->shape)), file);
    }
    bool failed = ferror(file);
    return fclose(file) == 0 && !failed;
}

bool synth_write(const struct synth_request *request, const char *path, struct error *error) {
    struct recipe recipe = {0};
    if (!choose_shape(&recipe, request->shape, error) ||
        !choose_type(&recipe, request->type, error)) {
        return false;
    }
    if (request->n_layers < 0 || request->n_layers > MAX_LAYERS) {
        return error_set(error, "a model has 1 to %d layers", MAX_LAYERS);
    }
    recipe.shape.n_layers = request->n_layers ? request->n_layers : recipe.shape.n_layers;
    add_settings(&recipe.header, &recipe.shape);
    synth_add_vocabulary(&recipe.header, recipe.shape.vocabulary);
    add_tensors(&recipe);
    struct buffer header = header_finish(&recipe.header);

    char *partial = alloc_printf(PARTIAL_PATH, path);
    bool written = write_file(&recipe, &header, request->seed, partial) && !rename(partial, path);
    if (!written) {
        error_set(error, "cannot write %s: %s", path, strerror(errno));
        unlink(partial);
    }
    free(partial);
    buffer_free(&header);
    free(recipe.tensors);
    return written;
}

void synth_remove(const char *path) {
    char *partial = alloc_printf(PARTIAL_PATH, path);
    unlink(partial);
    unlink(path);
    free(partial);
}
