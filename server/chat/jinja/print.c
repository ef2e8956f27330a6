#include "server/chat/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/chat/jinja/letters.h"
#include "server/chat/jinja/operators.h"

enum {
    NUMBER_BYTES = 40,
    ESCAPE_BYTES = 16,
};

/* The fewest digits that read back as `real`, which is finite and not negative, as "d.ddde+xx". */
static void shortest_digits(double real, char digits[NUMBER_BYTES]) {
    for (int precision = 0; precision <= 16; precision++) {
        snprintf(digits, NUMBER_BYTES, "%.*e", precision, real);
        double nearest = strtod(digits, NULL);
        if (nearest == real) {
            return;
        }
        /* Doubles lie further apart above a power of two, so the next decimal up may still do. */
        char *last = &digits[strcspn(digits, "e") - 1];
        if (nearest < real && *last != '9') {
            ++*last;
            if (strtod(digits, NULL) == real) {
                return;
            }
        }
    }
}

static void append_float(struct run *run, struct text *out, double real) {
    text_append_string(run, out, signbit(real) && !isnan(real) ? "-" : "");
    if (!isfinite(real)) {
        text_append_string(run, out, isnan(real) ? "nan" : "inf");
        return;
    }
    char digits[NUMBER_BYTES];
    shortest_digits(fabs(real), digits);
    run_spend(run, 100);
    size_t count = strcspn(digits, "e");
    long point = strtol(digits + count + 1, NULL, 10) + 1; /* digits before the decimal point */
    if (point < -3 || point > 16) {
        text_append_string(run, out, digits);
        return;
    }
    if (count > 1) {
        memmove(digits + 1, digits + 2, --count);
    }
    for (long i = point > 0 ? 0 : point - 1; i <= point || i < (long)count; i++) {
        text_append_string(run, out, i == point ? "." : "");
        text_append_bytes(run, out, i >= 0 && i < (long)count ? digits + i : "0", 1, false);
    }
}

static void append_integer(struct run *run, struct text *out, int64_t integer) {
    char digits[NUMBER_BYTES];
    snprintf(digits, sizeof digits, "%" PRId64, integer);
    text_append_string(run, out, digits);
}

enum quoting {
    QUOTING_PYTHON,
    QUOTING_JSON,
    QUOTING_JSON_ASCII,
};

/* Returns false for a character that stands for itself. */
static bool spell_escape(int32_t character, char quote, enum quoting quoting,
                         char escape[ESCAPE_BYTES]) {
    static const char named[' '] = {
        ['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r'};
    unsigned code = (unsigned)character;
    bool is_python = quoting == QUOTING_PYTHON;
    if (character == quote || character == '\\') {
        snprintf(escape, ESCAPE_BYTES, "\\%c", character);
    } else if (code < ' ' && named[code] && !(is_python && (code == '\b' || code == '\f'))) {
        snprintf(escape, ESCAPE_BYTES, "\\%c", named[code]);
    } else if (is_python ? letter_is_printable(character)
                         : code >= ' ' && quoting == QUOTING_JSON) {
        return false;
    } else if (is_python && (code <= 0xFF || code > 0xFFFF)) {
        snprintf(escape, ESCAPE_BYTES, code <= 0xFF ? "\\x%02x" : "\\U%08x", code);
    } else if (code <= 0xFFFF) {
        snprintf(escape, ESCAPE_BYTES, "\\u%04x", code);
    } else {
        snprintf(escape, ESCAPE_BYTES, "\\u%04x\\u%04x", (0xD7C0 + (code >> 10)) & 0xFFFF,
                 0xDC00 + (code & 0x3FF));
    }
    return true;
}

static void append_quoted(struct run *run, struct text *out, struct text text,
                          enum quoting quoting) {
    char quote = '"', escape[ESCAPE_BYTES];
    if (quoting == QUOTING_PYTHON &&
        (text_find(run, text, 0, text_constant("'")) == TEXT_NOT_FOUND ||
         text_find(run, text, 0, text_constant("\"")) != TEXT_NOT_FOUND)) {
        quote = '\'';
    }
    text_append_bytes(run, out, &quote, 1, false);
    run_spend(run, text.length);
    size_t copied = 0;
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        char byte = text.bytes[start];
        if (byte >= ' ' && byte <= '~' && byte != quote && byte != '\\') {
            end++;
        } else if (spell_escape(text_next(text, &end), quote, quoting, escape)) {
            text_append(run, out, text_slice(text, copied, start));
            text_append_bytes(run, out, escape, strlen(escape), text_is_literal_at(text, start));
            copied = end;
        }
    }
    text_append(run, out, text_from(text, copied));
    text_append_bytes(run, out, &quote, 1, false);
}

static void append_repr(struct run *run, struct text *out, struct value value);

/* With `keys`, the items are a dict's values. */
static void append_items(struct run *run, struct text *out, const char *open, struct list items,
                         const struct value *keys, const char *close) {
    run_enter(run);
    text_append_string(run, out, open);
    for (size_t i = 0; i < items.count; i++) {
        text_append_string(run, out, i ? ", " : "");
        if (keys) {
            append_repr(run, out, keys[i]);
            text_append_string(run, out, ": ");
        }
        append_repr(run, out, items.items[i]);
    }
    text_append_string(run, out, close);
    run_leave(run);
}

static void append_range(struct run *run, struct text *out, struct range range) {
    struct value bounds[] = {value_integer(range.start), value_integer(range.stop),
                             value_integer(range.step)};
    struct list shown = {.items = bounds, .count = range.step == 1 ? 2 : 3};
    append_items(run, out, "range(", shown, NULL, ")");
}

