/* The % operator and str.format(). */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/print.h"
#include "server/chat/jinja/strings.h"

enum {
    MAX_PRECISION = 100,
};

/* How one field is to look, in the terms of str.format(). A zero means that it was not said. */
struct field {
    struct text fill;
    char align, sign, type;
    int64_t width, precision; /* the precision is -1 if it was not said */
};

struct reader {
    struct run *run;
    struct text format;
    size_t at;
};

__attribute__((noreturn)) static void refuse(const struct reader *reader) {
    run_fail(reader->run, "the format '%.*s' is malformed or not supported",
             TEXT_QUOTE(reader->format));
}

/* Takes one of the bytes of `set` and returns it, or returns 0. */
static char take(struct reader *reader, const char *set) {
    return (char)(text_byte_in(reader->format, reader->at, set) ? reader->format.bytes[reader->at++]
                                                                : '\0');
}

/* Takes all up to one of the bytes of `set`, or to the end. */
static struct text take_until(struct reader *reader, const char *set) {
    size_t start = reader->at;
    while (reader->at < reader->format.length && !text_byte_in(reader->format, reader->at, set)) {
        reader->at++;
    }
    run_spend(reader->run, 1 + reader->at - start);
    return text_slice(reader->format, start, reader->at);
}

/* Copies plain text, then takes and returns the byte of `set` that ends it, or 0 at the end. */
static char copy_through(struct reader *reader, struct text *out, const char *set) {
    text_append(reader->run, out, take_until(reader, set));
    return take(reader, set);
}

static int64_t take_number(struct reader *reader) {
    int64_t number = 0;
    for (char digit; (digit = take(reader, "0123456789"));) {
        number = number * 10 + (digit - '0');
        if (number > INT32_MAX) {
            refuse(reader);
        }
    }
    return number;
}

/* Without its sign. */
static struct text spell_number(const struct reader *reader, struct value value,
                                const struct field *field) {
    char digits[320 + MAX_PRECISION];
    if (strchr("dxXo", field->type) && field->precision < 0) {
        uint64_t bits = (uint64_t)value_to_integer(reader->run, value);
        snprintf(digits, sizeof digits,
                 field->type == 'd'   ? "%" PRIu64
                 : field->type == 'x' ? "%" PRIx64
                 : field->type == 'X' ? "%" PRIX64
                                      : "%" PRIo64,
                 value.integer < 0 ? -bits : bits);
    } else if (strchr("feg", field->type) && field->precision <= MAX_PRECISION) {
        snprintf(digits, sizeof digits,
                 field->type == 'f'   ? "%.*f"
                 : field->type == 'e' ? "%.*e"
                                      : "%.*g",
                 (int)field->precision, fabs(value_to_float(reader->run, value)));
    } else {
        refuse(reader);
    }
    struct text text = {0};
    text_append_string(reader->run, &text, digits);
    return text;
}

static void append_field(const struct reader *reader, struct text *out, struct value value,
                         struct field field) {
    struct run *run = reader->run;
    struct text sign = {0}, body;
    if (field.type == 's') {
        struct value end = field.precision < 0 ? value_none() : value_integer(field.precision);
        body = access_slice(run, value_string(value_to_text(run, value)), value_none(), end,
                            value_none())
                   .text;
    } else {
        body = spell_number(reader, value, &field);
        double real = value_to_float(run, value);
        if (signbit(real) && !isnan(real)) {
            sign = text_constant("-");
        } else if (field.sign == '+' || field.sign == ' ') {
            text_append_character(run, &sign, field.sign, false);
        }
    }
    if (field.align == '=') {
        body = string_pad(run, body, field.width - sign.length, field.fill, SIDE_LEFT);
    }
    text_append(run, &sign, body);
    enum side sides = field.align == '<' ? SIDE_RIGHT : field.align == '^' ? SIDE_BOTH : SIDE_LEFT;
    text_append(run, out, string_pad(run, sign, field.width, field.fill, sides));
}

/* What follows a % and its key, if it has one. */
static void append_conversion(struct reader *reader, struct text *out, struct value value) {
    struct run *run = reader->run;
    struct field field = {.fill = text_constant(" "), .align = '>'};
    bool has_zeros = false;
    for (char flag; (flag = take(reader, "-+ 0"));) {
        if (flag == '-') {
            field.align = '<';
        } else if (flag == '0') {
            has_zeros = true;
        } else if (field.sign != '+') {
            field.sign = flag;
        }
    }
    field.width = take_number(reader);
    field.precision = take(reader, ".") ? take_number(reader) : -1;
    field.type = take(reader, "srdixXofeg");
    if (!field.type) {
        refuse(reader);
    }
    if (field.type == 's' || field.type == 'r') {
        value = value_string(field.type == 's' ? print_plain(run, value) : print_repr(run, value));
        field.type = 's';
    } else if (has_zeros && field.align == '>') {
        field.fill = text_constant("0");
        field.align = '=';
    }
    if (field.type == 'd' || field.type == 'i') {
        field.type = 'd';
        value =
            value.kind == VALUE_FLOAT ? value_integer(operator_truncate(run, value.real)) : value;
    }
    append_field(reader, out, value, field);
}

