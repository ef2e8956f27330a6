#include "server/chat/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/alloc.h"
#include "server/chat/jinja/jinja.h"
#include "server/chat/prompt_messages.h"

enum {
    MAX_REQUEST_CPU_MS = 5000,
};

/* A trial puts this and a number in place of a text, to see whether and where that comes out. */
#define MARKER "@@7-"

/* What `transformers` appends to the final message to find where it ends. */
static const char continue_tag[] = "CONTINUE_FINAL_MESSAGE_TAG ";

struct chat_template {
    struct jinja_template *jinja;
    json_t *tokens;  /* bos_token and the like, by name */
    json_t *trusted; /* those, and the roles of which a template may build special tokens */
    struct message_style style;
};

/* One request on its way through a template. */
struct rendering {
    const struct chat_template *template;
    const struct chat_input *input;
    const json_t *tools; /* in place of the input's; NULL if there are none */
    struct jinja_budget budget;
};

/* Swaps a known role for the template's own copy, which is not literal. */
static void trust_role(const struct chat_template *template, json_t *message) {
    const json_t *role = json_object_get(message, "role");
    for (size_t i = json_object_size(template->tokens); i < json_array_size(template->trusted);
         i++) {
        if (json_equal(role, json_array_get(template->trusted, i))) {
            json_object_set_nocheck(message, "role", json_array_get(template->trusted, i));
            return;
        }
    }
}

/* Renders `messages`, folded, in place of the input's own. */
static enum jinja_result render(struct rendering *rendering, const json_t *messages,
                                enum folding folding, struct jinja_output *output,
                                struct error *error) {
    const struct chat_template *template = rendering->template;
    const struct chat_input *input = rendering->input;
    json_t *folded = messages_fold(messages, folding);
    for (size_t i = 0; i < json_array_size(folded); i++) {
        trust_role(template, json_array_get(folded, i));
        if (template->style.wants_parts) {
            json_array_set_new(folded, i, message_with_parts(json_array_get(folded, i)));
        }
    }
    json_t *variables =
        json_pack("{s:o, s:O?, s:n, s:b}", "messages", folded, "tools", rendering->tools,
                  "documents", "add_generation_prompt", input->add_generation_prompt);
    if (input->variables) {
        json_object_update(variables, (json_t *)input->variables);
    }
    json_object_update(variables, template->tokens);
    struct jinja_input job = {variables, template->trusted, &rendering->budget};
    enum jinja_result result = jinja_render(template->jinja, &job, output, error);
    json_decref(variables);
    return result;
}

/* Whether the template renders a conversation, written as JSON, with `wanted` in the result. */
static bool shows(const struct chat_template *template, const char *conversation,
                  const char *wanted) {
    json_t *request = json_loads(conversation, 0, NULL);
    struct chat_input input = {0};
    struct jinja_output output = {0};
    struct error ignored;
    struct rendering rendering = {
        template, &input, json_object_get(request, "tools"), {.max_cpu_ms = MAX_REQUEST_CPU_MS}};
    bool is_shown = render(&rendering, json_object_get(request, "messages"), FOLD_NONE, &output,
                           &ignored) == JINJA_RENDERED &&
                    strstr(output.text.data, wanted);
    jinja_output_free(&output);
    json_decref(request);
    return is_shown;
}

#define TURN(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define CALL_WITH(arguments)                                                                       \
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\", \"description\": "      \
    "\"F\","                                                                                       \
    "\"parameters\": {\"type\": \"object\", \"required\": [\"a\"], \"properties\": {\"a\":"        \
    "{\"type\": \"string\", \"description\": \"A\"}}}}}], \"messages\": [" TURN(                   \
        "user",                                                                                    \
        "U") ","                                                                                   \
             "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": "             \
             "\"abcdefghi\","                                                                      \
             "\"type\": \"function\", \"function\": {\"name\": \"f\", \"arguments\": " arguments   \
             "}}]}]}"

/* Tries small conversations, since only running a template tells what it takes. */
static void learn_style(struct chat_template *template, const char *source) {
    static const char greeting[] = "{\"messages\": [" TURN("user", MARKER) "]}";
    struct message_style *style = &template->style;
    if (!shows(template, greeting, MARKER)) {
        style->wants_parts = true;
        /* One that merely prints the list, as Python would, has no use for parts. */
        style->wants_parts =
            shows(template, greeting, MARKER) && !shows(template, greeting, MARKER "'}");
    }
    /* A template that prints any role shows the message too, but its model never saw that role. */
    style->knows_developer =
        (strstr(source, "'developer'") || strstr(source, "\"developer\"")) &&
        shows(template, "{\"messages\": [" TURN("developer", MARKER) "," TURN("user", "U") "]}",
              MARKER);
    style->takes_string_arguments =
        shows(template, CALL_WITH("\"{\\\"a\\\": \\\"" MARKER "\\\"}\""), MARKER);
    style->takes_object_arguments = !style->takes_string_arguments ||
                                    shows(template, CALL_WITH("{\"a\": \"" MARKER "\"}"), MARKER);
}

