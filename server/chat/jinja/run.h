/* One parse or one rendering: its memory, its limits and its way out.
 *
 * The run owns everything that it allocates, so a failure has nothing to clean up on its way and
 * jumps straight back to run_protected(). */
#ifndef SLUICE_SERVER_CHAT_JINJA_RUN_H
#define SLUICE_SERVER_CHAT_JINJA_RUN_H

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/error.h"

enum {
    RUN_MAX_DEPTH = 1000,
    RUN_MAX_MEMORY_MIB = 1024,
    RUN_MAX_TEXT_MIB = 128,
};

struct run_mark {
    struct memory_block *block;
    size_t used_bytes; /* of the block */
    size_t n_kept;
};

/* Where the last search for a character in a long text ended, so that the next starts there. */
struct text_cursor {
    const char *bytes;
    size_t store_serial, length, n_characters, character, offset;
};

struct run {
    struct run_mark top;
    struct memory_block *spare;
    size_t memory_bytes;

    int max_cpu_ms;
    int64_t spent_ns, clocked_ns; /* as of the last look at the clock, and what it showed */
    size_t unclocked_work;
    int depth;

    size_t n_stores;
    struct text_cursor cursor;

    int line; /* for errors; 0 if there is none */
    bool is_over_limit;
    struct error *error;
    jmp_buf exit;
};

/* Calls `body` and says whether it finished. Set `max_cpu_ms` first, and run_free() afterwards. */
bool run_protected(struct run *run, void (*body)(struct run *, void *), void *context,
                   struct error *error);
void run_free(struct run *run);

#define RUN_EXIT __attribute__((noreturn, format(printf, 2, 3)))
void run_fail(struct run *run, const char *format, ...) RUN_EXIT;
void run_exceed(struct run *run, const char *format, ...) RUN_EXIT;

/* The first is zeroed. */
void *run_allocate(struct run *run, size_t count, size_t size) __attribute__((returns_nonnull));
void *run_allocate_raw(struct run *run, size_t count, size_t size) __attribute__((returns_nonnull));

/* Frees what was allocated since `mark` was copied from run->top, unless run_keep() was called
 * since. Whoever makes an old object point to a new one must call that. */
void run_rewind(struct run *run, struct run_mark mark);

static inline void run_keep(struct run *run) {
    run->top.n_kept++;
}

void run_check_clock(struct run *run);

/* Every loop whose length a template or a request chooses reports its steps here. */
static inline void run_spend(struct run *run, size_t steps) {
    run->unclocked_work += steps;
    if (run->unclocked_work > 1 << 16) {
        run_check_clock(run);
    }
}

static inline void run_spend_bytes(struct run *run, size_t bytes) {
    run_spend(run, 1 + bytes / 16);
}

/* Every recursion passes through this pair. */
static inline void run_enter(struct run *run) {
    run_spend(run, 1);
    if (++run->depth > RUN_MAX_DEPTH) {
        run_exceed(run, "macros, expressions or data nest more than %d deep", RUN_MAX_DEPTH);
    }
}

static inline void run_leave(struct run *run) {
    run->depth--;
}

#endif
