#include "server/hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "kernels/alloc.h"

enum {
    POLL_MS = 50,
    CONNECT_TIMEOUT_S = 15,
    STALL_TIMEOUT_S = 60,
    IMPATIENT_TIMEOUT_S = 3,
    FIRST_BACKOFF_MS = 250,
    MAX_RETRY_AFTER_S = 60,
    TEXT_ATTEMPTS = 4,
    FILE_ATTEMPTS = 8, /* in a row that bring nothing new */
    MAX_REDIRECTS = 10,
    MAX_TEXT_BYTES = 64 << 20,
    RECEIVE_BYTES = 512 << 10,
};

struct hub_http {
    CURLM *multi;
    CURL *easy;
    char *endpoint; /* with no final slash */
    char *origin;   /* scheme://authority/ */
    const char *token;
    const atomic_bool *abort;
    char failure[CURL_ERROR_SIZE];
};

enum outcome {
    DONE,
    FAILED,
    FAILED_FOR_NOW,
};

/* One attempt at a request, across its redirects. */
struct exchange {
    struct hub_http *http;
    struct hub_sink *sink; /* NULL for HEAD */
    struct error *error;
    bool sink_failed, in_body;
    int64_t range_start;
    struct hub_file_info plain;  /* of the latest response */
    struct hub_file_info linked; /* of the file that a redirect stands for */
    char reason[160];
};

