/* The listening socket. */
#ifndef SLUICE_SERVER_HTTP_LISTENER_H
#define SLUICE_SERVER_HTTP_LISTENER_H

#include "kernels/error.h"

struct listener {
    int socket; /* the caller's to close */
    bool is_loopback;
    char url[128]; /* with the port that was really bound */
};

/* `host` is an address or a name. Port 0 picks a free one. */
bool listener_open(struct listener *listener, const char *host, int port, struct error *error);

#endif
