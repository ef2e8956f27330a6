/* From a name to a path: the cache if it has every file, and otherwise the hub. */
#include "server/hub/hub.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/json.h"
#include "engine/base/log.h"
#include "kernels/alloc.h"
#include "server/hub/download.h"
#include "server/hub/select.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define BLANKS " \t\r\n"

enum {
    MAX_NAME_PART = 96,
    MAX_TOKEN_FILE_BYTES = 1 << 14,
    MAX_LISTING_VALUES = 1 << 20,
};

struct resolver {
    const struct hub_options *options;
    const char *tag;
    struct hub_cache cache;
    struct hub_http *http; /* NULL while only the cache is asked */
};

/* The length of the valid organisation or repository name that starts the text, or 0. */
static size_t name_part_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("-._", text[length]))) {
        length++;
    }
    bool valid = length <= MAX_NAME_PART && !strchr("-.", text[0]) &&
                 !memmem(text, length, "--", 2) && !memmem(text, length, "..", 2);
    return valid ? length : 0;
}

bool hub_is_name(const char *text) {
    size_t org_length = name_part_length(text);
    if (org_length == 0 || text[org_length] != '/') {
        return false;
    }
    const char *repo = text + org_length + 1, *rest = repo + name_part_length(repo);
    /* models/llama.gguf is a mistyped path far more often than it is a repository. */
    return rest > repo &&
           (*rest ? *rest == ':' && hub_is_safe_file_name(rest + 1) : !hub_is_gguf(repo));
}

static const char *if_set(const char *value) {
    return value && *value ? value : NULL;
}

static bool is_true(const char *value) {
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

/* A leading ~ reaches us unexpanded from an environment file or from inside quotes. */
static char *expand(const struct hub_options *options, const char *folder, const char *below) {
    if (folder[0] != '~' || (folder[1] && folder[1] != '/')) {
        return alloc_printf("%s%s", folder, below);
    }
    return if_set(options->home) ? alloc_printf("%s%s%s", options->home, folder + 1, below) : NULL;
}

/* A path in HF_HOME, wherever that is; NULL if nothing says. */
static char *in_hf_home(const struct hub_options *options, const char *name) {
    const char *hf_home = if_set(options->hf_home), *xdg = if_set(options->xdg_cache_home);
    char *below = alloc_printf("%s/%s", hf_home ? "" : "/huggingface", name);
    char *path = expand(options, hf_home ? hf_home : xdg ? xdg : "~/.cache", below);
    free(below);
    return path;
}

static char *find_token(const struct hub_options *options) {
    struct buffer saved = {0};
    struct error ignored;
    char *path = in_hf_home(options, "token");
    const char *text = if_set(options->token);
    if (!text) {
        bool found = path && buffer_read_text_file(&saved, path, MAX_TOKEN_FILE_BYTES, &ignored);
        text = found ? saved.data : "";
    }
    text += strspn(text, BLANKS);
    int length = (int)strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1])) {
        length--;
    }
    char *token = length ? alloc_printf("%.*s", length, text) : NULL;
    buffer_free(&saved);
    free(path);
    return token;
}

static bool obtain_files(const struct resolver *resolver, const char *commit, const json_t *names,
                         struct error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        char *path = hub_cache_file_path(&resolver->cache, commit, name);
        ok = resolver->http ? hub_download(resolver->http, &resolver->cache, commit, name, error)
                            : access(path, F_OK) == 0 || error_set(error, "%s is missing", name);
        free(path);
    }
    return ok;
}

static bool obtain_shards(const struct resolver *resolver, const char *commit,
                          struct error *error) {
    char *path = hub_cache_file_path(&resolver->cache, commit, HUB_SHARD_INDEX);
    json_t *index = hub_cache_read_json(path, error);
    json_t *shards = index ? hub_select_shards(index, error) : NULL;
    bool ok =
        shards ? obtain_files(resolver, commit, shards, error) : error_wrap(error, HUB_SHARD_INDEX);
    json_decref(shards);
    json_decref(index);
    free(path);
    return ok;
}

static char *obtain_model(const struct resolver *resolver, const char *commit, json_t *listing,
                          struct error *error) {
    json_t *names = hub_select_files(listing, resolver->tag, error);
    if (!names) {
        return NULL;
    }
    const char *first = json_string_value(json_array_get(names, 0));
    const char *last = json_string_value(json_array_get(names, json_array_size(names) - 1));
    char *path = NULL;
    if (obtain_files(resolver, commit, names, error) &&
        (strcmp(last, HUB_SHARD_INDEX) != 0 || obtain_shards(resolver, commit, error))) {
        path = hub_cache_file_path(&resolver->cache, commit, hub_is_gguf(first) ? first : NULL);
    }
    json_decref(names);
    return path;
}

/* A snapshot that another program made with no listing may look whole, yet lack a chat template:
 * then *certain is false. The error is about the latest snapshot. */