static struct value take_keyed_value(struct reader *reader, struct value values) {
    struct text key = take_until(reader, "()");
    if (!take(reader, ")")) {
        refuse(reader);
    }
    const struct value *found =
        values.kind == VALUE_DICT ? dict_find(reader->run, values.dict, value_string(key)) : NULL;
    if (!found) {
        run_fail(reader->run, "the format has no value for '%.*s'", TEXT_QUOTE(key));
    }
    return *found;
}

struct text print_percent(struct run *run, struct value format, struct value values) {
    if (format.is_markup) {
        run_fail(run, "a format from 'safe' or 'escape' is not supported");
    }
    struct reader reader = {.run = run, .format = format.text};
    struct list list =
        values.kind == VALUE_TUPLE ? values.list : (struct list){.items = &values, .count = 1};
    struct text out = {0};
    size_t n_used = 0;
    while (copy_through(&reader, &out, "%")) {
        if (take(&reader, "%")) {
            text_append(run, &out, text_slice(reader.format, reader.at - 1, reader.at));
        } else if (take(&reader, "(")) {
            append_conversion(&reader, &out, take_keyed_value(&reader, values));
            n_used = list.count;
        } else if (n_used < list.count) {
            append_conversion(&reader, &out, list.items[n_used++]);
        } else {
            run_fail(run, "the format has too few values");
        }
    }
    /* Python lets anything that has items go unused, but for a tuple or a string. */
    if (n_used < list.count && values.kind != VALUE_DICT && values.kind != VALUE_LIST &&
        values.kind != VALUE_RANGE && values.kind != VALUE_UNDEFINED) {
        run_fail(run, "the format has too many values");
    }
    return out;
}

/* What follows the colon of a field. */
static void append_specified(struct reader *reader, struct text *out, struct value value) {
    struct field field = {0};
    bool is_string = value.kind == VALUE_STRING;
    size_t second = reader->at;
    text_next(reader->format, &second);
    if (text_byte_in(reader->format, second, "<>^=") &&
        !text_byte_in(reader->format, reader->at, "{")) {
        field.fill = text_slice(reader->format, reader->at, second);
        reader->at = second;
    }
    field.align = take(reader, "<>^=");
    field.sign = take(reader, "+- ");
    if (!field.fill.length) {
        bool has_zeros = take(reader, "0");
        field.fill = text_constant(has_zeros ? "0" : " ");
        field.align = (char)(!field.align && has_zeros && !is_string ? '=' : field.align);
    }
    field.width = take_number(reader);
    field.precision = -1;
    if (take(reader, ".")) {
        if (!text_byte_in(reader->format, reader->at, "0123456789")) {
            refuse(reader);
        }
        field.precision = take_number(reader);
    }
    field.type = take(reader, "sdxXofeg");
    if (!field.type && (is_string || value_is_whole(value))) {
        field.type = is_string ? 's' : 'd';
    }
    if (!field.type || (is_string && (field.sign || field.align == '=')) || value.is_markup) {
        refuse(reader);
    }
    field.align = (char)(!field.align && is_string ? '<' : field.align);
    append_field(reader, out, value, field);
}

struct fields {
    struct list positional;
    const struct dict *named;
    size_t n_automatic;
    bool has_numbered;
};

static struct value take_field_value(struct reader *reader, struct fields *fields) {
    const struct value *found = NULL;
    size_t start = reader->at, index = (size_t)take_number(reader);
    bool is_numbered = reader->at > start;
    struct text name = take_until(reader, "!:}{.[");
    if (name.length) {
        found = is_numbered ? NULL : dict_find(reader->run, fields->named, value_string(name));
    } else {
        fields->has_numbered |= is_numbered;
        index = is_numbered ? index : fields->n_automatic++;
        found = index < fields->positional.count ? &fields->positional.items[index] : NULL;
    }
    if (!found || (fields->has_numbered && fields->n_automatic)) {
        refuse(reader);
    }
    return *found;
}

static void append_braced(struct reader *reader, struct text *out, struct fields *fields) {
    struct run *run = reader->run;
    struct value value = take_field_value(reader, fields);
    if (take(reader, "!")) {
        char conversion = take(reader, "rs");
        if (!conversion) {
            refuse(reader);
        }
        value = value_string(conversion == 'r' ? print_repr(run, value) : print_plain(run, value));
    }
    if (take(reader, ":") && reader->at < reader->format.length &&
        !text_byte_in(reader->format, reader->at, "}")) {
        append_specified(reader, out, value);
    } else {
        text_append(run, out, print_plain(run, value));
    }
    if (!take(reader, "}")) {
        refuse(reader);
    }
}

struct text print_braces(struct run *run, struct text format, struct list positional,
                         const struct dict *named) {
    struct reader reader = {.run = run, .format = format};
    struct fields fields = {.positional = positional, .named = named};
    struct text out = {0};
    for (char brace; (brace = copy_through(&reader, &out, "{}"));) {
        if (take(&reader, brace == '{' ? "{" : "}")) {
            text_append(run, &out, text_slice(format, reader.at - 1, reader.at));
        } else if (brace == '{') {
            append_braced(&reader, &out, &fields);
        } else {
            refuse(&reader);
        }
    }
    return out;
}
