#include "server/chat/prompt_messages.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/json.h"

enum {
    MAX_ARGUMENT_VALUES = 1 << 20, /* in all the calls of a conversation */
};

bool message_has_role(const json_t *message, const char *role) {
    const json_t *own = json_object_get(message, "role");
    return json_string_length(own) == strlen(role) && strcmp(json_string_value(own), role) == 0;
}

bool message_is_instruction(const json_t *message) {
    return message_has_role(message, "system") || message_has_role(message, "developer");
}

void message_append_content(const json_t *message, struct buffer *text) {
    const json_t *content = json_object_get(message, "content");
    buffer_append(text, json_string_value(content), json_string_length(content));
}

json_t *message_with(const json_t *message, const char *key, json_t *value) {
    json_t *copy = json_copy((json_t *)message);
    json_object_set_new_nocheck(copy, key, value);
    return copy;
}

json_t *message_with_content(const json_t *message, const struct buffer *text) {
    return message_with(message, "content", json_stringn_nocheck(text->data, text->length));
}

json_t *message_with_parts(const json_t *message) {
    return message_with(
        message, "content",
        json_pack("[{s:s, s:O}]", "type", "text", "text", json_object_get(message, "content")));
}

/* One more than the commas and opening brackets outside strings: about the number of values. */
static size_t count_values(const char *text, size_t length) {
    size_t count = 1;
    bool is_in_string = false;
    for (size_t i = 0; i < length; i++) {
        is_in_string ^= text[i] == '"';
        count += !is_in_string && (text[i] == ',' || text[i] == '[' || text[i] == '{');
        i += text[i] == '\\';
    }
    return count;
}

/* Clients replay a call that was cut short, too, so its arguments need not be JSON. */
static json_t *parse_arguments(json_t *string, const struct message_style *style,
                               size_t *n_values) {
    const char *text = json_string_value(string);
    size_t length = json_string_length(string);
    *n_values += count_values(text, length);
    if (!length || *n_values > MAX_ARGUMENT_VALUES) {
        return json_object();
    }
    struct error ignored;
    json_t *parsed = json_parse(text, length, SIZE_MAX, &ignored);
    if (json_is_object(parsed)) {
        return parsed;
    }
    json_decref(parsed);
    return style->takes_string_arguments ? json_incref(string)
                                         : json_pack("{s:O}", "arguments", string);
}

static json_t *spell_arguments(const json_t *object) {
    char *text = json_dumps(object, 0);
    json_t *string = json_string_nocheck(text);
    free(text);
    return string;
}

static json_t *normalize_calls(const json_t *calls, const struct message_style *style,
                               size_t *n_values) {
    json_t *result = json_array();
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *function = json_object_get(call, "function");
        json_t *arguments = json_object_get(function, "arguments");
        if (style->takes_object_arguments ? json_is_string(arguments) : json_is_object(arguments)) {
            arguments = json_is_object(arguments) ? spell_arguments(arguments)
                                                  : parse_arguments(arguments, style, n_values);
            function = message_with(function, "arguments", arguments);
            json_array_append_new(result, message_with(call, "function", function));
        } else {
            json_array_append(result, call);
        }
    }
    return result;
}

/* As `transformers` does: most templates read the first name, and gpt-oss reads the second. */
static json_t *alias_reasoning(json_t *message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        json_t *reasoning = json_object_get(message, names[i]);
        if (reasoning) {
            json_t *aliased = json_pack("{s:O}", "thinking", reasoning);
            json_object_update(aliased, message);
            json_object_set(aliased, "reasoning_content", reasoning);
            json_decref(message);
            return aliased;
        }
    }
    return message;
}

static json_t *without_nulls(json_t *message) {
    json_t *copy = json_object();
    for (void *at = json_object_iter(message); at; at = json_object_iter_next(message, at)) {
        if (!json_is_null(json_object_iter_value(at))) {
            json_object_setn_nocheck(copy, json_object_iter_key(at), json_object_iter_key_len(at),
                                     json_object_iter_value(at));
        }
    }
    return copy;
}

json_t *messages_normalize(const json_t *messages, const struct message_style *style,
                           struct error *error) {
    json_t *result = json_array();
    size_t n_values = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = alias_reasoning(without_nulls(json_array_get(messages, i)));
        if (!style->knows_developer && message_has_role(message, "developer")) {
            json_object_set_new(message, "role", json_string("system"));
        }
        const json_t *calls = json_object_get(message, "tool_calls");
        if (json_is_array(calls) && json_array_size(calls) == 0) {
            json_object_del(message, "tool_calls");
        } else if (json_is_array(calls)) {
            json_object_set_new(message, "tool_calls", normalize_calls(calls, style, &n_values));
        }
        json_array_append_new(result, message);
    }
    if (n_values > MAX_ARGUMENT_VALUES) {
        json_decref(result);
        error_set(error, "the arguments of tool calls hold more than %d values",
                  MAX_ARGUMENT_VALUES);
        return NULL;
    }
    return result;
}

/* One message with the contents of [start, end), and the other keys of `model`. */
static json_t *merge(const json_t *messages, size_t start, size_t end, size_t model) {
    struct buffer text = {0};
    for (size_t i = start; i < end; i++) {
        const json_t *message = json_array_get(messages, i);
        if (text.length && json_string_length(json_object_get(message, "content"))) {
            buffer_append_string(&text, "\n\n");
        }
        message_append_content(message, &text);
    }
    json_t *merged = message_with_content(json_array_get(messages, model), &text);
    buffer_free(&text);
    return merged;
}

static size_t skip_instructions(const json_t *messages, size_t index) {
    while (message_is_instruction(json_array_get(messages, index))) {
        index++;
    }
    return index;
}

static bool is_user(const json_t *messages, size_t index) {
    return message_has_role(json_array_get(messages, index), "user");
}

/* The end of the messages from `start` that become one. Instructions bind to the user turns on both
 * sides, since strict templates refuse two user turns in a row. */
static size_t group_end(const json_t *messages, size_t start, enum folding folding) {
    const json_t *first = json_array_get(messages, start);
    bool is_instruction = message_is_instruction(first);
    if (folding == FOLD_NONE) {
        return start + 1;
    }
    if ((is_instruction && start == 0 && folding != FOLD_ALL) ||
        (message_has_role(first, "tool") && folding == FOLD_LATER_INTO_TOOL)) {
        return skip_instructions(messages, start + 1);
    }
    size_t end = start + !is_instruction;
    while ((is_instruction || is_user(messages, start)) &&
           message_is_instruction(json_array_get(messages, end))) {
        end = skip_instructions(messages, end);
        end += is_user(messages, end);
    }
    return end;
}

json_t *messages_fold(const json_t *messages, enum folding folding) {
    json_t *result = json_array();
    for (size_t start = 0, end; start < json_array_size(messages); start = end) {
        end = group_end(messages, start, folding);
        json_t *message = json_array_get(messages, start);
        bool becomes_user = folding != FOLD_NONE && (start > 0 || folding == FOLD_ALL) &&
                            message_is_instruction(message);
        if (end - start > 1 || becomes_user) {
            message = merge(messages, start, end, is_user(messages, end - 1) ? end - 1 : start);
        } else {
            json_incref(message);
        }
        if (becomes_user) {
            json_object_set_new(message, "role", json_string("user"));
        }
        json_array_append_new(result, message);
    }
    return result;
}
