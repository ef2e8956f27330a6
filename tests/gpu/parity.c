/* A whole model's logits on CUDA against the reference's, through prefill and decode.
 *
 * Both get the same tokens whatever they sample, so that a near tie cannot part them. */
#include <stdlib.h>
#include <sys/param.h>

#include "engine/base/host.h"
#include "engine/model/model.h"
#include "engine/sched/cache.h"
#include "kernels/alloc.h"
#include "tests/gpu/checks.h"
#include "tests/support/random.h"

enum {
    N_SEATS = 2,
    SHORT_PROMPT_TOKENS = 5, /* of the second seat */
};

#define TOLERANCE 1e-2 /* of |logits - expected| / |expected|, in each row */

/* One model on one backend. The seats' pages alternate, from the top of the pool down. */
struct run {
    struct model *model;
    struct backend *backend;
    int vocabulary;
    int32_t *pages[N_SEATS];
    int lengths[N_SEATS];
    uint64_t random;
};

static bool take_step(struct run *run, const int n_rows[N_SEATS], float *logits,
                      struct error *error) {
    struct backend *backend = run->backend;
    struct span spans[N_SEATS];
    int32_t *tokens = alloc_zeroed((size_t)n_rows[0] + (size_t)n_rows[1], sizeof *tokens);
    struct batch batch = {tokens, spans, 0, N_SEATS, N_SEATS};
    bool ok = true;
    for (int seat = 0; seat < N_SEATS; seat++) {
        int count = n_rows[seat];
        int32_t *own = tokens + batch.n_tokens;
        for (int i = 0; i < count; i++) {
            own[i] = random_between(&run->random, 0, run->vocabulary - 1);
        }
        struct seat_setup setup = {
            {.top_p = 1, .repetition_penalty = 1}, NULL, 0, own, count, count};
        ok = ok && (run->lengths[seat] > 0 || backend->calls->seat(backend, seat, &setup, error));
        spans[seat] = (struct span){seat, batch.n_tokens,    count, run->lengths[seat],
                                    true, {run->pages[seat]}};
        run->lengths[seat] += count;
        batch.n_tokens += count;
    }
    struct sampled sampled[N_SEATS];
    ok = ok && backend->calls->forward(backend, &batch, error) &&
         backend->calls->sample(backend, error) &&
         backend->calls->collect(backend, sampled, error) &&
         backend->calls->read(backend, model_plan(run->model)->logits, N_SEATS, logits, error);
    free(tokens);
    return ok;
}

/* Closes the backend. Returns the logits, [output_tokens][N_SEATS][*vocabulary]. */
static float *compute_logits(const struct check *check, struct backend *backend, int *vocabulary,
                             struct error *error) {
    struct run run = {.model = model_open(check->model_path, QUANTIZE_NONE, error),
                      .backend = backend};
    if (!run.model) {
        backend->calls->close(backend);
        return NULL;
    }
    *vocabulary = run.vocabulary = model_info(run.model)->vocabulary_size;
    int context = check->prompt_tokens + check->output_tokens, n_pages = pages_for(context);
    for (int seat = 0; seat < N_SEATS; seat++) {
        run.pages[seat] = alloc_zeroed((size_t)n_pages, sizeof(int32_t));
        for (int i = 0; i < n_pages; i++) {
            run.pages[seat][i] = (n_pages - 1 - i) * N_SEATS + seat;
        }
    }
    const int prompts[N_SEATS] = {check->prompt_tokens, SHORT_PROMPT_TOKENS};
    struct backend_limits limits = {prompts[0] + prompts[1], N_SEATS, context, n_pages * N_SEATS};
    size_t step_values = (size_t)N_SEATS * (size_t)run.vocabulary;
    float *logits = alloc_zeroed((size_t)check->output_tokens * step_values, sizeof *logits);

    bool ok = backend->calls->prepare(backend, model_plan(run.model), &limits, error) &&
              model_fill(run.model, backend, host_cpus(""), error);
    for (int step = 0; ok && step < check->output_tokens; step++) {
        ok = take_step(&run, step == 0 ? prompts : (const int[N_SEATS]){1, 1},
                       logits + (size_t)step * step_values, error);
    }
    backend->calls->close(backend);
    model_close(run.model);
    for (int seat = 0; seat < N_SEATS; seat++) {
        free(run.pages[seat]);
    }
    if (!ok) {
        free(logits);
    }
    return ok ? logits : NULL;
}

static double relative_error(const float *got, const float *expected, int count) {
    double difference = 0, size = 0;
    for (int i = 0; i < count; i++) {
        difference += ((double)got[i] - expected[i]) * ((double)got[i] - expected[i]);
        size += (double)expected[i] * expected[i];
    }
    return sqrt(difference / size);
}

static bool compare(const float *got, const float *expected, int n_rows, int vocabulary,
                    json_t *result, struct error *error) {
    double worst = 0;
    for (int row = 0; row < n_rows; row++, got += vocabulary, expected += vocabulary) {
        double relative = relative_error(got, expected, vocabulary);
        if (!(relative <= TOLERANCE)) {
            return error_set(error, "step %d, seat %d: the logits are off by %.3g, more than %g",
                             row / N_SEATS, row % N_SEATS, relative, TOLERANCE);
        }
        worst = MAX(worst, relative);
    }
    json_object_set_new(result, "relative_error", json_real(worst));
    return true;
}

enum verdict check_parity(const struct check *check, json_t *result, struct error *error) {
    int vocabulary = 0;
    struct backend *cuda = cuda_backend_open(check->device, error);
    float *got = cuda ? compute_logits(check, cuda, &vocabulary, error) : NULL;
    float *expected = got ? compute_logits(check, ref_backend_open(), &vocabulary, error) : NULL;
    bool passed = expected &&
                  compare(got, expected, check->output_tokens * N_SEATS, vocabulary, result, error);
    free(got);
    free(expected);
    return passed ? VERDICT_PASSED : VERDICT_FAILED;
}
