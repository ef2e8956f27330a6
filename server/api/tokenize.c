/* /tokenize, /detokenize and /apply-template, with both vLLM's and llama-server's field names. */
#include "engine/text/utf8.h"
#include "server/api/messages.h"
#include "server/api/request.h"
#include "server/api/wire.h"

enum {
    /* No context bounds the text here, and tokenizing takes tens of bytes for each of its bytes. */
    MAX_TEXT_MIB = 8,
};

static void encode(struct api_call *call, const char *param, const struct encode_input *text,
                   struct token_list *tokens) {
    if (text->length > MAX_TEXT_MIB << 20) {
        fields_fail(&call->fields, param, "may come to at most %d MiB of text", MAX_TEXT_MIB);
    }
    request_encode(call, param, text, tokens);
}

static void encode_text(struct api_call *call, struct token_list *tokens) {
    const struct fields *fields = &call->fields;
    const char *name = fields_either(fields, "prompt", "content");
    const json_t *given = fields_required(fields, name, JSON_STRING);
    /* Each name brings the default of the server that it comes from. */
    bool add_special =
        fields_bool(fields, fields_either(fields, "add_special_tokens", "add_special"),
                    fields_get(fields, "prompt"));
    struct byte_range whole = {0, json_string_length(given)};
    struct encode_input text = {
        .text = json_string_value(given),
        .length = whole.end,
        .literal = &whole,
        .n_literal = fields_bool(fields, "parse_special", true) ? 0 : 1,
        .add_special = add_special,
    };
    encode(call, name, &text, tokens);
}

static void encode_messages(struct api_call *call, struct token_list *tokens) {
    struct chat_prompt prompt = {0};
    messages_render(call, &prompt);
    struct encode_input text = messages_encode_input(call, &prompt);
    encode(call, "messages", &text, tokens);
    chat_prompt_free(&prompt);
}

typedef void token_writer(const struct tokenizer *tokenizer, int32_t token, struct buffer *json);

static void write_id(const struct tokenizer *tokenizer, int32_t token, struct buffer *json) {
    (void)tokenizer;
    wire_count(json, (size_t)token);
}

static void write_text(const struct tokenizer *tokenizer, int32_t token, struct buffer *json) {
    size_t length;
    const char *piece = tokenizer_piece(tokenizer, token, &length);
    wire_text(json, piece, length);
}

static void write_id_and_piece(const struct tokenizer *tokenizer, int32_t token,
                               struct buffer *json) {
    size_t length;
    const char *piece = tokenizer_piece(tokenizer, token, &length);
    buffer_printf(json, "{\"id\":%d,\"piece\":", token);
    if (utf8_valid_length(piece, length) == length) {
        wire_text(json, piece, length);
    } else {
        wire_bytes(json, piece, length);
    }
    buffer_append_string(json, "}");
}

static void write_list(struct api_call *call, const char *name, const struct token_list *tokens,
                       token_writer *write) {
    buffer_printf(&call->answer, ",\"%s\":[", name);
    for (size_t i = 0; i < tokens->count; i++) {
        wire_next(&call->answer);
        write(call->model->info->tokenizer, tokens->ids[i], &call->answer);
    }
    buffer_append_string(&call->answer, "]");
}

void api_tokenize(struct api_call *call) {
    const struct fields *fields = &call->fields;
    bool with_pieces = fields_bool(fields, "with_pieces", false);
    bool with_texts = fields_bool(fields, "return_token_strs", false);
    struct token_list tokens = {0};
    if (fields_get(fields, "messages")) {
        encode_messages(call, &tokens);
    } else {
        encode_text(call, &tokens);
    }
    buffer_printf(&call->answer, "{\"count\":%zu,\"max_model_len\":%d", tokens.count,
                  call->model->max_context);
    write_list(call, "tokens", &tokens, with_pieces ? write_id_and_piece : write_id);
    if (with_texts) {
        write_list(call, "token_strs", &tokens, write_text);
    }
    buffer_append_string(&call->answer, "}");
    token_list_free(&tokens);
}

void api_detokenize(struct api_call *call) {
    const struct fields *fields = &call->fields;
    const struct model_info *model = call->model->info;
    struct token_list tokens = {0};
    fields_tokens(fields, "tokens", fields_required(fields, "tokens", JSON_ARRAY),
                  model->vocabulary_size, &tokens);
    struct buffer text = {0};
    tokenizer_decode(model->tokenizer, tokens.ids, tokens.count, &text);
    buffer_append_string(&call->answer, "{\"prompt\":");
    wire_text(&call->answer, text.data, text.length);
    buffer_append_string(&call->answer, ",\"content\":");
    wire_text(&call->answer, text.data, text.length);
    buffer_append_string(&call->answer, "}");
    buffer_free(&text);
    token_list_free(&tokens);
}

void api_apply_template(struct api_call *call) {
    struct chat_prompt prompt = {0};
    messages_render(call, &prompt);
    buffer_append_string(&call->answer, "{\"prompt\":");
    wire_text(&call->answer, prompt.text.data, prompt.text.length);
    buffer_append_string(&call->answer, "}");
    chat_prompt_free(&prompt);
}
