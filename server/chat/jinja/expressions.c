/* The grammar of expressions, from the tightest binding to the loosest. */
#include <stdio.h>

#include "server/chat/jinja/parser.h"

static bool is_word(const struct lexeme *lexeme, const char *word) {
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
           text_is(lexeme->text, word);
}

static const struct lexeme *advance(struct parser *parser) {
    const struct lexeme *lexeme = parser->at;
    parser->at = lexeme->next;
    parser->run->line = lexeme->line;
    return lexeme;
}

bool parser_sees(const struct parser *parser, const char *word) {
    return is_word(parser->at, word);
}

bool parser_accept(struct parser *parser, const char *word) {
    return parser_sees(parser, word) && advance(parser);
}

void parser_unexpected(struct parser *parser, const char *wanted) {
    const struct lexeme *found = advance(parser);
    run_fail(parser->run, "expected %s but found '%.*s'", wanted, TEXT_QUOTE(found->text));
}

void parser_expect(struct parser *parser, const char *word) {
    if (!parser_accept(parser, word)) {
        char quoted[32];
        snprintf(quoted, sizeof quoted, "'%s'", word);
        parser_unexpected(parser, quoted);
    }
}

struct text parser_expect_name(struct parser *parser) {
    if (parser->at->kind != LEXEME_NAME) {
        parser_unexpected(parser, "a name");
    }
    return advance(parser)->text;
}

struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *subject) {
    struct node *node = run_allocate(parser->run, 1, sizeof *node);
    node->kind = kind;
    node->line = parser->run->line;
    node->subject = subject;
    return node;
}

static struct node *constant(struct parser *parser, struct value value) {
    struct node *node = parser_node(parser, NODE_CONSTANT, NULL);
    node->constant = value;
    return node;
}

/* Steps to the next element between brackets, or over the closing one. */
static bool has_element(struct parser *parser, bool is_first, const char *closer) {
    if (!is_first && !parser_accept(parser, ",")) {
        parser_expect(parser, closer);
        return false;
    }
    return !parser_accept(parser, closer);
}

static struct node *collection(struct parser *parser, enum node_kind kind, const char *closer) {
    struct node *node = parser_node(parser, kind, NULL), **end = &node->arguments;
    while (has_element(parser, end == &node->arguments, closer)) {
        end = parser_link(end, parser_expression(parser));
        if (kind == NODE_DICT) {
            parser_expect(parser, ":");
            end = parser_link(end, parser_expression(parser));
        }
    }
    return node;
}

static bool sees_constant(const struct parser *parser, enum value_kind kind) {
    return parser->at->kind == LEXEME_CONSTANT && parser->at->constant.kind == kind;
}

static struct node *adjacent_strings(struct parser *parser) {
    struct text text = {0};
    while (sees_constant(parser, VALUE_STRING)) {
        text_append(parser->run, &text, advance(parser)->constant.text);
    }
    /* Without its store, so that no rendering appends to what all of them share. */
    return constant(parser, value_string(text_borrow(parser->run, text.bytes, text.length, false)));
}

static struct node *primary(struct parser *parser) {
    if (sees_constant(parser, VALUE_STRING)) {
        return adjacent_strings(parser);
    }
    if (parser->at->kind == LEXEME_CONSTANT) {
        return constant(parser, advance(parser)->constant);
    }
    if (parser_accept(parser, "true") || parser_accept(parser, "True")) {
        return constant(parser, value_boolean(true));
    }
    if (parser_accept(parser, "false") || parser_accept(parser, "False")) {
        return constant(parser, value_boolean(false));
    }
    if (parser_accept(parser, "none") || parser_accept(parser, "None")) {
        return constant(parser, value_none());
    }
    if (parser_accept(parser, "[")) {
        return collection(parser, NODE_LIST, "]");
    }
    if (parser_accept(parser, "{")) {
        return collection(parser, NODE_DICT, "}");
    }
    if (parser_accept(parser, "(")) {
        struct node *node = parser_sees(parser, ")") ? parser_node(parser, NODE_TUPLE, NULL)
                                                     : parser_tuple(parser, parser_expression);
        parser_expect(parser, ")");
        return node;
    }
    if (parser->at->kind != LEXEME_NAME) {
        parser_unexpected(parser, "an expression");
    }
    struct text name = advance(parser)->text;
    struct node *node = parser_node(parser, NODE_NAME, NULL);
    node->name = name;
    return node;
}

