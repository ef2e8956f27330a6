/* Tests of the op cases themselves: they pass a right backend, and catch each planted fault. */
#include <stdlib.h>

#include "kernels/alloc.h"
#include "tests/ops/cases.h"
#include "tests/ops/scenario.h"
#include "tests/support/suite.h"

enum fault {
    NAN_IN_OUTPUT,
    ONE_WRONG_CODE,
    NO_EPSILON,
    NO_BIAS,
    NO_ACCUMULATION,
    GATE_FOR_UP,
    DEPENDS_ON_BATCH,
    WRONG_PAIRING,
    NO_KEY_NORM,
    SCALE_OFF_BY_ONE_PERCENT,
    WRONG_LAYER,
    FIRST_PAGE_LOST,
    READS_UNWRITTEN_CACHE,
    IGNORES_SEAT_TOKEN,
    TOP_K_OFF_BY_ONE,
    TOP_P_TOO_HIGH,
    MIN_P_TOO_LOW,
    SEED_CUT_TO_32_BITS,
    PROMPT_COUNTED_AS_OUTPUT,
    LAST_BIAS_LOST,
    LOGPROB_OFF,
    INVALID_UNNOTICED,
    FAULT_COUNT,
};

static const char *const catchers[FAULT_COUNT] = {
    [NAN_IN_OUTPUT] = "matmul/Q8_0/48x96/outliers",
    [ONE_WRONG_CODE] = "matmul/Q4_0/40x960/norm",
    [NO_EPSILON] = "matmul/Q6_K/40x1280/norm",
    [NO_BIAS] = "matmul/Q4_K+Q4_K+Q6_K/512",
    [NO_ACCUMULATION] = "model/Q4_K",
    [GATE_FOR_UP] = "gated/Q4_K+Q4_K/64x512/smooth",
    [DEPENDS_ON_BATCH] = "matmul/F32/37x40",
    [WRONG_PAIRING] = "rope/adjacent/ragged/2:1x24",
    [NO_KEY_NORM] = "rope/halves/norm/ragged/3:3x40",
    [SCALE_OFF_BY_ONE_PERCENT] = "attention/ragged/2:2x80",
    [WRONG_LAYER] = "attention/two_groups/ragged/2:1x64",
    [FIRST_PAGE_LOST] = "attention/long_contexts/3:1x64",
    [READS_UNWRITTEN_CACHE] = "attention/crowd/3:1x64",
    [IGNORES_SEAT_TOKEN] = "sample/mixed/FEEDBACK/72",
    [TOP_K_OFF_BY_ONE] = "sample/top_k/SPREAD/61",
    [TOP_P_TOO_HIGH] = "sample/top_p/SPREAD/61",
    [MIN_P_TOO_LOW] = "sample/min_p/SPREAD/61",
    [SEED_CUT_TO_32_BITS] = "sample/plain/SPREAD/77",
    [PROMPT_COUNTED_AS_OUTPUT] = "sample/penalties/SPREAD/23",
    [LAST_BIAS_LOST] = "sample/plain/SPREAD/50",
    [LOGPROB_OFF] = "sample/logprobs/SPREAD/9",
    [INVALID_UNNOTICED] = "sample/mixed/INVALID/1333",
};

/* The reference, with its calls replaced. */
static struct {
    enum fault fault;
    const struct backend_calls *right;
    struct backend_calls calls;
    struct plan plan;
    struct op ops[SCENARIO_MAX_OPS];
} faulty;

static void spoil_op(struct op *op) {
    enum fault fault = faulty.fault;
    if (op->kind == OP_MATMUL) {
        op->matmul.norm.epsilon *= fault == NO_EPSILON ? 0 : 1;
        op->matmul.parts[2].bias = fault == NO_BIAS ? NO_WEIGHT : op->matmul.parts[2].bias;
        op->matmul.accumulate &= fault != NO_ACCUMULATION;
    } else if (op->kind == OP_GATED_MATMUL && fault == GATE_FOR_UP) {
        op->gated_matmul.up = op->gated_matmul.gate;
    } else if (op->kind == OP_ROPE_STORE && fault == WRONG_PAIRING) {
        op->rope_store.pairing = ROPE_HALVES;
    } else if (op->kind == OP_ROPE_STORE && fault == NO_KEY_NORM) {
        op->rope_store.key_norm = NO_NORM;
    } else if (op->kind == OP_ATTENTION && fault == SCALE_OFF_BY_ONE_PERCENT) {
        op->attention.scale *= 1.01F;
    } else if (op->kind == OP_ATTENTION && fault == WRONG_LAYER) {
        op->attention.cache.layer = 0;
    }
}

static bool faulty_prepare(struct backend *backend, const struct plan *plan,
                           const struct backend_limits *limits, struct error *error) {
    faulty.plan = *plan;
    faulty.plan.ops = faulty.ops;
    for (int i = 0; i < plan->n_ops; i++) {
        faulty.ops[i] = plan->ops[i];
        spoil_op(&faulty.ops[i]);
    }
    return faulty.right->prepare(backend, &faulty.plan, limits, error);
}

