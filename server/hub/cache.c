#include "server/hub/cache.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/buffer.h"
#include "engine/base/json.h"
#include "kernels/alloc.h"

enum {
    MAX_FILE_NAME_BYTES = 1024,
    MAX_JSON_BYTES = 64 << 20,
    MAX_JSON_VALUES = 1 << 20,
};

struct hub_cache hub_cache_locate(const char *root, const char *repo) {
    int org_length = (int)strcspn(repo, "/");
    char *name = alloc_printf("models--%.*s--%s", org_length, repo, repo + org_length + 1);
    struct hub_cache cache = {repo, alloc_printf("%s/%s", root, name),
                              alloc_printf("%s/.locks/%s", root, name)};
    free(name);
    return cache;
}

void hub_cache_free(struct hub_cache *cache) {
    free(cache->folder);
    free(cache->lock_folder);
}

bool hub_is_hex(const char *text, size_t length) {
    return strlen(text) == length && strspn(text, "0123456789abcdef") == length;
}

bool hub_is_safe_file_name(const char *name) {
    for (const char *c = name; *c; c++) {
        if (iscntrl((unsigned char)*c) || *c == '\\' || c - name >= MAX_FILE_NAME_BYTES) {
            return false;
        }
    }
    for (;;) {
        size_t length = strcspn(name, "/");
        if (length <= 2 && strspn(name, ".") == length) { /* "", "." or ".." */
            return false;
        }
        if (!name[length]) {
            return true;
        }
        name += length + 1;
    }
}

char *hub_cache_file_path(const struct hub_cache *cache, const char *commit, const char *name) {
    return alloc_printf("%s/snapshots/%s%s%s", cache->folder, commit, name ? "/" : "",
                        name ? name : "");
}

char *hub_cache_blob_path(const struct hub_cache *cache, const char *digest) {
    return alloc_printf("%s/blobs/%s", cache->folder, digest);
}

char *hub_cache_lock_path(const struct hub_cache *cache, const char *digest) {
    return alloc_printf("%s/%s.lock", cache->lock_folder, digest);
}

static bool cannot_write(const char *path, struct error *error) {
    return error_set(error, "cannot write %s: %s", path, strerror(errno));
}

static bool make_parents(const char *path, struct error *error) {
    bool ok = true;
    for (const char *end = strchr(path + 1, '/'); ok && end; end = strchr(end + 1, '/')) {
        char *folder = alloc_printf("%.*s", (int)(end - path), path);
        ok = mkdir(folder, 0777) == 0 || errno == EEXIST || cannot_write(folder, error);
        free(folder);
    }
    return ok;
}

int hub_cache_open_file(const char *path, struct error *error) {
    if (!make_parents(path, error)) {
        return -1;
    }
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (file < 0) {
        cannot_write(path, error);
    }
    return file;
}

/* A reader sees the old text or the new. The temporary file is where no scan of refs meets it. */
static bool replace_file(const struct hub_cache *cache, const char *path, const char *text,
                         struct error *error) {
    char *temporary = alloc_printf("%s/%d.tmp", cache->folder, gettid());
    int file = make_parents(path, error) ? hub_cache_open_file(temporary, error) : -1;
    bool ok = file >= 0;
    if (ok) {
        ok = (ftruncate(file, 0) == 0 && dprintf(file, "%s", text) >= 0 &&
              rename(temporary, path) == 0) ||
             cannot_write(path, error);
        close(file);
        unlink(temporary);
    }
    free(temporary);
    return ok;
}

bool hub_cache_link(const struct hub_cache *cache, const char *commit, const char *name,
                    const char *digest, struct error *error) {
    struct buffer target = {0};
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/')) {
        buffer_append_string(&target, "../");
    }
    buffer_printf(&target, "../../blobs/%s", digest);
    char *path = hub_cache_file_path(cache, commit, name);
    char *temporary = alloc_printf("%s/%s.link", cache->folder, digest);
    unlink(temporary);
    bool ok = make_parents(path, error) &&
              ((symlink(target.data, temporary) == 0 && rename(temporary, path) == 0) ||
               cannot_write(path, error));
    free(temporary);
    free(path);
    buffer_free(&target);
    return ok;
}

