#include "server/hub/select.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/buffer.h"
#include "kernels/alloc.h"
#include "server/hub/cache.h"

#define GGUF_SUFFIX ".gguf"
#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

enum {
    SUFFIX_LENGTH = sizeof GGUF_SUFFIX - 1,
    SPLIT_LENGTH = sizeof "-00001-of-00003" - 1,
};

enum match {
    MATCH_NONE,
    MATCH_INSIDE, /* model-Q4_0-imat.gguf */
    MATCH_END,    /* model-Q4_0.gguf */
    MATCH_NAME,   /* the tag is the name of the file */
};

static bool fits(const char *pattern, const char *name) {
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

bool hub_is_gguf(const char *name) {
    return fits("*" GGUF_SUFFIX, name);
}

static bool is_split(const char *name) {
    return fits("*-" DIGITS "-of-" DIGITS GGUF_SUFFIX, name);
}

static size_t stem_length(const char *name) {
    return strlen(name) - SUFFIX_LENGTH - (is_split(name) ? SPLIT_LENGTH : 0);
}

/* Not a vision projector, not an importance matrix, and not a later part of a split model. */
static bool starts_a_model(const char *name) {
    return hub_is_gguf(name) && hub_is_safe_file_name(name) && !fits("*mmproj*", name) &&
           !fits("*imatrix" GGUF_SUFFIX, basename(name)) &&
           (!is_split(name) || fits("*-00001-of-" DIGITS GGUF_SUFFIX, name));
}

/* A tag is a whole word, so that Q4_K does not find Q4_K_M, nor F16 find BF16. */
static enum match match_tag(const char *name, const char *tag) {
    const char *file = basename(name);
    if (strcasecmp(name, tag) == 0 || strcasecmp(file, tag) == 0) {
        return MATCH_NAME;
    }
    enum match match = MATCH_NONE;
    size_t length = stem_length(file), tag_length = strlen(tag);
    for (size_t start = 0, end = tag_length; end <= length; start++, end++) {
        if (strncasecmp(file + start, tag, tag_length) == 0 &&
            (start == 0 || strchr("-._", file[start - 1])) && strchr("-.", file[end])) {
            match = end == length ? MATCH_END : MATCH_INSIDE;
        }
    }
    return match;
}

/* The models that match best. A split copy of one that is also there whole does not count. */
static json_t *find_models(json_t *listing, const char *tag) {
    json_t *names = json_array(), *value;
    enum match best = MATCH_INSIDE;
    const char *name;
    json_object_foreach (listing, name, value) {
        if (!starts_a_model(name)) {
            continue;
        }
        enum match match = tag ? match_tag(name, tag) : best;
        char *whole = alloc_printf("%.*s" GGUF_SUFFIX, (int)stem_length(name), name);
        bool copy = match != MATCH_NAME && is_split(name) && json_object_get(listing, whole);
        free(whole);
        if (match > best && !copy) {
            best = match;
            json_array_clear(names);
        }
        if (match == best && !copy) {
            json_array_append_new(names, json_string(name));
        }
    }
    return names;
}

/* Best balance of size and quality first, among the formats that the loader reads. */
static json_t *find_default_models(json_t *listing) {
    static const char *const tags[] = {"Q4_K_M", "Q4_K_S", "Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0",
                                       "Q5_0",   "Q4_0",   "BF16",   "F16",    "FP16", "F32"};
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++) {
        json_t *names = find_models(listing, tags[i]);
        if (json_array_size(names) > 0) {
            return names;
        }
        json_decref(names);
    }
    return find_models(listing, NULL);
}

static void list_in_error(const json_t *names, struct error *error) {
    struct buffer list = {0};
    for (size_t i = 0; i < json_array_size(names); i++) {
        buffer_printf(&list, "%s%s", i ? ", " : "", json_string_value(json_array_get(names, i)));
    }
    error_set(error, "%s", list.length ? list.data : "none");
    buffer_free(&list);
}

static json_t *list_parts(const json_t *listing, const char *first, struct error *error) {
    json_t *parts = json_pack("[s]", first);
    int stem = (int)stem_length(first);
    const char *ending = first + stem + strlen("-00001");
    long n_parts = is_split(first) ? strtol(ending + strlen("-of-"), NULL, 10) : 1;
    for (long i = 2; i <= n_parts; i++) {
        json_t *part = json_sprintf("%.*s-%05ld%s", stem, first, i, ending);
        json_array_append_new(parts, part);
        if (!json_object_get(listing, json_string_value(part))) {
            error_set(error, "%s is missing", json_string_value(part));
            json_decref(parts);
            return NULL;
        }
    }
    return parts;
}

static json_t *select_gguf(json_t *listing, const char *tag, struct error *error) {
    json_t *names = tag ? find_models(listing, tag) : find_default_models(listing), *parts = NULL;
    if (json_array_size(names) == 1) {
        parts = list_parts(listing, json_string_value(json_array_get(names, 0)), error);
    } else if (json_array_size(names) > 1) {
        list_in_error(names, error);
        error_wrap(error, "several GGUF files fit; name one after a colon");
    } else if (tag) {
        json_t *all = find_models(listing, NULL);
        list_in_error(all, error);
        error_wrap(error, "no GGUF file has the tag %s; the repository's GGUF files", tag);
        json_decref(all);
    } else {
        error_set(error, "there is no config.json with safetensors weights, and no GGUF file");
    }
    json_decref(names);
    return parts;
}

/* Small files first, so that a refusal comes before the long wait. */
static json_t *select_folder(const json_t *listing, const char *weights) {
    static const char *const names[] = {"config.json",           "generation_config.json",
                                        "tokenizer_config.json", "special_tokens_map.json",
                                        "chat_template.jinja",   "tokenizer.json"};
    json_t *files = json_array();
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (json_object_get(listing, names[i])) {
            json_array_append_new(files, json_string(names[i]));
        }
    }
    json_array_append_new(files, json_string(weights));
    return files;
}

json_t *hub_select_files(json_t *listing, const char *tag, struct error *error) {
    const char *weights =
        json_object_get(listing, "model.safetensors") ? "model.safetensors" : HUB_SHARD_INDEX;
    bool folder =
        !tag && json_object_get(listing, "config.json") && json_object_get(listing, weights);
    if (folder && json_object_get(listing, "tokenizer.json")) {
        return select_folder(listing, weights);
    }
    json_t *parts = select_gguf(listing, tag, error);
    if (!parts && folder) {
        error_set(error, "tokenizer.json is missing");
    }
    return parts;
}

json_t *hub_select_shards(const json_t *index, struct error *error) {
    json_t *shards = json_array(), *seen = json_object(), *value;
    const char *tensor;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, value) {
        const char *name = json_string_value(value);
        if (!name || !hub_is_safe_file_name(name) || !fits("*.safetensors", name)) {
            json_array_clear(shards);
            break;
        }
        if (!json_object_get(seen, name)) {
            json_object_set_new(seen, name, json_true());
            json_array_append(shards, value);
        }
    }
    json_decref(seen);
    if (json_array_size(shards) == 0) {
        json_decref(shards);
        error_set(error, "its weight_map must name safetensors files inside the repository");
        return NULL;
    }
    return shards;
}
