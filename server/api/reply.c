#include "server/api/reply.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "kernels/alloc.h"
#include "server/api/random.h"

struct reply *reply_open(struct request *request, const struct api_model *model,
                         int64_t received_ns, int64_t submitted_ns) {
    struct reply *reply = alloc_zeroed(1, sizeof *reply);
    reply->request = request;
    reply->tokenizer = model->info->tokenizer;
    snprintf(reply->id, sizeof reply->id, "%s%016" PRIx64 "%016" PRIx64,
             request->protocol->id_prefix, random_u64(), random_u64());
    reply->created_s = time(NULL);
    reply->timings = (struct timings){
        .received_ns = received_ns,
        .submitted_ns = submitted_ns,
        .prompt_tokens = (int)request->generation.prompt.count,
    };
    return reply;
}

void reply_close(struct reply *reply) {
    if (!reply) {
        return;
    }
    for (int i = 0; i < REPLY_LOGPROB_LISTS; i++) {
        buffer_free(&reply->logprobs[i]);
    }
    buffer_free(&reply->text);
    buffer_free(&reply->opening);
    buffer_free(&reply->characters);
    free(reply->held);
    free(reply);
}

static void add_token(struct reply *reply, const struct sampled *sampled) {
    const struct request *request = reply->request;
    if (request->generation.sampling.logprobs) {
        reply->held =
            alloc_grow(reply->held, &reply->held_capacity, reply->n_held + 1, sizeof *reply->held);
        reply->held[reply->n_held++] =
            (struct reply_token){*sampled, reply->n_bytes, reply->n_characters};
    }
    if (request->skip_special_tokens && tokenizer_is_special(reply->tokenizer, sampled->token)) {
        return;
    }
    if (request->starts_text && reply->timings.generated_tokens == 1) {
        /* Decoding drops the space that SentencePiece puts in front of a text. */
        struct buffer first = {0};
        tokenizer_decode(reply->tokenizer, &sampled->token, 1, &first);
        utf8_assembler_feed(&reply->assembler, first.data, first.length, &reply->characters);
        buffer_free(&first);
    } else {
        size_t length;
        const char *piece = tokenizer_piece(reply->tokenizer, sampled->token, &length);
        utf8_assembler_feed(&reply->assembler, piece, length, &reply->characters);
    }
}

/* Returns true at a stop string. */
static bool release_text(struct reply *reply, bool last) {
    struct buffer *characters = &reply->characters;
    if (last) {
        utf8_assembler_flush(&reply->assembler, characters);
    }
    reply->n_bytes += characters->length;
    for (size_t i = 0; i < characters->length; i++) {
        reply->n_characters += !utf8_is_continuation(characters->data[i]);
    }
    struct stop_matcher *stops = &reply->request->stops;
    size_t length_before = reply->text.length;
    bool stopped = stop_matcher_feed(stops, characters->data, characters->length, &reply->text);
    if (last) {
        stop_matcher_flush(stops, &reply->text);
    }
    reply->n_released_bytes += reply->text.length - length_before;
    buffer_truncate(characters, 0);
    return stopped;
}

/* A token is reported along with the first of its text, so one inside a stop string never is. */
static void release_logprobs(struct reply *reply, bool all) {
    size_t n = 0;
    for (; n < reply->n_held && (all || reply->held[n].byte_offset < reply->n_released_bytes);
         n++) {
        reply->request->protocol->add_logprob(reply, &reply->held[n]);
    }
    if (n) {
        reply->n_held -= n;
        memmove(reply->held, reply->held + n, reply->n_held * sizeof *reply->held);
    }
}

static void write_progress(struct reply *reply, struct buffer *output) {
    if (reply->text.length || reply->logprobs[0].length || reply->timings.generated_tokens == 1) {
        reply->request->protocol->write_progress(reply, output);
        buffer_truncate(&reply->text, 0);
        for (int i = 0; i < REPLY_LOGPROB_LISTS; i++) {
            buffer_truncate(&reply->logprobs[i], 0);
        }
    }
}

bool reply_take(struct reply *reply, const struct engine_event *event, struct buffer *output) {
    timings_add_token(&reply->timings, event);
    if (event->finish != FINISH_STOP) {
        add_token(reply, &event->sampled);
    }
    bool last = event->finish != FINISH_NONE;
    bool stopped = release_text(reply, last);
    release_logprobs(reply, last && !stopped);
    if (reply->request->stream) {
        write_progress(reply, output);
    }
    if (last || stopped) {
        reply->finish = stopped ? FINISH_STOP : event->finish;
        reply->request->protocol->write_end(reply, output);
    }
    return last || stopped;
}

void reply_write_failure(const struct reply *reply, const struct api_error *error,
                         struct buffer *output) {
    reply->request->protocol->write_failure(error, output);
}

const char *reply_finish_name(const struct reply *reply) {
    return reply->finish == FINISH_STOP ? "stop" : "length";
}

void reply_describe(const struct reply *reply, struct buffer *line) {
    buffer_printf(line, " id=%s", reply->id);
    if (reply->finish) {
        buffer_printf(line, " finish=%s", reply_finish_name(reply));
    }
    timings_describe(&reply->timings, line);
}