/* The folder's own name is taken literally. Free the result with globfree(). */
static glob_t find_files(const char *folder, const char *pattern, int flags) {
    glob_t found = {0};
    struct buffer escaped = {0};
    for (const char *c = folder; *c; c++) {
        buffer_printf(&escaped, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    }
    buffer_printf(&escaped, "/%s", pattern);
    glob(escaped.data, flags, NULL, &found);
    buffer_free(&escaped);
    return found;
}

static double modified_s(const char *path) {
    struct stat status = {0};
    stat(path, &status);
    return (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec * 1e-9;
}

static int latest_first(const void *left, const void *right) {
    double a = modified_s(*(char *const *)left), b = modified_s(*(char *const *)right);
    return (a < b) - (a > b);
}

static void add_commit(json_t *commits, const char *text) {
    char commit[HUB_COMMIT_LENGTH + 1];
    snprintf(commit, sizeof commit, "%s", text);
    if (hub_is_hex(commit, HUB_COMMIT_LENGTH)) {
        json_array_append_new(commits, json_string(commit));
    }
}

/* Any other snapshot may be of another branch, and so of another model. */
json_t *hub_cache_commits(const struct hub_cache *cache) {
    json_t *commits = json_array();
    char *path = alloc_printf("%s/refs/main", cache->folder);
    struct buffer text = {0};
    struct error ignored;
    if (buffer_read_text_file(&text, path, MAX_FILE_NAME_BYTES, &ignored)) {
        add_commit(commits, text.data);
    }
    buffer_free(&text);
    free(path);

    glob_t found = find_files(cache->folder, "sluice/*.json", 0);
    if (found.gl_pathc > 0) {
        qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, latest_first);
    }
    for (size_t i = 0; i < found.gl_pathc; i++) {
        add_commit(commits, strrchr(found.gl_pathv[i], '/') + 1);
    }
    globfree(&found);
    return commits;
}

bool hub_cache_set_main(const struct hub_cache *cache, const char *commit, struct error *error) {
    char *path = alloc_printf("%s/refs/main", cache->folder);
    bool ok = replace_file(cache, path, commit, error);
    free(path);
    return ok;
}

json_t *hub_cache_read_json(const char *path, struct error *error) {
    struct buffer text = {0};
    json_t *value = buffer_read_text_file(&text, path, MAX_JSON_BYTES, error)
                        ? json_parse(text.data, text.length, MAX_JSON_VALUES, error)
                        : NULL;
    buffer_free(&text);
    return value;
}

json_t *hub_cache_read_listing(const struct hub_cache *cache, const char *commit) {
    static const char *const folders[] = {"sluice", "trees"};
    json_t *listing = NULL;
    for (size_t i = 0; !listing && i < sizeof folders / sizeof *folders; i++) {
        char *path = alloc_printf("%s/%s/%s.json", cache->folder, folders[i], commit);
        struct error ignored;
        json_t *record = hub_cache_read_json(path, &ignored);
        json_t *files = json_object_get(record, "files");
        listing = json_is_object(files) ? json_incref(files) : NULL;
        json_decref(record);
        free(path);
    }
    return listing;
}

bool hub_cache_write_listing(const struct hub_cache *cache, const char *commit, json_t *listing,
                             struct error *error) {
    char *path = alloc_printf("%s/sluice/%s.json", cache->folder, commit);
    json_t *record = json_pack("{sO}", "files", listing);
    char *text = json_dumps(record, JSON_COMPACT);
    /* huggingface_hub takes a model's folder without this one for damaged. */
    char *snapshots = hub_cache_file_path(cache, "", NULL);
    bool ok = make_parents(snapshots, error) && replace_file(cache, path, text, error);
    free(snapshots);
    free(text);
    json_decref(record);
    free(path);
    return ok;
}

json_t *hub_cache_scan(const struct hub_cache *cache, const char *commit) {
    char *folder = hub_cache_file_path(cache, commit, NULL);
    glob_t found = find_files(folder, "{*,*/*,*/*/*}", GLOB_BRACE);
    json_t *listing = json_object();
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (access(found.gl_pathv[i], F_OK) == 0) {
            json_object_set_new(listing, found.gl_pathv[i] + strlen(folder) + 1, json_true());
        }
    }
    globfree(&found);
    free(folder);
    return listing;
}