static bool faulty_fill(struct backend *backend, int weight, int first_row, int n_rows,
                        const void *rows, struct error *error) {
    struct weight_shape range = faulty.plan.weights[weight];
    range.rows = n_rows;
    uint8_t *copy = alloc_copy(rows, weight_bytes(&range), 1);
    if (faulty.fault == ONE_WRONG_CODE && range.role == WEIGHT_MATRIX) {
        copy[weight_bytes(&range) - 1] ^= 1;
    }
    bool ok = faulty.right->fill(backend, weight, first_row, n_rows, copy, error);
    free(copy);
    return ok;
}

static bool faulty_seat(struct backend *backend, int seat, const struct seat_setup *setup,
                        struct error *error) {
    struct seat_setup spoilt = *setup;
    enum fault fault = faulty.fault;
    spoilt.sampling.top_k += fault == TOP_K_OFF_BY_ONE && setup->sampling.top_k == 7;
    spoilt.sampling.top_p += fault == TOP_P_TOO_HIGH ? 0.03F : 0;
    spoilt.sampling.min_p *= fault == MIN_P_TOO_LOW ? 0.9F : 1;
    spoilt.sampling.seed &= fault == SEED_CUT_TO_32_BITS ? UINT32_MAX : UINT64_MAX;
    spoilt.n_prompt_tokens *= fault != PROMPT_COUNTED_AS_OUTPUT;
    spoilt.n_biases -= fault == LAST_BIAS_LOST && setup->n_biases > 0;
    return faulty.right->seat(backend, seat, &spoilt, error);
}

static bool faulty_forward(struct backend *backend, const struct batch *batch,
                           struct error *error) {
    int32_t tokens[SCENARIO_MAX_STEP_TOKENS], pages[SCENARIO_MAX_PAGES];
    struct span spans[SCENARIO_MAX_SEATS];
    struct batch spoilt = {tokens, spans, batch->n_tokens, batch->n_spans, batch->n_outputs};
    for (int i = 0; i < batch->n_tokens; i++) {
        tokens[i] = faulty.fault == IGNORES_SEAT_TOKEN ? abs(batch->tokens[i]) : batch->tokens[i];
    }
    memcpy(spans, batch->spans, (size_t)batch->n_spans * sizeof *spans);
    struct span *first = &spans[0];
    if (faulty.fault == FIRST_PAGE_LOST && first->first_position > 4000) {
        memcpy(pages, batch->spans[0].pages[0], sizeof pages);
        pages[0] = pages[1];
        first->pages[0] = pages;
    }
    first->first_position += faulty.fault == READS_UNWRITTEN_CACHE && first->first_position == 2;
    return faulty.right->forward(backend, &spoilt, error);
}

static bool faulty_collect(struct backend *backend, struct sampled *results, struct error *error) {
    bool ok = faulty.right->collect(backend, results, error);
    results[0].logprob += faulty.fault == LOGPROB_OFF ? 1e-3F : 0;
    results[0].invalid &= faulty.fault != INVALID_UNNOTICED;
    return ok;
}

static bool faulty_read(struct backend *backend, int buffer, int n_rows, float *values,
                        struct error *error) {
    bool ok = faulty.right->read(backend, buffer, n_rows, values, error);
    if (faulty.fault == NAN_IN_OUTPUT) {
        values[1] = NAN;
    } else if (faulty.fault == DEPENDS_ON_BATCH && n_rows == 130) {
        values[0] = nextafterf(values[0], 0);
    }
    return ok;
}

static struct backend *open_faulty(const void *context, struct error *error) {
    (void)context, (void)error;
    struct backend *backend = ref_backend_open();
    faulty.right = backend->calls;
    faulty.calls = *backend->calls;
    faulty.calls.prepare = faulty_prepare;
    faulty.calls.fill = faulty_fill;
    faulty.calls.seat = faulty_seat;
    faulty.calls.forward = faulty_forward;
    faulty.calls.collect = faulty_collect;
    faulty.calls.read = faulty_read;
    backend->calls = &faulty.calls;
    return backend;
}

static int index_of(const char *name) {
    int index = 0;
    while (index < op_case_count() && strcmp(op_case_name(index), name) != 0) {
        index++;
    }
    ck_assert_msg(index < op_case_count(), "no case is called %s", name);
    return index;
}

START_TEST(names_are_distinct) {
    for (int i = 0; i < op_case_count(); i++) {
        ck_assert_int_eq(index_of(op_case_name(i)), i);
    }
}
END_TEST

START_TEST(only_the_fault_fails_the_case) {
    int index = index_of(catchers[_i]);
    struct op_subject subject = {open_faulty, NULL, true};
    struct error error;
    double worst;
    faulty.fault = FAULT_COUNT;
    ck_assert_msg(op_case_run(index, &subject, &worst, &error), "%s", error.message);
    ck_assert(worst == 0);

    faulty.fault = (enum fault)_i;
    ck_assert_msg(!op_case_run(index, &subject, &worst, &error), "%s missed fault %d (worst %g)",
                  catchers[_i], _i, worst);
    ck_assert(worst > 1);
    ck_assert_ptr_nonnull(strstr(error.message, ": got "));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("op cases");
    TCase *test_case = suite_case(suite, "op cases");
    tcase_add_test(test_case, names_are_distinct);
    tcase_add_loop_test(test_case, only_the_fault_fails_the_case, 0, FAULT_COUNT);
    return suite;
}
