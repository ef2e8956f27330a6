/* The engine as the server sees it: token ids go in and events come out.
 *
 * The engine runs on a thread of its own, which owns the scheduler and the backend. Open it on any
 * thread; make every later call from one thread, the caller's. None of those blocks, except close.
 * Each accepted request ends in exactly one terminal event, and its job is valid until the
 * engine_poll() that returns that event. */
#ifndef SLUICE_ENGINE_ENGINE_H
#define SLUICE_ENGINE_ENGINE_H

#include "engine/model/model.h"
#include "engine/request.h"

enum engine_backend {
    ENGINE_BACKEND_AUTO,
    ENGINE_BACKEND_CUDA,
    ENGINE_BACKEND_CPU,
    ENGINE_BACKEND_REFERENCE,
};

/* A zero or NULL asks for the default, except in `max_queued`. */
struct engine_config {
    const char *model_path;
    enum quantize quantize;
    enum engine_backend backend;
    int n_threads;
    const char *cpu_isa;
    int device;
    double gpu_memory_utilization;
    int max_context;
    int max_running;
    int max_queued; /* requests held beyond max_running */
    int max_step_tokens;
    int kv_cache_tokens;

    /* Called on the engine's thread when there are events to poll, or the engine has failed. */
    void (*notify)(void *context);
    void *notify_context;
};

struct engine_info {
    const struct model_info *model;
    const char *backend;
    int max_context; /* prompt and output together */
    int max_running;
    int kv_cache_tokens;
    size_t weight_bytes, workspace_bytes, kv_cache_bytes;
};

enum engine_verdict {
    ENGINE_ACCEPTED,
    ENGINE_QUEUE_FULL,
    ENGINE_TOO_LONG, /* the prompt leaves no room for a token */
    ENGINE_FAILED,
};

struct engine;
struct engine_job;

/* Loads the model, which takes a while. */
struct engine *engine_open(const struct engine_config *config, struct error *error);

/* Makes every check of engine_open() and logs the memory plan, but reads no weights. */
bool engine_check(const struct engine_config *config, struct error *error);

/* Drops the jobs that are left, with no further events. */
void engine_close(struct engine *engine);

/* Constant, so any thread may read it. */
const struct engine_info *engine_info(const struct engine *engine);

enum engine_verdict engine_submit(struct engine *engine, const struct engine_request *request,
                                  struct engine_job **accepted);

/* A request: work stops within a step, and tokens may still arrive before the terminal event. */
void engine_cancel(struct engine *engine, struct engine_job *job);

/* Takes the next event, if there is one. Call it until there is none, since notify waits for that.
 */
bool engine_poll(struct engine *engine, struct engine_event *event);

/* Gives back credit for tokens that the client has taken. */
void engine_acknowledge(struct engine *engine, struct engine_job *job, int n_tokens);

struct engine_stats engine_stats(struct engine *engine);

/* Why the engine stopped for good, or NULL while it works. */
const char *engine_failure(struct engine *engine);

#endif
