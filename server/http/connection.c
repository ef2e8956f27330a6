/* One client: its request's headers and body, the wait for a reply, and the reply or stream. */
#include "server/http/connection.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <utlist.h>

#include "kernels/alloc.h"
#include "server/http/linger.h"

enum {
    STREAM_BLOCK_BYTES = 4096, /* used only for HTTP/1.0, which has no chunks */
    /* libmicrohttpd misses an end of input that arrives along with the last bytes. Those are in the
     * kernel's buffer by then, and this is time enough to read them. */
    HANGUP_GRACE_MS = 100,
};

static const char too_large[] = "the request body is larger than 32 MiB";

/* One request and its reply. */
struct exchange {
    struct http_request request;
    bool delivered; /* to the handler, which then returned `owner` */
    void *owner;
    int status;
    struct MHD_Response *response; /* made, but not yet queued */
    struct buffer stream;
    size_t n_streamed; /* leading bytes of `stream` that have gone */
    bool stream_ended;
};

struct http_connection {
    struct http_server *server;
    struct http_connection *prev, *next;
    struct MHD_Connection *socket;
    int descriptor;
    /* The deadline for headers or a body, or the time of a stream's next comment. */
    uv_timer_t timer;
    bool suspended; /* tracked here, since a spare resume would cancel the next suspend */
    bool hung_up;
    struct exchange exchange;
};

/* Returns false if the client has gone, so that there is no point in waiting. */
static bool suspend(struct http_connection *connection) {
    if (!connection->hung_up && !connection->suspended) {
        connection->suspended = true;
        MHD_suspend_connection(connection->socket);
    }
    return !connection->hung_up;
}

static void resume(struct http_connection *connection) {
    if (connection->suspended) {
        connection->suspended = false;
        MHD_resume_connection(connection->socket);
        http_server_wake(connection->server);
    }
}

static uint64_t milliseconds(double seconds) {
    return (uint64_t)(seconds * 1000 + 0.999);
}

static void on_deadline(uv_timer_t *timer) {
    struct http_connection *connection = timer->data;
    shutdown(connection->descriptor, SHUT_RDWR);
}

/* libmicrohttpd's own timeout covers only inactivity, which a byte now and then defeats. */
static void start_deadline(struct http_connection *connection) {
    uint64_t timeout_ms = milliseconds(connection->server->options.client_timeout_s);
    uv_timer_start(&connection->timer, on_deadline,
                   connection->hung_up ? HANGUP_GRACE_MS : timeout_ms, 0);
}

void connection_hung_up(struct http_connection *connection) {
    connection->hung_up = true;
    if (!connection->exchange.delivered) {
        start_deadline(connection);
    }
    resume(connection);
}

void connections_hang_up(struct http_server *server) {
    for (struct http_connection *each = server->connections; each; each = each->next) {
        connection_hung_up(each);
    }
}

static struct http_connection *open_connection(struct http_server *server,
                                               struct MHD_Connection *socket) {
    struct http_connection *connection = alloc_zeroed(1, sizeof *connection);
    connection->server = server;
    connection->socket = socket;
    connection->descriptor =
        MHD_get_connection_info(socket, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct epoll_event hangup = {.events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = connection};
    epoll_ctl(server->hangups, EPOLL_CTL_ADD, connection->descriptor, &hangup);
    uv_timer_init(server->loop, &connection->timer);
    connection->timer.data = connection;
    start_deadline(connection);
    DL_APPEND(server->connections, connection);
    return connection;
}

static void on_timer_closed(uv_handle_t *timer) {
    free(timer->data);
}

static void close_connection(struct http_connection *connection) {
    struct http_server *server = connection->server;
    /* Closing would not remove it while a lingering duplicate is open. */
    epoll_ctl(server->hangups, EPOLL_CTL_DEL, connection->descriptor, NULL);
    DL_DELETE(server->connections, connection);
    uv_close((uv_handle_t *)&connection->timer, on_timer_closed);
    /* A listener that hit the connection limit stays deaf until one more run. */
    http_server_wake(server);
}

void connection_on_socket(void *context, struct MHD_Connection *socket, void **socket_context,
                          enum MHD_ConnectionNotificationCode change) {
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *socket_context = open_connection(context, socket);
    } else {
        close_connection(*socket_context);
    }
}

