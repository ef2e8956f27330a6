/* Seeded damage to every file of a tiny model. Each result must either run or be refused with the
 * file's name; the sanitizers see to the rest. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/model/model.h"
#include "kernels/alloc.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

enum {
    N_ROUNDS = 1500,
    WIDTH = 32,
    N_TOKENS = 4,
};

enum file {
    GGUF,
    CONFIG,
    GENERATION_CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    INDEX,
    SHARD,
    N_FILES,
};

static const char *const FILE_NAMES[N_FILES] = {
    "model.gguf",        "config.json",           "generation_config.json",
    "tokenizer.json",    "tokenizer_config.json", "model.safetensors.index.json",
    "shard.safetensors",
};

static const struct {
    const char *folder, *gguf;
    int rows;
} TENSORS[] = {
    {"model.embed_tokens", "token_embd", N_TOKENS},
    {"lm_head", "output", N_TOKENS},
    {"model.norm", "output_norm", 1},
    {"model.layers.0.input_layernorm", "blk.0.attn_norm", 1},
    {"model.layers.0.self_attn.q_proj", "blk.0.attn_q", WIDTH},
    {"model.layers.0.self_attn.k_proj", "blk.0.attn_k", WIDTH / 2},
    {"model.layers.0.self_attn.v_proj", "blk.0.attn_v", WIDTH / 2},
    {"model.layers.0.self_attn.o_proj", "blk.0.attn_output", WIDTH},
    {"model.layers.0.post_attention_layernorm", "blk.0.ffn_norm", 1},
    {"model.layers.0.mlp.gate_proj", "blk.0.ffn_gate", WIDTH},
    {"model.layers.0.mlp.up_proj", "blk.0.ffn_up", WIDTH},
    {"model.layers.0.mlp.down_proj", "blk.0.ffn_down", WIDTH},
};
enum {
    N_TENSORS = sizeof TENSORS / sizeof *TENSORS
};

/* Damage goes to the header, since any bytes at all make valid weights. */
struct original {
    struct buffer header;
    size_t n_weight_bytes;
};

static void put(struct buffer *bytes, uint64_t value, size_t size) {
    buffer_append(bytes, &value, size);
}

static void put_string(struct buffer *bytes, const char *text) {
    put(bytes, strlen(text), 8);
    buffer_append_string(bytes, text);
}

static uint32_t gguf_type(const json_t *value) {
    return json_is_integer(value) ? 4 : json_is_string(value) ? 8 : json_is_array(value) ? 9 : 12;
}

static void put_value(struct buffer *bytes, const json_t *value) {
    double real = json_real_value(value);
    if (json_is_integer(value)) {
        put(bytes, (uint64_t)json_integer_value(value), 4);
    } else if (json_is_string(value)) {
        put_string(bytes, json_string_value(value));
    } else if (json_is_real(value)) {
        buffer_append(bytes, &real, sizeof real);
    } else {
        put(bytes, gguf_type(json_array_get(value, 0)), 4);
        put(bytes, json_array_size(value), 8);
        for (size_t i = 0; i < json_array_size(value); i++) {
            put_value(bytes, json_array_get(value, i));
        }
    }
}

#define JSON(...) #__VA_ARGS__

// clang-format off
static const char GGUF_METADATA[] = JSON({
    "general.architecture": "llama", "general.alignment": 32, "general.sampling.temp": 0.5,
    "llama.block_count": 1, "llama.context_length": 64, "llama.embedding_length": 32,
    "llama.feed_forward_length": 32, "llama.attention.head_count": 2,
    "llama.attention.head_count_kv": 1, "llama.attention.key_length": 16,
    "llama.attention.layer_norm_rms_epsilon": 1e-5, "llama.rope.freq_base": 1e4,
    "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": ["a", "b", "ab", "<|im_end|>"], "tokenizer.ggml.merges": ["a b"],
    "tokenizer.ggml.token_type": [1, 1, 1, 3], "tokenizer.ggml.eos_token_id": 3,
    "tokenizer.chat_template": "a", "nested": [[1], [2, 3]]});

