/* hub_resolve NAME [--refresh]: prints the model's path. SIGINT aborts the download. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/config.h"

static atomic_bool interrupted;

static void interrupt(int signal_number) {
    (void)signal_number;
    interrupted = true;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        return 2;
    }
    signal(SIGINT, interrupt);
    struct hub_options options = config_hub_options();
    options.refresh = argc > 2;
    options.abort = &interrupted;
    struct error error;
    char *path = hub_resolve(argv[1], &options, &error);
    if (!path) {
        fprintf(stderr, "error: %s\n", error.message);
        return EXIT_FAILURE;
    }
    puts(path);
    free(path);
    return EXIT_SUCCESS;
}
