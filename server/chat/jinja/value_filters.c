/* The filters that take one string, number or other value as a whole. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/letters.h"
#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/print.h"
#include "server/chat/jinja/strings.h"

static struct value filter_default(struct run *run, const struct call *call) {
    (void)run;
    bool is_missing = call->self.kind == VALUE_UNDEFINED ||
                      (value_is_true(call->at[1]) && !value_is_true(call->self));
    return is_missing ? value_or(call->at[0], value_string((struct text){0})) : call->self;
}

static struct value filter_string(struct run *run, const struct call *call) {
    struct value string = value_string_like(call->self, print_plain(run, call->self));
    string.is_markup |= call->variant;
    return string;
}

static struct value filter_escape(struct run *run, const struct call *call) {
    struct value value = call->self;
    value.is_markup &= !call->variant;
    return string_escape(run, value);
}

static struct value filter_case(struct run *run, const struct call *call) {
    return value_string_like(call->self, letters_convert(run, print_plain(run, call->self),
                                                         (enum letter_case)call->variant));
}

static struct value filter_trim(struct run *run, const struct call *call) {
    struct value characters = value_or(call->at[0], value_none());
    return builtin_call_on_string(run, "strip", call->self, (struct list){&characters, 1, NULL});
}

static struct value filter_center(struct run *run, const struct call *call) {
    struct value width = value_or(call->at[0], value_integer(80));
    return builtin_call_on_string(run, "center", call->self, (struct list){&width, 1, NULL});
}

/* Not str.title(): words begin only after white space, a hyphen or an opening bracket. */
static struct value filter_title(struct run *run, const struct call *call) {
    struct text text = print_plain(run, call->self), title = {0};
    for (size_t start = 0, second = 0, end = 0; start < text.length;) {
        size_t at = end;
        bool is_break = letter_is_space(text_next(text, &end)) || text_byte_in(text, at, "-({[<");
        second = at == start ? end : second;
        run_spend(run, 1);
        if (is_break || end == text.length) {
            text_append(run, &title,
                        letters_convert(run, text_slice(text, start, second), CASE_UPPER));
            text_append(run, &title,
                        letters_convert(run, text_slice(text, second, end), CASE_LOWER));
            start = end;
        }
    }
    return value_string(title);
}

static struct value filter_replace(struct run *run, const struct call *call) {
    int64_t limit = value_is_given(call->at[2]) ? value_to_integer(run, call->at[2]) : -1;
    return value_string(string_replace(run, print_plain(run, call->self),
                                       print_plain(run, call->at[0]), print_plain(run, call->at[1]),
                                       limit));
}

/* A string as it is, or a number of spaces. */
static struct text indentation(struct run *run, struct value width) {
    if (width.kind == VALUE_STRING) {
        return width.text;
    }
    struct text spaces = {0};
    text_append_repeated(run, &spaces, text_constant(" "), value_to_integer(run, width));
    return spaces;
}

static struct value filter_indent(struct run *run, const struct call *call) {
    struct text text = value_to_text(run, call->self), indented = {0};
    struct text indent = indentation(run, value_or(call->at[0], value_integer(4)));
    if (call->at[0].is_markup) {
        run_fail(run, "indenting with the result of 'safe' or 'escape' is not supported");
    }
    text_append_string(run, &text, "\n");
    struct list lines = string_lines(run, text, false);
    for (size_t i = 0; i < lines.count; i++) {
        struct text line = lines.items[i].text;
        text_append_string(run, &indented, i ? "\n" : "");
        if (i ? line.length || value_is_true(call->at[2]) : value_is_true(call->at[1])) {
            text_append(run, &indented, indent);
        }
        text_append(run, &indented, line);
    }
    return value_string_like(call->self, indented);
}

static struct value filter_truncate(struct run *run, const struct call *call) {
    int64_t length = value_to_integer(run, value_or(call->at[0], value_integer(255)));
    int64_t leeway = value_is_given(call->at[3]) ? value_to_integer(run, call->at[3]) : 5;
    struct value end = value_or(call->at[2], value_string(text_constant("...")));
    int64_t end_length = (int64_t)value_length(run, end);
    if (length < end_length || leeway < 0) {
        run_fail(run, "'truncate' needs room for its ending, and a leeway that is not negative");
    }
    if ((int64_t)value_length(run, call->self) - length <= leeway) {
        return call->self;
    }
    struct value kept = access_slice(run, call->self, value_none(),
                                     value_integer(length - end_length), value_none());
    if (!value_is_true(call->at[1])) {
        size_t space = text_find_last(run, value_to_text(run, kept), text_constant(" "));
        kept.text = space == TEXT_NOT_FOUND ? kept.text : text_slice(kept.text, 0, space);
    }
    return operator_apply(run, OPERATION_ADD, kept, end);
}

static struct value filter_wordcount(struct run *run, const struct call *call) {
    struct text text = print_plain(run, call->self);
    int64_t count = 0;
    bool was_in_word = false;
    run_spend(run, text.length);
    for (size_t offset = 0; offset < text.length;) {
        int32_t character = text_next(text, &offset);
        bool is_in_word = character == '_' || letter_is_alphanumeric(character);
        count += is_in_word && !was_in_word;
        was_in_word = is_in_word;
    }
    return value_integer(count);
}