static const char *const DOCUMENTS[N_FILES] = {
    [CONFIG] = JSON({
        "model_type": "llama", "num_hidden_layers": 1, "max_position_embeddings": 64,
        "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "head_dim": 16,
        "num_key_value_heads": 1, "vocab_size": 4, "layer_types": ["full_attention"],
        "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
                         "high_freq_factor": 4}}),
    [GENERATION_CONFIG] = JSON({"eos_token_id": [2, 3], "top_k": 20, "temperature": 0.5}),
    [TOKENIZER] = JSON({
        "added_tokens": [{"id": 3, "content": "<|im_end|>", "special": true}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}}),
    [TOKENIZER_CONFIG] = JSON({
        "eos_token": "<|im_end|>", "chat_template": [{"name": "default", "template": "a"}]}),
};
// clang-format on

static void make_gguf(struct original *file) {
    struct buffer *bytes = &file->header;
    json_t *metadata = json_loads(GGUF_METADATA, 0, NULL), *value;
    buffer_append_string(bytes, "GGUF");
    put(bytes, 3, 4);
    put(bytes, N_TENSORS, 8);
    put(bytes, json_object_size(metadata), 8);
    const char *key;
    json_object_foreach (metadata, key, value) {
        put_string(bytes, key);
        put(bytes, gguf_type(value), 4);
        put_value(bytes, value);
    }
    json_decref(metadata);
    for (int i = 0; i < N_TENSORS; i++) {
        char *name = alloc_printf("%s.weight", TENSORS[i].gguf);
        put_string(bytes, name);
        free(name);
        put(bytes, 2, 4);
        put(bytes, WIDTH, 8);
        put(bytes, (uint64_t)TENSORS[i].rows, 8);
        put(bytes, (uint64_t)format_info(FORMAT_Q8_0)->gguf_type, 4);
        put(bytes, file->n_weight_bytes, 8);
        file->n_weight_bytes += 64 * (size_t)TENSORS[i].rows;
    }
}

static void make_shard(struct original *shard, struct buffer *index) {
    struct buffer *header = &shard->header;
    put(header, 0, 8);
    buffer_append_string(header, "{\"__metadata__\":{\"format\":\"pt\"}");
    buffer_append_string(index, "{\"weight_map\":");
    for (int i = 0; i < N_TENSORS; i++) {
        size_t start = shard->n_weight_bytes;
        shard->n_weight_bytes += format_bytes(FORMAT_BF16, WIDTH) * (size_t)TENSORS[i].rows;
        buffer_printf(
            header,
            ",\"%s.weight\":{\"dtype\":\"BF16\",\"shape\":[%d,%d],\"data_offsets\":[%zu,%zu]}",
            TENSORS[i].folder, TENSORS[i].rows, WIDTH, start, shard->n_weight_bytes);
        buffer_printf(index, "%c\"%s.weight\":\"%s\"", i ? ',' : '{', TENSORS[i].folder,
                      FILE_NAMES[SHARD]);
    }
    buffer_append_string(header, "}");
    buffer_append_string(index, "}}");
    uint64_t length = header->length - 8;
    memcpy(header->data, &length, sizeof length);
}

static void write_file(const char *path, const struct buffer *header, size_t n_weight_bytes) {
    unlink(path); /* ext4 flushes a file that is written over */
    FILE *file = fopen(path, "wb");
    ck_assert_ptr_nonnull(file);
    fwrite(header->data, 1, header->length, file);
    for (size_t i = 0; i < n_weight_bytes; i++) {
        fputc_unlocked((int)(i % 59), file);
    }
    ck_assert_int_eq(fclose(file), 0);
}

/* Swaps the next value of a JSON text for another that is valid JSON too. */
static void swap_value(struct buffer *bytes, size_t at, uint64_t *random) {
    static const char *const values[] = {
        "0",    "-1",   "7",  "2147483648", "9223372036854775807", "1e300", "1e-300", "0.5", "null",
        "true", "\"\"", "[]", "{}"};
    at += strcspn(bytes->data + at, ":[,");
    at += at < bytes->length;
    struct buffer changed = {0};
    buffer_append(&changed, bytes->data, at);
    buffer_append_string(&changed, values[random_next(random) % (sizeof values / sizeof *values)]);
    at += strcspn(bytes->data + at, ",]}");
    buffer_append(&changed, bytes->data + at, bytes->length - at);
    buffer_free(bytes);
    *bytes = changed;
}