static struct node *argument(struct parser *parser) {
    if (parser_accept(parser, "*")) {
        return parser_node(parser, NODE_SPREAD, parser_expression(parser));
    }
    if (parser_accept(parser, "**")) {
        return parser_node(parser, NODE_SPREAD_NAMED, parser_expression(parser));
    }
    if (!is_word(parser->at->next, "=")) {
        return parser_expression(parser);
    }
    struct text name = parser_expect_name(parser);
    advance(parser);
    struct node *node = parser_node(parser, NODE_NAMED, parser_expression(parser));
    node->name = name;
    return node;
}

/* What follows an opening parenthesis. */
static struct node *arguments(struct parser *parser) {
    struct node *first = NULL, **end = &first;
    bool takes_positional = true;
    while (has_element(parser, end == &first, ")")) {
        struct node *node = argument(parser);
        bool is_positional = node->kind != NODE_NAMED && node->kind != NODE_SPREAD &&
                             node->kind != NODE_SPREAD_NAMED;
        if (is_positional && !takes_positional) {
            run_fail(parser->run, "a positional argument follows a named or a starred one");
        }
        takes_positional = is_positional;
        end = parser_link(end, node);
    }
    return first;
}

static struct node *call(struct parser *parser, struct node *subject) {
    struct node *node = parser_node(parser, NODE_CALL, subject);
    node->arguments = arguments(parser);
    return node;
}

static struct node *slice_bound(struct parser *parser) {
    return parser_sees(parser, ":") || parser_sees(parser, "]") ? constant(parser, value_none())
                                                                : parser_expression(parser);
}

static struct node *subscript(struct parser *parser, struct node *subject) {
    struct node *node = parser_node(parser, NODE_ITEM, subject);
    node->arguments = parser_sees(parser, ":") ? constant(parser, value_none())
                                               : parser_tuple(parser, parser_expression);
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        struct node *stop = node->arguments->next = slice_bound(parser);
        stop->next =
            parser_accept(parser, ":") ? slice_bound(parser) : constant(parser, value_none());
    }
    parser_expect(parser, "]");
    return node;
}

static struct node *dotted(struct parser *parser, struct node *subject) {
    struct node *node = parser_node(parser, NODE_ATTRIBUTE, subject);
    if (sees_constant(parser, VALUE_INTEGER)) {
        node->kind = NODE_ITEM;
        node->arguments = primary(parser);
    } else {
        node->name = parser_expect_name(parser);
    }
    return node;
}

static struct node *postfix(struct parser *parser, struct node *node) {
    for (;;) {
        if (parser_accept(parser, ".")) {
            node = dotted(parser, node);
        } else if (parser_accept(parser, "[")) {
            node = subscript(parser, node);
        } else if (parser_accept(parser, "(")) {
            node = call(parser, node);
        } else {
            return node;
        }
    }
}

struct node *parser_filter(struct parser *parser, struct node *subject) {
    struct node *node = parser_node(parser, NODE_FILTER, subject);
    node->name = parser_expect_name(parser);
    node->arguments = parser_accept(parser, "(") ? arguments(parser) : NULL;
    return node;
}

/* Whether a test has an argument without parentheses, as in `is divisibleby 3`. */
static bool sees_bare_argument(const struct parser *parser) {
    if (parser->at->kind == LEXEME_NAME) {
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") &&
               !parser_sees(parser, "and");
    }
    return parser->at->kind == LEXEME_CONSTANT || parser_sees(parser, "[") ||
           parser_sees(parser, "{");
}

static struct node *test(struct parser *parser, struct node *subject) {
    bool is_negated = parser_accept(parser, "not");
    struct node *node = parser_node(parser, NODE_TEST, subject);
    node->name = parser_expect_name(parser);
    if (parser_accept(parser, "(")) {
        node->arguments = arguments(parser);
    } else if (parser_sees(parser, "is")) {
        run_fail(parser->run, "tests cannot be chained with 'is'");
    } else if (sees_bare_argument(parser)) {
        node->arguments = postfix(parser, primary(parser));
    }
    return is_negated ? parser_node(parser, NODE_NOT, node) : node;
}

static struct node *signed_operand(struct parser *parser) {
    int sign = parser_accept(parser, "-") ? -1 : parser_accept(parser, "+");
    if (!sign) {
        return postfix(parser, primary(parser));
    }
    run_enter(parser->run);
    struct node *node = parser_node(parser, NODE_SIGN, signed_operand(parser));
    run_leave(parser->run);
    node->constant = value_integer(sign);
    return node;
}

static struct node *filtered(struct parser *parser) {
    struct node *node = signed_operand(parser);
    for (;;) {
        if (parser_accept(parser, "|")) {
            node = parser_filter(parser, node);
        } else if (parser_accept(parser, "is")) {
            node = test(parser, node);
        } else if (parser_accept(parser, "(")) {
            node = call(parser, node);
        } else {
            return node;
        }
    }
}

