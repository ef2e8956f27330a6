/* Every op case on every instruction set that this processor has. CK_RUN_CASE=ISA runs one set. */
#include "tests/ops/cases.h"
#include "tests/support/suite.h"

struct cpu_choice {
    const char *isa;
    int n_threads;
};

static struct backend *open_cpu(const void *context, struct error *error) {
    const struct cpu_choice *choice = context;
    return cpu_backend_open(choice->n_threads, choice->isa, error);
}

START_TEST(matches_the_reference) {
    const char *isa = cpu_backend_isas()[_i / op_case_count()];
    for (int n_threads = 1; n_threads <= 3; n_threads += 2) {
        struct op_subject subject = {open_cpu, &(struct cpu_choice){isa, n_threads}, true};
        struct error error;
        double worst;
        ck_assert_msg(op_case_run(_i % op_case_count(), &subject, &worst, &error),
                      "%s, %d threads: %s", isa, n_threads, error.message);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cpu ops");
    const char *const *isas = cpu_backend_isas();
    for (int i = 0; isas[i]; i++) {
        tcase_add_loop_test(suite_case(suite, isas[i]), matches_the_reference, i * op_case_count(),
                            (i + 1) * op_case_count());
    }
    return suite;
}
