/* What is measured. The shapes are those of Qwen3-0.6B, unless a name says otherwise. */
#include <stdio.h>

#include "bench/kernels/bench.h"
#include "engine/model/model.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum {
    WIDTH = 1024,
    INNER_WIDTH = 3072,
    QUERY_WIDTH = 2048,
    VOCABULARY = 151936,
    N_LAYERS = 28,
    WEIGHT_BYTES = 400 << 20, /* far more than a cache holds */
    MAX_OPS = 256,
    MAX_USERS = 16,
    NAME_BYTES = 96,
};

/* A plan whose ops all read buffers that nothing writes. Buffer 0 is the logits. */
struct sketch {
    struct plan plan;
    struct weight_shape weights[2 * MAX_OPS];
    struct buffer_shape buffers[16];
    struct op ops[MAX_OPS];
};

static int add_buffer(struct sketch *sketch, int width) {
    sketch->buffers[sketch->plan.n_buffers] = (struct buffer_shape){ROWS_TOKENS, width};
    return sketch->plan.n_buffers++;
}

static int add_weight(struct sketch *sketch, enum format format, int rows, int columns) {
    sketch->weights[sketch->plan.n_weights] =
        (struct weight_shape){rows == 1 ? WEIGHT_VECTOR : WEIGHT_MATRIX, format, rows, columns};
    return sketch->plan.n_weights++;
}

static void start_sketch(struct sketch *sketch) {
    sketch->plan = (struct plan){
        .weights = sketch->weights, .buffers = sketch->buffers, .ops = sketch->ops, .n_buffers = 1};
    sketch->buffers[0] = (struct buffer_shape){ROWS_OUTPUTS, VOCABULARY};
}

static bool open_sketch(struct rig *rig, struct bench *bench, const struct sketch *sketch,
                        int n_users, int context) {
    bool opened = rig_open(rig, bench, &sketch->plan, n_users, context) &&
                  rig_fill_randomly(rig, &bench->error);
    for (int buffer = 0; opened && buffer < sketch->plan.n_buffers; buffer++) {
        opened = rig_write_randomly(rig, buffer, buffer == 0 ? 3 : 1, &bench->error);
    }
    return opened;
}

static void count_matrix(const struct plan *plan, int weight, int n_rows, struct work *work) {
    const struct weight_shape *shape = &plan->weights[weight];
    double *ops = format_is_quantized(shape->format) ? &work->int8_ops : &work->f32_ops;
    *ops += 2.0 * n_rows * shape->rows * shape->columns;
    work->read_bytes += n_rows > 0 ? (double)weight_bytes(shape) : 0;
}

/* Weights count at their size in a file, and they and the cache count as read once. */
static struct work count_work(const struct plan *plan, struct load load) {
    struct work work = {.n_tokens = load.n_users * load.n_tokens};
    struct batch batch = {.n_tokens = work.n_tokens, .n_outputs = load.wants_output * load.n_users};
    for (const struct op *op = plan->ops; op < plan->ops + plan->n_ops; op++) {
        int n_rows = buffer_step_rows(&plan->buffers[op->output], &batch);
        if (op->kind == OP_MATMUL) {
            for (int i = 0; i < op->matmul.n_parts; i++) {
                count_matrix(plan, op->matmul.parts[i].matrix, n_rows, &work);
            }
        } else if (op->kind == OP_GATED_MATMUL) {
            count_matrix(plan, op->gated_matmul.gate, n_rows, &work);
            count_matrix(plan, op->gated_matmul.up, n_rows, &work);
        } else if (op->kind == OP_ATTENTION) {
            const struct cache_group *group = &plan->cache_groups[op->attention.cache.group];
            double mean_context = load.first_position + (load.n_tokens + 1) / 2.0;
            work.f32_ops += 4 * mean_context * n_rows * plan->buffers[op->output].width;
            work.read_bytes += 4.0 * load.n_users * (load.first_position + load.n_tokens) *
                               group->n_kv_heads * group->head_size;
        }
    }
    return work;
}

