#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "kernels/cpu/pool.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

enum {
    MAX_TASKS = 70,
    MAX_THREADS = 16,
};

static const int thread_counts[] = {1, 2, 3, MAX_THREADS};

struct tally {
    int runs[MAX_TASKS]; /* plain, so that a thread sanitizer checks the pool's ordering */
    atomic_int occupants[MAX_THREADS];
    atomic_bool crowded;
};

static void count_task(const void *context, int task, int thread) {
    struct tally *tally = (struct tally *)context;
    if (atomic_fetch_add(&tally->occupants[thread], 1) != 0) {
        tally->crowded = true;
    }
    tally->runs[task]++;
    atomic_fetch_sub(&tally->occupants[thread], 1);
}

static struct pool *open_pool(int n_threads) {
    struct error error;
    struct pool *pool = pool_open(n_threads, &error);
    ck_assert_msg(pool, "%s", error.message);
    return pool;
}

START_TEST(runs_every_task_once) {
    struct pool *pool = open_pool(thread_counts[_i]);
    uint64_t random = 1;
    for (int round = 0; round < 20000; round++) {
        struct tally tally = {0};
        int n_tasks = random_between(&random, 0, MAX_TASKS);
        pool_run(pool, n_tasks, count_task, &tally);
        require(!tally.crowded);
        for (int task = 0; task < MAX_TASKS; task++) {
            require(tally.runs[task] == (task < n_tasks));
        }
    }
    pool_close(pool);
}
END_TEST

/* Task 0 holds its thread until more are done than the other two threads' shares hold. */
static void wait_for_others(const void *context, int task, int thread) {
    (void)thread;
    atomic_int *n_done = (atomic_int *)context;
    while (task == 0 && *n_done < MAX_TASKS * 3 / 4) {
        usleep(100);
    }
    ++*n_done;
}

static int64_t processor_time_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void wait_until_asleep(void) {
    int64_t before_us;
    do {
        before_us = processor_time_us();
        usleep(50000);
    } while (processor_time_us() - before_us > 500);
}

/* Each fault that this looks for is a hang, which the time limit reports. */
START_TEST(sleeps_when_idle_then_wakes_and_takes_over_work) {
    struct pool *pool = open_pool(3);
    for (int round = 0; round < 3; round++) {
        wait_until_asleep();
        atomic_int n_done = 0;
        pool_run(pool, MAX_TASKS, wait_for_others, &n_done);
        ck_assert_int_eq(n_done, MAX_TASKS);
    }
    pool_close(pool);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cpu pool");
    TCase *pool = suite_case(suite, "pool");
    tcase_add_loop_test(pool, runs_every_task_once, 0, sizeof thread_counts / sizeof(int));
    tcase_add_test(pool, sleeps_when_idle_then_wakes_and_takes_over_work);
    return suite;
}
