/* The methods of strings. */
#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/letters.h"
#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/print.h"
#include "server/chat/jinja/strings.h"

/* NULL for an argument that is none or absent. */
static const struct text *optional_text(struct run *run, const struct value *argument) {
    if (!value_is_given(*argument)) {
        return NULL;
    }
    value_to_text(run, *argument);
    return &argument->text;
}

/* Markup escapes some arguments of these methods and not others, depending on its version. */
static struct text plain_self(struct run *run, const struct call *call) {
    if (call->self.is_markup) {
        run_fail(run, "this method is not supported on the result of 'safe' or 'escape'");
    }
    return call->self.text;
}

static struct value parts_like(struct value model, enum value_kind kind, struct list parts) {
    for (size_t i = 0; i < parts.count; i++) {
        parts.items[i].is_markup = model.is_markup;
    }
    return value_sequence(kind, parts);
}

static struct value method_strip(struct run *run, const struct call *call) {
    return value_string_like(call->self,
                             string_strip(run, call->self.text, optional_text(run, &call->at[0]),
                                          (enum side)call->variant));
}

static struct value method_case(struct run *run, const struct call *call) {
    return value_string_like(
        call->self, letters_convert(run, call->self.text, (enum letter_case)call->variant));
}

static struct value method_split(struct run *run, const struct call *call) {
    int64_t limit = value_to_integer(run, value_or(call->at[1], value_integer(-1)));
    return parts_like(call->self, VALUE_LIST,
                      string_split(run, call->self.text, optional_text(run, &call->at[0]), limit,
                                   (enum side)call->variant));
}

static struct value method_splitlines(struct run *run, const struct call *call) {
    bool keeps_ends = value_to_integer(run, value_or(call->at[0], value_integer(0)));
    return parts_like(call->self, VALUE_LIST, string_lines(run, call->self.text, keeps_ends));
}

static struct value method_partition(struct run *run, const struct call *call) {
    struct text text = call->self.text, separator = value_to_text(run, call->at[0]);
    struct list halves = string_split(run, text, &separator, 1, (enum side)call->variant);
    size_t start = halves.items[0].text.length, end = start + separator.length;
    if (halves.count == 1) {
        start = end = call->variant == SIDE_LEFT ? text.length : 0;
    }
    struct list parts = {0};
    list_push(run, &parts, value_string(text_slice(text, 0, start)));
    list_push(run, &parts, value_string(text_slice(text, start, end)));
    list_push(run, &parts, value_string(text_from(text, end)));
    struct value result = parts_like(call->self, VALUE_TUPLE, parts);
    result.list.items[1].is_markup |= end > start && call->at[0].is_markup;
    return result;
}

static struct value method_replace(struct run *run, const struct call *call) {
    int64_t limit = value_to_integer(run, value_or(call->at[2], value_integer(-1)));
    struct text text = plain_self(run, call);
    return value_string(string_replace(run, text, value_to_text(run, call->at[0]),
                                       value_to_text(run, call->at[1]), limit));
}

static struct value method_join(struct run *run, const struct call *call) {
    struct text separator = plain_self(run, call), joined = {0};
    struct list items = value_items(run, call->at[0]);
    run_spend(run, items.count);
    for (size_t i = 0; i < items.count; i++) {
        text_append(run, &joined, i ? separator : (struct text){0});
        text_append(run, &joined, value_to_text(run, items.items[i]));
    }
    return value_string(joined);
}

/* The part of a string that the `start` and `end` arguments of a search select. */
struct window {
    struct text text;
    int64_t start; /* in characters */
    bool exists;   /* not even an empty string is found in a window that ends before it starts */
};

static struct window search_window(struct run *run, const struct call *call) {
    struct value start = call->at[1], end = call->at[2];
    if (!value_is_given(start) && !value_is_given(end)) {
        return (struct window){.text = call->self.text, .exists = true};
    }
    struct window window = {access_slice(run, call->self, start, end, value_none()).text, 0, false};
    int64_t count = (int64_t)value_length(run, call->self);
    int64_t bounds[] = {value_is_given(start) ? start.integer : 0,
                        value_is_given(end) && end.integer < count ? end.integer : count};
    for (size_t i = 0; i < 2; i++) {
        bounds[i] = bounds[i] >= 0 ? bounds[i] : bounds[i] < -count ? 0 : bounds[i] + count;
    }
    window.start = bounds[0];
    window.exists = bounds[0] <= bounds[1];
    return window;
}

