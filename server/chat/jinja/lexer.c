#include "server/chat/jinja/lexer.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "server/chat/jinja/letters.h"
#include "server/chat/jinja/strings.h"

static const char decimal_digits[] = "0123456789";
static const char hexadecimal_digits[] = "0123456789abcdefABCDEF";

struct lexer {
    struct run *run;
    struct text source;
    size_t at;
    struct lexeme *last;
};

/* Checks the UTF-8, makes every line end in \n, and drops the last line's. */
static struct text normalize(struct run *run, const char *source, size_t length) {
    char *bytes = run_allocate(run, length + 1, 1);
    size_t count = 0;
    run->line = 1;
    for (size_t i = 0; i < length;) {
        int32_t character;
        utf8proc_ssize_t width = utf8proc_iterate((const utf8proc_uint8_t *)source + i,
                                                  (utf8proc_ssize_t)(length - i), &character);
        if (width < 0) {
            run_fail(run, "the template is not valid UTF-8");
        }
        memcpy(bytes + count, character == '\r' ? "\n" : source + i, (size_t)width);
        run->line += bytes[count] == '\n';
        count += (size_t)width;
        i += (size_t)width + (character == '\r' && i + 1 < length && source[i + 1] == '\n');
    }
    run->line = 1;
    return text_borrow(run, bytes, count - (count && bytes[count - 1] == '\n'), false);
}

static void move_to(struct lexer *lexer, size_t offset) {
    for (; lexer->at < offset; lexer->at++) {
        lexer->run->line += lexer->source.bytes[lexer->at] == '\n';
    }
}

static struct lexeme *emit(struct lexer *lexer, enum lexeme_kind kind, struct text text) {
    struct lexeme *lexeme = run_allocate(lexer->run, 1, sizeof *lexeme);
    *lexeme = (struct lexeme){.kind = kind, .line = lexer->run->line, .text = text, .next = lexeme};
    lexer->last->next = lexeme;
    lexer->last = lexeme;
    return lexeme;
}

/* Emits the source up to `end`. */
static struct lexeme *take(struct lexer *lexer, enum lexeme_kind kind, size_t end) {
    struct lexeme *lexeme = emit(lexer, kind, text_slice(lexer->source, lexer->at, end));
    move_to(lexer, end);
    return lexeme;
}

static bool has_at(const struct lexer *lexer, size_t offset, const char *string) {
    return text_has_at(lexer->source, offset, text_constant(string));
}

static size_t after_spaces(const struct lexer *lexer, size_t offset) {
    struct text rest = text_from(lexer->source, offset);
    return lexer->source.length - string_strip(lexer->run, rest, NULL, SIDE_LEFT).length;
}

/* If a tag closes at `offset`, where what follows it begins; else 0. */
static size_t after_closer(const struct lexer *lexer, size_t offset, const char *closer) {
    bool is_statement = closer[0] != '}';
    if (has_at(lexer, offset, closer)) {
        return offset + 2 + (is_statement && has_at(lexer, offset + 2, "\n"));
    }
    if (!has_at(lexer, offset + 1, closer)) {
        return 0;
    }
    if (has_at(lexer, offset, "-")) {
        return after_spaces(lexer, offset + 3);
    }
    return is_statement && has_at(lexer, offset, "+") ? offset + 3 : 0;
}

static size_t after_opener(const struct lexer *lexer, size_t tag) {
    return tag + 2 + text_byte_in(lexer->source, tag + 2, "+-");
}

/* If the tag holds `word` and then closes, where its closer is; else 0. */
static size_t closer_of_word(const struct lexer *lexer, size_t tag, const char *word) {
    if (!has_at(lexer, tag, "{%")) {
        return 0;
    }
    size_t start = after_spaces(lexer, after_opener(lexer, tag));
    size_t closer = has_at(lexer, start, word) ? after_spaces(lexer, start + strlen(word)) : 0;
    return closer && after_closer(lexer, closer, "%}") ? closer : 0;
}

/* Emits the data before a tag, less the white space that the tag strips. */
static void take_data(struct lexer *lexer, size_t tag) {
    struct text data = text_slice(lexer->source, lexer->at, tag);
    struct text stripped = string_strip(lexer->run, data, NULL, SIDE_RIGHT);
    if (has_at(lexer, tag + 2, "-")) {
        data = stripped;
    } else if (text_byte_in(lexer->source, tag + 1, "%#") && !has_at(lexer, tag + 2, "+")) {
        size_t line = tag;
        while (line > lexer->at + stripped.length && !has_at(lexer, line - 1, "\n")) {
            line--;
        }
        if (line == 0 || has_at(lexer, line - 1, "\n")) {
            data = text_slice(lexer->source, lexer->at, line);
        }
    }
    if (data.length) {
        emit(lexer, LEXEME_DATA, data);
    }
    move_to(lexer, tag);
}

