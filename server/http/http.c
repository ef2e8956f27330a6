/* Runs libmicrohttpd, which has no thread of its own, whenever it has something to do. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kernels/alloc.h"
#include "server/http/connection.h"
#include "server/http/linger.h"

enum {
    MAX_CONNECTIONS = 16384,
    RESERVED_DESCRIPTORS = 64, /* for the model's files, the loop and the GPU driver */
};

static void run(struct http_server *server);

static void on_run_soon(uv_idle_t *idle) {
    run(idle->data);
}

static void on_run_later(uv_timer_t *timer) {
    run(timer->data);
}

static void on_daemon_ready(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    run(poll->data);
}

void http_server_wake(struct http_server *server) {
    /* Not a timer: one that is re-armed for 0 ms starves sockets and signals. */
    uv_idle_start(&server->run_soon, on_run_soon);
}

static void run(struct http_server *server) {
    uv_idle_stop(&server->run_soon);
    uv_timer_stop(&server->run_later);
    MHD_run(server->daemon);
    MHD_UNSIGNED_LONG_LONG wait_ms;
    if (MHD_get_timeout(server->daemon, &wait_ms) != MHD_YES) {
        return;
    }
    if (wait_ms == 0) {
        http_server_wake(server);
    } else {
        uv_timer_start(&server->run_later, on_run_later, wait_ms, 0);
    }
}

static void on_hangups(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct http_server *server = poll->data;
    struct epoll_event hangups[64];
    int n_hangups = epoll_wait(server->hangups, hangups, sizeof hangups / sizeof *hangups, 0);
    for (int i = 0; i < n_hangups; i++) {
        connection_hung_up(hangups[i].data.ptr);
    }
}

/* Decoding %00 would cut the path short, and so make it another path. */
static size_t unescape(void *context, struct MHD_Connection *socket, char *text) {
    (void)context, (void)socket;
    return strstr(text, "%00") ? strlen(text) : MHD_http_unescape(text);
}

static unsigned raise_connection_limit(void) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    getrlimit(RLIMIT_NOFILE, &files);
    rlim_t spare =
        files.rlim_cur > RESERVED_DESCRIPTORS ? files.rlim_cur - RESERVED_DESCRIPTORS : 1;
    return spare < MAX_CONNECTIONS ? (unsigned)spare : MAX_CONNECTIONS;
}

static struct MHD_Daemon *start_daemon(struct http_server *server) {
    unsigned timeout_s = (unsigned)server->options.client_timeout_s;
    // clang-format off
    return MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, connection_on_request, server,
        MHD_OPTION_LISTEN_SOCKET, server->options.listener,
        MHD_OPTION_CONNECTION_LIMIT, raise_connection_limit(),
        MHD_OPTION_CONNECTION_TIMEOUT, timeout_s,
        MHD_OPTION_NOTIFY_CONNECTION, connection_on_socket, server,
        MHD_OPTION_NOTIFY_COMPLETED, connection_on_completed, server,
        MHD_OPTION_UNESCAPE_CALLBACK, unescape, NULL,
        MHD_OPTION_END);
    // clang-format on
}

struct http_server *http_server_open(uv_loop_t *loop, const struct http_options *options,
                                     struct error *error) {
    struct http_server *server = alloc_zeroed(1, sizeof *server);
    server->loop = loop;
    server->options = *options;
    server->hangups = epoll_create1(EPOLL_CLOEXEC);
    server->daemon = server->hangups >= 0 ? start_daemon(server) : NULL;
    if (!server->daemon) {
        error_set(error, "cannot start the HTTP server: %s", strerror(errno));
        close(server->hangups);
        free(server);
        return NULL;
    }
    uv_poll_init(loop, &server->daemon_poll,
                 MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_poll_init(loop, &server->hangup_poll, server->hangups);
    uv_idle_init(loop, &server->run_soon);
    uv_timer_init(loop, &server->run_later);
    server->daemon_poll.data = server->hangup_poll.data = server;
    server->run_soon.data = server->run_later.data = server;
    uv_poll_start(&server->daemon_poll, UV_READABLE, on_daemon_ready);
    uv_poll_start(&server->hangup_poll, UV_READABLE, on_hangups);
    http_server_wake(server);
    return server;
}

void http_server_quiesce(struct http_server *server) {
    if (!server->quiesced) {
        server->quiesced = true;
        close(MHD_quiesce_daemon(server->daemon));
    }
}

bool http_server_is_idle(const struct http_server *server) {
    return server->n_requests == 0;
}

static void on_handle_closed(uv_handle_t *handle) {
    struct http_server *server = handle->data;
    if (--server->n_open_handles == 0) {
        free(server);
    }
}

static void close_handle(struct http_server *server, void *handle) {
    server->n_open_handles++;
    uv_close(handle, on_handle_closed);
}

void http_server_close(struct http_server *server) {
    http_server_quiesce(server);
    /* Stopping with a suspended connection would abort the process. */
    connections_hang_up(server);
    MHD_run(server->daemon);
    close_handle(server, &server->daemon_poll);
    close_handle(server, &server->hangup_poll);
    MHD_stop_daemon(server->daemon);
    close_handle(server, &server->run_soon);
    close_handle(server, &server->run_later);
    close(server->hangups);
    linger_stop_all(&server->lingering);
}
