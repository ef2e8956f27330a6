/* How a step's attention is dealt out, at sizes that are too large to simulate. */
#include <stdlib.h>
#include <sys/param.h>

#include "kernels/alloc.h"
#include "kernels/cuda/step.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

enum {
    N_SEATS = 256,
    MAX_CONTEXT = 131072,
    MAX_STEP_TOKENS = 2048,
    N_SEEDS = 200,
};

struct work {
    struct attention_scratch scratch;
    struct span spans[N_SEATS];
    struct batch batch;
    struct step_shape shape;
    struct step_tables tables;
};

/* With the heads of Llama 3.1 8B. */
static void work_start(struct work *work, int n_multiprocessors) {
    static const int32_t tokens[MAX_STEP_TOKENS];
    const struct launch_target card = {.n_multiprocessors = n_multiprocessors};
    *work = (struct work){
        .scratch = {.n_queries = attention_scratch_queries(&card), .n_kv_heads = 8, .group = 4},
        .batch = {.tokens = tokens, .spans = work->spans},
    };
}

static void work_add(struct work *work, int first_position, int n_rows) {
    static const int32_t pages[MAX_CONTEXT / PAGE_TOKENS];
    struct batch *batch = &work->batch;
    work->spans[batch->n_spans] =
        (struct span){batch->n_spans, batch->n_tokens, n_rows, first_position, true, {pages}};
    batch->n_outputs = ++batch->n_spans;
    batch->n_tokens += n_rows;
}

/* The caller frees work->tables.rows. */
static void work_write(struct work *work, struct step_shape shape) {
    const struct backend_limits limits = {MAX_STEP_TOKENS, N_SEATS, MAX_CONTEXT, 1};
    const size_t max_bytes = step_max_bytes(&limits, 1, &work->scratch);
    void *block = alloc_zeroed(max_bytes, 1);
    require(step_write(&shape, &work->batch, 1, block) <= max_bytes);
    work->shape = shape;
    work->tables = step_locate(&shape, block);
}

/* Checks what the kernels rely on, and returns the most keys that any one task reads. */
static int check_run(const struct work *work, const struct tile_run *run,
                     const struct run_tables *tables) {
    const int task_queries = run->max_rows * work->scratch.n_kv_heads * work->scratch.group;
    int task = 0, most_keys = 0;
    for (int i = 0; i < run->n_tiles; i++) {
        const struct attention_tile *tile = &tables->tiles[i];
        require(tile->first_task == task);
        require(tile->n_splits >= 1 && tile->n_splits <= MAX_TILE_SPLITS);
        for (int split = 0; split < tile->n_splits; split++) {
            require(task < tile_run_tasks(run) && tables->tasks[task++] == i);
        }
        if (tile->n_splits > 1) {
            require(i < run->max_splits / 2);
            require(task * task_queries <= work->scratch.n_queries);
        }
        most_keys = MAX(most_keys, divide_up(tile->first_position + tile->n_rows, tile->n_splits));
    }
    for (; task < tile_run_tasks(run); task++) {
        require(tables->tasks[task] == run->n_tiles - 1);
    }
    return most_keys;
}

START_TEST(one_long_context_does_not_hold_up_a_crowd) {
    struct work work;
    work_start(&work, 132);
    for (int seat = 0; seat < 100; seat++) {
        work_add(&work, seat == 50 ? MAX_CONTEXT - 1 : 500, 1);
    }
    work_write(&work, step_decode_shape(128, &work.scratch));
    ck_assert_int_lt(check_run(&work, &work.shape.decode, &work.tables.decode), MAX_CONTEXT / 64);
    free(work.tables.rows);
}
END_TEST

START_TEST(long_context_is_split_beside_a_fresh_prompt) {
    struct work work;
    work_start(&work, 132);
    work_add(&work, 0, 2000);
    work_add(&work, MAX_CONTEXT - 20, 20);
    work_write(&work, step_measure(&work.batch, &work.scratch));
    ck_assert_int_lt(check_run(&work, &work.shape.prompt, &work.tables.prompt), MAX_CONTEXT / 4);
    free(work.tables.rows);
}
END_TEST

START_TEST(splits_of_any_step_fit_the_scratch) {
    uint64_t random = (uint64_t)_i;
    struct work work;
    work_start(&work, random_between(&random, 1, 200));
    for (int n = 1 << random_between(&random, 0, 8); n > 0; n--) {
        int most_rows = MIN(MAX_STEP_TOKENS - work.batch.n_tokens - n + 1, 300);
        int n_rows = random_between(&random, 0, 3) ? 1 : random_between(&random, 1, most_rows);
        int position = random_between(&random, 0, MAX_CONTEXT - n_rows);
        work_add(&work, position >> random_between(&random, 0, 12), n_rows);
    }
    work_write(&work, step_measure(&work.batch, &work.scratch));
    check_run(&work, &work.shape.decode, &work.tables.decode);
    check_run(&work, &work.shape.prompt, &work.tables.prompt);
    free(work.tables.rows);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("splits of CUDA attention");
    TCase *test_case = suite_case(suite, "splits");
    tcase_add_test(test_case, one_long_context_does_not_hold_up_a_crowd);
    tcase_add_test(test_case, long_context_is_split_beside_a_fresh_prompt);
    tcase_add_loop_test(test_case, splits_of_any_step_fit_the_scratch, 0, N_SEEDS);
    return suite;
}