struct chat_template *chat_template_open(const char *source, const json_t *tokens,
                                         struct error *error) {
    static const char *const roles[] = {"user",      "assistant", "system", "tool",
                                        "developer", "function",  "ipython"};
    struct jinja_template *jinja = jinja_parse(source, strlen(source), error);
    if (!jinja) {
        error_wrap(error, "chat template");
        return NULL;
    }
    struct chat_template *template = alloc_zeroed(1, sizeof *template);
    *template =
        (struct chat_template){.jinja = jinja, .tokens = json_object(), .trusted = json_array()};
    const char *name;
    json_t *token;
    json_object_foreach ((json_t *)tokens, name, token) {
        json_object_set(template->tokens, name, token);
        json_array_append(template->trusted, token);
    }
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++) {
        json_array_append_new(template->trusted, json_string(roles[i]));
    }
    learn_style(template, source);
    return template;
}

void chat_template_close(struct chat_template *template) {
    if (template) {
        jinja_free(template->jinja);
        json_decref(template->tokens);
        json_decref(template->trusted);
        free(template);
    }
}

static bool has_content(const json_t *message) {
    return json_string_length(json_object_get(message, "content"));
}

/* The conversation with a numbered marker in place of each content. */
static json_t *mark_messages(const json_t *messages) {
    json_t *marked = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        json_array_append_new(marked,
                              has_content(message)
                                  ? message_with(message, "content", json_sprintf(MARKER "%zu;", i))
                                  : json_incref(message));
    }
    return marked;
}

/* For each message, one more than the offset of its first marker; 0 if there is none. */
static size_t *locate_markers(const struct buffer *text, size_t n_messages) {
    size_t *places = alloc_zeroed(n_messages, sizeof *places);
    const char *at = text->data, *end = at + text->length;
    while ((at = memmem(at, (size_t)(end - at), MARKER, strlen(MARKER)))) {
        at += strlen(MARKER);
        size_t index = strtoul(at, NULL, 10);
        if (index < n_messages && !places[index]) {
            places[index] = (size_t)(at - text->data);
        }
    }
    return places;
}

/* Whether every instruction is in the text, after all that preceded it and before the user turn
 * that follows it. Where the opening ones go is the template's affair, if they stay in order. */
static bool keeps_instructions(const json_t *messages, const struct buffer *text) {
    size_t count = json_array_size(messages), *places = locate_markers(text, count);
    size_t last_opening = 0, last_instruction = 0, last_user = 0;
    bool is_opening = true, is_kept = true;
    for (size_t i = 0; i < count; i++) {
        const json_t *message = json_array_get(messages, i);
        is_opening &= message_is_instruction(message);
        if (message_is_instruction(message) && has_content(message)) {
            size_t *last = is_opening ? &last_opening : &last_instruction;
            is_kept &= places[i] > *last && places[i] > last_user;
            *last = places[i];
        } else if (message_has_role(message, "user") && places[i]) {
            is_kept &= places[i] > last_instruction;
            last_user = places[i];
        }
    }
    free(places);
    return is_kept;
}

static bool has_instruction(const json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (message_is_instruction(json_array_get(messages, i))) {
            return true;
        }
    }
    return false;
}

/* Finds the mildest folding that loses no instruction, or else the first that renders, or else
 * N_FOLDINGS. What a template does with an instruction depends on its position, its neighbours and
 * whether there are tools, so the trials have the shape of this very request. */
static bool try_foldings(struct rendering *rendering, const json_t *messages, enum folding *chosen,
                         struct error *error) {
    json_t *marked = mark_messages(messages);
    json_t *one_tool =
        rendering->tools ? json_pack("[O]", json_array_get(rendering->tools, 0)) : NULL;
    struct rendering trial = *rendering;
    trial.tools = one_tool;
    enum jinja_result result = JINJA_REFUSED;
    bool is_kept = false;
    *chosen = N_FOLDINGS;
    for (enum folding folding = FOLD_NONE;
         folding < N_FOLDINGS && !is_kept && result != JINJA_OVER_LIMIT; folding++) {
        struct jinja_output output = {0};
        result = render(&trial, marked, folding, &output, error);
        is_kept = result == JINJA_RENDERED && keeps_instructions(messages, &output.text);
        if (is_kept || (result == JINJA_RENDERED && *chosen == N_FOLDINGS)) {
            *chosen = folding;
        }
        jinja_output_free(&output);
    }
    rendering->budget = trial.budget;
    json_decref(one_tool);
    json_decref(marked);
    return result != JINJA_OVER_LIMIT;
}

