#include "server/config.h"

#include <ctype.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/alloc.h"
#include "server/options.h"

enum {
    MAX_FILE_BYTES = 1 << 20,
    MAX_LINE_BYTES = 8192,
};

static const char *const commands[] = {
    [COMMAND_SERVE] = "serve", [COMMAND_PULL] = "pull",       [COMMAND_CHECK] = "check",
    [COMMAND_HELP] = "help",   [COMMAND_VERSION] = "version",
};

enum source {
    SOURCE_NONE,
    SOURCE_FILE,
    SOURCE_ENVIRONMENT,
    SOURCE_FLAG,
};

/* Sources are read from the strongest down, since a stronger one may name the file. */
struct reader {
    struct config *config;
    enum source *sources; /* [option]: which one has set it */
    struct error *error;

    const char *unread; /* of the file */
    int line, failed_line;
};

static bool set(struct reader *reader, const struct option *option, enum source source,
                const char *value) {
    if (reader->sources[option - options] <= source) {
        reader->sources[option - options] = source;
        return option_set(option, reader->config, value, reader->error);
    }
    /* Overridden, but a mistake all the same. */
    struct config scratch = {0};
    bool valid = option_set(option, &scratch, value, reader->error);
    config_free(&scratch);
    return valid;
}

static const struct option *option_named(const char *name) {
    return option_find(name, strlen(name));
}

/* Moves *arguments past a value that stands apart. */
static bool read_flag(struct reader *reader, char ***arguments) {
    const char *flag = **arguments;
    int length = (int)strcspn(flag, "=");
    const struct option *option = flag[1] == '-' ? option_find(flag + 2, (size_t)length - 2) : NULL;
    if (!option) {
        return error_set(reader->error, "unknown option %.*s; sluice --help lists them", length,
                         flag);
    }
    const char *next = (*arguments)[1];
    const char *value = flag[length]                          ? flag + length + 1
                        : next && strncmp(next, "--", 2) != 0 ? *++*arguments
                                                              : "";
    return set(reader, option, SOURCE_FLAG, value) ||
           error_wrap(reader->error, "--%s", option->name);
}

static bool read_command(struct reader *reader, const char *word) {
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        if (strcmp(word, commands[i]) == 0) {
            reader->config->command = (enum command)i;
            return true;
        }
    }
    return error_set(reader->error, "unknown command '%s'; use serve, pull or check", word);
}

static bool read_model_argument(struct reader *reader, const char *word) {
    const struct option *model = option_named("model");
    if (reader->sources[model - options]) {
        return error_set(reader->error, "unexpected argument '%s': the model is already %s", word,
                         reader->config->model);
    }
    return set(reader, model, SOURCE_FLAG, word) || error_wrap(reader->error, "MODEL");
}

static bool read_arguments(struct reader *reader, char **arguments) {
    bool has_command = false, ok = true;
    for (; *arguments && ok; arguments++) {
        const char *word = *arguments;
        if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            return read_command(reader, "help");
        }
        if (strcmp(word, "--version") == 0) {
            return read_command(reader, "version");
        }
        if (word[0] == '-') {
            ok = read_flag(reader, &arguments);
        } else {
            ok = has_command ? read_model_argument(reader, word) : read_command(reader, word);
            has_command = true;
        }
    }
    return ok && (has_command || error_set(reader->error, "a command is needed: serve, pull or "
                                                          "check; sluice --help says more"));
}

static bool read_variables(struct reader *reader) {
    for (const struct option *option = options; option->name; option++) {
        char name[64];
        snprintf(name, sizeof name, "SLUICE_%s", option->name);
        for (char *c = name; *c; c++) {
            *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
        }
        const char *value = getenv(name);
        /* Not even checked behind a flag: Kubernetes sets SLUICE_PORT to a URL of its own. */
        if (value && *value && !reader->sources[option - options] &&
            !set(reader, option, SOURCE_ENVIRONMENT, value)) {
            return error_wrap(reader->error, "%s", name);
        }
    }
    return true;
}

struct hub_options config_hub_options(void) {
    const char *certificates = getenv("SSL_CERT_FILE");
    return (struct hub_options){
        .token = getenv("HF_TOKEN"),
        .endpoint = getenv("HF_ENDPOINT"),
        .hub_cache = getenv("HF_HUB_CACHE"),
        .hf_home = getenv("HF_HOME"),
        .xdg_cache_home = getenv("XDG_CACHE_HOME"),
        .home = getenv("HOME"),
        .offline = getenv("HF_HUB_OFFLINE"),
        .ca_bundle = certificates && *certificates ? certificates : getenv("CURL_CA_BUNDLE"),
    };
}

/* Left to itself, inih splits a long line in two, takes an indented one for more of the last value,
 * and tells a handler no line number. */