static struct value filter_format(struct run *run, const struct call *call) {
    struct arguments arguments = call->arguments;
    if (arguments.named && arguments.positional.count) {
        run_fail(run, "'format' takes positional or named arguments, not both");
    }
    return value_string(
        print_percent(run, value_string_like(call->self, print_plain(run, call->self)),
                      arguments.named ? value_dict(arguments.named)
                                      : value_sequence(VALUE_TUPLE, arguments.positional)));
}

static struct value filter_tojson(struct run *run, const struct call *call) {
    struct json_style style = {
        .is_ascii = value_is_true(call->at[0]),
        .is_indented = value_is_given(call->at[1]) && call->self.kind != VALUE_STRING,
        .sorts_keys = value_is_true(call->at[3]),
        .key_separator = text_constant(": "),
    };
    style.item_separator = text_constant(style.is_indented ? "," : ", ");
    if (style.is_indented) {
        style.indent = indentation(run, call->at[1]);
    }
    if (value_is_given(call->at[2])) {
        struct list separators = value_items(run, call->at[2]);
        if (separators.count != 2) {
            run_fail(run, "'tojson' takes two separators");
        }
        style.item_separator = value_to_text(run, separators.items[0]);
        style.key_separator = value_to_text(run, separators.items[1]);
    }
    return value_string(print_json(run, call->self, &style));
}

static struct value filter_attr(struct run *run, const struct call *call) {
    struct text name = value_to_text(run, call->at[0]);
    return value_or(access_own_attribute(run, call->self, name), value_undefined(name));
}

/* float(), which says whether it could. */
static bool convert_to_float(struct run *run, struct value value, double *real) {
    if (value_is_number(value) || value.kind == VALUE_UNDEFINED) {
        *real = value_to_float(run, value);
        return true;
    }
    return value.kind == VALUE_STRING && string_to_float(run, value.text, real);
}

static struct value filter_float(struct run *run, const struct call *call) {
    double real;
    return convert_to_float(run, call->self, &real) ? value_float(real)
                                                    : value_or(call->at[0], value_float(0));
}

static struct value filter_int(struct run *run, const struct call *call) {
    struct value value = call->self, base = value_or(call->at[1], value_integer(10));
    int64_t integer;
    double real;
    if (value_is_whole(value)) {
        return value_integer(value.integer);
    }
    if (value.kind == VALUE_STRING && value_is_whole(base) &&
        string_to_integer(run, value.text, base.integer, &integer)) {
        return value_integer(integer);
    }
    if (!convert_to_float(run, value, &real) || isnan(real) ||
        (isinf(real) && value.kind == VALUE_STRING)) {
        return value_or(call->at[0], value_integer(0));
    }
    return value_integer(operator_truncate(run, real));
}

static struct value filter_abs(struct run *run, const struct call *call) {
    return operator_sign(run, signbit(value_to_float(run, call->self)) ? -1 : 1, call->self);
}

static struct value filter_round(struct run *run, const struct call *call) {
    struct value value = call->self, precision = value_or(call->at[0], value_integer(0));
    struct text method =
        value_to_text(run, value_or(call->at[1], value_string(text_constant("common"))));
    int64_t n_decimals = value_to_integer(run, precision);
    if (n_decimals < 0 || n_decimals > 18 || !builtin_is_among(method, "common ceil floor")) {
        run_fail(run, "only 'common', 'ceil' and 'floor' to 0 to 18 decimals are supported");
    }
    if (!text_is(method, "common")) {
        struct value scale = operator_apply(run, OPERATION_POWER, value_integer(10), precision);
        double scaled = value_to_float(run, operator_apply(run, OPERATION_MULTIPLY, value, scale));
        int64_t whole =
            operator_truncate(run, text_is(method, "ceil") ? ceil(scaled) : floor(scaled));
        return operator_apply(run, OPERATION_DIVIDE, value_integer(whole), scale);
    }
    if (value_is_whole(value)) {
        return value_integer(value.integer);
    }
    char digits[340]; /* the largest double has 309 before the point */
    snprintf(digits, sizeof digits, "%.*f", (int)n_decimals, value_to_float(run, value));
    return value_float(strtod(digits, NULL));
}

const struct builtin builtin_value_filters[] = {
    {"default", filter_default, "default_value? boolean?", 0},
    {"d", filter_default, "default_value? boolean?", 0},
    {"string", filter_string, "", false},
    {"safe", filter_string, "", true},
    {"escape", filter_escape, "", false},
    {"e", filter_escape, "", false},
    {"forceescape", filter_escape, "", true},
    {"lower", filter_case, "", CASE_LOWER},
    {"upper", filter_case, "", CASE_UPPER},
    {"capitalize", filter_case, "", CASE_CAPITALIZED},
    {"title", filter_title, "", 0},
    {"trim", filter_trim, "chars?", 0},
    {"center", filter_center, "width?", 0},
    {"replace", filter_replace, "old new count?", 0},
    {"indent", filter_indent, "width? first? blank?", 0},
    {"truncate", filter_truncate, "length? killwords? end? leeway?", 0},
    {"wordcount", filter_wordcount, "", 0},
    {"format", filter_format, "**", 0},
    {"tojson", filter_tojson, "ensure_ascii? indent? separators? sort_keys?", 0},
    {"attr", filter_attr, "name", 0},
    {"float", filter_float, "default?", 0},
    {"int", filter_int, "default? base?", 0},
    {"abs", filter_abs, "", 0},
    {"round", filter_round, "precision? method?", 0},
    {0},
};