/* Skips digits, which single underscores may precede. */
static size_t after_digits(const struct lexer *lexer, size_t offset, const char *digits) {
    while (text_byte_in(lexer->source, offset + has_at(lexer, offset, "_"), digits)) {
        offset++;
    }
    return offset;
}

/* The end of the float that starts here, or 0. After a dot, as in `a.0.1`, there is none. */
static size_t float_end(const struct lexer *lexer) {
    struct text source = lexer->source;
    size_t whole = after_digits(lexer, lexer->at, decimal_digits), end = whole;
    if (has_at(lexer, end, ".") && text_byte_in(source, end + 1, decimal_digits)) {
        end = after_digits(lexer, end + 1, decimal_digits);
    }
    size_t exponent = end + 1 + text_byte_in(source, end + 1, "+-");
    if (text_byte_in(source, end, "eE") && text_byte_in(source, exponent, decimal_digits)) {
        end = after_digits(lexer, exponent, decimal_digits);
    }
    return end == whole || has_at(lexer, lexer->at - 1, ".") ? 0 : end;
}

static void take_number(struct lexer *lexer) {
    size_t end = float_end(lexer);
    struct value number = {.kind = end ? VALUE_FLOAT : VALUE_INTEGER};
    if (!end) {
        bool has_base =
            has_at(lexer, lexer->at, "0") && text_byte_in(lexer->source, lexer->at + 1, "xXoObB");
        end = has_base ? after_digits(lexer, lexer->at + 2, hexadecimal_digits)
                       : after_digits(lexer, lexer->at, decimal_digits);
    }
    struct lexeme *lexeme = take(lexer, LEXEME_CONSTANT, end);
    if (number.kind == VALUE_FLOAT
            ? !string_to_float(lexer->run, lexeme->text, &number.real)
            : !string_to_integer(lexer->run, lexeme->text, 0, &number.integer)) {
        run_fail(lexer->run, "'%.*s' is not a number", TEXT_QUOTE(lexeme->text));
    }
    lexeme->constant = number;
}

/* Reads `fewest` to `most` digits of an escape. */
static int32_t read_code(struct lexer *lexer, size_t *offset, int base, size_t fewest,
                         size_t most) {
    char digits[9] = {0};
    size_t count = 0;
    while (count < most &&
           text_byte_in(lexer->source, *offset, base == 8 ? "01234567" : hexadecimal_digits)) {
        digits[count++] = lexer->source.bytes[(*offset)++];
    }
    if (count < fewest) {
        run_fail(lexer->run, "an escape in a string needs %zu digits", fewest);
    }
    return (int32_t)strtol(digits, NULL, base);
}

/* Reads what follows a backslash. */
static void read_escape(struct lexer *lexer, size_t *offset, struct text *text) {
    static const char names[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char name = text_byte(lexer->source, *offset);
    int32_t character = '\\'; /* an unknown escape stays as it is */
    if (name == '\n') {
        ++*offset;
        return;
    }
    if (text_byte_in(lexer->source, *offset, names)) {
        character = (unsigned char)meanings[strchr(names, name) - names];
        ++*offset;
    } else if (name >= '0' && name <= '7') {
        character = read_code(lexer, offset, 8, 1, 3);
    } else if (name == 'x' || name == 'u' || name == 'U') {
        size_t count = name == 'x' ? 2 : name == 'u' ? 4 : 8;
        ++*offset;
        character = read_code(lexer, offset, 16, count, count);
    } else if (name == 'N' || name & 0x80) {
        run_fail(lexer->run, "a backslash before N, or before what is not ASCII, is not supported");
    }
    text_append_character(lexer->run, text, character, false);
}

static void take_string(struct lexer *lexer) {
    char quote = lexer->source.bytes[lexer->at];
    struct text text = {0};
    size_t offset = lexer->at + 1;
    while (text_byte(lexer->source, offset) != quote) {
        if (offset >= lexer->source.length) {
            run_fail(lexer->run, "a string is never closed");
        }
        int32_t character = text_next(lexer->source, &offset);
        if (character == '\\') {
            read_escape(lexer, &offset, &text);
        } else {
            text_append_character(lexer->run, &text, character, false);
        }
    }
    /* Without its store, so that no rendering appends to what all of them share. */
    take(lexer, LEXEME_CONSTANT, offset + 1)->constant =
        value_string(text_borrow(lexer->run, text.bytes, text.length, false));
}

static size_t name_end(const struct lexer *lexer) {
    size_t end = lexer->at;
    for (size_t next = end; end < lexer->source.length; end = next) {
        int32_t character = text_next(lexer->source, &next);
        if (character != '_' && !letter_is_alphabetic(character) && !letter_is_decimal(character)) {
            break;
        }
    }
    return end;
}

/* Returns how the operator changes the number of open brackets. */
static int take_operator(struct lexer *lexer) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    size_t start = lexer->at, end = start;
    text_next(lexer->source, &end);
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        end += has_at(lexer, start, pairs[i]);
    }
    take(lexer, LEXEME_SYMBOL, end); /* the parser refuses one that means nothing */
    return text_byte_in(lexer->source, start, "([{") - text_byte_in(lexer->source, start, ")]}");
}

