#include "engine/sizing.h"

#include <sys/param.h>

enum {
    HOST_SEATS = 64,
    DEVICE_SEATS = 256,
    MAX_PAGES = 1 << 20, /* only a toy model gets here; positions and counts then fit an int */
};

static const size_t host_pool_bytes = 4000000000;
static const double default_gpu_share = 0.9;

static double megabytes(size_t bytes) {
    return (double)bytes / 1e6;
}

/* The driver needs some of what is free for itself, as when it instantiates a graph. For an
 * integrated GPU it counts the page cache as taken, so the host's figure is the true one. */
static size_t device_budget(const struct engine_config *config, const struct backend *backend,
                            size_t host_available_bytes) {
    double share =
        config->gpu_memory_utilization > 0 ? config->gpu_memory_utilization : default_gpu_share;
    size_t free_bytes =
        backend->device_is_integrated ? host_available_bytes : backend->device_free_bytes;
    return MIN((size_t)(share * (double)backend->device_total_bytes), free_bytes / 32 * 31);
}

static struct backend_limits wanted_limits(const struct engine_config *config, int trained_context,
                                           const struct backend *backend) {
    int step_tokens = config->max_step_tokens ? config->max_step_tokens : backend->max_step_tokens;
    int usual_seats = backend->device_total_bytes ? DEVICE_SEATS : HOST_SEATS;
    int n_seats = config->max_running ? config->max_running : MIN(usual_seats, step_tokens);
    return (struct backend_limits){
        .max_step_tokens = config->max_step_tokens ? step_tokens : MAX(step_tokens, n_seats),
        .n_seats = n_seats,
        .max_context = config->max_context ? config->max_context
                                           : MIN(trained_context, MAX_PAGES * PAGE_TOKENS),
    };
}

static bool choose_pool(const struct engine_config *config, const struct plan *plan, bool on_device,
                        size_t available, struct sizing *sizing, struct error *error) {
    const char *memory = on_device ? "GPU memory" : "memory";
    size_t fixed = sizing->weight_bytes + sizing->workspace_bytes, page_bytes = 0;
    for (int g = 0; g < plan->n_cache_groups; g++) {
        page_bytes += cache_page_bytes(&plan->cache_groups[g]);
    }
    if (fixed + page_bytes > available) {
        return error_set(
            error,
            "the model does not fit in %s: its weights need %.0f MB and its working space "
            "%.0f MB, and %.0f MB is available; use a smaller or quantised model",
            memory, megabytes(sizing->weight_bytes), megabytes(sizing->workspace_bytes),
            megabytes(available));
    }
    size_t room = available - fixed;
    size_t usual = on_device ? room : MIN(room, MIN(host_pool_bytes, available / 4));
    size_t n_pages = config->kv_cache_tokens
                         ? (size_t)pages_for(MIN(config->kv_cache_tokens, MAX_PAGES * PAGE_TOKENS))
                         : MAX(1, MIN(usual / MAX(page_bytes, 1), MAX_PAGES));
    if (n_pages * page_bytes > room) {
        return error_set(error,
                         "--kv-cache-tokens %d does not fit in %s: it needs %.0f MB, and the model "
                         "leaves %.0f MB",
                         config->kv_cache_tokens, memory, megabytes(n_pages * page_bytes),
                         megabytes(room));
    }
    sizing->limits.n_pages = (int)n_pages;
    sizing->kv_cache_bytes = n_pages * page_bytes;
    return true;
}

bool sizing_choose(const struct engine_config *config, const struct plan *plan, int trained_context,
                   const struct backend *backend, size_t host_available_bytes,
                   struct sizing *sizing, struct error *error) {
    *sizing = (struct sizing){.limits = wanted_limits(config, trained_context, backend)};
    struct backend_limits *limits = &sizing->limits;
    if (limits->max_context > trained_context) {
        return error_set(error, "--max-model-len %d is more than the model's context of %d tokens",
                         limits->max_context, trained_context);
    }
    if (limits->max_step_tokens < limits->n_seats) {
        return error_set(error, "--max-num-batched-tokens %d is less than --max-num-seqs %d",
                         limits->max_step_tokens, limits->n_seats);
    }

    for (int i = 0; i < plan->n_weights; i++) {
        sizing->weight_bytes += weight_bytes(&plan->weights[i]);
    }
    size_t footprint = backend->calls->footprint(backend, plan, limits);
    sizing->workspace_bytes = footprint - MIN(footprint, sizing->weight_bytes);
    bool on_device = backend->device_total_bytes > 0;
    size_t available =
        on_device ? device_budget(config, backend, host_available_bytes) : host_available_bytes;
    if (!choose_pool(config, plan, on_device, available, sizing, error)) {
        return false;
    }

    int pool_tokens = limits->n_pages * PAGE_TOKENS;
    if (config->max_context > pool_tokens) {
        return error_set(
            error,
            "--max-model-len %d is more than the KV cache of %d tokens; lower it or raise "
            "--kv-cache-tokens",
            config->max_context, pool_tokens);
    }
    sizing->context_lowered = limits->max_context > pool_tokens;
    limits->max_context = MIN(limits->max_context, pool_tokens);
    return true;
}
