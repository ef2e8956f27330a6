/* The threads of one CPU backend. The thread that calls pool_run() is one of them.
 *
 * A round ends when its tasks are done, not when every thread has turned up, so a thread that has
 * lost its core delays nobody unless it holds a task. Workers spin between the rounds of a step and
 * fall asleep soon after the last. */
#ifndef SLUICE_KERNELS_CPU_POOL_H
#define SLUICE_KERNELS_CPU_POOL_H

#include "kernels/error.h"

enum {
    CACHE_LINE_BYTES = 64
};

struct pool;

/* `thread` is below n_threads, and no two tasks run with the same one at once. */
typedef void pool_task(const void *context, int task, int thread);

struct pool *pool_open(int n_threads, struct error *error);
void pool_close(struct pool *pool);

/* Runs tasks 0 to n_tasks - 1 and waits for them. Each thread works upwards through its own share,
 * so that a task may prefetch for the next, and then helps with the shares of the others. */
void pool_run(struct pool *pool, int n_tasks, pool_task *run, const void *context);

#endif