struct framing {
    const char *length; /* libmicrohttpd has checked that the first is a number */
    int n_encodings;
    bool ambiguous;
};

static enum MHD_Result note_framing(void *context, enum MHD_ValueKind kind, const char *name,
                                    const char *value) {
    (void)kind;
    struct framing *framing = context;
    if (strcasecmp(name, MHD_HTTP_HEADER_CONTENT_LENGTH) == 0) {
        framing->ambiguous |= framing->length && strcmp(framing->length, value) != 0;
        framing->length = value;
    } else if (strcasecmp(name, MHD_HTTP_HEADER_TRANSFER_ENCODING) == 0) {
        framing->ambiguous |= framing->n_encodings++ || strcasecmp(value, "chunked") != 0;
    }
    return MHD_YES;
}

static void refuse(struct http_request *request, int status, const char *reason) {
    buffer_free(&request->body);
    request->refusal_status = status;
    request->refusal = reason;
}

/* Where a proxy and this server could disagree on a body's end, one request can hide another. */
static void check_framing(struct http_connection *connection) {
    struct framing framing = {0};
    MHD_get_connection_values(connection->socket, MHD_HEADER_KIND, note_framing, &framing);
    if (framing.ambiguous || (framing.length && framing.n_encodings)) {
        refuse(&connection->exchange.request, MHD_HTTP_BAD_REQUEST,
               "send either one Content-Length or Transfer-Encoding: chunked");
    } else if (framing.length && strtoull(framing.length, NULL, 10) > HTTP_MAX_BODY_BYTES) {
        refuse(&connection->exchange.request, MHD_HTTP_CONTENT_TOO_LARGE, too_large);
    }
}

/* No reply can be queued in the middle of a body, so the rest of one too large is discarded. */
static void receive(struct http_request *request, const char *bytes, size_t length) {
    if (request->body.length + length > HTTP_MAX_BODY_BYTES) {
        refuse(request, MHD_HTTP_CONTENT_TOO_LARGE, too_large);
    } else if (!request->refusal) {
        buffer_append(&request->body, bytes, length);
    }
}

static enum MHD_Result answer(struct http_connection *connection, const char *method,
                              const char *path) {
    struct exchange *exchange = &connection->exchange;
    if (!exchange->delivered) {
        const struct http_handler *handler = &connection->server->options.handler;
        uv_timer_stop(&connection->timer);
        exchange->delivered = true;
        exchange->request.method = method;
        exchange->request.path = path;
        exchange->owner = handler->request(handler->context, connection, &exchange->request);
    }
    struct MHD_Response *response = exchange->response;
    if (!response) {
        return !exchange->status && suspend(connection) ? MHD_YES : MHD_NO;
    }
    if (connection->server->quiesced) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    }
    exchange->response = NULL;
    enum MHD_Result queued =
        MHD_queue_response(connection->socket, (unsigned)exchange->status, response);
    MHD_destroy_response(response);
    return queued;
}

enum MHD_Result connection_on_request(void *context, struct MHD_Connection *socket,
                                      const char *path, const char *method, const char *version,
                                      const char *upload, size_t *upload_length,
                                      void **request_context) {
    (void)version;
    struct http_server *server = context;
    struct http_connection *connection =
        MHD_get_connection_info(socket, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!*request_context) {
        *request_context = connection;
        server->n_requests++;
        start_deadline(connection);
        check_framing(connection);
        if (!connection->exchange.request.refusal) {
            return MHD_YES;
        }
        linger_start(&server->lingering, server->loop, connection->descriptor,
                     milliseconds(server->options.client_timeout_s));
    } else if (*upload_length) {
        receive(&connection->exchange.request, upload, *upload_length);
        *upload_length = 0;
        return MHD_YES;
    }
    return answer(connection, method, path);
}

