/* Renders templates for the Python tests: one JSON job a line in, one JSON answer a line out.
 *
 * A job has a `template`, and then either `variables` (and perhaps `max_cpu_ms`) for the bare
 * interpreter, or `messages` and the other fields of a chat request for prompt.h. An answer has
 * `text` and its `literal` byte ranges, or `error`; and `cpu_ms`, the time that rendering took. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "server/chat/jinja/jinja.h"
#include "server/chat/prompt.h"

static json_t *describe(const struct buffer *text, const struct byte_range *literal,
                        size_t n_literal, clock_t start) {
    double cpu_ms = (double)(clock() - start) * 1000 / CLOCKS_PER_SEC;
    json_t *ranges = json_array();
    for (size_t i = 0; i < n_literal; i++) {
        json_array_append_new(
            ranges, json_pack("[I, I]", (json_int_t)literal[i].start, (json_int_t)literal[i].end));
    }
    json_t *answer = json_pack("{s:s%, s:o, s:f}", "text", text->data, text->length, "literal",
                               ranges, "cpu_ms", cpu_ms);
    if (!answer) {
        fputs("the output is not valid UTF-8\n", stderr);
        abort();
    }
    return answer;
}

static json_t *render_bare(const json_t *job, struct error *error) {
    const json_t *source = json_object_get(job, "template");
    struct jinja_template *template =
        jinja_parse(json_string_value(source), json_string_length(source), error);
    const json_t *max_cpu_ms = json_object_get(job, "max_cpu_ms");
    struct jinja_budget budget = {.max_cpu_ms =
                                      max_cpu_ms ? (int)json_integer_value(max_cpu_ms) : 30000};
    struct jinja_input input = {
        .variables = json_object_get(job, "variables"),
        .budget = &budget,
    };
    struct jinja_output output = {0};
    json_t *answer = NULL;
    clock_t start = clock();
    if (template && jinja_render(template, &input, &output, error) == JINJA_RENDERED) {
        answer = describe(&output.text, output.literal, output.n_literal, start);
    }
    jinja_output_free(&output);
    jinja_free(template);
    return answer;
}

static json_t *render_chat(const json_t *job, struct error *error) {
    json_t *tokens = json_pack("{s:s, s:s}", "bos_token", "<s>", "eos_token", "</s>");
    struct chat_template *template =
        chat_template_open(json_string_value(json_object_get(job, "template")), tokens, error);
    json_decref(tokens);
    struct chat_input input = {
        .messages = json_object_get(job, "messages"),
        .tools = json_object_get(job, "tools"),
        .variables = json_object_get(job, "chat_template_kwargs"),
        .add_generation_prompt = json_is_true(json_object_get(job, "add_generation_prompt")),
        .continue_final_message = json_is_true(json_object_get(job, "continue_final_message")),
    };
    struct chat_prompt prompt = {0};
    json_t *answer = NULL;
    clock_t start = clock();
    if (template && chat_template_render(template, &input, &prompt, error)) {
        answer = describe(&prompt.text, prompt.literal, prompt.n_literal, start);
    }
    chat_prompt_free(&prompt);
    chat_template_close(template);
    return answer;
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_error_t cause;
        json_t *job = json_loadb(line, (size_t)length, JSON_ALLOW_NUL, &cause);
        if (!json_is_string(json_object_get(job, "template"))) {
            fprintf(stderr, "not a job: %s\n", cause.text);
            abort();
        }
        struct error error;
        json_t *answer =
            json_object_get(job, "messages") ? render_chat(job, &error) : render_bare(job, &error);
        answer = answer ? answer : json_pack("{s:s}", "error", error.message);
        json_dumpf(answer, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(answer);
        json_decref(job);
    }
    free(line);
    return 0;
}
