/* The parts of a request that endpoints share. Each fills call->request or sets call->error. */
#ifndef SLUICE_SERVER_API_REQUEST_H
#define SLUICE_SERVER_API_REQUEST_H

#include "server/api/api.h"

enum {
    REQUEST_MAX_STOPS = 64,
    REQUEST_MAX_STOP_BYTES = 4096,
    REQUEST_MAX_STOP_TOKENS = 256,
};

/* Sampling, stops, limits and streaming: all but the prompt and the log-probabilities. */
void request_read_settings(struct api_call *call, int default_max_tokens);

/* Appends the text's tokens. `param` is the field that it came from. */
void request_encode(struct api_call *call, const char *param, const struct encode_input *text,
                    struct token_list *tokens);

/* Tokenizes the prompt and checks it. */
void request_set_prompt(struct api_call *call, const char *param, const struct encode_input *text);

/* Refuses a prompt that is empty or leaves no room for a reply. */
void request_check_prompt(struct api_call *call, const char *param);

/* Refuses the known fields that ask for something that the server does not do. */
void request_refuse_unsupported(const struct fields *fields);

#endif
