#include "server/http/router.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "kernels/alloc.h"
#include "server/api/reply.h"

enum {
    /* Credit goes back in batches, and long before the engine would run out of it. */
    ACKNOWLEDGE_TOKENS = ENGINE_CREDIT_TOKENS / 4,
    STATUS_CLIENT_LEFT = 499, /* as in nginx's logs */
};

static const struct route {
    const char *method;
    const char *path; /* a final * stands for the endpoint's argument */
    api_endpoint *endpoint;
} routes[] = {
    {"POST", "/v1/chat/completions", api_chat_completions},
    {"POST", "/v1/completions", api_completions},
    {"POST", "/tokenize", api_tokenize},
    {"POST", "/detokenize", api_detokenize},
    {"POST", "/apply-template", api_apply_template},
    {"GET", "/v1/models", api_list_models},
    {"GET", "/v1/models/*", api_get_model},
    {"GET", "/health", NULL},
};

struct router {
    uv_loop_t *loop;
    struct engine *engine;
    const struct api_model *model;
    bool draining;
    struct call *calls;
    struct buffer output; /* what one event adds to one reply */
};

/* One request. Its connection, a worker and the engine may each hold it; the last one frees it. */
struct call {
    struct router *router;
    struct call *prev, *next;
    const struct route *route; /* NULL for an unknown path */
    int64_t received_ns;

    struct http_connection *connection;
    bool on_worker; /* which then has `api` to itself */
    struct engine_job *job;

    uv_work_t work;
    struct api_call api;
    struct reply *reply; /* once the engine has accepted the request */
    int n_unacknowledged;
    bool answered; /* its outcome is settled and logged */
};

static void free_call(struct call *call) {
    DL_DELETE(call->router->calls, call);
    reply_close(call->reply);
    api_call_free(&call->api);
    free(call);
}

static void release(struct call *call) {
    if (!call->connection && !call->on_worker && !call->job) {
        free_call(call);
    }
}

/* Messages and unknown paths may quote the request, so neither is logged. */
static void log_outcome(const struct call *call, int status, const struct api_error *error) {
    const struct route *route = call->route;
    if (route && !route->endpoint) {
        return; /* probes would drown everything else */
    }
    struct buffer line = {0};
    buffer_printf(&line, "%s status=%d", route ? route->path : "(no route)", status);
    if (error && error->code) {
        buffer_printf(&line, " code=%s", error->code);
    }
    if (error && error->param[0]) {
        buffer_printf(&line, " param=%s", error->param);
    }
    if (call->reply) {
        reply_describe(call->reply, &line);
    }
    log_info("%s total_ms=%.1f", line.data, (double)(clock_now_ns() - call->received_ns) / 1e6);
    buffer_free(&line);
}

static void settle(struct call *call, int status, const struct api_error *error) {
    call->answered = true;
    log_outcome(call, status, error);
    if (call->job) {
        engine_cancel(call->router->engine, call->job);
    }
    if (call->on_worker) {
        uv_cancel((uv_req_t *)&call->work);
    }
}

static bool is_streaming(const struct call *call) {
    return call->reply && call->api.request.stream;
}

static void flush_stream(struct call *call) {
    struct buffer *output = &call->router->output;
    http_stream_write(call->connection, output->data, output->length);
    buffer_truncate(output, 0);
}

static void fail(struct call *call, const struct api_error *error) {
    struct buffer *output = &call->router->output;
    if (is_streaming(call)) {
        reply_write_failure(call->reply, error, output);
        flush_stream(call);
        http_stream_end(call->connection);
    } else {
        const char *retry[] = {"Retry-After", "1"};
        const char *allow[] = {"Allow", call->route ? call->route->method : ""};
        api_error_write(error, output);
        http_reply(call->connection, error->status, output,
                   error->status == API_UNAVAILABLE    ? retry
                   : error->status == API_WRONG_METHOD ? allow
                                                       : NULL);
    }
    settle(call, error->status, error);
}

static void fail_with(struct call *call, int status, const char *code, const char *message) {
    struct api_error error = {0};
    api_fail(&error, status, code, NULL, "%s", message);
    fail(call, &error);
}

static void fail_for_shutdown(struct call *call) {
    fail_with(call, API_UNAVAILABLE, "shutting_down", "the server is shutting down");
}

static void succeed(struct call *call, struct buffer *json) {
    http_reply(call->connection, API_OK, json, NULL);
    settle(call, API_OK, NULL);
}

/* A client that is behind gets no more credit, so the engine pauses its sequence alone. */
static void acknowledge(struct call *call) {
    if (call->job && call->n_unacknowledged >= ACKNOWLEDGE_TOKENS &&
        !http_stream_is_backlogged(call->connection)) {
        engine_acknowledge(call->router->engine, call->job, call->n_unacknowledged);
        call->n_unacknowledged = 0;
    }
}

static void pass_on_token(struct call *call, const struct engine_event *event) {
    bool finished = reply_take(call->reply, event, &call->router->output);
    if (is_streaming(call)) {
        flush_stream(call);
    }
    if (!finished) {
        call->n_unacknowledged++;
        acknowledge(call);
    } else if (is_streaming(call)) {
        http_stream_end(call->connection);
        settle(call, API_OK, NULL);
    } else {
        succeed(call, &call->router->output);
    }
}

