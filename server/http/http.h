/* HTTP/1.1 on a libuv loop that never blocks. Every call and callback is on the loop's thread.
 *
 * The server owns its connections. A handler may use one from `request` until `ended`, and gives it
 * either one whole reply or one event stream, at once or later. */
#ifndef SLUICE_SERVER_HTTP_HTTP_H
#define SLUICE_SERVER_HTTP_HTTP_H

#include <uv.h>

#include "engine/base/buffer.h"

enum {
    HTTP_MAX_BODY_BYTES = 32 << 20,
};

struct http_server;
struct http_connection;

struct http_request {
    const char *method, *path; /* valid during the callback */
    struct buffer body;        /* the handler's to free */
    /* Where this is not 0 there is no body, and the handler must answer with it at once. */
    int refusal_status;
    const char *refusal;
};

struct http_handler {
    /* Returns the owner, which the next two receive. */
    void *(*request)(void *context, struct http_connection *connection,
                     struct http_request *request);
    /* The socket has taken all that was written to the stream. */
    void (*drained)(void *owner);
    /* Once for each request: the reply has been sent, or the client has left. */
    void (*ended)(void *owner);
    void *context;
};

struct http_options {
    int listener; /* a listening socket, which the server takes over */
    /* For a request's headers, for its body, and for a client to take more of a reply. */
    double client_timeout_s;
    double keep_alive_s; /* a silent stream gets a comment this often; 0 for never */
    struct http_handler handler;
};

struct http_server *http_server_open(uv_loop_t *loop, const struct http_options *options,
                                     struct error *error);

/* Stops listening. From now on each reply closes its connection, and uv_stop() is called whenever
 * the last request in progress ends. */
void http_server_quiesce(struct http_server *server);
bool http_server_is_idle(const struct http_server *server);

/* Drops every connection. The memory is freed as the loop runs on. */
void http_server_close(struct http_server *server);

/* Takes over `json`. `header` is NULL, or a name and a value. */
void http_reply(struct http_connection *connection, int status, struct buffer *json,
                const char *const header[2]);

/* A stream of server-sent events, with status 200. */
void http_stream_begin(struct http_connection *connection);
void http_stream_write(struct http_connection *connection, const char *bytes, size_t length);
void http_stream_end(struct http_connection *connection);
bool http_stream_is_backlogged(const struct http_connection *connection);

#endif
