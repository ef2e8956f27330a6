/* Takes each HTTP request through the API to the engine, and the engine's events back out.
 *
 * The router owns the requests in progress. It lives on the loop's thread, and sends the work whose
 * time grows with a request's size to libuv's workers. */
#ifndef SLUICE_SERVER_HTTP_ROUTER_H
#define SLUICE_SERVER_HTTP_ROUTER_H

#include "server/api/api.h"
#include "server/http/http.h"

struct router;

/* Until router_serve(), every request gets 503. */
struct router *router_open(uv_loop_t *loop);

/* Only once the HTTP server is closed and the loop has run out. */
void router_close(struct router *router);

struct http_handler router_handler(struct router *router);

/* Both must outlive the loop. */
void router_serve(struct router *router, struct engine *engine, const struct api_model *model);

/* Passes on the events that the engine has ready. */
void router_poll(struct router *router);

/* From now on, new requests get 503. */
void router_drain(struct router *router);

/* Ends the requests in progress with an error. */
void router_abort(struct router *router);

#endif
