/* Requests to the hub: the only code that sees libcurl. It owns redirects, retries and the token.
 */
#ifndef SLUICE_SERVER_HUB_HTTP_H
#define SLUICE_SERVER_HUB_HTTP_H

#include <stdatomic.h>
#include <stdint.h>

#include "engine/base/buffer.h"

enum {
    HUB_DIGEST_MAX = 64,
};

struct hub_http;

/* What the hub says of a file. The digest is as the server gave it, and may be empty. */
struct hub_file_info {
    char digest[HUB_DIGEST_MAX + 1];
    int64_t size; /* negative if unknown */
};

/* Takes a body. Each attempt asks for the bytes from `length` on. */
struct hub_sink {
    /* Appends, and adds to `length`. */
    bool (*write)(struct hub_sink *sink, const char *bytes, size_t count, struct error *error);
    /* The server is sending the body from its start, so `length` must return to 0. */
    bool (*restart)(struct hub_sink *sink, struct error *error);
    int64_t length;
};

/* All but the endpoint may be NULL, and all must outlive the client. */
struct hub_http *hub_http_open(const char *endpoint, const char *token, const char *ca_bundle,
                               const atomic_bool *abort, struct error *error);
void hub_http_close(struct hub_http *http);

/* Paths follow the endpoint, and start with a slash. A request that is not `patient` gets one short
 * attempt. */
bool hub_http_get_text(struct hub_http *http, const char *path, bool patient, struct buffer *text,
                       struct error *error);
bool hub_http_describe(struct hub_http *http, const char *path, struct hub_file_info *info,
                       struct error *error);
bool hub_http_download(struct hub_http *http, const char *path, struct hub_sink *sink,
                       struct error *error);

/* Escapes all but the slashes of a file name. */
void hub_http_append_escaped(struct buffer *path, const char *name);

/* Waits, if at all, for the given time. Fails as soon as the abort flag is set. */
bool hub_http_pause(const struct hub_http *http, int milliseconds, struct error *error);

#endif
