/* The grammar of tags. */
#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/parser.h"

static struct node *statements(struct parser *parser);

/* From the end of an opening tag to the first word of the tag that ends its body. */
static struct node *body(struct parser *parser) {
    parser_accept(parser, ":");
    parser_expect(parser, "%}");
    return statements(parser);
}

/* A whole body, for which `break` has a loop to leave or has not. */
static struct node *closed_body(struct parser *parser, const char *closer, bool is_in_loop) {
    bool was_in_loop = parser->is_in_loop;
    parser->is_in_loop = is_in_loop;
    struct node *first = body(parser);
    parser->is_in_loop = was_in_loop;
    if (closer) {
        parser_expect(parser, closer);
    }
    return first;
}

static struct node *variable(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_NAME, NULL);
    node->name = parser_expect_name(parser);
    if (builtin_is_among(node->name, "true false none True False None")) {
        run_fail(parser->run, "cannot assign to '%.*s'", TEXT_QUOTE(node->name));
    }
    return node;
}

static struct node *target(struct parser *parser) {
    if (!parser_accept(parser, "(")) {
        return variable(parser);
    }
    run_enter(parser->run);
    struct node *node = parser_tuple(parser, target);
    run_leave(parser->run);
    parser_expect(parser, ")");
    return node;
}

static struct node *set_target(struct parser *parser) {
    struct node *node = target(parser);
    if (node->kind == NODE_NAME && parser_accept(parser, ".")) {
        node = parser_node(parser, NODE_ATTRIBUTE, node);
        node->name = parser_expect_name(parser);
    }
    return node;
}

/* The filters of a `set` or `filter` block, applied to its body. */
static struct node *filtered_body(struct parser *parser, bool has_filter, const char *closer) {
    struct node *capture = parser_node(parser, NODE_CAPTURE, NULL), *node = capture;
    for (; has_filter; has_filter = parser_accept(parser, "|")) {
        node = parser_filter(parser, node);
    }
    capture->body = closed_body(parser, closer, false);
    return node;
}

static void parse_set(struct parser *parser, struct node *node) {
    node->target = parser_tuple(parser, set_target);
    node->subject = parser_accept(parser, "=")
                        ? parser_tuple(parser, parser_expression)
                        : filtered_body(parser, parser_accept(parser, "|"), "endset");
}

static void parse_filter(struct parser *parser, struct node *node) {
    node->subject = filtered_body(parser, true, "endfilter");
}

static void parse_print(struct parser *parser, struct node *node) {
    node->subject = parser_expression(parser);
}

static void parse_if(struct parser *parser, struct node *node) {
    for (;; node = node->otherwise) {
        node->condition = parser_tuple(parser, parser_disjunction);
        node->body = body(parser);
        if (!parser_accept(parser, "elif")) {
            break;
        }
        node->otherwise = parser_node(parser, NODE_IF, NULL);
    }
    node->otherwise = parser_accept(parser, "else") ? body(parser) : NULL;
    parser_expect(parser, "endif");
}

static void parse_for(struct parser *parser, struct node *node) {
    node->target = parser_tuple(parser, target);
    parser_expect(parser, "in");
    node->subject = parser_tuple(parser, parser_disjunction);
    node->condition = parser_accept(parser, "if") ? parser_expression(parser) : NULL;
    node->is_recursive = parser_accept(parser, "recursive");
    node->body = closed_body(parser, NULL, true);
    if (parser_accept(parser, "else")) {
        node->otherwise = closed_body(parser, NULL, parser->is_in_loop && !node->is_recursive);
    }
    parser_expect(parser, "endfor");
}

static void parse_with(struct parser *parser, struct node *node) {
    struct node **targets = &node->target, **values = &node->arguments;
    while (targets != &node->target ? parser_accept(parser, ",") : !parser_sees(parser, "%}")) {
        targets = parser_link(targets, parser_tuple(parser, target));
        parser_expect(parser, "=");
        values = parser_link(values, parser_expression(parser));
    }
    node->body = closed_body(parser, "endwith", parser->is_in_loop);
}

