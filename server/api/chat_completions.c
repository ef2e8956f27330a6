/* /v1/chat/completions */
#include <limits.h>

#include "server/api/envelope.h"
#include "server/api/messages.h"
#include "server/api/request.h"
#include "server/api/wire.h"

/* Leaves the object open. */
static void open_entry(const struct reply *reply, int32_t token, float logprob,
                       struct buffer *list) {
    size_t length;
    const char *piece = tokenizer_piece(reply->tokenizer, token, &length);
    wire_next(list);
    buffer_append_string(list, "{\"token\":");
    wire_text(list, piece, length);
    buffer_append_string(list, ",\"logprob\":");
    wire_logprob(list, logprob);
    buffer_append_string(list, ",\"bytes\":");
    wire_bytes(list, piece, length);
}

static void add_logprob(struct reply *reply, const struct reply_token *token) {
    const struct sampled *sampled = &token->sampled;
    struct buffer *list = &reply->logprobs[0];
    open_entry(reply, sampled->token, sampled->logprob, list);
    buffer_append_string(list, ",\"top_logprobs\":[");
    for (int i = 0; i < sampled->n_top; i++) {
        open_entry(reply, sampled->top[i].token, sampled->top[i].logprob, list);
        buffer_append_string(list, "}");
    }
    buffer_append_string(list, "]}");
}

static void write_choice(const struct reply *reply, struct buffer *output) {
    bool stream = reply->request->stream;
    buffer_append_string(output, stream ? "\"delta\":{" : "\"message\":{\"refusal\":null,");
    if (!stream || !reply->finish) {
        if (!stream || reply->timings.generated_tokens == 1) {
            buffer_append_string(output, "\"role\":\"assistant\",");
        }
        buffer_append_string(output, "\"content\":");
        wire_text(output, reply->text.data, reply->text.length);
    }
    buffer_append_string(output, "}");
    envelope_write_logprobs(reply, (const char *[]){"content", NULL}, output);
}

static const struct envelope envelope = {"chat.completion", "chat.completion.chunk", write_choice};

static void write_progress(struct reply *reply, struct buffer *output) {
    envelope_write_progress(&envelope, reply, output);
}

static void write_end(struct reply *reply, struct buffer *output) {
    envelope_write_end(&envelope, reply, output);
}

static const struct protocol protocol = {"chatcmpl-", add_logprob, write_progress, write_end,
                                         envelope_write_failure};

void api_chat_completions(struct api_call *call) {
    const struct fields *fields = &call->fields;
    call->request.protocol = &protocol;
    request_read_settings(call, INT_MAX);

    struct sampling *sampling = &call->request.generation.sampling;
    sampling->logprobs = fields_bool(fields, "logprobs", false);
    sampling->top_logprobs = fields_integer(fields, "top_logprobs", 0, MAX_TOP_LOGPROBS, 0);
    if (sampling->top_logprobs && !sampling->logprobs) {
        fields_fail(fields, "top_logprobs", "needs logprobs to be true");
    }

    struct chat_prompt prompt = {0};
    messages_render(call, &prompt);
    struct encode_input text = messages_encode_input(call, &prompt);
    request_set_prompt(call, "messages", &text);
    chat_prompt_free(&prompt);
}
