#include "server/chat/jinja/strings.h"

#include <ctype.h>
#include <stdlib.h>

#include "server/chat/jinja/letters.h"
#include "server/chat/jinja/print.h"

/* Moves *offset over one character, away from the side `from`. */
static int32_t step(struct run *run, struct text text, size_t *offset, enum side from) {
    run_spend(run, 1);
    return from == SIDE_LEFT ? text_next(text, offset) : text_previous(text, offset);
}

static struct text between(struct text text, size_t a, size_t b) {
    return a < b ? text_slice(text, a, b) : text_slice(text, b, a);
}

static struct text strip_side(struct run *run, struct text text, const struct text *characters,
                              enum side from) {
    size_t offset = from == SIDE_LEFT ? 0 : text.length, limit = text.length - offset;
    for (size_t next = offset; offset != limit; offset = next) {
        int32_t character = step(run, text, &next, from);
        if (characters
                ? text_find(run, *characters, 0, between(text, offset, next)) == TEXT_NOT_FOUND
                : !letter_is_space(character)) {
            break;
        }
    }
    return between(text, offset, limit);
}

struct text string_strip(struct run *run, struct text text, const struct text *characters,
                         enum side sides) {
    if (sides & SIDE_LEFT) {
        text = strip_side(run, text, characters, SIDE_LEFT);
    }
    return sides & SIDE_RIGHT ? strip_side(run, text, characters, SIDE_RIGHT) : text;
}

static struct list split_words(struct run *run, struct text text, int64_t limit, enum side from) {
    struct list words = {0};
    while ((text = strip_side(run, text, NULL, from)).length) {
        size_t start = from == SIDE_LEFT ? 0 : text.length, far = text.length - start;
        size_t end = (int64_t)words.count == limit ? far : start, next = end;
        while (end != far && !letter_is_space(step(run, text, &next, from))) {
            end = next;
        }
        list_push(run, &words, value_string(between(text, start, end)));
        text = between(text, end, far);
    }
    return words;
}

static struct list split_at(struct run *run, struct text text, struct text separator, int64_t limit,
                            enum side from) {
    if (!separator.length) {
        run_fail(run, "the separator is empty");
    }
    struct list parts = {0};
    while ((int64_t)parts.count != limit) {
        size_t at = from == SIDE_LEFT ? text_find(run, text, 0, separator)
                                      : text_find_last(run, text, separator);
        if (at == TEXT_NOT_FOUND) {
            break;
        }
        struct text before = text_slice(text, 0, at),
                    after = text_from(text, at + separator.length);
        list_push(run, &parts, value_string(from == SIDE_LEFT ? before : after));
        text = from == SIDE_LEFT ? after : before;
    }
    list_push(run, &parts, value_string(text));
    return parts;
}

struct list string_split(struct run *run, struct text text, const struct text *separator,
                         int64_t limit, enum side from) {
    struct list parts = separator ? split_at(run, text, *separator, limit, from)
                                  : split_words(run, text, limit, from);
    return from == SIDE_LEFT ? parts : list_reversed(run, parts);
}

struct list string_lines(struct run *run, struct text text, bool keeps_ends) {
    struct list lines = {0};
    size_t start = 0;
    for (size_t end = 0, next = 0; end < text.length; end = next) {
        int32_t character = step(run, text, &next, SIDE_LEFT);
        if (letter_is_line_break(character)) {
            next += character == '\r' && text_byte(text, next) == '\n';
            list_push(run, &lines, value_string(text_slice(text, start, keeps_ends ? next : end)));
            start = next;
        }
    }
    if (start < text.length) {
        list_push(run, &lines, value_string(text_from(text, start)));
    }
    return lines;
}

struct text string_replace(struct run *run, struct text text, struct text old, struct text new,
                           int64_t limit) {
    struct text result = {0};
    size_t copied = 0, start = 0, at;
    for (int64_t count = 0;
         count != limit && (at = text_find(run, text, start, old)) != TEXT_NOT_FOUND; count++) {
        text_append(run, &result, text_slice(text, copied, at));
        text_append(run, &result, new);
        start = copied = at + old.length;
        if (!old.length && start == text.length) {
            break;
        }
        if (!old.length) {
            step(run, text, &start, SIDE_LEFT);
        }
    }
    text_append(run, &result, text_from(text, copied));
    return result;
}