static void pass_on(struct call *call, const struct engine_event *event) {
    if (event->finish == FINISH_INVALID_LOGITS) {
        fail_with(call, API_SERVER_FAULT, "invalid_logits",
                  "the model's arithmetic overflowed on this request");
    } else if (event->finish == FINISH_ENGINE_FAILED) {
        fail_with(call, API_SERVER_FAULT, "engine_failed",
                  "the engine has failed; the server's log has the cause");
    } else {
        pass_on_token(call, event);
    }
}

void router_poll(struct router *router) {
    struct engine_event event;
    while (router->engine && engine_poll(router->engine, &event)) {
        struct call *call = event.owner;
        if (event.finish != FINISH_NONE) {
            call->job = NULL;
        }
        if (!call->answered) {
            pass_on(call, &event);
        }
        release(call);
    }
}

static void submit(struct call *call) {
    struct router *router = call->router;
    struct request *request = &call->api.request;
    request->generation.owner = call;
    int64_t submitted_ns = clock_now_ns();
    struct engine_job *job;
    enum engine_verdict verdict = engine_submit(router->engine, &request->generation, &job);
    if (verdict == ENGINE_QUEUE_FULL) {
        fail_with(call, API_UNAVAILABLE, "queue_full", "the queue is full; try again shortly");
    } else if (verdict != ENGINE_ACCEPTED) {
        /* It cannot be too long, since the API has checked it against the same limit. */
        fail_for_shutdown(call);
    } else {
        call->job = job;
        call->reply = reply_open(request, router->model, call->received_ns, submitted_ns);
        if (request->stream) {
            http_stream_begin(call->connection);
        }
    }
}

static void act_on_outcome(struct call *call) {
    if (call->api.error.status) {
        fail(call, &call->api.error);
    } else if (call->api.request.protocol) {
        submit(call);
    } else {
        succeed(call, &call->api.answer);
    }
}

static void work(uv_work_t *work) {
    struct call *call = work->data;
    api_call_post(&call->api, call->route->endpoint);
}

static void after_work(uv_work_t *work, int status) {
    (void)status;
    struct call *call = work->data;
    call->on_worker = false;
    if (!call->answered) {
        act_on_outcome(call);
    }
    release(call);
}

static void dispatch(struct call *call, const char *path) {
    struct router *router = call->router;
    const struct route *route = call->route;
    call->api.model = router->model;
    if (!route->endpoint) {
        api_write_health(engine_stats(router->engine), &call->api.answer);
        succeed(call, &call->api.answer);
    } else if (strcmp(route->method, "GET") == 0) {
        call->api.argument = path + strcspn(route->path, "*");
        route->endpoint(&call->api);
        act_on_outcome(call);
    } else {
        call->on_worker = true;
        call->work.data = call;
        uv_queue_work(router->loop, &call->work, work, after_work);
    }
}

static const struct route *find_route(const char *path) {
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++) {
        size_t fixed = strcspn(routes[i].path, "*");
        if (strncmp(path, routes[i].path, fixed) == 0 && (routes[i].path[fixed] || !path[fixed])) {
            return &routes[i];
        }
    }
    return NULL;
}

static void *on_request(void *context, struct http_connection *connection,
                        struct http_request *request) {
    struct router *router = context;
    struct call *call = alloc_zeroed(1, sizeof *call);
    call->router = router;
    call->route = find_route(request->path);
    call->received_ns = clock_now_ns();
    call->connection = connection;
    call->api.body = request->body;
    DL_APPEND(router->calls, call);

    const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
    struct api_error *error = &call->api.error;
    if (request->refusal) {
        fail_with(call, request->refusal_status, NULL, request->refusal);
    } else if (!call->route) {
        api_fail(error, API_NOT_FOUND, "unknown_url", NULL,
                 "there is no endpoint %.100s; an OpenAI client's base URL ends in /v1",
                 request->path);
        fail(call, error);
    } else if (strcmp(method, call->route->method) != 0) {
        api_fail(error, API_WRONG_METHOD, NULL, NULL, "use %s here", call->route->method);
        fail(call, error);
    } else if (router->draining) {
        fail_for_shutdown(call);
    } else if (!router->engine) {
        fail_with(call, API_UNAVAILABLE, "model_loading", "the model is loading");
    } else {
        dispatch(call, request->path);
    }
    return call;
}

static void on_drained(void *owner) {
    acknowledge(owner);
}

static void on_ended(void *owner) {
    struct call *call = owner;
    call->connection = NULL;
    if (!call->answered) {
        settle(call, STATUS_CLIENT_LEFT, NULL);
    }
    release(call);
}

struct router *router_open(uv_loop_t *loop) {
    struct router *router = alloc_zeroed(1, sizeof *router);
    router->loop = loop;
    return router;
}

void router_close(struct router *router) {
    struct call *call, *next;
    DL_FOREACH_SAFE (router->calls, call, next) {
        free_call(call);
    }
    buffer_free(&router->output);
    free(router);
}

struct http_handler router_handler(struct router *router) {
    return (struct http_handler){on_request, on_drained, on_ended, router};
}

void router_serve(struct router *router, struct engine *engine, const struct api_model *model) {
    router->engine = engine;
    router->model = model;
}

void router_drain(struct router *router) {
    router->draining = true;
}

void router_abort(struct router *router) {
    for (struct call *call = router->calls; call; call = call->next) {
        if (!call->answered) {
            fail_for_shutdown(call);
        }
    }
}
