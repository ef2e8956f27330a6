#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/arguments.h"
#include "bench/synth/synth.h"

static const char USAGE[] =
    "usage: sluice-synth [--layers N] [--seed N] SHAPE TYPE FILE\n"
    "Writes a GGUF model with random weights, such as: sluice-synth qwen3-0.6b q4_k_m model.gguf\n";

int main(int argc, char **argv) {
    static const struct option options[] = {{"layers", required_argument, NULL, 'l'},
                                            {"seed", required_argument, NULL, 's'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    int n_layers = 0, seed = 0;
    bool valid = true;
    for (int option; valid && (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'h') {
            fputs(USAGE, stdout);
            return EXIT_SUCCESS;
        }
        valid = option != '?' && parse_count(optarg, option == 'l' ? &n_layers : &seed);
    }
    if (!valid || argc - optind != 3) {
        fputs(USAGE, stderr);
        return EXIT_FAILURE;
    }
    struct synth_request request = {argv[optind], argv[optind + 1], n_layers, (uint64_t)seed};
    struct error error;
    if (!synth_write(&request, argv[optind + 2], &error)) {
        fprintf(stderr, "sluice-synth: %s\n", error.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
