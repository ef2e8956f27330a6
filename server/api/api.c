#include "server/api/api.h"

#include <stdlib.h>

#include "engine/base/json.h"

enum {
    MAX_JSON_VALUES = 1 << 20,
};

static void read_model_name(struct api_call *call) {
    const json_t *name = fields_typed(&call->fields, "model", JSON_STRING);
    size_t length = json_string_length(name);
    call->request.model_name =
        length ? api_find_model(call, json_string_value(name), length) : call->model->names[0];
}

void api_call_post(struct api_call *call, api_endpoint *endpoint) {
    struct error cause;
    json_t *body = json_parse(call->body.data, call->body.length, MAX_JSON_VALUES, &cause);
    call->fields = (struct fields){.object = body, .error = &call->error};
    if (!body) {
        api_fail(&call->error, API_BAD_REQUEST, NULL, NULL, "request body: %s", cause.message);
    } else if (!json_is_object(body)) {
        api_fail(&call->error, API_BAD_REQUEST, NULL, NULL, "the body must be a JSON object");
    }
    read_model_name(call);
    if (fields_ok(&call->fields)) {
        endpoint(call);
    }
    /* A request may wait long in the queue, and needs only its tokens there. */
    call->fields.object = NULL;
    json_decref(body);
    buffer_free(&call->body);
}

void api_call_free(struct api_call *call) {
    struct engine_request *generation = &call->request.generation;
    token_list_free(&generation->prompt);
    token_list_free(&generation->stop_tokens);
    free((void *)generation->biases);
    stop_matcher_free(&call->request.stops);
    buffer_free(&call->body);
    buffer_free(&call->answer);
}