void connection_on_completed(void *context, struct MHD_Connection *socket, void **request_context,
                             enum MHD_RequestTerminationCode reason) {
    (void)socket, (void)reason;
    struct http_server *server = context;
    struct http_connection *connection = *request_context;
    if (!connection) {
        return;
    }
    *request_context = NULL;
    struct exchange *exchange = &connection->exchange;
    if (exchange->delivered) {
        server->options.handler.ended(exchange->owner);
    } else {
        buffer_free(&exchange->request.body);
    }
    if (exchange->response) {
        MHD_destroy_response(exchange->response);
    }
    buffer_free(&exchange->stream);
    *exchange = (struct exchange){0};
    start_deadline(connection);
    if (--server->n_requests == 0 && server->quiesced) {
        uv_stop(server->loop);
    }
}

/* A response that could not be made is NULL, and closes the connection. */
static void respond(struct http_connection *connection, int status, struct MHD_Response *response,
                    const char *const *headers) {
    for (; response && *headers; headers += 2) {
        MHD_add_response_header(response, headers[0], headers[1]);
    }
    connection->exchange.status = status;
    connection->exchange.response = response;
    resume(connection);
}

void http_reply(struct http_connection *connection, int status, struct buffer *json,
                const char *const header[2]) {
    const char *headers[] = {MHD_HTTP_HEADER_CONTENT_TYPE, "application/json",
                             header ? header[0] : NULL, header ? header[1] : NULL, NULL};
    respond(connection, status,
            MHD_create_response_from_buffer(json->length, json->data, MHD_RESPMEM_MUST_FREE),
            headers);
    *json = (struct buffer){0};
}

static ssize_t read_stream(void *context, uint64_t position, char *bytes, size_t capacity) {
    (void)position;
    struct http_connection *connection = context;
    struct exchange *exchange = &connection->exchange;
    size_t n_left = exchange->stream.length - exchange->n_streamed;
    if (n_left == 0) {
        if (exchange->stream_ended) {
            return MHD_CONTENT_READER_END_OF_STREAM;
        }
        return suspend(connection) ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;
    }
    size_t length = n_left < capacity ? n_left : capacity;
    memcpy(bytes, exchange->stream.data + exchange->n_streamed, length);
    exchange->n_streamed += length;
    if (length == n_left) {
        exchange->n_streamed = 0;
        buffer_truncate(&exchange->stream, 0);
        connection->server->options.handler.drained(exchange->owner);
    }
    return (ssize_t)length;
}

static void on_silence(uv_timer_t *timer) {
    static const char comment[] = ": keep-alive\n\n";
    if (!http_stream_is_backlogged(timer->data)) {
        http_stream_write(timer->data, comment, sizeof comment - 1);
    }
}

static void restart_silence(struct http_connection *connection) {
    uint64_t period_ms = milliseconds(connection->server->options.keep_alive_s);
    if (period_ms) {
        uv_timer_start(&connection->timer, on_silence, period_ms, period_ms);
    }
}

void http_stream_begin(struct http_connection *connection) {
    // clang-format off
    static const char *const headers[] = {
        MHD_HTTP_HEADER_CONTENT_TYPE, "text/event-stream; charset=utf-8",
        MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache",
        "X-Accel-Buffering", "no",
        NULL,
    };
    // clang-format on
    respond(connection, MHD_HTTP_OK,
            MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream,
                                              connection, NULL),
            headers);
    restart_silence(connection);
}

void http_stream_write(struct http_connection *connection, const char *bytes, size_t length) {
    if (length) {
        buffer_append(&connection->exchange.stream, bytes, length);
        restart_silence(connection);
        resume(connection);
    }
}

void http_stream_end(struct http_connection *connection) {
    connection->exchange.stream_ended = true;
    uv_timer_stop(&connection->timer);
    resume(connection);
}

bool http_stream_is_backlogged(const struct http_connection *connection) {
    return connection->exchange.stream.length > 0;
}
