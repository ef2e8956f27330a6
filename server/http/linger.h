/* Reading a refused request to its end.
 *
 * Python and Node clients read no reply until they have sent the whole body. If the socket closed
 * behind an early refusal, they would report a broken pipe and never see the reason. */
#ifndef SLUICE_SERVER_HTTP_LINGER_H
#define SLUICE_SERVER_HTTP_LINGER_H

#include <uv.h>

struct lingerer;

/* Holds a duplicate of the socket, in `list`, and discards its input until the peer closes it or
 * the time is up. */
void linger_start(struct lingerer **list, uv_loop_t *loop, int socket, uint64_t timeout_ms);
void linger_stop_all(struct lingerer **list);

#endif
