#include "server/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "kernels/alloc.h"
#include "server/hub/progress.h"

enum {
    LOCK_POLL_MS = 100,
};

struct download {
    struct hub_sink sink;
    struct hub_http *http;
    const char *name;
    const char *url_path;
    struct hub_file_info info;
    char *partial_path;
    int file;
    const struct nettle_hash *hash;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } hash_state;
    struct progress progress;
};

static bool file_error(const char *path, struct error *error) {
    return error_set(error, "%s: %s", path, strerror(errno));
}

/* A large file is named by its SHA-256, any other by the SHA-1 that git gives it. */
static bool choose_hash(struct download *download, struct error *error) {
    const char *digest = download->info.digest;
    download->hash = hub_is_hex(digest, 2 * SHA256_DIGEST_SIZE) ? &nettle_sha256
                     : hub_is_hex(digest, 2 * SHA1_DIGEST_SIZE) ? &nettle_sha1
                                                                : NULL;
    return (download->hash && download->info.size >= 0) ||
           error_set(error, "the hub gave no checksum or no size");
}

static void start_hash(struct download *download) {
    download->sink.length = 0;
    download->hash->init(&download->hash_state);
    if (download->hash == &nettle_sha1) {
        char header[32];
        int length = snprintf(header, sizeof header, "blob %" PRId64, download->info.size);
        download->hash->update(&download->hash_state, (size_t)length + 1, (uint8_t *)header);
    }
}

static void add_to_hash(struct download *download, const char *bytes, size_t count) {
    download->hash->update(&download->hash_state, count, (const uint8_t *)bytes);
    download->sink.length += (int64_t)count;
}

static bool hash_matches(struct download *download) {
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hex[HUB_DIGEST_MAX + 1] = {0};
    download->hash->digest(&download->hash_state, download->hash->digest_size, digest);
    base16_encode_update(hex, download->hash->digest_size, digest);
    return strcmp(hex, download->info.digest) == 0;
}

static bool restart(struct hub_sink *sink, struct error *error) {
    struct download *download = (struct download *)sink;
    start_hash(download);
    return ftruncate(download->file, 0) == 0 || file_error(download->partial_path, error);
}

static bool append(struct hub_sink *sink, const char *bytes, size_t count, struct error *error) {
    struct download *download = (struct download *)sink;
    if ((int64_t)count > download->info.size - sink->length) {
        return error_set(error, "the server sent more than the %s that it announced",
                         size_text(download->info.size).text);
    }
    while (count > 0) {
        ssize_t written = pwrite(download->file, bytes, count, sink->length);
        if (written < 0) {
            return file_error(download->partial_path, error);
        }
        add_to_hash(download, bytes, (size_t)written);
        bytes += written;
        count -= (size_t)written;
    }
    progress_update(&download->progress, sink->length);
    return true;
}

static bool hash_earlier_bytes(struct download *download, struct error *error) {
    char chunk[1 << 16];
    start_hash(download);
    while (hub_http_pause(download->http, 0, error)) {
        ssize_t count = pread(download->file, chunk, sizeof chunk, download->sink.length);
        if (count <= 0) {
            return count == 0 || file_error(download->partial_path, error);
        }
        add_to_hash(download, chunk, (size_t)count);
    }
    return false;
}

/* Some network file systems report no size at all. */
static bool check_space(const struct download *download, struct error *error) {
    struct statvfs disk;
    if (fstatvfs(download->file, &disk) != 0 || disk.f_blocks == 0) {
        return true;
    }
    int64_t needed = download->info.size - download->sink.length;
    uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    return (uint64_t)needed <= available ||
           error_set(error, "not enough disk space: %s needed and %s free for %s",
                     size_text(needed).text, size_text((int64_t)available).text,
                     download->partial_path);
}

