#include <stdlib.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "server/load.h"
#include "server/serve.h"
#include "server/version.h"

enum {
    EXIT_USAGE = 2,
};

static bool pull(struct config *config, struct error *error) {
    if (!hub_is_name(config->model)) {
        return error_set(error, "%s is not a hub name such as org/repo or org/repo:Q4_K_M",
                         config->model);
    }
    config->hub.refresh = true;
    char *path = hub_resolve(config->model, &config->hub, error);
    if (!path) {
        return false;
    }
    puts(path);
    free(path);
    return true;
}

static bool check(const struct config *config, struct error *error) {
    if (!load_check(config, error)) {
        return false;
    }
    printf("%s: ok\n", config->model);
    return true;
}

static bool run_daemon(const struct config *config, struct error *error) {
    enum serve_outcome outcome = serve(config, error);
    if (outcome == SERVE_FAILED) {
        return false;
    }
    log_info("stopped");
    if (outcome == SERVE_ABANDONED) {
        _exit(EXIT_SUCCESS);
    }
    return true;
}

static bool run(struct config *config, struct error *error) {
    switch (config->command) {
    case COMMAND_SERVE:
        return run_daemon(config, error);
    case COMMAND_PULL:
        return pull(config, error);
    case COMMAND_CHECK:
        return check(config, error);
    case COMMAND_HELP:
        config_write_help(stdout);
        break;
    case COMMAND_VERSION:
        puts("sluice " SLUICE_VERSION);
        break;
    }
    return true;
}

int main(int argc, char **argv) {
    struct config config;
    struct error error;
    int status = EXIT_USAGE;
    if (config_read(&config, argv + (argc > 0), &error)) {
        status = run(&config, &error) ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    if (status != EXIT_SUCCESS) {
        log_error("%s", error.message);
    }
    config_free(&config);
    return status;
}