static void append_repr(struct run *run, struct text *out, struct value value) {
    switch (value.kind) {
    case VALUE_UNDEFINED:
        text_append_string(run, out, "Undefined");
        break;
    case VALUE_NONE:
        text_append_string(run, out, "None");
        break;
    case VALUE_BOOLEAN:
        text_append_string(run, out, value.integer ? "True" : "False");
        break;
    case VALUE_INTEGER:
        append_integer(run, out, value.integer);
        break;
    case VALUE_FLOAT:
        append_float(run, out, value.real);
        break;
    case VALUE_STRING:
        text_append_string(run, out, value.is_markup ? "Markup(" : "");
        append_quoted(run, out, value.text, QUOTING_PYTHON);
        text_append_string(run, out, value.is_markup ? ")" : "");
        break;
    case VALUE_LIST:
        append_items(run, out, "[", value.list, NULL, "]");
        break;
    case VALUE_TUPLE:
        append_items(run, out, "(", value.list, NULL, value.list.count == 1 ? ",)" : ")");
        break;
    case VALUE_RANGE:
        append_range(run, out, value.range);
        break;
    case VALUE_DICT:
        append_items(run, out, "{", value.dict->values, value.dict->keys.items, "}");
        break;
    case VALUE_NAMESPACE:
        append_items(run, out, "<Namespace {", value.dict->values, value.dict->keys.items, "}>");
        break;
    case VALUE_KEYS:
    case VALUE_VALUES:
    case VALUE_ITEMS:
        text_append_string(run, out, value_type_name(value));
        append_items(run, out, "([", value.list, NULL, "])");
        break;
    default:
        run_fail(run, "printing a %s is not supported", value_type_name(value));
    }
}

struct text print_repr(struct run *run, struct value value) {
    struct text out = {0};
    append_repr(run, &out, value);
    return out;
}

struct text print_plain(struct run *run, struct value value) {
    if (value.kind == VALUE_UNDEFINED) {
        return (struct text){0};
    }
    return value.kind == VALUE_STRING ? value.text : print_repr(run, value);
}

struct json_writer {
    struct run *run;
    const struct json_style *style;
    struct text out;
    int level;
};

static void write_json(struct json_writer *writer, struct value value);

static void write_line_break(struct json_writer *writer) {
    if (writer->style->is_indented) {
        text_append_string(writer->run, &writer->out, "\n");
        for (int i = 0; i < writer->level; i++) {
            text_append(writer->run, &writer->out, writer->style->indent);
        }
    }
}

static void write_key(struct json_writer *writer, struct value key) {
    if (key.kind != VALUE_STRING && key.kind != VALUE_NONE && !value_is_number(key)) {
        value_reject(writer->run, key, "a key that JSON can hold");
    }
    const char *quote = key.kind == VALUE_STRING ? "" : "\"";
    text_append_string(writer->run, &writer->out, quote);
    write_json(writer, key);
    text_append_string(writer->run, &writer->out, quote);
    text_append(writer->run, &writer->out, writer->style->key_separator);
}

static void write_container(struct json_writer *writer, struct value value) {
    struct run *run = writer->run;
    bool is_dict = value.kind == VALUE_DICT;
    struct list items = value_items(run, value);
    if (is_dict && writer->style->sorts_keys) {
        items = operator_sort(run, items, items, false);
    }
    run_enter(run);
    text_append_string(run, &writer->out, is_dict ? "{" : "[");
    writer->level++;
    for (size_t i = 0; i < items.count; i++) {
        if (i) {
            text_append(run, &writer->out, writer->style->item_separator);
        }
        write_line_break(writer);
        const struct value *item = &items.items[i];
        if (is_dict) {
            write_key(writer, *item);
            item = writer->style->sorts_keys ? dict_find(run, value.dict, *item)
                                             : &value.dict->values.items[i];
        }
        if (!item) {
            run_fail(run, "sorting a key that is NaN is not supported");
        }
        write_json(writer, *item);
    }
    writer->level--;
    if (items.count) {
        write_line_break(writer);
    }
    text_append_string(run, &writer->out, is_dict ? "}" : "]");
    run_leave(run);
}

static void write_json(struct json_writer *writer, struct value value) {
    struct run *run = writer->run;
    if (value.kind == VALUE_STRING) {
        append_quoted(run, &writer->out, value.text,
                      writer->style->is_ascii ? QUOTING_JSON_ASCII : QUOTING_JSON);
    } else if (value.kind == VALUE_DICT || value_is_array(value)) {
        write_container(writer, value);
    } else if (value.kind == VALUE_NONE) {
        text_append_string(run, &writer->out, "null");
    } else if (value.kind == VALUE_BOOLEAN) {
        text_append_string(run, &writer->out, value.integer ? "true" : "false");
    } else if (value.kind == VALUE_FLOAT && !isfinite(value.real)) {
        const char *infinity = value.real < 0 ? "-Infinity" : "Infinity";
        text_append_string(run, &writer->out, isnan(value.real) ? "NaN" : infinity);
    } else if (value_is_number(value)) {
        append_repr(run, &writer->out, value);
    } else {
        value_reject(run, value, "something that JSON can hold");
    }
}

struct text print_json(struct run *run, struct value value, const struct json_style *style) {
    struct json_writer writer = {.run = run, .style = style};
    write_json(&writer, value);
    return writer.out;
}
