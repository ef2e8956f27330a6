/* The endpoints: JSON in, and out either JSON or a request for the engine. No sockets.
 *
 * An endpoint touches nothing but its call and the constant model, so any thread may run it. */
#ifndef SLUICE_SERVER_API_API_H
#define SLUICE_SERVER_API_API_H

#include "engine/engine.h"
#include "engine/text/stop.h"
#include "server/api/fields.h"
#include "server/chat/prompt.h"

/* What is being served. It owns nothing. */
struct api_model {
    const char *const *names;
    size_t n_names;
    const struct model_info *info;
    const struct chat_template *chat_template; /* NULL where there is none */
    int max_context;
    int64_t created_s;
};

/* Text to generate, whichever protocol asked for it. */
struct request {
    const struct protocol *protocol;
    struct engine_request generation;
    struct stop_matcher stops;
    const char *model_name;
    bool stream, include_usage;
    bool skip_special_tokens;
    bool starts_text; /* a new message, as against the continuation of a prompt's text */
};

/* Owns its body and its outcome. */
struct api_call {
    const struct api_model *model;
    const char *argument; /* what follows the route's own part of the path */
    struct buffer body;
    struct fields fields; /* the parsed body, while the endpoint runs */

    /* The outcome is the first of these that is set. */
    struct api_error error;
    struct request request; /* set if it has a protocol */
    struct buffer answer;
};

typedef void api_endpoint(struct api_call *call);

/* Parses the body, checks the model that it names and runs the endpoint. */
void api_call_post(struct api_call *call, api_endpoint *endpoint);
void api_call_free(struct api_call *call);

api_endpoint api_chat_completions, api_completions;
api_endpoint api_tokenize, api_detokenize, api_apply_template;
api_endpoint api_list_models, api_get_model;

void api_write_health(struct engine_stats stats, struct buffer *json);

/* The served name equal to these bytes, or else NULL and a 404. */
const char *api_find_model(struct api_call *call, const char *name, size_t length);

#endif
