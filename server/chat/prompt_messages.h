/* Rewriting a conversation into the shape that a template can take. Part of prompt.c.
 *
 * No function changes what it is given. Each result is a new reference, which shares with the
 * original whatever is the same. */
#ifndef SLUICE_SERVER_CHAT_PROMPT_MESSAGES_H
#define SLUICE_SERVER_CHAT_PROMPT_MESSAGES_H

#include <jansson.h>

#include "engine/base/buffer.h"

/* What a template takes. */
struct message_style {
    bool knows_developer;
    bool wants_parts;            /* content as [{"type": "text", "text": ...}] */
    bool takes_object_arguments; /* of a tool call */
    bool takes_string_arguments;
};

/* Drops what is null or means none, gives reasoning all of its names, and turns roles and tool
 * arguments into what the template takes. Content stays a string. Every message is a new object. */
json_t *messages_normalize(const json_t *messages, const struct message_style *style,
                           struct error *error);

bool message_has_role(const json_t *message, const char *role);

/* A system or developer message. */
bool message_is_instruction(const json_t *message);

/* Ways to keep instructions that a template refuses, drops or moves, from the mildest on. */
enum folding {
    FOLD_NONE,
    FOLD_LATER, /* those that open become one; the others join the user turn beside them */
    FOLD_LATER_INTO_TOOL, /* or the tool result before them, where no user turn may follow one */
    FOLD_ALL,             /* those that open join the first user turn as well */
    N_FOLDINGS,
};

json_t *messages_fold(const json_t *messages, enum folding folding);

void message_append_content(const json_t *message, struct buffer *text);

/* Copies with one key changed. The first takes over the reference to `value`. */
json_t *message_with(const json_t *message, const char *key, json_t *value);
json_t *message_with_content(const json_t *message, const struct buffer *text);
json_t *message_with_parts(const json_t *message);

#endif