static bool has_affix(struct run *run, struct text text, struct text affix, int side) {
    run_spend_bytes(run, affix.length);
    return affix.length <= text.length &&
           text_has_at(text, side == SIDE_LEFT ? 0 : text.length - affix.length, affix);
}

static struct value method_has_affix(struct run *run, const struct call *call) {
    struct window window = search_window(run, call);
    struct value wanted = call->at[0];
    struct list affixes =
        wanted.kind == VALUE_TUPLE ? wanted.list : (struct list){.items = &wanted, .count = 1};
    for (size_t i = 0; i < affixes.count; i++) {
        if (has_affix(run, window.text, value_to_text(run, affixes.items[i]), call->variant) &&
            window.exists) {
            return value_boolean(true);
        }
    }
    return value_boolean(false);
}

static struct value method_remove_affix(struct run *run, const struct call *call) {
    struct text text = call->self.text, affix = value_to_text(run, call->at[0]);
    if (has_affix(run, text, affix, call->variant)) {
        text = call->variant == SIDE_LEFT ? text_from(text, affix.length)
                                          : text_slice(text, 0, text.length - affix.length);
    }
    return value_string_like(call->self, text);
}

static struct value method_find(struct run *run, const struct call *call) {
    struct window window = search_window(run, call);
    struct text part = value_to_text(run, call->at[0]);
    size_t at = call->variant == SIDE_LEFT ? text_find(run, window.text, 0, part)
                                           : text_find_last(run, window.text, part);
    if (at == TEXT_NOT_FOUND || !window.exists) {
        return value_integer(-1);
    }
    return value_integer(window.start +
                         (int64_t)text_count_characters(run, text_slice(window.text, 0, at)));
}

static struct value method_index(struct run *run, const struct call *call) {
    struct value index = method_find(run, call);
    if (index.integer < 0) {
        run_fail(run, "index() did not find the substring");
    }
    return index;
}

static struct value method_count(struct run *run, const struct call *call) {
    struct window window = search_window(run, call);
    struct text part = value_to_text(run, call->at[0]);
    if (!part.length) {
        return value_integer((int64_t)text_count_characters(run, window.text) + window.exists);
    }
    int64_t count = 0;
    for (size_t at = 0; (at = text_find(run, window.text, at, part)) != TEXT_NOT_FOUND; count++) {
        at += part.length;
    }
    return value_integer(count);
}

static struct value method_pad(struct run *run, const struct call *call) {
    struct text text = call->at[1].kind == VALUE_ABSENT ? call->self.text : plain_self(run, call);
    struct text fill = value_to_text(run, value_or(call->at[1], value_string(text_constant(" "))));
    int64_t width = value_to_integer(run, call->at[0]);
    if (text_count_characters(run, fill) != 1) {
        run_fail(run, "the fill must be one character");
    }
    int64_t count = (int64_t)text_count_characters(run, text);
    if (call->variant == SIDE_BOTH && width > count && width % 2 && count % 2 == 0) {
        text = string_pad(run, text, count + 1, fill, SIDE_LEFT); /* as center() has it */
    }
    return value_string_like(call->self,
                             string_pad(run, text, width, fill, (enum side)call->variant));
}

static struct value method_zfill(struct run *run, const struct call *call) {
    int64_t width = value_to_integer(run, call->at[0]), n_signs = 0;
    struct text text = call->self.text, filled = {0};
    if (text_byte_in(text, 0, "+-") && width > 0) {
        filled = text_slice(text, 0, 1);
        n_signs = 1;
    }
    text_append(run, &filled,
                string_pad(run, text_from(text, (size_t)n_signs), width - n_signs,
                           text_constant("0"), SIDE_LEFT));
    return value_string_like(call->self, filled);
}

