#include "server/chat/jinja/jinja.h"

#include <stdlib.h>

#include "kernels/alloc.h"
#include "server/chat/jinja/interpreter.h"
#include "server/chat/jinja/letters.h"
#include "server/chat/jinja/parser.h"

enum {
    MAX_SOURCE_BYTES = 1 << 20,
    MAX_PARSE_MS = 5000,
};

struct jinja_template {
    struct run run; /* owns the tree */
    struct node *body;
    const struct scope *scope;
};

struct parse_job {
    struct jinja_template *template;
    const char *source;
    size_t length;
};

static void parse(struct run *run, void *context) {
    const struct parse_job *job = context;
    if (job->length > MAX_SOURCE_BYTES) {
        run_exceed(run, "the template is larger than %d bytes", MAX_SOURCE_BYTES);
    }
    struct parser parser = {.run = run, .at = lexer_scan(run, job->source, job->length)};
    job->template->body = parser_template(&parser);
    job->template->scope = syntax_resolve(run, job->template->body);
}

struct jinja_template *jinja_parse(const char *source, size_t length, struct error *error) {
    struct jinja_template *template = alloc_zeroed(1, sizeof *template);
    template->run.max_cpu_ms = MAX_PARSE_MS;
    if (!run_protected(&template->run, parse, &(struct parse_job){template, source, length},
                       error)) {
        jinja_free(template);
        return NULL;
    }
    return template;
}

void jinja_free(struct jinja_template *template) {
    if (template) {
        run_free(&template->run);
        free(template);
    }
}

static bool is_trusted(const json_t *string, const json_t *trusted) {
    for (size_t i = 0, count = json_array_size(trusted); i < count; i++) {
        if (json_array_get(trusted, i) == string) {
            return true;
        }
    }
    return false;
}

static struct value import(struct run *run, json_t *json, const json_t *trusted);

static struct value import_container(struct run *run, json_t *json, const json_t *trusted) {
    if (json_is_array(json)) {
        struct list list = list_reserve(run, json_array_size(json));
        for (size_t i = 0; i < json_array_size(json); i++) {
            list_push(run, &list, import(run, json_array_get(json, i), trusted));
        }
        return value_sequence(VALUE_LIST, list);
    }
    struct dict *dict = dict_create(run, json_object_size(json));
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        struct text key =
            text_borrow(run, json_object_iter_key(at), json_object_iter_key_len(at), true);
        dict_set(run, dict, value_string(key), import(run, json_object_iter_value(at), trusted));
    }
    return value_dict(dict);
}

/* Strings are not copied. */
static struct value import(struct run *run, json_t *json, const json_t *trusted) {
    struct value value = value_none();
    run_enter(run);
    if (json_is_string(json)) {
        value = value_string(text_borrow(run, json_string_value(json), json_string_length(json),
                                         !is_trusted(json, trusted)));
    } else if (json_is_array(json) || json_is_object(json)) {
        value = import_container(run, json, trusted);
    } else if (json_is_integer(json)) {
        value = value_integer(json_integer_value(json));
    } else if (json_is_real(json)) {
        value = value_float(json_real_value(json));
    } else if (json_is_boolean(json)) {
        value = value_boolean(json_is_true(json));
    }
    run_leave(run);
    return value;
}

static void export(struct text text, struct jinja_output *output) {
    buffer_append(&output->text, text.bytes, text.length);
    size_t capacity = 0;
    for (size_t start = 0, end; start < text.length; start = end) {
        end = text_span_end(text, start);
        if (text_is_literal_at(text, start)) {
            output->literal = alloc_grow(output->literal, &capacity, output->n_literal + 1,
                                         sizeof *output->literal);
            output->literal[output->n_literal++] = (struct byte_range){start, end};
        }
    }
}

struct render_job {
    const struct jinja_template *template;
    const struct jinja_input *input;
    struct jinja_output *output;
};

static void render(struct run *run, void *context) {
    const struct render_job *job = context;
    const struct scope *scope = job->template->scope;
    struct frame *given = frame_open(run, scope->parent, NULL);
    for (int slot = 0; slot < scope->parent->count; slot++) {
        struct text name = scope->parent->symbols[slot].name;
        json_t *json = json_object_getn(job->input->variables, name.bytes, name.length);
        given->slots[slot] = json ? import(run, json, job->input->trusted) : builtin_global(name);
    }
    struct text out = {0};
    interpret_statements(run, frame_open(run, scope, given), job->template->body, &out);
    export(out, job->output);
}

enum jinja_result jinja_render(const struct jinja_template *template,
                               const struct jinja_input *input, struct jinja_output *output,
                               struct error *error) {
    struct run run = {.max_cpu_ms = input->budget->max_cpu_ms, .spent_ns = input->budget->spent_ns};
    bool is_done =
        run_protected(&run, render, &(struct render_job){template, input, output}, error);
    run_free(&run);
    input->budget->spent_ns = run.spent_ns;
    return is_done ? JINJA_RENDERED : run.is_over_limit ? JINJA_OVER_LIMIT : JINJA_REFUSED;
}

void jinja_output_free(struct jinja_output *output) {
    buffer_free(&output->text);
    free(output->literal);
    *output = (struct jinja_output){0};
}

struct byte_range jinja_trim(const char *text, size_t length) {
    struct text view = {.bytes = text, .length = (uint32_t)length};
    struct byte_range kept = {0, length};
    for (size_t at = length; at && letter_is_space(text_previous(view, &at));) {
        kept.end = at;
    }
    for (size_t at = 0; at < kept.end && letter_is_space(text_next(view, &at));) {
        kept.start = at;
    }
    return kept;
}
