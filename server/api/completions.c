/* /v1/completions */
#include <string.h>

#include "server/api/envelope.h"
#include "server/api/request.h"
#include "server/api/wire.h"

enum {
    DEFAULT_MAX_TOKENS = 16, /* as OpenAI's */
};

enum logprob_list {
    TOKENS,
    TOKEN_LOGPROBS,
    TOP_LOGPROBS,
    TEXT_OFFSET,
};

static const char *const logprob_names[] = {"tokens", "token_logprobs", "top_logprobs",
                                            "text_offset", NULL};

/* This shape has no `bytes`, so part of a character is spelled out, as OpenAI does. */
static void write_token(const struct reply *reply, int32_t token, struct buffer *list) {
    size_t length;
    const char *piece = tokenizer_piece(reply->tokenizer, token, &length);
    wire_next(list);
    if (utf8_valid_length(piece, length) == length) {
        wire_text(list, piece, length);
        return;
    }
    buffer_append_string(list, "\"bytes:");
    for (size_t i = 0; i < length; i++) {
        buffer_printf(list, "\\\\x%02x", (uint8_t)piece[i]);
    }
    buffer_append_string(list, "\"");
}

static bool is_spelled_among(const struct reply *reply, int32_t token,
                             const struct token_logprob *others, int n_others) {
    size_t length, other_length;
    const char *piece = tokenizer_piece(reply->tokenizer, token, &length);
    for (int i = 0; i < n_others; i++) {
        const char *other = tokenizer_piece(reply->tokenizer, others[i].token, &other_length);
        if (length == other_length && memcmp(piece, other, length) == 0) {
            return true;
        }
    }
    return false;
}

/* The best tokens and the sampled one. Of those spelled alike, only the first can have the key. */
static void write_top(const struct reply *reply, const struct sampled *sampled,
                      struct buffer *list) {
    wire_next(list);
    buffer_append_string(list, "{");
    for (int i = 0; i <= sampled->n_top; i++) {
        struct token_logprob entry = i < sampled->n_top
                                         ? sampled->top[i]
                                         : (struct token_logprob){sampled->token, sampled->logprob};
        if (!is_spelled_among(reply, entry.token, sampled->top, i)) {
            write_token(reply, entry.token, list);
            buffer_append_string(list, ":");
            wire_logprob(list, entry.logprob);
        }
    }
    buffer_append_string(list, "}");
}

static void add_logprob(struct reply *reply, const struct reply_token *token) {
    struct buffer *lists = reply->logprobs;
    write_token(reply, token->sampled.token, &lists[TOKENS]);
    wire_next(&lists[TOKEN_LOGPROBS]);
    wire_logprob(&lists[TOKEN_LOGPROBS], token->sampled.logprob);
    write_top(reply, &token->sampled, &lists[TOP_LOGPROBS]);
    wire_next(&lists[TEXT_OFFSET]);
    wire_count(&lists[TEXT_OFFSET], token->character_offset);
}

static void write_choice(const struct reply *reply, struct buffer *output) {
    buffer_append_string(output, "\"text\":");
    wire_text(output, reply->text.data, reply->text.length);
    envelope_write_logprobs(reply, logprob_names, output);
}

static const struct envelope envelope = {"text_completion", "text_completion", write_choice};

static void write_progress(struct reply *reply, struct buffer *output) {
    envelope_write_progress(&envelope, reply, output);
}

static void write_end(struct reply *reply, struct buffer *output) {
    envelope_write_end(&envelope, reply, output);
}

static const struct protocol protocol = {"cmpl-", add_logprob, write_progress, write_end,
                                         envelope_write_failure};

static void read_prompt(struct api_call *call) {
    const struct fields *fields = &call->fields;
    const json_t *prompt = fields_get(fields, "prompt");
    const json_t *first = json_array_get(prompt, 0);
    if (json_is_string(first) || json_is_array(first)) {
        if (json_array_size(prompt) > 1) {
            fields_refuse(fields, "prompt", "a batch of prompts");
        }
        prompt = first;
    }
    if (json_is_string(prompt)) {
        struct encode_input text = {
            .text = json_string_value(prompt),
            .length = json_string_length(prompt),
            .add_special = fields_bool(fields, "add_special_tokens", true),
        };
        request_set_prompt(call, "prompt", &text);
    } else if (json_is_array(prompt)) {
        fields_tokens(fields, "prompt", prompt, call->model->info->vocabulary_size,
                      &call->request.generation.prompt);
        request_check_prompt(call, "prompt");
    } else {
        fields_fail(fields, "prompt", "must be a string or an array of token ids");
    }
}

void api_completions(struct api_call *call) {
    call->request.protocol = &protocol;
    request_read_settings(call, DEFAULT_MAX_TOKENS);
    if (!json_is_false(fields_get(&call->fields, "logprobs"))) {
        struct sampling *sampling = &call->request.generation.sampling;
        int n_top = fields_integer(&call->fields, "logprobs", 0, MAX_TOP_LOGPROBS, -1);
        sampling->logprobs = n_top >= 0;
        sampling->top_logprobs = n_top >= 0 ? n_top : 0;
    }
    read_prompt(call);
}