static bool starts_with(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static const char *after_scheme(const char *url) {
    if (starts_with(url, "https://")) {
        return url + strlen("https://");
    }
    return starts_with(url, "http://") ? url + strlen("http://") : NULL;
}

/* Names only the host, since the rest of a URL may hold a password or a signature. */
static void blame_host(const char *url, struct error *error) {
    const char *host = after_scheme(url), *end = host + strcspn(host, "/?#");
    const char *at = memrchr(host, '@', (size_t)(end - host));
    host = at ? at + 1 : host;
    error_wrap(error, "%.*s", (int)(end - host), host);
}

struct hub_http *hub_http_open(const char *endpoint, const char *token, const char *ca_bundle,
                               const atomic_bool *abort, struct error *error) {
    const char *authority = after_scheme(endpoint);
    if (!authority || strcspn(authority, "/") == 0) {
        error_set(error, "HF_ENDPOINT must be a URL that starts with http:// or https://");
        return NULL;
    }
    for (const char *c = token; c && *c; c++) {
        if (!isgraph((unsigned char)*c)) {
            error_set(error, "the Hugging Face token holds a space or an unprintable character");
            return NULL;
        }
    }
    int length = (int)strlen(endpoint);
    while (endpoint[length - 1] == '/') {
        length--;
    }
    struct hub_http *http = alloc_zeroed(1, sizeof *http);
    http->endpoint = alloc_printf("%.*s", length, endpoint);
    http->origin =
        alloc_printf("%.*s/", (int)(authority + strcspn(authority, "/") - endpoint), endpoint);
    http->token = token;
    http->abort = abort;
    http->easy = curl_easy_init();
    http->multi = curl_multi_init();
    if (!http->easy || !http->multi) {
        hub_http_close(http);
        error_set(error, "libcurl did not start");
        return NULL;
    }
    curl_easy_setopt(http->easy, CURLOPT_USERAGENT, "sluice");
    curl_easy_setopt(http->easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(http->easy, CURLOPT_ERRORBUFFER, http->failure);
    curl_easy_setopt(http->easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl_easy_setopt(http->easy, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(http->easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(http->easy, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_S);
    curl_easy_setopt(http->easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (ca_bundle) {
        curl_easy_setopt(http->easy, CURLOPT_CAINFO, ca_bundle);
    }
    return http;
}

void hub_http_close(struct hub_http *http) {
    if (http) {
        curl_easy_cleanup(http->easy);
        curl_multi_cleanup(http->multi);
        free(http->endpoint);
        free(http->origin);
        free(http);
    }
}

bool hub_http_pause(const struct hub_http *http, int milliseconds, struct error *error) {
    for (; !(http->abort && atomic_load(http->abort)); milliseconds -= POLL_MS) {
        if (milliseconds <= 0) {
            return true;
        }
        nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
    }
    return error_set(error, "the download was interrupted");
}

void hub_http_append_escaped(struct buffer *path, const char *name) {
    for (; *name; name++) {
        unsigned char c = (unsigned char)*name;
        buffer_printf(path, (c < 128 && isalnum(c)) || strchr("/-._~", c) ? "%c" : "%%%02X", c);
    }
}

static long status_of(const struct hub_http *http) {
    long status = 0;
    curl_easy_getinfo(http->easy, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static const char *header_value(const char *line, const char *name) {
    return starts_with(line, name) ? line + strlen(name) + strspn(line + strlen(name), " ") : NULL;
}

static void read_digest(const char *etag, char *digest) {
    etag += starts_with(etag, "W/") ? 2 : 0;
    etag += *etag == '"';
    size_t length = strcspn(etag, "\" ");
    snprintf(digest, HUB_DIGEST_MAX + 1, "%.*s", length > HUB_DIGEST_MAX ? 0 : (int)length, etag);
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context) {
    (void)size;
    struct exchange *exchange = context;
    char line[256] = {0};
    for (size_t i = 0; i < count && i + 1 < sizeof line && !strchr("\r\n", bytes[i]); i++) {
        line[i] = isprint((unsigned char)bytes[i]) ? bytes[i] : ' ';
    }
    const char *value;
    if (starts_with(line, "HTTP/")) {
        exchange->plain = (struct hub_file_info){.size = -1};
        exchange->range_start = -1;
        exchange->reason[0] = '\0';
    }
    if ((value = header_value(line, "etag:"))) {
        read_digest(value, exchange->plain.digest);
    }
    if ((value = header_value(line, "x-linked-etag:"))) {
        read_digest(value, exchange->linked.digest);
    }
    if ((value = header_value(line, "content-length:"))) {
        exchange->plain.size = strtoll(value, NULL, 10);
    }
    if ((value = header_value(line, "x-linked-size:"))) {
        exchange->linked.size = strtoll(value, NULL, 10);
    }
    if ((value = header_value(line, "content-range: bytes"))) {
        exchange->range_start = strtoll(value, NULL, 10);
    }
    if ((value = header_value(line, "x-error-message:"))) {
        snprintf(exchange->reason, sizeof exchange->reason, " (%.150s)", value);
    }
    return count;
}

static bool begin_body(struct exchange *exchange) {
    struct hub_sink *sink = exchange->sink;
    exchange->in_body = true;
    if (status_of(exchange->http) == 200 || exchange->range_start == 0) {
        return sink->restart(sink, exchange->error);
    }
    return exchange->range_start == sink->length ||
           error_set(exchange->error, "the server sent a range that was not asked for");
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context) {
    (void)size;
    struct exchange *exchange = context;
    long status = status_of(exchange->http);
    if (status == 200 || status == 206) {
        exchange->sink_failed =
            !(exchange->in_body || begin_body(exchange)) ||
            !exchange->sink->write(exchange->sink, bytes, count, exchange->error);
    }
    return exchange->sink_failed ? 0 : count;
}

static bool is_hub(const struct hub_http *http, const char *url) {
    return starts_with(url, http->origin);
}

/* The multi interface, because curl_easy_perform() would notice an abort only once a second. */
static CURLcode perform(struct hub_http *http, struct error *error) {
    CURLcode code = CURLE_ABORTED_BY_CALLBACK;
    int n_running = 1, n_messages;
    http->failure[0] = '\0';
    curl_multi_add_handle(http->multi, http->easy);
    while (hub_http_pause(http, 0, error)) {
        if (curl_multi_perform(http->multi, &n_running) != CURLM_OK || n_running == 0) {
            CURLMsg *message = curl_multi_info_read(http->multi, &n_messages);
            code = message ? message->data.result : CURLE_FAILED_INIT;
            break;
        }
        curl_multi_poll(http->multi, NULL, 0, POLL_MS, NULL);
    }
    curl_multi_remove_handle(http->multi, http->easy);
    return code;
}

static enum outcome send_request(struct exchange *exchange, const char *url) {
    struct hub_http *http = exchange->http;
    struct curl_slist *headers = curl_slist_append(NULL, "Accept-Encoding: identity");
    if (http->token && is_hub(http, url)) {
        char *authorization = alloc_printf("Authorization: Bearer %s", http->token);
        headers = curl_slist_append(headers, authorization);
        free(authorization);
    }
    int64_t offset = exchange->sink ? exchange->sink->length : 0;
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", offset);
    curl_easy_setopt(http->easy, CURLOPT_URL, url);
    curl_easy_setopt(http->easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(http->easy, CURLOPT_RANGE, offset > 0 ? range : NULL);
    curl_easy_setopt(http->easy, exchange->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(http->easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(http->easy, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(http->easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(http->easy, CURLOPT_WRITEDATA, exchange);
    CURLcode code = perform(http, exchange->error);
    curl_slist_free_all(headers);
    if (code == CURLE_OK) {
        return DONE;
    }
    if (exchange->sink_failed || code == CURLE_ABORTED_BY_CALLBACK) {
        return FAILED;
    }
    error_set(exchange->error, "%s", http->failure[0] ? http->failure : curl_easy_strerror(code));
    blame_host(url, exchange->error);
    bool lasting = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
                   code == CURLE_URL_MALFORMAT;
    return lasting ? FAILED : FAILED_FOR_NOW;
}

static const char *explain_status(const struct hub_http *http, long status) {
    switch (status) {
    case 401: /* also the hub's answer to a stranger about a model that does not exist */
        return http->token ? ": the token was refused; check HF_TOKEN"
                           : ": no such model, or a private or gated one that needs HF_TOKEN";
    case 403:
        return ": access denied; a gated model needs its licence accepted by the owner of HF_TOKEN";
    case 404:
        return ": not found; check the name";
    default:
        return "";
    }
}

static enum outcome judge_status(const struct exchange *exchange, const char *url) {
    const struct hub_http *http = exchange->http;
    long status = status_of(http);
    if (status == 200 || status == 206) {
        return DONE;
    }
    error_set(exchange->error, "HTTP %ld%s%s", status,
              is_hub(http, url) ? explain_status(http, status) : "", exchange->reason);
    blame_host(url, exchange->error);
    return status == 408 || status == 429 || status >= 500 ? FAILED_FOR_NOW : FAILED;
}

static bool may_follow(const struct exchange *exchange, const char *location, int n_followed) {
    if (n_followed == MAX_REDIRECTS) {
        return error_set(exchange->error, "more than %d redirects", MAX_REDIRECTS);
    }
    if (!after_scheme(location)) {
        return error_set(exchange->error, "refused a redirect to a protocol other than HTTP");
    }
    return starts_with(location, "https:") || starts_with(exchange->http->origin, "http:") ||
           error_set(exchange->error, "refused a redirect from HTTPS to HTTP");
}

/* Redirects are followed here, so that the token's reach does not depend on libcurl's version. */
static enum outcome attempt(struct exchange *exchange, const char *path) {
    char *url = alloc_printf("%s%s", exchange->http->endpoint, path);
    enum outcome outcome;
    for (int n_followed = 0; (outcome = send_request(exchange, url)) == DONE; n_followed++) {
        const char *location = NULL;
        curl_easy_getinfo(exchange->http->easy, CURLINFO_REDIRECT_URL, &location);
        if (!location) {
            outcome = judge_status(exchange, url);
            break;
        }
        /* The hub has said all there is to know, and a signed URL may be good for GET only. */
        if (!exchange->sink && exchange->linked.digest[0] && exchange->linked.size >= 0) {
            break;
        }
        if (!may_follow(exchange, location, n_followed)) {
            outcome = FAILED;
            break;
        }
        free(url);
        url = alloc_printf("%s", location);
    }
    free(url);
    return outcome;
}

static int backoff_ms(const struct hub_http *http, int n_failures) {
    curl_off_t asked_s = 0;
    curl_easy_getinfo(http->easy, CURLINFO_RETRY_AFTER, &asked_s);
    if (asked_s > 0) {
        return 1000 * (asked_s < MAX_RETRY_AFTER_S ? (int)asked_s : MAX_RETRY_AFTER_S);
    }
    return FIRST_BACKOFF_MS << (n_failures - 1);
}

/* Leaves the last attempt in *exchange. */
static bool request(struct exchange *exchange, const char *path, int n_attempts) {
    struct hub_http *http = exchange->http;
    struct hub_sink *sink = exchange->sink;
    struct error *error = exchange->error;
    curl_easy_setopt(http->easy, CURLOPT_TIMEOUT, n_attempts == 1 ? (long)IMPATIENT_TIMEOUT_S : 0L);
    int64_t furthest = sink ? sink->length : 0;
    for (int n_failures = 1;; n_failures++) {
        *exchange =
            (struct exchange){.http = http, .sink = sink, .error = error, .linked.size = -1};
        enum outcome outcome = attempt(exchange, path);
        if (sink && sink->length > furthest) {
            furthest = sink->length;
            n_failures = 1;
        }
        if (outcome != FAILED_FOR_NOW || n_failures == n_attempts) {
            return outcome == DONE;
        }
        if (!hub_http_pause(http, backoff_ms(http, n_failures), error)) {
            return false;
        }
    }
}

struct text_sink {
    struct hub_sink sink;
    struct buffer *text;
};

static bool text_write(struct hub_sink *sink, const char *bytes, size_t count,
                       struct error *error) {
    struct buffer *text = ((struct text_sink *)sink)->text;
    buffer_append(text, bytes, count);
    return text->length <= MAX_TEXT_BYTES ||
           error_set(error, "the hub's answer is larger than %d MiB", MAX_TEXT_BYTES >> 20);
}

static bool text_restart(struct hub_sink *sink, struct error *error) {
    (void)error;
    struct buffer *text = ((struct text_sink *)sink)->text;
    buffer_free(text);
    buffer_append_string(text, "");
    return true;
}

/* The sink's length stays 0: an answer may change between attempts, so it is never resumed. */
bool hub_http_get_text(struct hub_http *http, const char *path, bool patient, struct buffer *text,
                       struct error *error) {
    struct text_sink sink = {{.write = text_write, .restart = text_restart}, text};
    struct exchange exchange = {.http = http, .sink = &sink.sink, .error = error};
    buffer_append_string(text, "");
    return request(&exchange, path, patient ? TEXT_ATTEMPTS : 1);
}

bool hub_http_describe(struct hub_http *http, const char *path, struct hub_file_info *info,
                       struct error *error) {
    struct exchange exchange = {.http = http, .error = error};
    if (!request(&exchange, path, FILE_ATTEMPTS)) {
        return false;
    }
    *info = exchange.linked.digest[0] ? exchange.linked : exchange.plain;
    info->size = exchange.linked.size >= 0 ? exchange.linked.size : exchange.plain.size;
    return true;
}

bool hub_http_download(struct hub_http *http, const char *path, struct hub_sink *sink,
                       struct error *error) {
    struct exchange exchange = {.http = http, .sink = sink, .error = error};
    return request(&exchange, path, FILE_ATTEMPTS);
}