enum character_class {
    CLASS_SPACE,
    CLASS_ALPHABETIC,
    CLASS_ALPHANUMERIC,
    CLASS_DECIMAL,
    CLASS_DIGIT,
    CLASS_PRINTABLE, /* an empty string is of this class and the next */
    CLASS_ASCII,
};

static bool is_ascii(int32_t character) {
    return character < 0x80;
}

static struct value method_is_class(struct run *run, const struct call *call) {
    static bool (*const belongs[])(int32_t) = {
        letter_is_space,   letter_is_alphabetic, letter_is_alphanumeric,
        letter_is_decimal, letter_is_decimal,    letter_is_printable,
        is_ascii};
    struct text text = call->self.text;
    for (size_t offset = 0; offset < text.length;) {
        run_spend(run, 1);
        int32_t character = text_next(text, &offset);
        if (belongs[call->variant](character)) {
            continue;
        }
        if (call->variant == CLASS_DIGIT && letter_is_alphanumeric(character) &&
            !letter_is_alphabetic(character)) {
            run_fail(run, "isdigit() is not supported on U+%04X", (unsigned)character);
        }
        return value_boolean(false);
    }
    return value_boolean(text.length || call->variant >= CLASS_PRINTABLE);
}

static struct value method_has_case(struct run *run, const struct call *call) {
    return value_boolean(letters_have_case(run, call->self.text, (enum letter_case)call->variant));
}

static struct value method_format(struct run *run, const struct call *call) {
    return value_string(print_braces(run, plain_self(run, call), call->arguments.positional,
                                     call->arguments.named));
}

const struct builtin builtin_string_methods[] = {
    {"strip", method_strip, "_chars?", SIDE_BOTH},
    {"lstrip", method_strip, "_chars?", SIDE_LEFT},
    {"rstrip", method_strip, "_chars?", SIDE_RIGHT},
    {"split", method_split, "sep? maxsplit?", SIDE_LEFT},
    {"rsplit", method_split, "sep? maxsplit?", SIDE_RIGHT},
    {"splitlines", method_splitlines, "keepends?", 0},
    {"partition", method_partition, "_sep", SIDE_LEFT},
    {"rpartition", method_partition, "_sep", SIDE_RIGHT},
    {"startswith", method_has_affix, "_prefix _start? _end?", SIDE_LEFT},
    {"endswith", method_has_affix, "_suffix _start? _end?", SIDE_RIGHT},
    {"removeprefix", method_remove_affix, "_prefix", SIDE_LEFT},
    {"removesuffix", method_remove_affix, "_suffix", SIDE_RIGHT},
    {"find", method_find, "_sub _start? _end?", SIDE_LEFT},
    {"rfind", method_find, "_sub _start? _end?", SIDE_RIGHT},
    {"index", method_index, "_sub _start? _end?", SIDE_LEFT},
    {"rindex", method_index, "_sub _start? _end?", SIDE_RIGHT},
    {"count", method_count, "_sub _start? _end?", 0},
    {"replace", method_replace, "_old _new _count?", 0},
    {"join", method_join, "_iterable", 0},
    {"format", method_format, "**", 0},
    {"lower", method_case, "", CASE_LOWER},
    {"upper", method_case, "", CASE_UPPER},
    {"title", method_case, "", CASE_TITLE},
    {"capitalize", method_case, "", CASE_CAPITALIZED},
    {"ljust", method_pad, "_width _fillchar?", SIDE_RIGHT},
    {"rjust", method_pad, "_width _fillchar?", SIDE_LEFT},
    {"center", method_pad, "_width _fillchar?", SIDE_BOTH},
    {"zfill", method_zfill, "_width", 0},
    {"isspace", method_is_class, "", CLASS_SPACE},
    {"isalpha", method_is_class, "", CLASS_ALPHABETIC},
    {"isalnum", method_is_class, "", CLASS_ALPHANUMERIC},
    {"isdecimal", method_is_class, "", CLASS_DECIMAL},
    {"isdigit", method_is_class, "", CLASS_DIGIT},
    {"isprintable", method_is_class, "", CLASS_PRINTABLE},
    {"isascii", method_is_class, "", CLASS_ASCII},
    {"islower", method_has_case, "", CASE_LOWER},
    {"isupper", method_has_case, "", CASE_UPPER},
    {0},
};
