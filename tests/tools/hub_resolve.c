/* hub_resolve NAME [--refresh]: prints the model's path. SIGINT aborts the download. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/hub/hub.h"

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
    struct hub_options options = {
        .token = getenv("HF_TOKEN"),
        .endpoint = getenv("HF_ENDPOINT"),
        .hub_cache = getenv("HF_HUB_CACHE"),
        .hf_home = getenv("HF_HOME"),
        .xdg_cache_home = getenv("XDG_CACHE_HOME"),
        .home = getenv("HOME"),
        .offline = getenv("HF_HUB_OFFLINE"),
        .ca_bundle = getenv("SSL_CERT_FILE"),
        .refresh = argc > 2,
        .abort = &interrupted,
    };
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