static void take_tag(struct lexer *lexer, const char *opener, const char *closer) {
    int line = emit(lexer, LEXEME_SYMBOL, text_constant(opener))->line;
    move_to(lexer, after_opener(lexer, lexer->at));
    for (int n_open = 0;;) {
        move_to(lexer, after_spaces(lexer, lexer->at));
        size_t end = n_open > 0 ? 0 : after_closer(lexer, lexer->at, closer);
        if (end) {
            emit(lexer, LEXEME_SYMBOL, text_constant(closer));
            move_to(lexer, end);
            return;
        }
        if (lexer->at == lexer->source.length) {
            lexer->run->line = line;
            run_fail(lexer->run, "'%s' or a bracket after it is never closed", opener);
        }
        if (text_byte_in(lexer->source, lexer->at, decimal_digits)) {
            take_number(lexer);
        } else if (text_byte_in(lexer->source, lexer->at, "'\"")) {
            take_string(lexer);
        } else if (name_end(lexer) > lexer->at) {
            take(lexer, LEXEME_NAME, name_end(lexer));
        } else {
            n_open += take_operator(lexer);
        }
    }
}

static void skip_comment(struct lexer *lexer) {
    for (size_t i = after_opener(lexer, lexer->at); i < lexer->source.length; i++) {
        size_t end = after_closer(lexer, i, "#}");
        if (end) {
            move_to(lexer, end);
            return;
        }
    }
    run_fail(lexer->run, "a comment is never closed");
}

static void take_raw(struct lexer *lexer, size_t closer) {
    /* This one tag keeps the line break after it. */
    move_to(lexer, has_at(lexer, closer, "%}") ? closer + 2 : after_closer(lexer, closer, "%}"));
    for (size_t tag = lexer->at; tag < lexer->source.length; tag++) {
        closer = closer_of_word(lexer, tag, "endraw");
        if (closer) {
            take_data(lexer, tag);
            move_to(lexer, after_closer(lexer, closer, "%}"));
            return;
        }
    }
    run_fail(lexer->run, "'raw' is never closed");
}

const struct lexeme *lexer_scan(struct run *run, const char *source, size_t length) {
    struct lexeme head = {0};
    struct lexer lexer = {.run = run, .source = normalize(run, source, length), .last = &head};
    while (lexer.at < lexer.source.length) {
        size_t tag = lexer.at;
        while (tag < lexer.source.length &&
               !(has_at(&lexer, tag, "{") && text_byte_in(lexer.source, tag + 1, "{%#"))) {
            tag++;
        }
        take_data(&lexer, tag);
        size_t raw_closer = closer_of_word(&lexer, tag, "raw");
        if (raw_closer && !has_at(&lexer, raw_closer, "+")) {
            take_raw(&lexer, raw_closer);
        } else if (has_at(&lexer, tag, "{#")) {
            skip_comment(&lexer);
        } else if (has_at(&lexer, tag, "{%")) {
            take_tag(&lexer, "{%", "%}");
        } else if (has_at(&lexer, tag, "{{")) {
            take_tag(&lexer, "{{", "}}");
        }
    }
    emit(&lexer, LEXEME_END, text_constant("end of the template"));
    return head.next;
}