static bool measure(struct bench *bench, struct rig *rig, const char *family, const char *detail,
                    struct load load) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s, %s", family, detail);
    return bench_measure(bench, name, rig, load, count_work(rig->plan, load));
}

static void add_matmul(struct sketch *sketch, enum format format, int norm, int input, int output) {
    int matrix =
        add_weight(sketch, format, sketch->buffers[output].width, sketch->buffers[input].width);
    sketch->ops[sketch->plan.n_ops++] = (struct op){
        OP_MATMUL, input, output,
        .matmul = {{norm, 1e-6F}, 1, {{matrix, NO_WEIGHT}}, .accumulate = norm == NO_WEIGHT}};
}

/* The four products of a layer, with their norms and residual sums, for many layers. */
static void sketch_matmuls(struct sketch *sketch, enum format format) {
    start_sketch(sketch);
    int input = add_buffer(sketch, WIDTH), output = add_buffer(sketch, WIDTH);
    int heads = add_buffer(sketch, 2 * QUERY_WIDTH), mixed = add_buffer(sketch, QUERY_WIDTH);
    int inner = add_buffer(sketch, INNER_WIDTH), norm = add_weight(sketch, FORMAT_F32, 1, WIDTH);
    while (count_work(&sketch->plan, (struct load){1, 0, 1, false}).read_bytes < WEIGHT_BYTES) {
        add_matmul(sketch, format, norm, input, heads);
        add_matmul(sketch, format, NO_WEIGHT, mixed, output);
        int gate = add_weight(sketch, format, INNER_WIDTH, WIDTH);
        int up = add_weight(sketch, format, INNER_WIDTH, WIDTH);
        sketch->ops[sketch->plan.n_ops++] =
            (struct op){OP_GATED_MATMUL, input, inner, .gated_matmul = {{norm, 1e-6F}, gate, up}};
        add_matmul(sketch, format, NO_WEIGHT, inner, output);
    }
}

bool bench_matmul(struct bench *bench) {
    static const int counts[] = {1, 4, 16, 128};
    bool ran = true;
    for (enum format format = 0; ran && format < FORMAT_COUNT; format++) {
        char family[NAME_BYTES / 2], detail[NAME_BYTES / 4];
        snprintf(family, sizeof family, "matmul %s", format_info(format)->name);
        if (!bench_wants(bench, family)) {
            continue;
        }
        struct sketch sketch;
        struct rig rig;
        sketch_matmuls(&sketch, format);
        ran = open_sketch(&rig, bench, &sketch, 1, 256);
        for (size_t i = 0; ran && i < COUNT_OF(counts); i++) {
            snprintf(detail, sizeof detail, "%d token%s", counts[i], counts[i] > 1 ? "s" : "");
            ran = measure(bench, &rig, family, detail, (struct load){1, 0, counts[i], false});
        }
        rig_close(&rig);
    }
    return ran;
}

struct heads {
    const char *family;
    int n_heads;
    struct cache_group group;
};

static void sketch_attention(struct sketch *sketch, const struct heads *heads) {
    int n_heads = heads->n_heads, size = heads->group.head_size;
    start_sketch(sketch);
    sketch->plan.cache_groups[sketch->plan.n_cache_groups++] = heads->group;
    int input = add_buffer(sketch, (n_heads + 2 * heads->group.n_kv_heads) * size);
    int queries = add_buffer(sketch, n_heads * size), output = add_buffer(sketch, n_heads * size);
    int frequencies = add_weight(sketch, FORMAT_F32, 1, size / 2);
    struct rms_norm norm = {add_weight(sketch, FORMAT_F32, 1, size), 1e-6F};
    for (struct cache_layer cache = {0}; cache.layer < heads->group.n_layers; cache.layer++) {
        sketch->ops[sketch->plan.n_ops++] =
            (struct op){OP_ROPE_STORE, input, queries,
                        .rope_store = {cache, n_heads, norm, norm, frequencies, ROPE_HALVES}};
        sketch->ops[sketch->plan.n_ops++] =
            (struct op){OP_ATTENTION, queries, output, .attention = {cache, n_heads, 1}};
    }
}

