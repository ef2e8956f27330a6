/* Messages are rebuilt from their known fields, so that no unknown key can change the prompt. */
#include "server/api/messages.h"

static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", NULL};

static void copy_string(const struct fields *from, const char *name, json_t *to, const char *key) {
    json_t *value = fields_typed(from, name, JSON_STRING);
    if (value) {
        json_object_set(to, key, value);
    }
}

static const json_t *read_part(const struct fields *part) {
    const json_t *type = fields_required(part, "type", JSON_STRING);
    if (json_is_text(type, "refusal")) {
        return fields_required(part, "refusal", JSON_STRING);
    }
    if (!json_is_text(type, "text") && !json_is_text(type, "input_text") &&
        !json_is_text(type, "output_text")) {
        fields_refuse(part, "type", "content other than text, such as an image, audio or a file,");
    }
    return fields_required(part, "text", JSON_STRING);
}

static json_t *read_content(const struct fields *message, bool required) {
    json_t *content = fields_get(message, "content");
    if (json_is_string(content)) {
        return json_incref(content);
    }
    if (content ? !json_is_array(content) : required) {
        fields_fail(message, "content", "must be a string or an array of parts");
    }
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(content) && fields_ok(message); i++) {
        struct fields part = fields_element(message, "content", i);
        const json_t *piece = read_part(&part);
        buffer_append_string(&text, i ? "\n" : "");
        buffer_append(&text, json_string_value(piece), json_string_length(piece));
    }
    json_t *joined = json_stringn_nocheck(text.length ? text.data : "", text.length);
    buffer_free(&text);
    return joined;
}

/* A string, as OpenAI has it, or the object that some clients send. */
static json_t *read_arguments(const struct fields *function) {
    json_t *given = fields_get(function, "arguments");
    if (!given) {
        return json_string("{}");
    }
    return json_incref(json_is_object(given) ? given
                                             : fields_typed(function, "arguments", JSON_STRING));
}

static json_t *read_tool_calls(const struct fields *message, size_t n_calls) {
    json_t *calls = json_array();
    for (size_t i = 0; i < n_calls && fields_ok(message); i++) {
        struct fields given = fields_element(message, "tool_calls", i);
        fields_required(&given, "function", JSON_OBJECT);
        struct fields function = fields_object(&given, "function");
        json_t *call = json_object();
        copy_string(&given, "id", call, "id");
        json_object_set_new(call, "type", json_string("function"));
        json_object_set_new(call, "function",
                            json_pack("{s:O*,s:o}", "name",
                                      fields_required(&function, "name", JSON_STRING), "arguments",
                                      read_arguments(&function)));
        json_array_append_new(calls, call);
    }
    return calls;
}

static json_t *read_role(const struct fields *message) {
    json_t *role = fields_required(message, "role", JSON_STRING);
    for (const char *const *known = roles; *known; known++) {
        if (json_is_text(role, *known)) {
            return role;
        }
    }
    fields_fail(message, "role", "must be system, developer, user, assistant or tool");
    return NULL;
}

static json_t *read_message(const struct fields *given) {
    json_t *message = json_object();
    json_t *role = read_role(given);
    json_object_set(message, "role", role);
    json_object_set_new(message, "content", read_content(given, json_is_text(role, "user")));
    copy_string(given, "name", message, "name");
    copy_string(given, "tool_call_id", message, "tool_call_id");
    copy_string(given, fields_either(given, "reasoning_content", "reasoning"), message,
                "reasoning_content");
    size_t n_calls = json_array_size(fields_typed(given, "tool_calls", JSON_ARRAY));
    if (n_calls) {
        json_object_set_new(message, "tool_calls", read_tool_calls(given, n_calls));
    }
    if (fields_get(given, "function_call")) {
        fields_refuse(given, "function_call", "the older form of tool_calls");
    }
    return message;
}

static json_t *read_messages(const struct fields *fields) {
    size_t n_messages = json_array_size(fields_required(fields, "messages", JSON_ARRAY));
    if (n_messages == 0) {
        fields_fail(fields, "messages", "must not be empty");
    }
    json_t *messages = json_array();
    for (size_t i = 0; i < n_messages && fields_ok(fields); i++) {
        struct fields given = fields_element(fields, "messages", i);
        json_array_append_new(messages, read_message(&given));
    }
    return messages;
}

static const json_t *read_tools(const struct fields *fields) {
    const json_t *tools = fields_typed(fields, "tools", JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(tools) && fields_ok(fields); i++) {
        fields_element(fields, "tools", i);
    }
    return json_array_size(tools) ? tools : NULL;
}

static json_t *read_variables(const struct fields *fields) {
    json_t *variables = json_object();
    copy_string(fields, "reasoning_effort", variables, "reasoning_effort");
    json_object_update(variables, fields_typed(fields, "chat_template_kwargs", JSON_OBJECT));
    const char *reserved = chat_template_find_reserved(variables);
    if (reserved) {
        fields_fail(fields, "chat_template_kwargs", "cannot set '%s'", reserved);
    }
    return variables;
}

void messages_render(struct api_call *call, struct chat_prompt *prompt) {
    const struct fields *fields = &call->fields;
    json_t *messages = read_messages(fields);
    json_t *variables = read_variables(fields);
    struct chat_input input = {.messages = messages, .variables = variables};
    input.tools = read_tools(fields);
    input.continue_final_message = fields_bool(fields, "continue_final_message", false);
    input.add_generation_prompt =
        fields_bool(fields, "add_generation_prompt", !input.continue_final_message);
    if (input.add_generation_prompt && input.continue_final_message) {
        fields_fail(fields, "continue_final_message", "cannot go with add_generation_prompt");
    }
    if (!call->model->chat_template) {
        fields_fail(fields, "messages",
                    "need a chat template, and this model has none: use /v1/completions, or start "
                    "the server with --chat-template");
    }
    call->request.starts_text = input.add_generation_prompt;
    struct error cause;
    if (fields_ok(fields) &&
        !chat_template_render(call->model->chat_template, &input, prompt, &cause)) {
        fields_fail(fields, "messages", "cannot be rendered: %s", cause.message);
    }
    json_decref(variables);
    json_decref(messages);
}

struct encode_input messages_encode_input(struct api_call *call, const struct chat_prompt *prompt) {
    return (struct encode_input){
        .text = prompt->text.length ? prompt->text.data : "",
        .length = prompt->text.length,
        .literal = prompt->literal,
        .n_literal = prompt->n_literal,
        /* The template writes any BOS token itself. */
        .add_special = fields_bool(&call->fields, "add_special_tokens", false),
    };
}
