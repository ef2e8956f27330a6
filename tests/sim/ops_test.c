/* Every op case on the CUDA backend. CK_RUN_CASE picks one kind, such as "matmul". */
#include <stdio.h>

#include "kernels/alloc.h"
#include "tests/ops/cases.h"
#include "tests/sim/sim.h"
#include "tests/support/suite.h"

static struct backend *open_cuda(const void *context, struct error *error) {
    (void)context;
    return cuda_backend_open(0, error);
}

START_TEST(matches_the_reference) {
    struct error error;
    double worst = 0;
    bool passed = op_case_run(_i, &(struct op_subject){.open = open_cuda}, &worst, &error);
    ck_assert_msg(passed, "%s", error.message);
    ck_assert_int_gt(sim_counters()->kernels_run, 0);
    ck_assert_int_eq(sim_counters()->refusals, 0);
    ck_assert_int_eq(sim_counters()->live_objects, 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("ops on simulated CUDA");
    static char(*kinds)[32]; /* Check keeps the names, and does not free them */
    kinds = alloc_zeroed((size_t)op_case_count(), sizeof *kinds);
    for (int i = 0; i < op_case_count(); i++) {
        sscanf(op_case_name(i), "%31[^/]", kinds[i]);
        tcase_add_loop_test(suite_case(suite, kinds[i]), matches_the_reference, i, i + 1);
    }
    return suite;
}
