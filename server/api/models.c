/* What is served and how it is doing: /v1/models and /health. */
#include <inttypes.h>
#include <string.h>

#include "server/api/api.h"
#include "server/api/wire.h"

const char *api_find_model(struct api_call *call, const char *name, size_t length) {
    const struct api_model *model = call->model;
    for (size_t i = 0; i < model->n_names; i++) {
        if (strlen(model->names[i]) == length && memcmp(model->names[i], name, length) == 0) {
            return model->names[i];
        }
    }
    struct buffer served = {0};
    for (size_t i = 0; i < model->n_names; i++) {
        buffer_printf(&served, "%s'%s'", i ? ", " : "", model->names[i]);
    }
    api_fail(&call->error, API_NOT_FOUND, "model_not_found", "model",
             "the model '%.100s' does not exist; this server has %s", name, served.data);
    buffer_free(&served);
    return NULL;
}

static void write_model(struct api_call *call, const char *name) {
    buffer_append_string(&call->answer, "{\"id\":");
    wire_string(&call->answer, name);
    buffer_printf(&call->answer,
                  ",\"object\":\"model\",\"created\":%" PRId64
                  ",\"owned_by\":\"sluice\",\"max_model_len\":%d}",
                  call->model->created_s, call->model->max_context);
}

void api_list_models(struct api_call *call) {
    buffer_append_string(&call->answer, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < call->model->n_names; i++) {
        wire_next(&call->answer);
        write_model(call, call->model->names[i]);
    }
    buffer_append_string(&call->answer, "]}");
}

void api_get_model(struct api_call *call) {
    const char *name = api_find_model(call, call->argument, strlen(call->argument));
    if (name) {
        write_model(call, name);
    }
}

void api_write_health(struct engine_stats stats, struct buffer *json) {
    buffer_printf(json,
                  "{\"status\":\"ok\",\"running\":%d,\"waiting\":%d,\"kv_cache_usage\":%.6f,"
                  "\"steps\":%" PRId64 ",\"generated_tokens\":%" PRId64 ",\"preemptions\":%" PRId64
                  "}",
                  stats.running, stats.waiting, stats.kv_cache_usage, stats.steps,
                  stats.generated_tokens, stats.preemptions);
}
