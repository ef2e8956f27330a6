/* Turns the configuration, the model and the memory at hand into limits, or says what does not fit.
 */
#ifndef SLUICE_ENGINE_SIZING_H
#define SLUICE_ENGINE_SIZING_H

#include "engine/engine.h"

struct sizing {
    struct backend_limits limits;
    size_t weight_bytes, workspace_bytes, kv_cache_bytes;
    bool context_lowered; /* from the model's own, to fit the pool */
};

bool sizing_choose(const struct engine_config *config, const struct plan *plan, int trained_context,
                   const struct backend *backend, size_t host_available_bytes,
                   struct sizing *sizing, struct error *error);

#endif
