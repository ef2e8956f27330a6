/* Finds a case, plays it on the reference and on the subject, and compares the records. */
#include "tests/ops/cases.h"

#include "kernels/formats/floats.h"
#include "tests/ops/play.h"

#define LOGPROB_TOLERANCE 1e-4 /* of the larger of 1 and the value */

static const struct op_family *const families[] = {&matmul_family, &attention_family, &model_family,
                                                   &sample_family};

struct comparison {
    const struct scenario *scenario;
    bool same_bits;
    double worst;
    struct error *error; /* describes the worst */
    int step;
};

int op_case_count(void) {
    int count = 0;
    for (int i = 0; i < COUNT_OF(families); i++) {
        count += families[i]->n_cases;
    }
    return count;
}

static const struct op_case *find_case(int index) {
    const struct op_family *const *family = families;
    for (; index >= (*family)->n_cases; family++) {
        index -= (*family)->n_cases;
    }
    return &(*family)->cases[index];
}

const char *op_case_name(int index) {
    return find_case(index)->name;
}

static void compare_value(struct comparison *comparison, float got, float expected, double allowed,
                          const char *what, int index, int row, int column) {
    double excess = 0;
    if (comparison->same_bits) {
        excess = float_to_bits(got) == float_to_bits(expected) ? 0 : INFINITY;
    } else if (got != expected) {
        excess = fabs((double)got - expected) / allowed;
        excess = isnan(excess) ? INFINITY : excess;
    }
    if (excess > comparison->worst) {
        comparison->worst = excess;
        error_set(comparison->error,
                  "step %d (%d tokens), %s %d [%d][%d]: got %.9g, expected %.9g within %.3g",
                  comparison->step, comparison->scenario->steps[comparison->step].batch.n_tokens,
                  what, index, row, column, got, expected, comparison->same_bits ? 0 : allowed);
    }
}

static void compare_buffer(struct comparison *comparison, int buffer, const float *got,
                           const float *expected) {
    const struct scenario *scenario = comparison->scenario;
    const struct buffer_shape *shape = &scenario->plan.buffers[buffer];
    int n_rows = buffer_step_rows(shape, &scenario->steps[comparison->step].batch);
    for (int row = 0; row < n_rows; row++, got += shape->width, expected += shape->width) {
        double squares = 0;
        for (int i = 0; i < shape->width; i++) {
            squares += isinf(expected[i]) ? 0 : (double)expected[i] * expected[i];
        }
        double typical = sqrt(squares / shape->width);
        for (int i = 0; i < shape->width; i++) {
            double allowed = scenario->tolerances[buffer] * fmax(typical, fabsf(expected[i]));
            compare_value(comparison, got[i], expected[i], allowed, "buffer", buffer, row, i);
        }
    }
}

static void compare_integer(struct comparison *comparison, int got, int expected, const char *what,
                            int output, int rank) {
    compare_value(comparison, (float)got, (float)expected, 0, what, output, 0, rank);
}

static void compare_logprob(struct comparison *comparison, float got, float expected,
                            const char *what, int output, int rank) {
    double allowed = LOGPROB_TOLERANCE * fmaxf(1, fabsf(expected));
    compare_value(comparison, got, expected, allowed, what, output, 0, rank);
}

static void compare_sample(struct comparison *comparison, int output, const struct sampled *got,
                           const struct sampled *expected, bool logprobs) {
    bool inside = got->token >= 0 && got->token < plan_vocabulary(&comparison->scenario->plan);
    compare_integer(comparison, inside, true, "token being in range, output", output, 0);
    compare_integer(comparison, got->invalid, expected->invalid, "invalid flag, output", output, 0);
    if (expected->invalid || !(comparison->scenario->exact_logits || comparison->same_bits)) {
        return;
    }
    compare_integer(comparison, got->token, expected->token, "token, output", output, 0);
    if (!logprobs) {
        return;
    }
    compare_logprob(comparison, got->logprob, expected->logprob, "logprob, output", output, 0);
    compare_integer(comparison, got->n_top, expected->n_top, "n_top, output", output, 0);
    for (int i = 0; i < expected->n_top; i++) {
        struct token_logprob a = got->top[i], b = expected->top[i];
        compare_integer(comparison, a.token, b.token, "top token, output", output, i);
        compare_logprob(comparison, a.logprob, b.logprob, "top logprob, output", output, i);
    }
}

static bool compare(struct comparison *comparison, const struct step_record *got,
                    const struct step_record *expected) {
    const struct scenario *scenario = comparison->scenario;
    bool logprobs[SCENARIO_MAX_SEATS] = {0};
    for (int i = 0; i < scenario->n_steps; i++, got++, expected++) {
        const struct step *step = &scenario->steps[i];
        comparison->step = i;
        for (int b = 0; b < scenario->plan.n_buffers; b++) {
            if (expected->buffers[b]) {
                compare_buffer(comparison, b, got->buffers[b], expected->buffers[b]);
            }
        }
        for (int s = 0, output = 0; s < step->batch.n_spans; s++) {
            int seat = step->spans[s].seat;
            if (step->setups[seat]) {
                logprobs[seat] = step->setups[seat]->sampling.logprobs;
            }
            if (step->spans[s].wants_output) {
                compare_sample(comparison, output, &got->samples[output],
                               &expected->samples[output], logprobs[seat]);
                output++;
            }
        }
    }
    return comparison->worst <= 1;
}

static struct step_record *play_subject(struct scenario *scenario, const struct op_subject *subject,
                                        enum play_mode mode, struct error *error) {
    struct backend *backend = subject->open(subject->context, error);
    return backend ? scenario_play(scenario, backend, mode, error) : NULL;
}

bool scenario_judge(struct scenario *scenario, const struct op_subject *subject, double *worst,
                    struct error *error) {
    *worst = INFINITY;
    struct step_record *expected = scenario_play(scenario, ref_backend_open(), PLAY_WHOLE, error);
    struct step_record *got = expected ? play_subject(scenario, subject, PLAY_WHOLE, error) : NULL;
    if (!got) {
        return false;
    }
    struct comparison comparison = {.scenario = scenario, .error = error};
    bool ok = compare(&comparison, got, expected);
    *worst = comparison.worst;
    if (!ok || !subject->invariant) {
        return ok;
    }
    struct step_record *pieces = play_subject(scenario, subject, PLAY_IN_PIECES, error);
    comparison.same_bits = true;
    if (!pieces || !compare(&comparison, pieces, got)) {
        *worst = INFINITY;
        return error_wrap(error, "cut into smaller steps");
    }
    return true;
}

bool op_case_run(int index, const struct op_subject *subject, double *worst, struct error *error) {
    const struct op_case *op_case = find_case(index);
    uint64_t seed = 0; /* from the name, so that a new case changes no other */
    for (const char *letter = op_case->name; *letter; letter++) {
        seed = sampling_mix(seed + (uint8_t)*letter);
    }
    struct scenario *scenario = scenario_new(seed);
    op_case->build(scenario, op_case->settings);
    bool ok = scenario_judge(scenario, subject, worst, error);
    scenario_free(scenario);
    return ok || error_wrap(error, "%s", op_case->name);
}
