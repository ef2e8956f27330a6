#include "server/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int listen_at(const struct addrinfo *address) {
    int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0) {
        return -1;
    }
    /* Lets a restart bind while the last run's connections are in TIME_WAIT. */
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(descriptor, address->ai_addr, address->ai_addrlen) || listen(descriptor, SOMAXCONN)) {
        int cause = errno;
        close(descriptor);
        errno = cause;
        return -1;
    }
    return descriptor;
}

/* A name such as localhost has both kinds of address, and every client tries the IPv4 one. */
static const struct addrinfo *prefer_ipv4(const struct addrinfo *addresses) {
    for (const struct addrinfo *each = addresses; each; each = each->ai_next) {
        if (each->ai_family == AF_INET) {
            return each;
        }
    }
    return addresses;
}

static void describe(struct listener *listener) {
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    getsockname(listener->socket, (struct sockaddr *)&address, &length);
    char host[80] = "", port[8] = "";
    getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(listener->url, sizeof listener->url,
             address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    listener->is_loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
}

bool listener_open(struct listener *listener, const char *host, int port, struct error *error) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;
    int failure = getaddrinfo(host, service, &hints, &addresses);
    if (failure) {
        return error_set(error, "cannot listen on host %s: %s", host, gai_strerror(failure));
    }
    listener->socket = listen_at(prefer_ipv4(addresses));
    if (listener->socket < 0) {
        error_set(error, "cannot listen on host %s, port %d: %s", host, port, strerror(errno));
    } else {
        describe(listener);
    }
    freeaddrinfo(addresses);
    return listener->socket >= 0;
}
