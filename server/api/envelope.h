/* What OpenAI's two kinds of completion share: the object around a choice, usage and the end. */
#ifndef SLUICE_SERVER_API_ENVELOPE_H
#define SLUICE_SERVER_API_ENVELOPE_H

#include "server/api/reply.h"

struct envelope {
    const char *object, *chunk_object;
    /* The members of a choice between its index and its finish reason. */
    void (*write_choice)(const struct reply *reply, struct buffer *output);
};

void envelope_write_progress(const struct envelope *envelope, struct reply *reply,
                             struct buffer *output);
void envelope_write_end(const struct envelope *envelope, struct reply *reply,
                        struct buffer *output);
void envelope_write_failure(const struct api_error *error, struct buffer *output);

/* The member "logprobs": an object with reply->logprobs under these names, which end with NULL. */
void envelope_write_logprobs(const struct reply *reply, const char *const *names,
                             struct buffer *output);

#endif
