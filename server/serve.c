/* Each phase runs the loop until something it waits for calls uv_stop(). */
#include "server/serve.h"

#include <signal.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "kernels/alloc.h"
#include "server/http/listener.h"
#include "server/http/router.h"
#include "server/load.h"

/* For a download to notice that it should stop, and for error events to reach their clients. */
static const double grace_s = 0.5;
static const double forever_s = 1e12;

struct service {
    struct config config; /* a shallow copy, with the hooks below filled in */
    uv_loop_t loop;
    uv_signal_t terminate, interrupt;
    uv_async_t wake; /* from the loader's thread and the engine's */
    uv_timer_t deadline;
    int n_signals;
    struct listener listener;
    struct router *router;
    struct http_server *http;

    uv_thread_t loader;
    atomic_bool load_aborted, load_ended;
    /* The loader's until load_ended. */
    struct loaded loaded;
    bool load_succeeded;
    struct error load_error;

    bool serving;
};

static void on_signal(uv_signal_t *signal, int number) {
    (void)number;
    struct service *service = signal->data;
    service->n_signals++;
    uv_stop(&service->loop);
}

static void on_deadline(uv_timer_t *deadline) {
    uv_stop(deadline->loop);
}

static bool engine_has_failed(const struct service *service) {
    return service->serving && engine_failure(service->loaded.engine);
}

static void on_wake(uv_async_t *wake) {
    struct service *service = wake->data;
    router_poll(service->router);
    if (!service->serving || engine_has_failed(service)) {
        uv_stop(&service->loop);
    }
}

static void wake(void *context) {
    uv_async_send(&((struct service *)context)->wake);
}

static void load(void *context) {
    struct service *service = context;
    service->load_succeeded = load_open(&service->loaded, &service->config, &service->load_error);
    service->load_ended = true;
    wake(service);
}

static bool load_has_ended(const struct service *service) {
    return service->load_ended;
}

static bool is_idle(const struct service *service) {
    return http_server_is_idle(service->http);
}

/* Also gives up at the next signal, or after `seconds`. */
static void run_until(struct service *service, bool (*done)(const struct service *),
                      double seconds) {
    int n_signals = service->n_signals;
    uv_update_time(&service->loop);
    uv_timer_start(&service->deadline, on_deadline, (uint64_t)(seconds * 1000), 0);
    while (!done(service) && service->n_signals == n_signals &&
           uv_is_active((uv_handle_t *)&service->deadline)) {
        uv_run(&service->loop, UV_RUN_DEFAULT);
    }
    uv_timer_stop(&service->deadline);
}

static struct service *open_service(const struct config *config) {
    struct service *service = alloc_zeroed(1, sizeof *service);
    service->config = *config;
    service->config.engine.notify = wake;
    service->config.engine.notify_context = service;
    service->config.hub.abort = &service->load_aborted;
    uv_loop_t *loop = &service->loop;
    uv_loop_init(loop);
    uv_signal_init(loop, &service->terminate);
    uv_signal_init(loop, &service->interrupt);
    uv_async_init(loop, &service->wake, on_wake);
    uv_timer_init(loop, &service->deadline);
    service->terminate.data = service->interrupt.data = service->wake.data = service;
    uv_signal_start(&service->terminate, on_signal, SIGTERM);
    uv_signal_start(&service->interrupt, on_signal, SIGINT);
    signal(SIGPIPE, SIG_IGN);
    service->router = router_open(loop);
    return service;
}

static void close_handle(uv_handle_t *handle, void *context) {
    (void)context;
    uv_close(handle, NULL);
}

static void run_out(uv_loop_t *loop) {
    while (uv_run(loop, UV_RUN_DEFAULT)) {
    }
}

static void close_service(struct service *service) {
    if (service->http) {
        http_server_close(service->http);
    }
    /* Workers use the model until the loop runs out, and the engine wakes it until it is closed. */
    uv_unref((uv_handle_t *)&service->terminate);
    uv_unref((uv_handle_t *)&service->interrupt);
    uv_unref((uv_handle_t *)&service->wake);
    run_out(&service->loop);
    load_close(&service->loaded);
    uv_walk(&service->loop, close_handle, NULL);
    run_out(&service->loop);
    router_close(service->router);
    uv_loop_close(&service->loop);
    free(service);
}

static bool listen_for_requests(struct service *service, struct error *error) {
    const struct config *config = &service->config;
    if (!listener_open(&service->listener, config->host, config->port, error)) {
        return false;
    }
    struct http_options options = {
        .listener = service->listener.socket,
        .client_timeout_s = config->client_timeout_s,
        .keep_alive_s = config->sse_keep_alive_s,
        .handler = router_handler(service->router),
    };
    service->http = http_server_open(&service->loop, &options, error);
    if (!service->http) {
        return false;
    }
    log_info("listening on %s", service->listener.url);
    if (!service->listener.is_loopback) {
        log_warning("%s is beyond loopback and there is no authentication: anyone who can reach it "
                    "can use the model",
                    config->host);
    }
    return true;
}

static bool is_idle_or_has_failed(const struct service *service) {
    return is_idle(service) || engine_has_failed(service);
}

static void drain(struct service *service) {
    http_server_quiesce(service->http);
    router_drain(service->router);
    if (!is_idle_or_has_failed(service)) {
        log_info("stopping once the requests in progress end; signal again to end them now");
        run_until(service, is_idle_or_has_failed, service->config.drain_timeout_s);
    }
    router_poll(service->router);
    router_abort(service->router);
    run_until(service, is_idle, grace_s);
}

static enum serve_outcome serve_model(struct service *service, struct error *error) {
    router_serve(service->router, service->loaded.engine, &service->loaded.model);
    service->serving = true;
    run_until(service, engine_has_failed, forever_s);
    drain(service);
    if (engine_has_failed(service)) {
        error_set(error, "the engine has failed: %s", engine_failure(service->loaded.engine));
        return SERVE_FAILED;
    }
    return SERVE_STOPPED;
}

static enum serve_outcome load_and_serve(struct service *service, struct error *error) {
    int64_t start_ns = clock_now_ns();
    /* Not one of libuv's workers, since it waits for those at exit. */
    int failure = uv_thread_create(&service->loader, load, service);
    if (failure) {
        error_set(error, "cannot start a thread: %s", uv_strerror(failure));
        return SERVE_FAILED;
    }
    run_until(service, load_has_ended, forever_s);
    service->load_aborted = true;
    run_until(service, load_has_ended, grace_s);
    if (!service->load_ended) {
        return SERVE_ABANDONED;
    }
    uv_thread_join(&service->loader);
    if (service->n_signals) {
        return SERVE_STOPPED;
    }
    if (!service->load_succeeded) {
        *error = service->load_error;
        return SERVE_FAILED;
    }
    log_info("ready after %.2f s: serving %s at %s/v1", (double)(clock_now_ns() - start_ns) / 1e9,
             service->loaded.model.names[0], service->listener.url);
    return serve_model(service, error);
}

enum serve_outcome serve(const struct config *config, struct error *error) {
    struct service *service = open_service(config);
    enum serve_outcome outcome =
        listen_for_requests(service, error) ? load_and_serve(service, error) : SERVE_FAILED;
    if (outcome != SERVE_ABANDONED) {
        close_service(service);
    }
    return outcome;
}