static bool fetch_the_rest(struct download *download, struct error *error) {
    struct hub_sink *sink = &download->sink;
    if (sink->length >= download->info.size) {
        return true;
    }
    if (!check_space(download, error)) {
        return false;
    }
    download->progress = progress_start(download->name, sink->length, download->info.size);
    bool ok = hub_http_download(download->http, download->url_path, sink, error);
    progress_finish(&download->progress);
    return ok && (sink->length == download->info.size ||
                  error_set(error, "the server stopped after %s of %s",
                            size_text(sink->length).text, size_text(download->info.size).text));
}

static bool complete_partial_file(struct download *download, struct error *error) {
    if (!hash_earlier_bytes(download, error)) {
        return false;
    }
    /* The bytes of an earlier run may be the damaged ones, so they earn a second try. */
    for (int n_tries = download->sink.length > 0 ? 2 : 1; n_tries > 0; n_tries--) {
        if (!fetch_the_rest(download, error)) {
            return false;
        }
        if (hash_matches(download)) {
            return fsync(download->file) == 0 || file_error(download->partial_path, error);
        }
        if (!restart(&download->sink, error)) {
            return false;
        }
    }
    return error_set(error, "the download does not match its checksum, and was discarded");
}

static bool fetch_blob(struct download *download, const char *blob_path, struct error *error) {
    char *path = download->partial_path = alloc_printf("%s.incomplete", blob_path);
    download->file = hub_cache_open_file(path, error);
    bool ok = download->file >= 0 && complete_partial_file(download, error) &&
              (rename(path, blob_path) == 0 || file_error(blob_path, error));
    if (download->file >= 0) {
        if (!ok && lseek(download->file, 0, SEEK_END) == 0) {
            unlink(path);
        }
        close(download->file);
    }
    free(path);
    return ok;
}

/* The same lock as huggingface_hub takes. It ends with the process that holds it. */
static bool wait_for_lock(const struct download *download, int lock, const char *path,
                          struct error *error) {
    for (bool first = true; flock(lock, LOCK_EX | LOCK_NB) != 0; first = false) {
        if (errno != EWOULDBLOCK) {
            return file_error(path, error);
        }
        if (first) {
            log_info("waiting for another process that is downloading %s", download->name);
        }
        if (!hub_http_pause(download->http, LOCK_POLL_MS, error)) {
            return false;
        }
    }
    return true;
}

static bool has_size(const char *path, int64_t size) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == size;
}

static bool fetch_and_link(struct download *download, const struct hub_cache *cache,
                           const char *commit, struct error *error) {
    const char *digest = download->info.digest;
    char *lock_path = hub_cache_lock_path(cache, digest);
    char *blob_path = hub_cache_blob_path(cache, digest);
    int lock = hub_cache_open_file(lock_path, error);
    bool ok =
        lock >= 0 && wait_for_lock(download, lock, lock_path, error) &&
        (has_size(blob_path, download->info.size) || fetch_blob(download, blob_path, error)) &&
        hub_cache_link(cache, commit, download->name, digest, error);
    if (lock >= 0) {
        close(lock);
    }
    free(lock_path);
    free(blob_path);
    return ok;
}

bool hub_download(struct hub_http *http, const struct hub_cache *cache, const char *commit,
                  const char *name, struct error *error) {
    struct buffer url_path = {0};
    buffer_printf(&url_path, "/%s/resolve/%s/", cache->repo, commit);
    hub_http_append_escaped(&url_path, name);
    struct download download = {.sink = {.write = append, .restart = restart},
                                .http = http,
                                .name = name,
                                .url_path = url_path.data};
    char *path = hub_cache_file_path(cache, commit, name);
    bool ok =
        hub_http_describe(http, url_path.data, &download.info, error) &&
        choose_hash(&download, error) &&
        (has_size(path, download.info.size) || fetch_and_link(&download, cache, commit, error));
    free(path);
    buffer_free(&url_path);
    return ok || error_wrap(error, "%s", name);
}