static char *next_line(char *line, int capacity, void *context) {
    struct reader *reader = context;
    if (!*reader->unread || reader->failed_line) {
        return NULL;
    }
    reader->line++;
    const char *start = reader->unread + strspn(reader->unread, " \t");
    size_t length = strcspn(start, "\r\n");
    if (length >= (size_t)capacity - 2) {
        reader->failed_line = reader->line;
        error_set(reader->error, "the line is too long");
        return NULL;
    }
    snprintf(line, (size_t)capacity, "%.*s\n", (int)length, start);
    reader->unread = start + length;
    reader->unread += *reader->unread == '\r';
    reader->unread += *reader->unread == '\n';
    return line;
}

static bool read_key(struct reader *reader, const char *key, const char *value) {
    const struct option *option = option_named(key);
    if (!option || option == option_named("config")) {
        return error_set(reader->error, "unknown key '%s'; sluice --help lists them", key);
    }
    int length = (int)strlen(value);
    int quoted = length >= 2 && strchr("\"'", value[0]) && value[length - 1] == value[0];
    char *bare = alloc_printf("%.*s", length - 2 * quoted, value + quoted);
    bool ok = set(reader, option, SOURCE_FILE, bare);
    free(bare);
    return ok || error_wrap(reader->error, "%s", option->name);
}

static int on_key(void *context, const char *section, const char *key, const char *value) {
    (void)section;
    struct reader *reader = context;
    if (!read_key(reader, key, value)) {
        reader->failed_line = reader->line;
    }
    return 1;
}

static bool parse_file(struct reader *reader, const char *path, struct buffer *text) {
    if (strlen(text->data) != text->length) {
        return error_set(reader->error, "%s: holds NUL bytes; save it as UTF-8, not UTF-16", path);
    }
    /* No-break spaces come with text that is pasted from a web page. */
    for (char *at = text->data; (at = strstr(at, "\xC2\xA0"));) {
        at[0] = at[1] = ' ';
    }
    static char comment_marks[] = ";#";
    ini_inline_comment_prefixes = comment_marks;
    ini_max_line = MAX_LINE_BYTES;
    reader->unread = text->data;
    int bad_line = ini_parse_stream(next_line, reader, on_key, reader);
    if (bad_line) {
        return error_set(reader->error, "%s:%d: expected key = value", path, bad_line);
    }
    return !reader->failed_line || error_wrap(reader->error, "%s:%d", path, reader->failed_line);
}

static bool read_file(struct reader *reader) {
    const char *path = reader->config->file;
    struct buffer text = {0};
    bool ok = !path || (buffer_read_text_file(&text, path, MAX_FILE_BYTES, reader->error) &&
                        parse_file(reader, path, &text));
    buffer_free(&text);
    return ok;
}

static bool read_defaults(struct reader *reader) {
    for (const struct option *option = options; option->name; option++) {
        if (option->initial && !set(reader, option, SOURCE_NONE, option->initial)) {
            return false;
        }
    }
    struct config *config = reader->config;
    if (!config->served_names.count) {
        config->served_names.names = alloc_copy(&config->model, 1, sizeof config->model);
        config->served_names.count = 1;
    }
    return true;
}

bool config_read(struct config *config, char **arguments, struct error *error) {
    *config = (struct config){0};
    config->hub = config_hub_options();
    size_t n_options = 0;
    while (options[n_options].name) {
        n_options++;
    }
    struct reader reader = {.config = config, .error = error};
    reader.sources = alloc_zeroed(n_options, sizeof *reader.sources);
    bool ok = read_arguments(&reader, arguments);
    if (ok && config->command != COMMAND_HELP && config->command != COMMAND_VERSION) {
        ok = read_variables(&reader) && read_file(&reader) && read_defaults(&reader);
    }
    free(reader.sources);
    return ok;
}

void config_free(struct config *config) {
    for (size_t i = 0; i < config->owned.count; i++) {
        free((void *)config->owned.names[i]);
    }
    free(config->owned.names);
    free(config->served_names.names);
}

void config_write_help(FILE *output) {
    fputs("Usage: sluice COMMAND [MODEL] [OPTION]...\n"
          "An OpenAI-compatible inference server.\n\n"
          "Commands:\n"
          "  serve    serve the model over HTTP\n"
          "  pull     download or update the model, and print its path\n"
          "  check    check the configuration and the model, and print the memory plan\n\n"
          "Options:\n",
          output);
    for (const struct option *option = options; option->name; option++) {
        fprintf(output, "  --%s %s", option->name, option->value);
        if (option->initial) {
            fprintf(output, "  (default: %s)", option->initial);
        }
        fprintf(output, "\n        %s\n", option->help);
    }
    fputs(
        "  --help, --version\n\n"
        "--max-num-seqs is also the variable SLUICE_MAX_NUM_SEQS and the key max-num-seqs of the\n"
        "file, and so on. Flags beat variables, which beat the file.\n",
        output);
}
