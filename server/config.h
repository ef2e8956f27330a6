/* The command line, the environment and the configuration file, read into one struct.
 *
 * This is the only module that reads the environment. The config owns its strings. */
#ifndef SLUICE_SERVER_CONFIG_H
#define SLUICE_SERVER_CONFIG_H

#include <stdio.h>

#include "engine/engine.h"
#include "server/hub/hub.h"

enum command {
    COMMAND_SERVE,
    COMMAND_PULL,
    COMMAND_CHECK,
    COMMAND_HELP,
    COMMAND_VERSION,
};

struct name_list {
    const char **names;
    size_t count, capacity;
};

struct config {
    enum command command;
    const char *file;
    const char *model;
    struct name_list served_names; /* never empty */
    const char *chat_template_file;
    const char *host;
    int port;
    int client_timeout_s;
    double sse_keep_alive_s, drain_timeout_s;
    int kv_cache_dtype;
    struct engine_config engine; /* without the model's path and the notification */
    struct hub_options hub;
    struct name_list owned;
};

/* Flags beat SLUICE_* variables, which beat the file. An error names where the bad setting stands.
 * `arguments` follow the name of the program and end with NULL. Free the config after a failure
 * too. */
bool config_read(struct config *config, char **arguments, struct error *error);
void config_free(struct config *config);

/* The download settings that the environment gives. */
struct hub_options config_hub_options(void);

void config_write_help(FILE *output);

#endif