struct text string_pad(struct run *run, struct text text, int64_t width, struct text fill,
                       enum side sides) {
    int64_t count = (int64_t)text_count_characters(run, text);
    int64_t missing = width > count ? width - count : 0;
    int64_t left = sides == SIDE_BOTH ? missing / 2 : sides == SIDE_LEFT ? missing : 0;
    struct text result = {0};
    text_append_repeated(run, &result, fill, left);
    text_append(run, &result, text);
    text_append_repeated(run, &result, fill, missing - left);
    return result;
}

struct value string_escape(struct run *run, struct value value) {
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (value.is_markup) {
        return value;
    }
    struct text text = print_plain(run, value), result = {0};
    size_t copied = 0;
    run_spend(run, text.length);
    for (size_t i = 0; i < text.length; i++) {
        if (text_byte_in(text, i, special)) {
            const char *entity = entities[strchr(special, text.bytes[i]) - special];
            text_append(run, &result, text_slice(text, copied, i));
            text_append_bytes(run, &result, entity, strlen(entity), text_is_literal_at(text, i));
            copied = i + 1;
        }
    }
    text_append(run, &result, text_from(text, copied));
    return (struct value){.kind = VALUE_STRING, .is_markup = true, .text = result};
}

/* In lower case, without the spaces around it and the underscores between its digits. NULL if it
 * cannot be a number. */
static char *clean_number(struct run *run, struct text text, int (*is_digit)(int)) {
    text = string_strip(run, text, NULL, SIDE_BOTH);
    char *clean = run_allocate(run, text.length + 1, 1), *end = clean;
    for (size_t offset = 0; offset < text.length;) {
        int32_t character = step(run, text, &offset, SIDE_LEFT);
        if (character > 0x7F && letter_is_decimal(character)) {
            run_fail(run, "reading a number in digits other than 0 to 9 is not supported");
        }
        if (character <= ' ' || character > 0x7F) {
            return NULL;
        }
        if (character != '_' || end == clean || !is_digit(end[-1]) ||
            !is_digit((unsigned char)text_byte(text, offset))) {
            *end++ = (char)tolower(character);
        }
    }
    return clean;
}

bool string_to_integer(struct run *run, struct text text, int64_t base, int64_t *integer) {
    const char *digits = clean_number(run, text, isalnum);
    if (!digits || base < 0 || base == 1 || base > 36) {
        return false;
    }
    int sign = *digits == '-' ? -1 : 1;
    digits += *digits == '-' || *digits == '+';
    int prefix = digits[0] == '0' ? digits[1] : 0;
    int prefix_base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 0;
    if (prefix_base && (base == 0 || base == prefix_base)) {
        base = prefix_base;
        digits += 2;
    } else if (base == 0) {
        if (digits[0] == '0' && digits[strspn(digits, "0")]) {
            return false;
        }
        base = 10;
    }
    bool overflows = false;
    *integer = 0;
    for (const char *c = digits; *c; c++) {
        int digit = isdigit(*c) ? *c - '0' : isalpha(*c) ? *c - 'a' + 10 : 36;
        if (digit >= base) {
            return false;
        }
        overflows |= __builtin_mul_overflow(*integer, base, integer) ||
                     __builtin_add_overflow(*integer, sign * digit, integer);
    }
    if (overflows) {
        run_fail(run, "integers beyond 64 bits are not supported");
    }
    return *digits;
}

bool string_to_float(struct run *run, struct text text, double *real) {
    char *clean = clean_number(run, text, isdigit), *end;
    if (!clean || strpbrk(clean, "x(")) { /* C also reads hexadecimal, and nan(1) */
        return false;
    }
    *real = strtod(clean, &end);
    return end != clean && !*end;
}