static void damage(struct buffer *bytes, enum file file, uint64_t *random) {
    static const uint64_t extremes[] = {0,          1,          9,         30,        INT32_MAX,
                                        UINT32_MAX, 1ULL << 40, INT64_MAX, UINT64_MAX};
    size_t at = random_next(random) % bytes->length;
    int kind = random_between(random, 0, file == GGUF ? 1 : 4);
    if (kind == 0) {
        ((uint8_t *)bytes->data)[at] ^= (uint8_t)(1U << random_between(random, 0, 7));
    } else if (kind == 1) {
        size_t size = (size_t)1 << random_between(random, 0, 3);
        memcpy(bytes->data + at,
               &extremes[random_next(random) % (sizeof extremes / sizeof *extremes)],
               size < bytes->length - at ? size : bytes->length - at);
    } else {
        swap_value(bytes, at, random);
        if (file == SHARD) {
            uint64_t length = bytes->length - 8;
            memcpy(bytes->data, &length, sizeof length);
        }
    }
}

static bool run_model(const char *path, enum quantize quantize, struct error *error) {
    struct model *model = model_open(path, quantize, error);
    if (!model) {
        return false;
    }
    struct backend *backend = ref_backend_open();
    const int32_t tokens[] = {0, model_info(model)->vocabulary_size - 1}, page = 0;
    struct span span = {.n_rows = 2, .wants_output = true, .pages = {&page}};
    struct batch batch = {tokens, &span, 2, 1, 1};
    struct backend_limits limits = {2, 1, PAGE_TOKENS, 1};
    ck_assert_msg(backend->calls->prepare(backend, model_plan(model), &limits, error), "%s",
                  error->message);
    bool ok =
        model_fill(model, backend, 1, error) && backend->calls->forward(backend, &batch, error);
    backend->calls->close(backend);
    model_close(model);
    return ok;
}

START_TEST(a_damaged_file_runs_or_is_refused_by_name) {
    enum file target = (enum file)_i;
    char folder[] = P_tmpdir "/sluice-corruption-XXXXXX", *paths[N_FILES];
    ck_assert_ptr_nonnull(mkdtemp(folder));
    struct original files[N_FILES] = {0};
    make_gguf(&files[GGUF]);
    make_shard(&files[SHARD], &files[INDEX].header);
    for (int i = 0; i < N_FILES; i++) {
        buffer_append_string(&files[i].header, DOCUMENTS[i] ? DOCUMENTS[i] : "");
        paths[i] = alloc_printf("%s/%s", folder, FILE_NAMES[i]);
        write_file(paths[i], &files[i].header, files[i].n_weight_bytes);
    }
    const char *path = target == GGUF ? paths[GGUF] : folder;
    enum quantize quantize = target == GGUF ? QUANTIZE_NONE : QUANTIZE_Q4_K_M;
    struct error error;
    ck_assert_msg(run_model(path, quantize, &error), "%s", error.message);

    uint64_t random = (uint64_t)target;
    int n_refused = 0, n_rounds = target == GGUF ? 4 * N_ROUNDS : N_ROUNDS;
    for (int round = 0; round < n_rounds; round++) {
        struct buffer bytes = {0};
        buffer_append(&bytes, files[target].header.data, files[target].header.length);
        for (int count = random_between(&random, 1, 2); count > 0; count--) {
            damage(&bytes, target, &random);
        }
        write_file(paths[target], &bytes, files[target].n_weight_bytes);
        buffer_free(&bytes);
        if (!run_model(path, quantize, &error)) {
            ck_assert_msg(strstr(error.message, path) == error.message, "round %d: %s", round,
                          error.message);
            n_refused++;
        }
    }
    ck_assert_int_gt(n_refused, 0);
    ck_assert_int_lt(n_refused, n_rounds);

    for (int i = 0; i < N_FILES; i++) {
        unlink(paths[i]);
        free(paths[i]);
        buffer_free(&files[i].header);
    }
    rmdir(folder);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("corruption");
    tcase_add_loop_test(suite_case(suite, "files"), a_damaged_file_runs_or_is_refused_by_name, 0,
                        N_FILES);
    return suite;
}
