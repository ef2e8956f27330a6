/* The life of the daemon: listen, load, serve, drain. */
#ifndef SLUICE_SERVER_SERVE_H
#define SLUICE_SERVER_SERVE_H

#include "server/config.h"

enum serve_outcome {
    SERVE_STOPPED,
    SERVE_FAILED,
    /* Stopped while the model was loading, which cannot be interrupted. That thread still runs and
     * uses the config, so the process must end without any clean-up. */
    SERVE_ABANDONED,
};

/* Returns after SIGTERM or SIGINT, or when the model fails to load or the engine fails. */
enum serve_outcome serve(const struct config *config, struct error *error);

#endif