static char *find_cached(const struct resolver *resolver, bool *certain, struct error *error) {
    json_t *commits = hub_cache_commits(&resolver->cache);
    char *path = NULL;
    struct error older;
    error_set(error, "%s has no snapshot", resolver->cache.folder);
    for (size_t i = 0; !path && i < json_array_size(commits); i++) {
        const char *commit = json_string_value(json_array_get(commits, i));
        json_t *listing = hub_cache_read_listing(&resolver->cache, commit);
        *certain = listing || resolver->tag;
        listing = listing ? listing : hub_cache_scan(&resolver->cache, commit);
        path = obtain_model(resolver, commit, listing, i == 0 ? error : &older);
        json_decref(listing);
    }
    json_decref(commits);
    return path;
}

/* Records the files of the main branch. `commit` is [HUB_COMMIT_LENGTH + 1]. */
static json_t *fetch_listing(const struct resolver *resolver, bool patient, char *commit,
                             struct error *error) {
    char *path = alloc_printf("/api/models/%s/revision/main", resolver->cache.repo);
    struct buffer text = {0};
    json_t *listing = NULL;
    if (hub_http_get_text(resolver->http, path, patient, &text, error)) {
        json_t *info = json_parse(text.data, text.length, MAX_LISTING_VALUES, error);
        const char *sha = json_string_value(json_object_get(info, "sha"));
        const json_t *siblings = json_object_get(info, "siblings");
        if (sha && hub_is_hex(sha, HUB_COMMIT_LENGTH) && json_is_array(siblings)) {
            memcpy(commit, sha, HUB_COMMIT_LENGTH + 1);
            listing = json_object();
        } else {
            error_set(error, "the hub's answer does not describe a model; check HF_ENDPOINT");
        }
        for (size_t i = 0; listing && i < json_array_size(siblings); i++) {
            const json_t *name = json_object_get(json_array_get(siblings, i), "rfilename");
            json_object_set_new(listing, json_string_value(name), json_true());
        }
        json_decref(info);
    }
    if (listing && !hub_cache_write_listing(&resolver->cache, commit, listing, error)) {
        json_decref(listing);
        listing = NULL;
    }
    buffer_free(&text);
    free(path);
    return listing;
}

/* `cached` is NULL, or what to settle for if the hub cannot be asked. */
static char *fetch_model(const struct resolver *resolver, const char *cached, struct error *error) {
    char commit[HUB_COMMIT_LENGTH + 1];
    json_t *listing = fetch_listing(resolver, !cached, commit, error);
    if (!listing) {
        if (!cached || !hub_http_pause(resolver->http, 0, error)) {
            return NULL;
        }
        log_warning("using the cached %s as it is: %s", resolver->cache.repo, error->message);
        return alloc_printf("%s", cached);
    }
    char *path = obtain_model(resolver, commit, listing, error);
    json_decref(listing);
    if (path && !hub_cache_set_main(&resolver->cache, commit, error)) {
        free(path);
        return NULL;
    }
    return path;
}

static char *resolve(struct resolver *resolver, struct error *error) {
    const struct hub_options *options = resolver->options;
    bool certain = false;
    char *cached = find_cached(resolver, &certain, error);
    if (is_true(options->offline)) {
        if (!cached) {
            error_wrap(error, "HF_HUB_OFFLINE is set, and the model is not in the cache");
        }
        return cached;
    }
    if (cached && certain && !options->refresh) {
        return cached;
    }
    char *token = find_token(options);
    const char *endpoint = if_set(options->endpoint) ? options->endpoint : DEFAULT_ENDPOINT;
    resolver->http =
        hub_http_open(endpoint, token, if_set(options->ca_bundle), options->abort, error);
    char *path =
        resolver->http ? fetch_model(resolver, options->refresh ? NULL : cached, error) : NULL;
    hub_http_close(resolver->http);
    free(token);
    free(cached);
    return path;
}

char *hub_resolve(const char *name, const struct hub_options *options, struct error *error) {
    if (!hub_is_name(name)) {
        error_set(error, "%s is not a hub name, such as org/repo or org/repo:Q4_K_M", name);
        return NULL;
    }
    char *root = if_set(options->hub_cache) ? expand(options, options->hub_cache, "")
                                            : in_hf_home(options, "hub");
    if (!root) {
        error_set(error, "%s: there is no folder for downloads; set HF_HOME or HOME", name);
        return NULL;
    }
    size_t repo_length = strcspn(name, ":");
    char *repo = alloc_printf("%.*s", (int)repo_length, name);
    struct resolver resolver = {.options = options,
                                .tag = name[repo_length] ? name + repo_length + 1 : NULL,
                                .cache = hub_cache_locate(root, repo)};
    char *path = resolve(&resolver, error);
    if (!path) {
        error_wrap(error, "%s", name);
    }
    hub_cache_free(&resolver.cache);
    free(repo);
    free(root);
    return path;
}
