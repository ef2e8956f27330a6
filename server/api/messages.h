/* A chat request's messages, tools and template settings, checked and rendered into a prompt. */
#ifndef SLUICE_SERVER_API_MESSAGES_H
#define SLUICE_SERVER_API_MESSAGES_H

#include "server/api/api.h"

/* The caller frees the prompt, also after an error. */
void messages_render(struct api_call *call, struct chat_prompt *prompt);

/* The prompt as the tokenizer wants it, borrowed. */
struct encode_input messages_encode_input(struct api_call *call, const struct chat_prompt *prompt);

#endif
