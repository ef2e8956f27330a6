/* Token events to reply text, by one path whether streamed or not.
 *
 * The reply decides what is said: whole characters, up to the first stop string, with the
 * log-probabilities of the tokens behind them. Its protocol decides how that is written. */
#ifndef SLUICE_SERVER_API_REPLY_H
#define SLUICE_SERVER_API_REPLY_H

#include "engine/text/utf8.h"
#include "server/api/api.h"
#include "server/api/timings.h"

enum {
    REPLY_LOGPROB_LISTS = 4,
};

struct reply_token {
    struct sampled sampled;
    size_t byte_offset, character_offset; /* where its text starts in the reply */
};

struct reply {
    struct request *request; /* borrowed */
    const struct tokenizer *tokenizer;
    char id[48];
    int64_t created_s;
    struct timings timings;
    enum finish finish; /* FINISH_STOP or FINISH_LENGTH, once it is over */

    /* What the protocol has still to write: since the last event of a stream, or else all. */
    struct buffer text;
    struct buffer logprobs[REPLY_LOGPROB_LISTS]; /* the elements of JSON arrays */

    struct buffer opening; /* the protocol's, for what every event repeats */

    /* The rest is private. */
    struct utf8_assembler assembler;
    struct buffer characters; /* of one token */
    size_t n_bytes, n_characters, n_released_bytes;
    struct reply_token *held; /* whose text may yet turn out to be part of a stop string */
    size_t n_held, held_capacity;
};

struct protocol {
    const char *id_prefix;
    /* Adds to reply->logprobs. */
    void (*add_logprob)(struct reply *reply, const struct reply_token *token);
    /* An event with what a stream has gained. The first token has one even if it gained nothing. */
    void (*write_progress)(struct reply *reply, struct buffer *output);
    /* The closing events of a stream, or the whole of any other reply. */
    void (*write_end)(struct reply *reply, struct buffer *output);
    /* The closing events of a stream that failed. */
    void (*write_failure)(const struct api_error *error, struct buffer *output);
};

struct reply *reply_open(struct request *request, const struct api_model *model,
                         int64_t received_ns, int64_t submitted_ns);
void reply_close(struct reply *reply);

/* Takes an event that has a token, and appends what can be sent now. Returns true once the reply is
 * whole, which a stop string brings about before the engine has finished. */
bool reply_take(struct reply *reply, const struct engine_event *event, struct buffer *output);

void reply_write_failure(const struct reply *reply, const struct api_error *error,
                         struct buffer *output);

/* "stop" or "length". */
const char *reply_finish_name(const struct reply *reply);

/* Appends " key=value" pairs for the log. */
void reply_describe(const struct reply *reply, struct buffer *line);

#endif
