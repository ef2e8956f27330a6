#include "server/api/envelope.h"

#include <inttypes.h>

#include "server/api/wire.h"

static const char end_of_stream[] = "data: [DONE]\n\n";

/* Up to the first choice. */
static void write_opening(const struct envelope *envelope, struct reply *reply,
                          struct buffer *output) {
    struct buffer *opening = &reply->opening;
    if (!opening->length) {
        bool stream = reply->request->stream;
        buffer_printf(opening, "%s{\"id\":\"%s\",\"object\":\"%s\",\"created\":%" PRId64,
                      stream ? "data: " : "", reply->id,
                      stream ? envelope->chunk_object : envelope->object, reply->created_s);
        buffer_append_string(opening, ",\"model\":");
        wire_string(opening, reply->request->model_name);
        buffer_append_string(opening, ",\"choices\":[");
    }
    buffer_append(output, opening->data, opening->length);
}

static void write_through_choices(const struct envelope *envelope, struct reply *reply,
                                  struct buffer *output) {
    write_opening(envelope, reply, output);
    buffer_append_string(output, "{\"index\":0,");
    envelope->write_choice(reply, output);
    buffer_append_string(output, ",\"finish_reason\":");
    wire_string(output, reply->finish ? reply_finish_name(reply) : NULL);
    buffer_append_string(output, "}]");
}

void envelope_write_progress(const struct envelope *envelope, struct reply *reply,
                             struct buffer *output) {
    write_through_choices(envelope, reply, output);
    buffer_append_string(output, reply->request->include_usage ? ",\"usage\":null}\n\n" : "}\n\n");
}

static void write_usage(const struct timings *timings, struct buffer *output) {
    buffer_printf(output,
                  ",\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,\"total_tokens\":%d,"
                  "\"prompt_tokens_details\":{\"cached_tokens\":%d}}",
                  timings->prompt_tokens, timings->generated_tokens,
                  timings->prompt_tokens + timings->generated_tokens, timings->cached_tokens);
}

void envelope_write_end(const struct envelope *envelope, struct reply *reply,
                        struct buffer *output) {
    const struct request *request = reply->request;
    if (request->stream && request->include_usage) {
        envelope_write_progress(envelope, reply, output);
        write_opening(envelope, reply, output);
        buffer_append_string(output, "]");
    } else {
        write_through_choices(envelope, reply, output);
    }
    if (!request->stream || request->include_usage) {
        write_usage(&reply->timings, output);
    }
    buffer_append_string(output, ",\"timings\":");
    timings_write(&reply->timings, output);
    buffer_append_string(output, "}");
    if (request->stream) {
        buffer_printf(output, "\n\n%s", end_of_stream);
    }
}

void envelope_write_failure(const struct api_error *error, struct buffer *output) {
    buffer_append_string(output, "data: ");
    api_error_write(error, output);
    buffer_printf(output, "\n\n%s", end_of_stream);
}

void envelope_write_logprobs(const struct reply *reply, const char *const *names,
                             struct buffer *output) {
    const struct request *request = reply->request;
    if (!request->generation.sampling.logprobs || (request->stream && !reply->logprobs[0].length)) {
        buffer_append_string(output, ",\"logprobs\":null");
        return;
    }
    buffer_append_string(output, ",\"logprobs\":{");
    for (int i = 0; names[i]; i++) {
        wire_next(output);
        wire_string(output, names[i]);
        buffer_append_string(output, ":[");
        buffer_append(output, reply->logprobs[i].data, reply->logprobs[i].length);
        buffer_append_string(output, "]");
    }
    buffer_append_string(output, "}");
}
