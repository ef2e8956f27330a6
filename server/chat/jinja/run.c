#include "server/chat/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    BLOCK_BYTES = 32 << 10,
    MAX_CAUSE_BYTES = 360, /* leaves callers room to add context without cutting a character */
};

struct memory_block {
    struct memory_block *previous;
    size_t capacity;
    char bytes[];
};

/* Processor time, so that a busy machine does not make a good request fail. */
static int64_t thread_time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

bool run_protected(struct run *run, void (*body)(struct run *, void *), void *context,
                   struct error *error) {
    run->error = error;
    run->clocked_ns = thread_time_ns();
    if (setjmp(run->exit)) {
        return false;
    }
    body(run, context);
    return true;
}

void run_check_clock(struct run *run) {
    int64_t now_ns = thread_time_ns();
    run->spent_ns += now_ns - run->clocked_ns;
    run->clocked_ns = now_ns;
    run->unclocked_work = 0;
    if (run->spent_ns > (int64_t)run->max_cpu_ms * 1000000) {
        run_exceed(run, "the template took longer than %d ms", run->max_cpu_ms);
    }
}

/* The cause may quote a request, so it is made one line and cut between characters. */
__attribute__((format(printf, 2, 0))) static void describe(struct run *run, const char *format,
                                                           va_list arguments) {
    char cause[MAX_CAUSE_BYTES + 2] = {0};
    vsnprintf(cause, sizeof cause, format, arguments);
    size_t end = MAX_CAUSE_BYTES;
    while (end && (cause[end] & 0xC0) == 0x80) {
        end--;
    }
    cause[end] = '\0';
    for (char *c = cause; *c; c++) {
        if ((unsigned char)*c < ' ') {
            *c = ' ';
        }
    }
    error_set(run->error, "%s", cause);
    if (run->line) {
        error_wrap(run->error, "line %d", run->line);
    }
}

void run_fail(struct run *run, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    describe(run, format, arguments);
    va_end(arguments);
    longjmp(run->exit, 1);
}

void run_exceed(struct run *run, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    describe(run, format, arguments);
    va_end(arguments);
    run->is_over_limit = true;
    longjmp(run->exit, 1);
}

#ifdef __SANITIZE_ADDRESS__
/* A block for each object lets the sanitizer see overruns, and uses after a rewind. */
static const size_t block_bytes = 0;
#else
static const size_t block_bytes = BLOCK_BYTES;
#endif

static void add_block(struct run *run, size_t bytes) {
    size_t capacity = bytes > block_bytes ? bytes : block_bytes;
    if (capacity > ((size_t)RUN_MAX_MEMORY_MIB << 20) - run->memory_bytes) {
        run_exceed(run, "the template needs more than %d MiB of memory", RUN_MAX_MEMORY_MIB);
    }
    struct memory_block *block = run->spare;
    if (block && capacity == block->capacity) {
        run->spare = NULL;
    } else {
        block = malloc(sizeof *block + capacity);
    }
    if (!block) {
        run_exceed(run, "out of memory");
    }
    *block = (struct memory_block){.previous = run->top.block, .capacity = capacity};
    run->memory_bytes += capacity;
    run->top.block = block;
    run->top.used_bytes = 0;
}

void *run_allocate_raw(struct run *run, size_t count, size_t size) {
    size_t bytes = count > UINT32_MAX ? SIZE_MAX : (count * size + 7) / 8 * 8;
    if (!run->top.block || bytes > run->top.block->capacity - run->top.used_bytes) {
        add_block(run, bytes);
    }
    run_spend_bytes(run, bytes);
    void *memory = run->top.block->bytes + run->top.used_bytes;
    run->top.used_bytes += bytes;
    return memory;
}

void *run_allocate(struct run *run, size_t count, size_t size) {
    return memset(run_allocate_raw(run, count, size), 0, count * size);
}

void run_rewind(struct run *run, struct run_mark mark) {
    if (mark.n_kept != run->top.n_kept) {
        return;
    }
    while (run->top.block != mark.block) {
        struct memory_block *block = run->top.block;
        run->top.block = block->previous;
        run->memory_bytes -= block->capacity;
        if (!run->spare && block->capacity == block_bytes) {
            run->spare = block;
        } else {
            free(block);
        }
    }
    run->top = mark;
}

void run_free(struct run *run) {
    run_rewind(run, (struct run_mark){.n_kept = run->top.n_kept});
    free(run->spare);
    run->spare = NULL;
}