static const struct sampling chat_sampling = {
    .temperature = 0.8F, .top_p = 0.95F, .top_k = 40, .repetition_penalty = 1};

/* The prompts come first, so that decoding reads pages that exist. Without the weights, one short
 * sequence would stay in the processor's cache, so it is left out. */
static bool measure_sequences(struct bench *bench, struct rig *rig, const char *family,
                              bool wants_output) {
    enum {
        PROMPT_TOKENS = 2048,
        CHAT_TOKENS = 320
    };
    struct load prompt = {1, 0, PROMPT_TOKENS, wants_output};
    return rig_run(rig, (struct load){MAX_USERS, 0, CHAT_TOKENS, false}, &bench->error) &&
           (!wants_output ||
            measure(bench, rig, family, "1 user at 320", (struct load){1, CHAT_TOKENS, 1, true})) &&
           measure(bench, rig, family, "16 users at 320",
                   (struct load){MAX_USERS, CHAT_TOKENS, 1, wants_output}) &&
           measure(bench, rig, family, "prompt of 2048", prompt) &&
           measure(bench, rig, family, "1 user at 2047",
                   (struct load){1, PROMPT_TOKENS - 1, 1, wants_output});
}

bool bench_attention(struct bench *bench) {
    static const struct heads shapes[] = {
        {"attention 16/8 heads of 128", 16, {N_LAYERS, 8, 128}},
        {"attention 15/5 heads of 64", 15, {32, 5, 64}}, /* SmolLM2-360M */
    };
    bool ran = true;
    for (size_t i = 0; ran && i < COUNT_OF(shapes); i++) {
        if (bench_wants(bench, shapes[i].family)) {
            struct sketch sketch;
            struct rig rig;
            sketch_attention(&sketch, &shapes[i]);
            ran = open_sketch(&rig, bench, &sketch, MAX_USERS, 2048) &&
                  measure_sequences(bench, &rig, shapes[i].family, false);
            rig_close(&rig);
        }
    }
    return ran;
}

bool bench_sampling(struct bench *bench) {
    const struct {
        const char *name;
        struct sampling sampling;
    } cases[] = {
        {"greedy", {.top_p = 1, .repetition_penalty = 1}},
        {"temperature 1", {.temperature = 1, .top_p = 1, .repetition_penalty = 1}},
        {"top-k 40, top-p 0.95", chat_sampling},
        {"top-p 0.95", {.temperature = 1, .top_p = 0.95F, .repetition_penalty = 1}},
        {"top-p 0.1", {.temperature = 1, .top_p = 0.1F, .repetition_penalty = 1}},
        {"penalty, 20 logprobs",
         {.temperature = 1,
          .top_p = 1,
          .repetition_penalty = 1.1F,
          .logprobs = true,
          .top_logprobs = MAX_TOP_LOGPROBS}},
    };
    if (!bench_wants(bench, "sampling")) {
        return true;
    }
    struct sketch sketch;
    struct rig rig;
    start_sketch(&sketch);
    bool ran = open_sketch(&rig, bench, &sketch, MAX_USERS, 2048);
    for (size_t i = 0; ran && i < COUNT_OF(cases); i++) {
        ran = rig_seat(&rig, cases[i].sampling, &bench->error) &&
              measure(bench, &rig, "sampling", cases[i].name, (struct load){MAX_USERS, 0, 1, true});
    }
    rig_close(&rig);
    return ran;
}

bool bench_model(struct bench *bench, const char *path) {
    char family[NAME_BYTES - 32];
    snprintf(family, sizeof family, "step %s", basename(path));
    if (!bench_wants(bench, family)) {
        return true;
    }
    struct model *model = model_open(path, QUANTIZE_NONE, &bench->error);
    if (!model) {
        return false;
    }
    struct rig rig;
    bool ran = rig_open(&rig, bench, model_plan(model), MAX_USERS, 2048) &&
               model_fill(model, rig.backend, bench->n_threads, &bench->error) &&
               rig_seat(&rig, chat_sampling, &bench->error) &&
               measure_sequences(bench, &rig, family, true);
    rig_close(&rig);
    model_close(model);
    return ran;
}