static bool render_folded(struct rendering *rendering, const json_t *messages,
                          struct jinja_output *output, struct error *error) {
    enum folding folding = FOLD_NONE;
    if (has_instruction(messages) && !try_foldings(rendering, messages, &folding, error)) {
        return false;
    }
    if (folding != N_FOLDINGS) {
        return render(rendering, messages, folding, output, error) == JINJA_RENDERED;
    }
    /* The template may need the real texts. If not, the last error is not about instructions. */
    enum jinja_result result = JINJA_REFUSED;
    for (folding = FOLD_NONE; folding < N_FOLDINGS && result == JINJA_REFUSED; folding++) {
        result = render(rendering, messages, folding, output, error);
    }
    return result == JINJA_RENDERED;
}

static const json_t *final_message(const json_t *messages) {
    return json_array_get(messages, json_array_size(messages) - 1);
}

static void tag_final_message(json_t *messages) {
    struct buffer text = {0};
    message_append_content(final_message(messages), &text);
    buffer_append_string(&text, continue_tag);
    json_array_set_new(messages, json_array_size(messages) - 1,
                       message_with_content(final_message(messages), &text));
    buffer_free(&text);
}

static bool has_trimmed_content(const struct buffer *text, const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    struct byte_range kept = jinja_trim(json_string_value(content), json_string_length(content));
    return kept.start == kept.end ||
           memmem(text->data, text->length, json_string_value(content) + kept.start,
                  kept.end - kept.start);
}

/* Ends the output at the last tag, and trims it if the template trimmed the tag's space. */
static bool cut_at_tag(struct jinja_output *output, const json_t *message, struct error *error) {
    struct buffer *text = &output->text;
    size_t tag_length = strlen(continue_tag) - 1;
    const char *tag = NULL, *end = text->data + text->length;
    for (const char *at = text->data;
         (at = memmem(at, (size_t)(end - at), continue_tag, tag_length)); at += tag_length) {
        tag = at;
    }
    if (!tag || !has_trimmed_content(text, message)) {
        return error_set(error, "continue_final_message is set, but the template does not print "
                                "the final message as it is");
    }
    size_t length = (size_t)(tag - text->data);
    if (tag[tag_length] != ' ') {
        length = jinja_trim(text->data, length).end;
    }
    buffer_truncate(text, length);
    while (output->n_literal && output->literal[output->n_literal - 1].start >= length) {
        output->n_literal--;
    }
    if (output->n_literal && output->literal[output->n_literal - 1].end > length) {
        output->literal[output->n_literal - 1].end = length;
    }
    return true;
}

const char *chat_template_find_reserved(const json_t *variables) {
    static const char *const reserved[] = {"messages",  "tools",     "add_generation_prompt",
                                           "bos_token", "eos_token", "unk_token",
                                           "sep_token", "pad_token", "cls_token",
                                           "mask_token"};
    for (size_t i = 0; i < sizeof reserved / sizeof *reserved; i++) {
        if (json_object_get(variables, reserved[i])) {
            return reserved[i];
        }
    }
    return NULL;
}

static bool check_input(const struct chat_input *input, struct error *error) {
    const char *reserved = chat_template_find_reserved(input->variables);
    if (reserved) {
        return error_set(error, "chat_template_kwargs cannot set '%s'", reserved);
    }
    if (input->continue_final_message && input->add_generation_prompt) {
        return error_set(error,
                         "continue_final_message and add_generation_prompt cannot both be true");
    }
    return true;
}

bool chat_template_render(const struct chat_template *template, const struct chat_input *input,
                          struct chat_prompt *prompt, struct error *error) {
    json_t *messages = check_input(input, error)
                           ? messages_normalize(input->messages, &template->style, error)
                           : NULL;
    if (!messages) {
        return false;
    }
    if (input->continue_final_message) {
        tag_final_message(messages);
    }
    struct rendering rendering = {template,
                                  input,
                                  json_array_size(input->tools) ? input->tools : NULL,
                                  {.max_cpu_ms = MAX_REQUEST_CPU_MS}};
    struct jinja_output output = {0};
    bool is_rendered = render_folded(&rendering, messages, &output, error) &&
                       (!input->continue_final_message ||
                        cut_at_tag(&output, final_message(input->messages), error));
    json_decref(messages);
    if (!is_rendered) {
        jinja_output_free(&output);
        return error_wrap(error, "chat template");
    }
    *prompt = (struct chat_prompt){output.text, output.literal, output.n_literal};
    return true;
}

void chat_prompt_free(struct chat_prompt *prompt) {
    buffer_free(&prompt->text);
    free(prompt->literal);
    *prompt = (struct chat_prompt){0};
}
