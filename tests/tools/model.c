/* Drives a model on a backend, with no scheduler between them.
 *
 *     model describe PATH QUANTIZE          prints what the model says about itself, as JSON
 *     model logits PATH QUANTIZE BACKEND    reads {"tokens": [...], "lengths": [...]} and writes,
 *                                           for each ascending length, that prefix's f32 logits */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/model.h"
#include "kernels/alloc.h"

enum {
    N_THREADS = 2,
    STEP_TOKENS = 200, /* no multiple of a page or a tile, so that chunks end inside both */
};

static bool describe(const struct model *model) {
    const struct model_info *info = model_info(model);
    const struct sampling *sampling = &info->default_sampling;
    const struct plan *plan = model_plan(model);
    json_t *stop_tokens = json_array(), *formats = json_array();
    for (size_t i = 0; i < info->stop_tokens.count; i++) {
        json_array_append_new(stop_tokens, json_integer(info->stop_tokens.ids[i]));
    }
    for (int i = 0; i < plan->n_weights; i++) {
        if (plan->weights[i].role == WEIGHT_MATRIX) {
            json_array_append_new(formats, json_string(format_info(plan->weights[i].format)->name));
        }
    }
    json_t *report =
        json_pack("{ss si si ss? so so s{sf sf si sf sf}}", "architecture", info->architecture,
                  "vocabulary_size", info->vocabulary_size, "trained_context",
                  info->trained_context, "chat_template", info->chat_template, "stop_tokens",
                  stop_tokens, "matrices", formats, "sampling", "temperature",
                  sampling->temperature, "top_p", sampling->top_p, "top_k", sampling->top_k,
                  "min_p", sampling->min_p, "repetition_penalty", sampling->repetition_penalty);
    bool ok = json_dumpf(report, stdout, JSON_REAL_PRECISION(6)) == 0;
    json_decref(report);
    return ok;
}

static struct token_list read_list(const json_t *request, const char *key) {
    struct token_list list = {0};
    const json_t *array = json_object_get(request, key);
    for (size_t i = 0; i < json_array_size(array); i++) {
        token_list_push(&list, (int32_t)json_integer_value(json_array_get(array, i)));
    }
    return list;
}

static bool run_prefixes(const struct plan *plan, struct backend *backend, int n_pages,
                         const struct token_list *tokens, const struct token_list *lengths,
                         struct error *error) {
    int32_t *pages = alloc_zeroed((size_t)n_pages, sizeof *pages);
    for (int i = 0; i < n_pages; i++) {
        pages[i] = n_pages - 1 - i;
    }
    size_t width = (size_t)plan->buffers[plan->logits].width;
    float *logits = alloc_zeroed(width, sizeof *logits);
    const struct backend_calls *calls = backend->calls;
    struct seat_setup seat = {.sampling = {.top_p = 1, .repetition_penalty = 1},
                              .tokens = tokens->ids,
                              .n_prompt_tokens = 1,
                              .n_tokens = 1};
    bool ok = calls->seat(backend, 0, &seat, error);
    int position = 0;
    for (size_t next = 0; ok && next < lengths->count;) {
        int left = lengths->ids[next] - position;
        struct span span = {.n_rows = left < STEP_TOKENS ? left : STEP_TOKENS,
                            .first_position = position,
                            .wants_output = left <= STEP_TOKENS,
                            .pages = {pages}};
        struct batch batch = {tokens->ids + position, &span, span.n_rows, 1, span.wants_output};
        struct sampled sampled;
        ok = calls->forward(backend, &batch, error) && calls->sample(backend, error) &&
             calls->collect(backend, &sampled, error);
        if (ok && span.wants_output) {
            ok = calls->read(backend, plan->logits, 1, logits, error) &&
                 fwrite(logits, sizeof *logits, width, stdout) == width;
            next++;
        }
        position += span.n_rows;
    }
    free(logits);
    free(pages);
    return ok;
}

static bool write_logits(struct model *model, const char *backend_name, struct error *error) {
    struct backend *backend = strcmp(backend_name, "reference") == 0
                                  ? ref_backend_open()
                                  : cpu_backend_open(N_THREADS, NULL, error);
    if (!backend) {
        return false;
    }
    json_t *request = json_loadf(stdin, 0, NULL);
    struct token_list tokens = read_list(request, "tokens"),
                      lengths = read_list(request, "lengths");
    int n_pages = (int)tokens.count / PAGE_TOKENS + 1;
    struct backend_limits limits = {STEP_TOKENS, 1, n_pages * PAGE_TOKENS, n_pages};
    bool ok = backend->calls->prepare(backend, model_plan(model), &limits, error) &&
              model_fill(model, backend, N_THREADS, error) &&
              run_prefixes(model_plan(model), backend, n_pages, &tokens, &lengths, error);
    backend->calls->close(backend);
    token_list_free(&tokens);
    token_list_free(&lengths);
    json_decref(request);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 4 || argc != (strcmp(argv[1], "logits") == 0 ? 5 : 4)) {
        fputs("usage: model describe|logits PATH none|q8_0|q4_k_m [reference|cpu]\n", stderr);
        return 2;
    }
    enum quantize quantize = strcmp(argv[3], "q8_0") == 0     ? QUANTIZE_Q8_0
                             : strcmp(argv[3], "q4_k_m") == 0 ? QUANTIZE_Q4_K_M
                                                              : QUANTIZE_NONE;
    struct error error = {"cannot write the result"};
    struct model *model = model_open(argv[2], quantize, &error);
    bool ok = model && (argc == 5 ? write_logits(model, argv[4], &error) : describe(model));
    if (!ok) {
        fprintf(stderr, "%s\n", error.message);
    }
    model_close(model);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
