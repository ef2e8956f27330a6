#include "engine/runner.h"

#include <stdlib.h>
#include <sys/param.h>

#include "engine/base/clock.h"
#include "engine/base/host.h"
#include "engine/base/log.h"
#include "kernels/alloc.h"

enum {
    /* How long a step that carries prompts may hold up the running streams. */
    STEP_TARGET_NS = 250000000,
    MIN_PROMPT_BUDGET = 32, /* below this, prompts cost nearly as much and hardly advance */
};

static struct backend *open_backend(const struct engine_config *config, int n_threads,
                                    struct error *error) {
    if (config->backend == ENGINE_BACKEND_REFERENCE) {
        return ref_backend_open();
    }
    if (config->backend != ENGINE_BACKEND_CPU) {
        struct backend *cuda = cuda_backend_open(config->device, error);
        if (cuda || config->backend == ENGINE_BACKEND_CUDA) {
            return cuda;
        }
        log_info("serving on the CPU: %s", error->message);
    }
    return cpu_backend_open(n_threads, config->cpu_isa, error);
}

static void log_plan(const struct runner *runner) {
    const struct model_info *model = model_info(runner->model);
    const struct sizing *sizing = &runner->sizing;
    const struct backend_limits *limits = &sizing->limits;
    log_info("%s model on %s: context %d tokens, %d requests at once", model->architecture,
             runner->backend->description, limits->max_context, limits->n_seats);
    log_info("memory: weights %.0f MB, working space %.0f MB, KV cache %.0f MB for %d tokens",
             (double)sizing->weight_bytes / 1e6, (double)sizing->workspace_bytes / 1e6,
             (double)sizing->kv_cache_bytes / 1e6, limits->n_pages * PAGE_TOKENS);
    if (sizing->context_lowered) {
        log_warning("the context is lowered from %d to %d tokens to fit the KV cache; "
                    "--kv-cache-tokens raises it",
                    model->trained_context, limits->max_context);
    }
}

bool runner_open(struct runner *runner, const struct engine_config *config, struct error *error) {
    *runner = (struct runner){
        .n_threads = config->n_threads ? config->n_threads : host_cpus(""),
        .model = model_open(config->model_path, config->quantize, error),
        .prompt_budget = MIN_PROMPT_BUDGET,
    };
    runner->backend = runner->model ? open_backend(config, runner->n_threads, error) : NULL;
    if (!runner->backend ||
        !sizing_choose(config, model_plan(runner->model),
                       model_info(runner->model)->trained_context, runner->backend,
                       host_available_bytes(""), &runner->sizing, error)) {
        return false;
    }
    log_plan(runner);
    return true;
}

bool runner_load(struct runner *runner, struct error *error) {
    struct backend *backend = runner->backend;
    const struct backend_limits *limits = &runner->sizing.limits;
    runner->results = alloc_zeroed((size_t)limits->n_seats, sizeof *runner->results);
    return backend->calls->prepare(backend, model_plan(runner->model), limits, error) &&
           model_fill(runner->model, backend, runner->n_threads, error);
}

void runner_close(struct runner *runner) {
    if (runner->backend) {
        runner->backend->calls->close(runner->backend);
    }
    if (runner->model) {
        model_close(runner->model);
    }
    free(runner->results);
}

static bool launch(struct runner *runner, const struct step *step, struct error *error) {
    struct backend *backend = runner->backend;
    if (runner->n_launched == runner->n_collected) {
        runner->busy_since_ns = clock_now_ns();
    }
    runner->prompt_tokens[runner->n_launched++ % MAX_STEPS_IN_FLIGHT] = step->n_prompt_tokens;
    const struct span *spans = step->batch.spans + step->batch.n_spans - step->n_newcomers;
    for (int i = 0; i < step->n_newcomers; i++) {
        if (!backend->calls->seat(backend, spans[i].seat, &step->newcomers[i], error)) {
            return false;
        }
    }
    return backend->calls->forward(backend, &step->batch, error) &&
           backend->calls->sample(backend, error);
}

/* Scales the prompt budget to what the last step managed. A small step is mostly overhead and
 * understates that, so it counts against the budget only if it ran over the target. */
static void pace(struct runner *runner, int prompt_tokens, int64_t elapsed_ns) {
    int64_t affordable = (int64_t)prompt_tokens * STEP_TARGET_NS / MAX(elapsed_ns, 1);
    if (prompt_tokens > 0 && (affordable > runner->prompt_budget || elapsed_ns > STEP_TARGET_NS)) {
        runner->prompt_budget =
            (int)MAX(MIN_PROMPT_BUDGET, MIN(affordable, runner->sizing.limits.max_step_tokens));
    }
}

bool runner_advance(struct runner *runner, struct scheduler *scheduler, bool *busy,
                    struct error *error) {
    struct backend *backend = runner->backend;
    const struct step *step;
    while (runner->n_launched - runner->n_collected < backend->steps_in_flight &&
           (step = scheduler_plan(scheduler, runner->prompt_budget, clock_now_ns()))) {
        if (!launch(runner, step, error)) {
            return false;
        }
    }
    *busy = runner->n_launched > runner->n_collected;
    if (!*busy) {
        return true;
    }
    if (!backend->calls->collect(backend, runner->results, error)) {
        return false;
    }
    int64_t now_ns = clock_now_ns();
    pace(runner, runner->prompt_tokens[runner->n_collected++ % MAX_STEPS_IN_FLIGHT],
         now_ns - runner->busy_since_ns);
    runner->busy_since_ns = now_ns;
    scheduler_complete(scheduler, runner->results, now_ns);
    return true;
}
