#include "kernels/cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Neighbouring lines are fetched in pairs, so what different threads write is two apart. */
    APART_BYTES = 2 * CACHE_LINE_BYTES,
    /* A waiter offers its core to other threads every few microseconds, and sleeps within a
     * millisecond or so. */
    SPINS_PER_YIELD = 128,
    SPINS_BEFORE_SLEEP = 128 * SPINS_PER_YIELD,
};

struct member {
    alignas(APART_BYTES) _Atomic uint64_t share; /* end << 32 | next task */
    struct pool *pool;
    pthread_t thread;
};

struct pool {
    alignas(APART_BYTES) atomic_uint round;
    pool_task *run; /* these two may be read only by a thread that holds a task */
    const void *context;

    alignas(APART_BYTES) atomic_int n_unfinished;

    alignas(APART_BYTES) atomic_int n_sleepers;
    atomic_bool closing;
    int n_threads, n_started;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    struct member members[];
};

static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD == 0) {
        sched_yield();
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Returns how many tasks it took. A claim stalls the core, so it takes several while many are left.
 *
 * A thread that arrives late may claim from a later round than the one that woke it. That is as
 * good a claim as any, since the round cannot end before the tasks are counted. */
static int claim(struct member *member, int *first) {
    uint64_t share = atomic_load_explicit(&member->share, memory_order_relaxed);
    while ((uint32_t)share < share >> 32) {
        uint32_t count = ((uint32_t)(share >> 32) - (uint32_t)share + 3) / 4;
        if (atomic_compare_exchange_weak(&member->share, &share, share + count)) {
            *first = (int)(uint32_t)share;
            return (int)count;
        }
    }
    return 0;
}

static void work(struct pool *pool, int thread) {
    int n_done = 0;
    for (int i = 0; i < pool->n_threads; i++) {
        struct member *owner = &pool->members[(thread + i) % pool->n_threads];
        for (int first, count; (count = claim(owner, &first)) > 0; n_done += count) {
            for (int task = first; task < first + count; task++) {
                pool->run(pool->context, task, thread);
            }
        }
    }
    if (n_done > 0) {
        atomic_fetch_sub(&pool->n_unfinished, n_done);
    }
}

static unsigned await_round(struct pool *pool, unsigned last) {
    for (unsigned spins = 1; spins < SPINS_BEFORE_SLEEP; spins++) {
        unsigned round = atomic_load(&pool->round);
        if (round != last) {
            return round;
        }
        relax(spins);
    }
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->n_sleepers, 1);
    while (atomic_load(&pool->round) == last) {
        pthread_cond_wait(&pool->wake, &pool->mutex);
    }
    atomic_fetch_sub(&pool->n_sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
    return atomic_load(&pool->round);
}

static void start_round(struct pool *pool) {
    atomic_fetch_add(&pool->round, 1);
    if (atomic_load(&pool->n_sleepers) > 0) {
        pthread_mutex_lock(&pool->mutex);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->mutex);
    }
}

static void *serve(void *argument) {
    struct member *member = argument;
    struct pool *pool = member->pool;
    pthread_setname_np(pthread_self(), "sluice-cpu");
    for (unsigned round = 0; !atomic_load(&pool->closing);) {
        round = await_round(pool, round);
        work(pool, (int)(member - pool->members));
    }
    return NULL;
}

struct pool *pool_open(int n_threads, struct error *error) {
    size_t bytes = sizeof(struct pool) + (size_t)n_threads * sizeof(struct member);
    struct pool *pool = aligned_alloc(APART_BYTES, bytes);
    if (!pool) {
        error_set(error, "not enough memory for %d threads", n_threads);
        return NULL;
    }
    memset(pool, 0, bytes);
    pool->n_threads = n_threads;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (pool->n_started = 1; pool->n_started < n_threads; pool->n_started++) {
        struct member *member = &pool->members[pool->n_started];
        member->pool = pool;
        int failure = pthread_create(&member->thread, NULL, serve, member);
        if (failure) {
            error_set(error, "cannot start %d threads: %s", n_threads, strerror(failure));
            pool_close(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_close(struct pool *pool) {
    atomic_store(&pool->closing, true);
    start_round(pool);
    for (int i = 1; i < pool->n_started; i++) {
        pthread_join(pool->members[i].thread, NULL);
    }
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}

void pool_run(struct pool *pool, int n_tasks, pool_task *run, const void *context) {
    if (n_tasks <= 1 || pool->n_threads == 1) {
        for (int task = 0; task < n_tasks; task++) {
            run(context, task, 0);
        }
        return;
    }
    pool->run = run;
    pool->context = context;
    atomic_store_explicit(&pool->n_unfinished, n_tasks, memory_order_relaxed);
    uint64_t first = 0;
    for (int i = 0; i < pool->n_threads; i++) {
        uint64_t end = (uint64_t)n_tasks * (uint64_t)(i + 1) / (uint64_t)pool->n_threads;
        atomic_store_explicit(&pool->members[i].share, end << 32 | first, memory_order_release);
        first = end;
    }
    start_round(pool);
    work(pool, 0);
    for (unsigned spins = 1; atomic_load(&pool->n_unfinished) > 0; spins++) {
        relax(spins);
    }
}