static struct node *parameters(struct parser *parser) {
    struct node *first = NULL, **end = &first;
    bool needs_default = false;
    parser_expect(parser, "(");
    while (first ? parser_accept(parser, ",") : !parser_sees(parser, ")")) {
        struct node *parameter = variable(parser);
        if (needs_default || parser_sees(parser, "=")) {
            parser_expect(parser, "=");
            parameter->subject = parser_expression(parser);
            needs_default = true;
        }
        end = parser_link(end, parameter);
    }
    parser_expect(parser, ")");
    return first;
}

/* Sets a variable to the macro. */
static void parse_macro(struct parser *parser, struct node *node) {
    node->target = variable(parser);
    struct node *macro = node->subject = parser_node(parser, NODE_MACRO, NULL);
    macro->name = node->target->name;
    macro->target = parameters(parser);
    macro->body = closed_body(parser, "endmacro", false);
}

static void parse_call(struct parser *parser, struct node *node) {
    node->name = text_constant("caller");
    node->target = parser_sees(parser, "(") ? parameters(parser) : NULL;
    node->subject = parser_expression(parser);
    if (node->subject->kind != NODE_CALL) {
        run_fail(parser->run, "'call' needs a call after it");
    }
    node->body = closed_body(parser, "endcall", false);
}

/* It marks the assistant's text for training, and only prints its body here. */
static void parse_generation(struct parser *parser, struct node *node) {
    node->body = closed_body(parser, "endgeneration", false);
}

static void parse_jump(struct parser *parser, struct node *node) {
    if (!parser->is_in_loop) {
        run_fail(parser->run, "'%s' is not supported outside a loop, or in a block within one",
                 node->kind == NODE_BREAK ? "break" : "continue");
    }
}

/* NULL before a word that ends a body. */
static struct node *tag(struct parser *parser) {
    static const struct {
        const char *word;
        enum node_kind kind;
        void (*parse)(struct parser *, struct node *);
    } tags[] = {
        {"if", NODE_IF, parse_if},
        {"for", NODE_FOR, parse_for},
        {"set", NODE_SET, parse_set},
        {"with", NODE_WITH, parse_with},
        {"macro", NODE_SET, parse_macro},
        {"call", NODE_CALL_BLOCK, parse_call},
        {"generation", NODE_CALL_BLOCK, parse_generation},
        {"filter", NODE_PRINT, parse_filter},
        {"print", NODE_PRINT, parse_print},
        {"break", NODE_BREAK, parse_jump},
        {"continue", NODE_CONTINUE, parse_jump},
    };
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++) {
        if (parser_accept(parser, tags[i].word)) {
            struct node *node = parser_node(parser, tags[i].kind, NULL);
            tags[i].parse(parser, node);
            parser_expect(parser, "%}");
            return node;
        }
    }
    if (parser_sees(parser, "else") || parser_sees(parser, "elif") ||
        text_has_at(parser->at->text, 0, text_constant("end"))) {
        return NULL;
    }
    struct text name = parser_expect_name(parser);
    run_fail(parser->run, "the tag '%.*s' is not supported", TEXT_QUOTE(name));
}

static struct node *statement(struct parser *parser) {
    if (parser_accept(parser, "{%")) {
        return tag(parser);
    }
    parser->run->line = parser->at->line;
    struct node *node = parser_node(parser, NODE_PRINT, NULL);
    if (parser_accept(parser, "{{")) {
        node->subject = parser_tuple(parser, parser_expression);
        parser_expect(parser, "}}");
    } else {
        node->subject = parser_node(parser, NODE_CONSTANT, NULL);
        node->subject->constant = value_string(parser->at->text);
        parser->at = parser->at->next;
    }
    return node;
}

static struct node *statements(struct parser *parser) {
    struct node *first = NULL, **end = &first, *node;
    run_enter(parser->run);
    while (parser->at->kind != LEXEME_END && (node = statement(parser))) {
        end = parser_link(end, node);
    }
    run_leave(parser->run);
    return first;
}

struct node *parser_template(struct parser *parser) {
    struct node *first = statements(parser);
    if (parser->at->kind != LEXEME_END) {
        parser_unexpected(parser, "a tag that starts something");
    }
    return first;
}
