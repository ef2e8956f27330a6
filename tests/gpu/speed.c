/* Tokens a second through the engine: scheduler and sampling included, HTTP and tokenizer not. */
#include <semaphore.h>
#include <stdlib.h>
#include <sys/param.h>

#include "engine/base/clock.h"
#include "engine/engine.h"
#include "kernels/alloc.h"
#include "tests/gpu/checks.h"
#include "tests/support/random.h"

enum {
    N_SAMPLES = 3, /* after one more to warm up */
};

struct bench {
    struct engine *engine;
    sem_t has_events;
    uint64_t random;
};

struct load {
    const char *name;
    int n_users, prompt_tokens, output_tokens;
};

struct user {
    struct engine_job *job;
    int n_tokens;
};

static void on_events(void *context) {
    sem_post(context);
}

/* Prompts are random and salted, so that none is served from the prefix cache. */
static bool submit(struct bench *bench, const struct load *load, struct user *user,
                   struct error *error) {
    struct engine_request request = {
        .max_tokens = load->output_tokens,
        .sampling = {.temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .repetition_penalty = 1},
        .ignore_eos = true,
        .owner = user,
    };
    request.sampling.seed = request.cache_salt = random_next(&bench->random);
    int vocabulary = engine_info(bench->engine)->model->vocabulary_size;
    for (int i = 0; i < load->prompt_tokens; i++) {
        token_list_push(&request.prompt, random_between(&bench->random, 0, vocabulary - 1));
    }
    enum engine_verdict verdict = engine_submit(bench->engine, &request, &user->job);
    token_list_free(&request.prompt);
    return verdict == ENGINE_ACCEPTED || error_set(error, "the engine refused a request");
}

static bool next_token(struct bench *bench, const struct load *load, struct engine_event *event,
                       struct error *error) {
    while (!engine_poll(bench->engine, event)) {
        sem_wait(&bench->has_events);
    }
    struct user *user = event->owner;
    if (event->finish == FINISH_ENGINE_FAILED) {
        return error_set(error, "%s", engine_failure(bench->engine));
    }
    if (event->finish == FINISH_INVALID_LOGITS) {
        return error_set(error, "the logits of token %d are not finite", user->n_tokens);
    }
    if (++user->n_tokens < load->output_tokens && event->finish == FINISH_NONE) {
        engine_acknowledge(bench->engine, user->job, 1);
        return true;
    }
    return (user->n_tokens == load->output_tokens && event->finish == FINISH_LENGTH) ||
           error_set(error, "a reply did not end at its %d tokens", load->output_tokens);
}

/* With one output token, the rate is of the prompt. Otherwise it is of the output, between the last
 * user's first token and the first user's last: while all are decoding. */
static bool measure(struct bench *bench, const struct load *load, double *rate,
                    struct error *error) {
    struct user *users = alloc_zeroed((size_t)load->n_users, sizeof *users);
    int64_t start_ns = clock_now_ns(), all_started_ns = INT64_MAX, first_done_ns = INT64_MAX;
    bool ok = true;
    for (int i = 0; ok && i < load->n_users; i++) {
        ok = submit(bench, load, &users[i], error);
    }
    int n_started = 0, n_done = 0, n_counted = 0;
    struct engine_event event;
    while (ok && n_done < load->n_users && (ok = next_token(bench, load, &event, error))) {
        const struct user *user = event.owner;
        if (user->n_tokens == 1 && ++n_started == load->n_users) {
            all_started_ns = event.time_ns;
        }
        if (event.finish != FINISH_NONE && n_done++ == 0) {
            first_done_ns = event.time_ns;
        }
        n_counted += event.time_ns > all_started_ns && event.time_ns <= first_done_ns;
    }
    free(users);
    if (ok && load->output_tokens == 1) {
        *rate = load->prompt_tokens * 1e9 / (double)(first_done_ns - start_ns);
    } else if (ok) {
        ok = n_counted > 0 || error_set(error, "the users were never all decoding at once");
        *rate = n_counted * 1e9 / (double)MAX(first_done_ns - all_started_ns, 1);
    }
    return ok;
}

static bool report_load(struct bench *bench, const struct load *load, json_t *result,
                        struct error *error) {
    double rates[1 + N_SAMPLES] = {0};
    for (int i = 0; i <= N_SAMPLES; i++) {
        if (!measure(bench, load, &rates[i], error)) {
            return error_wrap(error, "%s", load->name);
        }
    }
    double median = fmax(fmin(rates[1], rates[2]), fmin(fmax(rates[1], rates[2]), rates[3]));
    json_object_set_new(result, load->name,
                        json_pack("{sf, s[fff], si, si, si}", "tok_s", median, "samples", rates[1],
                                  rates[2], rates[3], "users", load->n_users, "prompt_tokens",
                                  load->prompt_tokens, "output_tokens", load->output_tokens));
    return true;
}

enum verdict check_speed(const struct check *check, json_t *result, struct error *error) {
    struct bench bench = {0};
    int prompt = check->prompt_tokens, output = check->output_tokens;
    struct engine_config config = {
        .model_path = check->model_path,
        .backend = ENGINE_BACKEND_CUDA,
        .device = check->device,
        .max_context = prompt + output,
        .max_running = check->n_users,
        .notify = on_events,
        .notify_context = &bench.has_events,
    };
    if (!engine_check(&config, error)) {
        return VERDICT_NOT_RUN; /* it does not fit on this card */
    }
    sem_init(&bench.has_events, 0, 0);
    int64_t start_ns = clock_now_ns();
    bench.engine = engine_open(&config, error);
    bool ok = bench.engine != NULL;
    if (ok) {
        json_object_set_new(result, "load_s", json_real((double)(clock_now_ns() - start_ns) / 1e9));
        /* A small card takes the users that its cache holds, so that none is preempted. */
        int room = engine_info(bench.engine)->kv_cache_tokens / (prompt / 2 + output + PAGE_TOKENS);
        const struct load loads[] = {
            {"prefill", 1, prompt, 1},
            {"decode_one", 1, prompt / 16, output},
            {"decode_many", MAX(1, MIN(check->n_users, room)), prompt / 2, output},
        };
        for (size_t i = 0; ok && i < sizeof loads / sizeof *loads; i++) {
            ok = report_load(&bench, &loads[i], result, error);
        }
        engine_close(bench.engine);
    }
    sem_destroy(&bench.has_events);
    return ok ? VERDICT_PASSED : VERDICT_FAILED;
}
