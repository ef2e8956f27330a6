/* The machine's ceilings, measured on as many threads as the backend gets. */
#include <stdlib.h>
#include <sys/mman.h>

#include "bench/kernels/bench.h"
#include "engine/base/clock.h"
#include "kernels/alloc.h"
#include "kernels/cpu/pool.h"

enum {
    READ_BYTES = 400 << 20,
    TASK_BYTES = 1 << 20,
    TASKS_PER_THREAD = 32,
    N_TRIES = 3,
    TASK_ROUNDS = 20000,
};

extern const struct loops avx512_loops, avx2_loops, portable_loops;

struct probe {
    struct pool *pool;
    int n_threads;
    uint8_t *bytes; /* [READ_BYTES] */
};

struct job {
    const struct loops *loops;
    const uint8_t *bytes;
    enum fetching fetching;
    double (*multiply)(int n_rounds);
};

static const struct loops *find_loops(const char *isa) {
#ifdef __x86_64__
    if (strcmp(isa, "avx512") == 0) {
        return &avx512_loops;
    }
    if (strcmp(isa, "avx2") == 0) {
        return &avx2_loops;
    }
#endif
    (void)isa;
    return &portable_loops;
}

struct probe *probe_open(int n_threads, struct error *error) {
    struct probe *probe = alloc_zeroed(1, sizeof *probe);
    probe->n_threads = n_threads;
    probe->bytes = lazy_reserve(READ_BYTES, error);
    probe->pool = probe->bytes ? pool_open(n_threads, error) : NULL;
    if (!probe->pool) {
        probe_close(probe);
        return NULL;
    }
    madvise(probe->bytes, READ_BYTES, MADV_HUGEPAGE);
    memset(probe->bytes, 1, READ_BYTES);
    return probe;
}

void probe_close(struct probe *probe) {
    if (probe->pool) {
        pool_close(probe->pool);
    }
    lazy_release(probe->bytes, READ_BYTES);
    free(probe);
}

static void read_task(const void *context, int task, int thread) {
    (void)thread;
    const struct job *job = context;
    job->loops->read(job->bytes + (size_t)task * TASK_BYTES, TASK_BYTES, job->fetching);
}

static void multiply_task(const void *context, int task, int thread) {
    (void)task, (void)thread;
    ((const struct job *)context)->multiply(TASK_ROUNDS);
}

static double tasks_per_second(struct probe *probe, int n_tasks, pool_task *run, struct job job) {
    int64_t start_ns = clock_now_ns();
    pool_run(probe->pool, n_tasks, run, &job);
    return n_tasks * 1e9 / (double)(clock_now_ns() - start_ns);
}

/* The best of a few, since an interruption would lower the ceiling and so flatter the result. */
static double ops_per_second(struct probe *probe, double (*multiply)(int n_rounds)) {
    struct job job = {.multiply = multiply};
    double best = 0;
    for (int i = 0; i < N_TRIES; i++) {
        best = fmax(
            best, tasks_per_second(probe, TASKS_PER_THREAD * probe->n_threads, multiply_task, job));
    }
    return best * multiply(TASK_ROUNDS);
}

struct ceilings probe_measure(struct probe *probe, const char *isa) {
    struct ceilings ceilings = {0};
    struct job job = {.loops = find_loops(cpu_backend_isas()[0]), .bytes = probe->bytes};
    for (; job.fetching < FETCHING_COUNT; job.fetching++) {
        double rate = TASK_BYTES * tasks_per_second(probe, READ_BYTES / TASK_BYTES, read_task, job);
        ceilings.read_bytes = fmax(ceilings.read_bytes, rate);
    }
    ceilings.int8_ops = ops_per_second(probe, find_loops(isa)->int8);
    ceilings.f32_ops = ops_per_second(probe, find_loops(isa)->f32);
    return ceilings;
}
