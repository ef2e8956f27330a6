#include "server/options.h"

#include <ctype.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "kernels/alloc.h"

#define FIELD(member) offsetof(struct config, member)

enum {
    MAX_TOKENS = 1 << 30,
    DAY_S = 24 * 60 * 60,
};

_Static_assert(sizeof(enum engine_backend) == sizeof(int) && sizeof(enum quantize) == sizeof(int),
               "a choice is stored as an int");

// clang-format off
const struct option options[] = {
    {"config", "FILE", NULL, OPTION_TEXT, FIELD(file), 0, 0,
     "an INI file with the same keys"},
    {"model", "MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct", OPTION_TEXT, FIELD(model), 0, 0,
     "a GGUF file, a Hugging Face folder, or a hub name: org/repo or org/repo:Q4_K_M"},
    {"served-model-name", "NAME", NULL, OPTION_NAMES, FIELD(served_names), 0, 0,
     "the model's name in the API, in place of MODEL; repeat it for more names"},
    {"chat-template", "FILE", NULL, OPTION_TEXT, FIELD(chat_template_file), 0, 0,
     "a Jinja template that replaces the model's"},
    {"quantize", "none|q8_0|q4_k_m", "none", OPTION_CHOICE, FIELD(engine.quantize), 0, 0,
     "quantize float weights while loading"},
    {"host", "HOST", "127.0.0.1", OPTION_TEXT, FIELD(host), 0, 0,
     "the address to listen on"},
    {"port", "N", "8000", OPTION_INTEGER, FIELD(port), 0, 65535,
     "the port to listen on; 0 picks a free one and logs it"},
    {"backend", "auto|cuda|cpu|reference", "auto", OPTION_CHOICE, FIELD(engine.backend), 0, 0,
     "what runs the model; reference is the slow scalar oracle"},
    {"threads", "N", "auto", OPTION_INTEGER, FIELD(engine.n_threads), 1, 1024,
     "threads for loading and for the CPU backend"},
    {"cpu-isa", "NAME", "auto", OPTION_TEXT, FIELD(engine.cpu_isa), 0, 0,
     "the instruction set of the CPU kernels"},
    {"device", "N", "0", OPTION_INTEGER, FIELD(engine.device), 0, 1023,
     "which GPU to use"},
    {"gpu-memory-utilization", "SHARE", "0.9", OPTION_NUMBER,
     FIELD(engine.gpu_memory_utilization), 0.01, 1,
     "the share of the GPU's memory to take"},
    {"max-model-len", "TOKENS", "auto", OPTION_INTEGER, FIELD(engine.max_context), 2, MAX_TOKENS,
     "the longest prompt and reply together"},
    {"max-num-seqs", "N", "auto", OPTION_INTEGER, FIELD(engine.max_running), 1, 4096,
     "requests that run at once"},
    {"max-num-queued-reqs", "N", "1024", OPTION_INTEGER, FIELD(engine.max_queued), 0, 1000000,
     "requests that may wait; any more get 503"},
    {"max-num-batched-tokens", "TOKENS", "auto", OPTION_INTEGER, FIELD(engine.max_step_tokens),
     1, 65536,
     "tokens in one forward pass; fewer give smoother streams, more give faster prompts"},
    {"kv-cache-tokens", "TOKENS", "auto", OPTION_INTEGER, FIELD(engine.kv_cache_tokens),
     PAGE_TOKENS, MAX_TOKENS,
     "the size of the KV cache that all requests share"},
    {"kv-cache-dtype", "f16", "f16", OPTION_CHOICE, FIELD(kv_cache_dtype), 0, 0,
     "the type of cached keys and values"},
    {"client-timeout", "SECONDS", "75", OPTION_INTEGER, FIELD(client_timeout_s), 1, DAY_S,
     "how long a client may take over its headers, over its body, or to read on"},
    {"sse-keep-alive", "SECONDS", "15", OPTION_NUMBER, FIELD(sse_keep_alive_s), 0, DAY_S,
     "how often a silent stream gets a comment, so that proxies wait; 0 for never"},
    {"drain-timeout", "SECONDS", "30", OPTION_NUMBER, FIELD(drain_timeout_s), 0, DAY_S,
     "how long requests may go on after SIGTERM or SIGINT"},
    {0},
};
// clang-format on

const struct option *option_find(const char *name, size_t length) {
    for (const struct option *option = options; option->name; option++) {
        size_t i = 0;
        while (i < length && option->name[i] &&
               option->name[i] == (name[i] == '_' ? '-' : tolower((unsigned char)name[i]))) {
            i++;
        }
        if (i == length && !option->name[i]) {
            return option;
        }
    }
    return NULL;
}

static void push_name(struct name_list *list, const char *name) {
    list->names = alloc_grow(list->names, &list->capacity, list->count + 1, sizeof *list->names);
    list->names[list->count++] = name;
}

static const char *keep(struct config *config, const char *text, size_t length) {
    char *copy = alloc_printf("%.*s", (int)length, text);
    push_name(&config->owned, copy);
    return copy;
}

static bool add_names(struct config *config, struct name_list *list, const char *value,
                      struct error *error) {
    do {
        value += strspn(value, " ");
        size_t span = strcspn(value, ","), length = span;
        while (length && value[length - 1] == ' ') {
            length--;
        }
        if (!length) {
            return error_set(error, "a name is empty");
        }
        push_name(list, keep(config, value, length));
        value += span;
    } while (*value++);
    return true;
}

static bool parse_choice(const struct option *option, const char *value, int *index,
                         struct error *error) {
    const char *word = option->value;
    *index = 0;
    do {
        size_t length = strcspn(word, "|");
        if (length == strlen(value) && strncasecmp(word, value, length) == 0) {
            return true;
        }
        word += length;
        ++*index;
    } while (*word++);
    return error_set(error, "expected %s, not '%s'", option->value, value);
}

static bool parse_number(const struct option *option, const char *value, double *number,
                         struct error *error) {
    bool whole = option->kind == OPTION_INTEGER;
    char *end;
    /* An integer is only digits: 8.000 may well mean eight thousand. */
    *number = whole ? (double)strtoll(value, &end, 10) : strtod(value, &end);
    if (*end || !(*number >= option->min && *number <= option->max)) {
        return error_set(error, "expected %s from %.10g to %.10g, not '%s'",
                         whole ? "an integer" : "a number", option->min, option->max, value);
    }
    return true;
}

bool option_set(const struct option *option, struct config *config, const char *value,
                struct error *error) {
    if (!*value) {
        return error_set(error, "needs a value");
    }
    void *field = (char *)config + option->offset;
    bool automatic =
        option->initial && strcmp(option->initial, "auto") == 0 && strcasecmp(value, "auto") == 0;
    double number = 0;
    switch (option->kind) {
    case OPTION_TEXT:
        *(const char **)field = automatic ? NULL : keep(config, value, strlen(value));
        return true;
    case OPTION_NAMES:
        return add_names(config, field, value, error);
    case OPTION_CHOICE:
        return parse_choice(option, value, field, error);
    case OPTION_NUMBER:
        return parse_number(option, value, field, error);
    case OPTION_INTEGER:
        if (!automatic && !parse_number(option, value, &number, error)) {
            return false;
        }
        *(int *)field = (int)number;
    }
    return true;
}
