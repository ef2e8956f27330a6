#include "server/http/linger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "kernels/alloc.h"

struct lingerer {
    struct lingerer **list, *prev, *next;
    int socket;
    uv_poll_t poll;
    uv_timer_t deadline;
    int n_open_handles;
};

static void on_handle_closed(uv_handle_t *handle) {
    struct lingerer *linger = handle->data;
    if (--linger->n_open_handles == 0) {
        close(linger->socket);
        free(linger);
    }
}

static void stop(struct lingerer *linger) {
    DL_DELETE(*linger->list, linger);
    uv_close((uv_handle_t *)&linger->poll, on_handle_closed);
    uv_close((uv_handle_t *)&linger->deadline, on_handle_closed);
}

static void on_readable(uv_poll_t *poll, int status, int events) {
    (void)events;
    struct lingerer *linger = poll->data;
    char discarded[1 << 16];
    ssize_t length = status < 0 ? 0 : read(linger->socket, discarded, sizeof discarded);
    if (length == 0 || (length < 0 && errno != EAGAIN)) {
        stop(linger);
    }
}

static void on_deadline(uv_timer_t *deadline) {
    stop(deadline->data);
}

void linger_start(struct lingerer **list, uv_loop_t *loop, int socket, uint64_t timeout_ms) {
    int duplicate = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0) {
        return;
    }
    struct lingerer *linger = alloc_zeroed(1, sizeof *linger);
    *linger = (struct lingerer){.list = list, .socket = duplicate, .n_open_handles = 2};
    uv_poll_init(loop, &linger->poll, duplicate);
    uv_timer_init(loop, &linger->deadline);
    linger->poll.data = linger->deadline.data = linger;
    uv_poll_start(&linger->poll, UV_READABLE, on_readable);
    uv_timer_start(&linger->deadline, on_deadline, timeout_ms, 0);
    DL_APPEND(*list, linger);
}

void linger_stop_all(struct lingerer **list) {
    while (*list) {
        stop(*list);
    }
}
