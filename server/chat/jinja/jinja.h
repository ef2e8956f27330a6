/* Jinja as `transformers` sets it up for chat templates. This is the only header that code outside
 * this folder includes. A template never changes once parsed, so threads may share it. */
#ifndef SLUICE_SERVER_CHAT_JINJA_JINJA_H
#define SLUICE_SERVER_CHAT_JINJA_JINJA_H

#include <jansson.h>

#include "engine/text/tokenizer.h"

struct jinja_template;

/* Errors of parsing and of rendering begin with "line N: " where a line is to blame. */
struct jinja_template *jinja_parse(const char *source, size_t length, struct error *error);
void jinja_free(struct jinja_template *template);

/* Processor time that several renderings on one thread may share. */
struct jinja_budget {
    int max_cpu_ms;
    int64_t spent_ns;
};

struct jinja_input {
    const json_t *variables; /* an object */
    /* An array of strings, or NULL. Every string and key in `variables` counts as the request's
     * text, except for these very nodes. */
    const json_t *trusted;
    struct jinja_budget *budget;
};

/* Starts as {0}, and is the caller's to free. `literal` marks the text of the request. */
struct jinja_output {
    struct buffer text;
    struct byte_range *literal;
    size_t n_literal;
};

enum jinja_result {
    JINJA_RENDERED,
    JINJA_REFUSED, /* by the template, on purpose or not */
    JINJA_OVER_LIMIT,
};

enum jinja_result jinja_render(const struct jinja_template *template,
                               const struct jinja_input *input, struct jinja_output *output,
                               struct error *error);
void jinja_output_free(struct jinja_output *output);

/* What Python's strip() leaves of valid UTF-8. */
struct byte_range jinja_trim(const char *text, size_t length);

#endif
