/* What the server (http.c) and its connections (connection.c) know of each other. */
#ifndef SLUICE_SERVER_HTTP_CONNECTION_H
#define SLUICE_SERVER_HTTP_CONNECTION_H

#include <microhttpd.h>

#include "server/http/http.h"

struct http_server {
    uv_loop_t *loop;
    struct http_options options;
    struct MHD_Daemon *daemon;
    /* A suspended connection notices no disconnect, so this epoll set watches every socket. */
    int hangups;
    uv_poll_t daemon_poll, hangup_poll;
    uv_idle_t run_soon;
    uv_timer_t run_later;
    int n_open_handles;
    struct http_connection *connections;
    struct lingerer *lingering;
    int n_requests; /* whose headers have arrived and whose replies have not gone */
    bool quiesced;
};

/* Asks for a run of libmicrohttpd, which wakes for nothing that happens outside its sockets. */
void http_server_wake(struct http_server *server);

void connection_hung_up(struct http_connection *connection);
void connections_hang_up(struct http_server *server);

/* libmicrohttpd's callbacks. The context of each is the server. */
void connection_on_socket(void *context, struct MHD_Connection *socket, void **socket_context,
                          enum MHD_ConnectionNotificationCode change);
enum MHD_Result connection_on_request(void *context, struct MHD_Connection *socket,
                                      const char *path, const char *method, const char *version,
                                      const char *upload, size_t *upload_length,
                                      void **request_context);
void connection_on_completed(void *context, struct MHD_Connection *socket, void **request_context,
                             enum MHD_RequestTerminationCode reason);

#endif