enum precedence {
    PRECEDENCE_OR,
    PRECEDENCE_AND,
    PRECEDENCE_COMPARISON, /* `not` binds just before these */
    PRECEDENCE_SUM,
    PRECEDENCE_JOIN,
    PRECEDENCE_PRODUCT,
    PRECEDENCE_POWER,
    PRECEDENCE_OPERAND,
};

static bool accept_operator(struct parser *parser, enum precedence precedence,
                            enum operation *operation) {
    static const struct {
        const char *word;
        enum precedence precedence;
    } operators[] = {
        [OPERATION_ADD] = {"+", PRECEDENCE_SUM},
        [OPERATION_SUBTRACT] = {"-", PRECEDENCE_SUM},
        [OPERATION_MULTIPLY] = {"*", PRECEDENCE_PRODUCT},
        [OPERATION_DIVIDE] = {"/", PRECEDENCE_PRODUCT},
        [OPERATION_FLOOR_DIVIDE] = {"//", PRECEDENCE_PRODUCT},
        [OPERATION_MODULO] = {"%", PRECEDENCE_PRODUCT},
        [OPERATION_POWER] = {"**", PRECEDENCE_POWER},
        [OPERATION_JOIN] = {"~", PRECEDENCE_JOIN},
        [OPERATION_EQUAL] = {"==", PRECEDENCE_COMPARISON},
        [OPERATION_NOT_EQUAL] = {"!=", PRECEDENCE_COMPARISON},
        [OPERATION_LESS] = {"<", PRECEDENCE_COMPARISON},
        [OPERATION_LESS_EQUAL] = {"<=", PRECEDENCE_COMPARISON},
        [OPERATION_GREATER] = {">", PRECEDENCE_COMPARISON},
        [OPERATION_GREATER_EQUAL] = {">=", PRECEDENCE_COMPARISON},
        [OPERATION_IN] = {"in", PRECEDENCE_COMPARISON},
        [OPERATION_NOT_IN] = {"not", PRECEDENCE_COMPARISON},
        [OPERATION_AND] = {"and", PRECEDENCE_AND},
        [OPERATION_OR] = {"or", PRECEDENCE_OR},
    };
    for (size_t i = 0; i < sizeof operators / sizeof *operators; i++) {
        if (operators[i].precedence == precedence && parser_accept(parser, operators[i].word)) {
            *operation = (enum operation)i;
            if (*operation == OPERATION_NOT_IN) {
                parser_expect(parser, "in");
            }
            return true;
        }
    }
    return false;
}

/* Operands of one precedence form a chain, so that a long sum is not a deep tree. */
static struct node *operations(struct parser *parser, enum precedence precedence) {
    if (precedence == PRECEDENCE_OPERAND) {
        return filtered(parser);
    }
    run_enter(parser->run);
    bool is_comparison = precedence == PRECEDENCE_COMPARISON;
    struct node *node, *operands = NULL, **end = &operands;
    if (is_comparison && parser_accept(parser, "not")) {
        node = parser_node(parser, NODE_NOT, operations(parser, precedence));
    } else {
        node = operations(parser, precedence + 1);
    }
    for (enum operation operation; accept_operator(parser, precedence, &operation);) {
        struct node *operand = parser_node(parser, NODE_OPERAND, NULL);
        operand->operation = operation;
        operand->subject = operations(parser, precedence + 1);
        end = parser_link(end, operand);
    }
    if (operands) {
        node = parser_node(parser, is_comparison ? NODE_COMPARISONS : NODE_OPERATIONS, node);
        node->arguments = operands;
    }
    run_leave(parser->run);
    return node;
}

struct node *parser_disjunction(struct parser *parser) {
    return operations(parser, PRECEDENCE_OR);
}

struct node *parser_expression(struct parser *parser) {
    run_enter(parser->run);
    struct node *node = parser_disjunction(parser);
    while (parser_accept(parser, "if")) {
        node = parser_node(parser, NODE_CHOICE, node);
        node->condition = parser_disjunction(parser);
        node->otherwise = parser_accept(parser, "else") ? parser_expression(parser) : NULL;
    }
    run_leave(parser->run);
    return node;
}

struct node *parser_tuple(struct parser *parser, struct node *(*element)(struct parser *)) {
    struct node *first = element(parser), **end = &first->next;
    if (!parser_sees(parser, ",")) {
        return first;
    }
    struct node *tuple = parser_node(parser, NODE_TUPLE, NULL);
    tuple->arguments = first;
    while (parser_accept(parser, ",") && !parser_sees(parser, ")") && !parser_sees(parser, "}}") &&
           !parser_sees(parser, "%}")) {
        end = parser_link(end, element(parser));
    }
    return tuple;
}
