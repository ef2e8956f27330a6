/* The engine thread, and the two mailboxes between it and its caller. */
#include "engine/engine.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "engine/base/clock.h"
#include "engine/runner.h"
#include "kernels/alloc.h"

struct engine_job {
    void *owner;
    struct engine_job *prev_held, *next_held;
    struct sequence *sequence; /* the engine thread's; NULL after the terminal event */

    /* News for the engine thread, under the lock. */
    bool is_new, cancelled, in_inbox;
    int credit;
    struct engine_job *prev, *next;
};

struct event_list {
    struct engine_event *events; /* each one's owner is its job */
    size_t count, capacity;
};

enum engine_state {
    LOADING,
    SERVING,
    FAILED
};

struct engine {
    struct engine_config config;
    struct engine_info info;
    pthread_t thread;

    /* The caller's. */
    struct engine_job *held;
    int n_held;
    struct event_list taken;
    size_t n_polled;

    /* The engine thread's. */
    struct runner runner;
    struct scheduler *scheduler;
    struct event_list emitted;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    enum engine_state state;
    struct error failure; /* written before the state becomes FAILED */
    bool closing;
    struct engine_job *inbox;
    struct event_list outbox;
    struct engine_stats stats;
};

static void append_events(struct event_list *list, const struct engine_event *events,
                          size_t count) {
    list->events = alloc_grow(list->events, &list->capacity, list->count + count, sizeof *events);
    memcpy(list->events + list->count, events, count * sizeof *events);
    list->count += count;
}

static void remove_from_inbox(struct engine *engine, struct engine_job *job) {
    if (job->in_inbox) {
        DL_DELETE(engine->inbox, job);
        job->in_inbox = false;
    }
}

/* The engine thread */

static void on_event(void *context, const struct engine_event *event) {
    struct engine *engine = context;
    struct engine_job *job = event->owner;
    if (event->finish != FINISH_NONE) {
        job->sequence = NULL;
    }
    append_events(&engine->emitted, event, 1);
}

static void read_inbox(struct engine *engine) {
    while (engine->inbox) {
        struct engine_job *job = engine->inbox;
        remove_from_inbox(engine, job);
        if (job->is_new) {
            scheduler_add(engine->scheduler, job->sequence);
        }
        if (job->sequence) {
            scheduler_credit(job->sequence, job->credit);
        }
        if (job->sequence && job->cancelled) {
            scheduler_cancel(engine->scheduler, job->sequence, clock_now_ns());
        }
        job->is_new = false;
        job->credit = 0;
    }
}

static void write_outbox(struct engine *engine) {
    engine->stats = scheduler_stats(engine->scheduler);
    if (engine->emitted.count > 0) {
        append_events(&engine->outbox, engine->emitted.events, engine->emitted.count);
    }
    if (engine->config.notify && (engine->emitted.count > 0 || engine->state == FAILED)) {
        engine->config.notify(engine->config.notify_context);
    }
    engine->emitted.count = 0;
}

/* Holds the lock except while a step runs. */
static void serve(struct engine *engine) {
    while (!engine->closing && engine->state == SERVING) {
        bool busy = false;
        pthread_mutex_unlock(&engine->lock);
        bool healthy = runner_advance(&engine->runner, engine->scheduler, &busy, &engine->failure);
        pthread_mutex_lock(&engine->lock);
        while (healthy && !busy && !engine->inbox && !engine->closing) {
            pthread_cond_wait(&engine->changed, &engine->lock);
        }
        read_inbox(engine);
        if (!healthy) {
            engine->state = FAILED;
            scheduler_fail(engine->scheduler, clock_now_ns());
        }
        write_outbox(engine);
    }
}

static bool load(struct engine *engine) {
    struct runner *runner = &engine->runner;
    if (!runner_open(runner, &engine->config, &engine->failure) ||
        !runner_load(runner, &engine->failure)) {
        return false;
    }
    const struct sizing *sizing = &runner->sizing;
    engine->info = (struct engine_info){
        .model = model_info(runner->model),
        .backend = runner->backend->description,
        .max_context = sizing->limits.max_context,
        .max_running = sizing->limits.n_seats,
        .kv_cache_tokens = sizing->limits.n_pages * PAGE_TOKENS,
        .weight_bytes = sizing->weight_bytes,
        .workspace_bytes = sizing->workspace_bytes,
        .kv_cache_bytes = sizing->kv_cache_bytes,
    };
    engine->scheduler = scheduler_create(&(struct scheduler_config){
        .limits = sizing->limits,
        .n_cache_groups = model_plan(runner->model)->n_cache_groups,
        .emit = on_event,
        .emit_context = engine,
    });
    return true;
}

/* The backend is opened and closed here too, since a CUDA device is bound to a thread. */
static void *engine_main(void *context) {
    struct engine *engine = context;
    bool loaded = load(engine);
    pthread_mutex_lock(&engine->lock);
    engine->state = loaded ? SERVING : FAILED;
    pthread_cond_signal(&engine->changed);
    serve(engine);
    while (!engine->closing) { /* the caller may still be reading the model's tokenizer */
        pthread_cond_wait(&engine->changed, &engine->lock);
    }
    pthread_mutex_unlock(&engine->lock);
    runner_close(&engine->runner);
    return NULL;
}

