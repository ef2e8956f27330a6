/* Chat messages to prompt text, through the model's template. Threads may share a template. */
#ifndef SLUICE_SERVER_CHAT_PROMPT_H
#define SLUICE_SERVER_CHAT_PROMPT_H

#include <jansson.h>

#include "engine/text/tokenizer.h"

struct chat_template;

/* `tokens` spells bos_token and the like, as tokenizer_named_tokens() does, or is NULL. */
struct chat_template *chat_template_open(const char *source, const json_t *tokens,
                                         struct error *error);
void chat_template_close(struct chat_template *template);

struct chat_input {
    /* Already checked: a non-empty array of objects, each with a string `role` and a string
     * `content`. docs/templates.md says how they are adapted to the template. */
    const json_t *messages;
    const json_t *tools;     /* an array, or NULL */
    const json_t *variables; /* chat_template_kwargs, or NULL */
    bool add_generation_prompt;
    bool continue_final_message;
};

/* The first of the variables that a request may not set, or NULL. */
const char *chat_template_find_reserved(const json_t *variables);

/* Starts as {0}. `literal` marks the text that came from the request, as tokenizer_encode() wants.
 */
struct chat_prompt {
    struct buffer text;
    struct byte_range *literal;
    size_t n_literal;
};

/* A failure is the request's fault: the template refused it, or it ran past a limit. */
bool chat_template_render(const struct chat_template *template, const struct chat_input *input,
                          struct chat_prompt *prompt, struct error *error);
void chat_prompt_free(struct chat_prompt *prompt);

#endif