/* The caller's thread */

struct engine *engine_open(const struct engine_config *config, struct error *error) {
    struct engine *engine = alloc_zeroed(1, sizeof *engine);
    *engine = (struct engine){
        .config = *config, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    int cause = pthread_create(&engine->thread, NULL, engine_main, engine);
    if (cause) {
        error_set(error, "cannot start the engine thread: %s", strerror(cause));
        free(engine);
        return NULL;
    }
    pthread_mutex_lock(&engine->lock);
    while (engine->state == LOADING) {
        pthread_cond_wait(&engine->changed, &engine->lock);
    }
    pthread_mutex_unlock(&engine->lock);
    if (!engine->scheduler) {
        *error = engine->failure;
        engine_close(engine);
        return NULL;
    }
    return engine;
}

bool engine_check(const struct engine_config *config, struct error *error) {
    struct runner runner;
    bool sound = runner_open(&runner, config, error);
    runner_close(&runner);
    return sound;
}

void engine_close(struct engine *engine) {
    pthread_mutex_lock(&engine->lock);
    engine->closing = true;
    pthread_cond_signal(&engine->changed);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->thread, NULL);

    if (engine->scheduler) {
        read_inbox(engine); /* so that the scheduler owns every sequence */
        scheduler_destroy(engine->scheduler);
    }
    struct engine_job *job, *next;
    DL_FOREACH_SAFE2 (engine->held, job, next, next_held) {
        free(job);
    }
    free(engine->emitted.events);
    free(engine->outbox.events);
    free(engine->taken.events);
    free(engine);
}

const struct engine_info *engine_info(const struct engine *engine) {
    return &engine->info;
}

/* Returns false if the engine has failed, and will never read it. */
static bool post(struct engine *engine, struct engine_job *job, int credit, bool cancel) {
    pthread_mutex_lock(&engine->lock);
    bool serving = engine->state == SERVING;
    job->credit += credit;
    job->cancelled |= cancel;
    if (serving && !job->in_inbox) {
        DL_APPEND(engine->inbox, job);
        job->in_inbox = true;
        pthread_cond_signal(&engine->changed);
    }
    pthread_mutex_unlock(&engine->lock);
    return serving;
}

enum engine_verdict engine_submit(struct engine *engine, const struct engine_request *request,
                                  struct engine_job **accepted) {
    const struct engine_info *info = &engine->info;
    if (request->prompt.count >= (size_t)info->max_context) {
        return ENGINE_TOO_LONG;
    }
    if (engine->n_held - info->max_running >= engine->config.max_queued) {
        return ENGINE_QUEUE_FULL;
    }
    struct engine_job *job = alloc_zeroed(1, sizeof *job);
    job->owner = request->owner;
    job->is_new = true;
    job->sequence = sequence_create(request, &info->model->stop_tokens, info->max_context);
    job->sequence->owner = job;
    if (!post(engine, job, 0, false)) {
        sequence_destroy(job->sequence);
        free(job);
        return ENGINE_FAILED;
    }
    DL_APPEND2(engine->held, job, prev_held, next_held);
    engine->n_held++;
    *accepted = job;
    return ENGINE_ACCEPTED;
}

void engine_cancel(struct engine *engine, struct engine_job *job) {
    post(engine, job, 0, true);
}

void engine_acknowledge(struct engine *engine, struct engine_job *job, int n_tokens) {
    post(engine, job, n_tokens, false);
}

static void forget(struct engine *engine, struct engine_job *job) {
    pthread_mutex_lock(&engine->lock);
    remove_from_inbox(engine, job);
    pthread_mutex_unlock(&engine->lock);
    DL_DELETE2(engine->held, job, prev_held, next_held);
    engine->n_held--;
    free(job);
}

bool engine_poll(struct engine *engine, struct engine_event *event) {
    if (engine->n_polled == engine->taken.count) {
        struct event_list spent = engine->taken;
        spent.count = engine->n_polled = 0;
        pthread_mutex_lock(&engine->lock);
        engine->taken = engine->outbox;
        engine->outbox = spent;
        pthread_mutex_unlock(&engine->lock);
    }
    if (engine->taken.count == 0) {
        return false;
    }
    *event = engine->taken.events[engine->n_polled++];
    struct engine_job *job = event->owner;
    event->owner = job->owner;
    if (event->finish != FINISH_NONE) {
        forget(engine, job);
    }
    return true;
}

struct engine_stats engine_stats(struct engine *engine) {
    pthread_mutex_lock(&engine->lock);
    struct engine_stats stats = engine->stats;
    pthread_mutex_unlock(&engine->lock);
    return stats;
}

const char *engine_failure(struct engine *engine) {
    pthread_mutex_lock(&engine->lock);
    bool failed = engine->state == FAILED;
    pthread_mutex_unlock(&engine->lock);
    return failed ? engine->failure.message : NULL;
}
