#include "server/chat/jinja/letters.h"

#include <utf8proc.h>

enum {
    CAPITAL_DOTTED_I = 0x130,
    COMBINING_DOT = 0x307,
    COMBINING_IOTA = 0x345,
    CAPITAL_SIGMA = 0x3A3,
    SMALL_IOTA = 0x3B9,
    FINAL_SIGMA = 0x3C2,
    MAX_EXPANSION = 4,
};

static bool in_categories(int32_t character, utf8proc_category_t first, utf8proc_category_t last) {
    utf8proc_category_t category = utf8proc_category(character);
    return category >= first && category <= last;
}

/* The ranges end with a zero. */
static bool in_ranges(int32_t character, const int32_t (*ranges)[2]) {
    for (; (*ranges)[0] && (*ranges)[0] <= character; ranges++) {
        if (character <= (*ranges)[1]) {
            return true;
        }
    }
    return false;
}

bool letter_is_line_break(int32_t character) {
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

bool letter_is_space(int32_t character) {
    return character == ' ' || character == '\t' || character == 0x1F ||
           letter_is_line_break(character) ||
           (character > 0x7F && utf8proc_category(character) == UTF8PROC_CATEGORY_ZS);
}

bool letter_is_printable(int32_t character) {
    return character == ' ' || in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool letter_is_alphabetic(int32_t character) {
    return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool letter_is_alphanumeric(int32_t character) {
    return letter_is_alphabetic(character) ||
           in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool letter_is_decimal(int32_t character) {
    return utf8proc_category(character) == UTF8PROC_CATEGORY_ND;
}

static bool is_lower(int32_t character) {
    /* Unicode's Other_Lowercase, which utf8proc lacks. */
    static const int32_t others[][2] = {
        {0xAA, 0xAA},
        {0xBA, 0xBA},
        {0x2B0, 0x2B8},
        {0x2C0, 0x2C1},
        {0x2E0, 0x2E4},
        {0x345, 0x345},
        {0x37A, 0x37A},
        {0x1D2C, 0x1D6A},
        {0x1D78, 0x1D78},
        {0x1D9B, 0x1DBF},
        {0x2071, 0x2071},
        {0x207F, 0x207F},
        {0x2090, 0x209C},
        {0x2170, 0x217F},
        {0x24D0, 0x24E9},
        {0x2C7C, 0x2C7D},
        {0xA69C, 0xA69D},
        {0xA770, 0xA770},
        {0xA7F8, 0xA7F9},
        {0xAB5C, 0xAB5F},
        {0x10780, 0x10780},
        {0x10783, 0x10785},
        {0x10787, 0x107B0},
        {0x107B2, 0x107BA},
        {0},
    };
    return utf8proc_category(character) == UTF8PROC_CATEGORY_LL || in_ranges(character, others);
}

static bool is_upper(int32_t character) {
    static const int32_t others[][2] = {
        {0x2160, 0x216F},   {0x24B6, 0x24CF},   {0x1F130, 0x1F149},
        {0x1F150, 0x1F169}, {0x1F170, 0x1F189}, {0},
    };
    return utf8proc_category(character) == UTF8PROC_CATEGORY_LU || in_ranges(character, others);
}

static bool is_cased(int32_t character) {
    return is_lower(character) || is_upper(character) ||
           utf8proc_category(character) == UTF8PROC_CATEGORY_LT;
}

static bool is_case_ignorable(int32_t character) {
    static const int32_t inside_words[][2] = {
        {'\'', '\''},
        {'.', '.'},
        {':', ':'},
        {0xB7, 0xB7},
        {0x387, 0x387},
        {0x55F, 0x55F},
        {0x5F4, 0x5F4},
        {0x2018, 0x2019},
        {0x2024, 0x2024},
        {0x2027, 0x2027},
        {0xFE13, 0xFE13},
        {0xFE52, 0xFE52},
        {0xFE55, 0xFE55},
        {0xFF07, 0xFF07},
        {0xFF0E, 0xFF0E},
        {0xFF1A, 0xFF1A},
        {0},
    };
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK || in_ranges(character, inside_words);
}

/* Whether the next character that counts, walking from `offset` to `limit`, has a case. */
static bool borders_cased(struct run *run, struct text text, size_t offset, size_t limit) {
    while (offset != limit) {
        run_spend(run, 1);
        int32_t character = limit ? text_next(text, &offset) : text_previous(text, &offset);
        if (!is_case_ignorable(character)) {
            return is_cased(character);
        }
    }
    return false;
}

/* Raises a character, perhaps to several, and returns their number. Those that expand, as ß does to
 * SS, are the ones whose case folding expands, and the same letters result. */
static size_t raise_case(int32_t character, bool is_title, int32_t raised[MAX_EXPANSION]) {
    int32_t simple = is_title ? utf8proc_totitle(character) : utf8proc_toupper(character);
    size_t count =
        (size_t)utf8proc_decompose_char(character, raised, MAX_EXPANSION, UTF8PROC_CASEFOLD, NULL);
    if (count == 1 || is_upper(character) ||
        (is_title && utf8proc_category(simple) == UTF8PROC_CATEGORY_LT)) {
        raised[0] = simple;
        return 1;
    }
    for (size_t i = 0; i < count; i++) {
        if (!is_title || i == 0 ||
            (i == 1 && utf8proc_toupper(raised[0]) == raised[0] && !is_upper(raised[0]))) {
            raised[i] = utf8proc_toupper(raised[i]);
        } else if (raised[i] == SMALL_IOTA) {
            raised[i] = COMBINING_IOTA;
        }
    }
    return count;
}

/* Lower or upper case for the ASCII that `text` starts with, which is most text. */
static size_t convert_ascii(struct run *run, struct text *result, struct text text, bool is_upper) {
    char bytes[256];
    text = text_slice(text, 0, text.length < sizeof bytes ? text.length : sizeof bytes);
    size_t length = 0, end = text_span_end(text, 0);
    for (; length < end && !(text.bytes[length] & 0x80); length++) {
        char byte = text.bytes[length], first = is_upper ? 'a' : 'A';
        bytes[length] = (char)(byte >= first && byte < first + 26 ? byte ^ 0x20 : byte);
    }
    text_append_bytes(run, result, bytes, length, text_is_literal_at(text, 0));
    return length;
}

struct text letters_convert(struct run *run, struct text text, enum letter_case wanted) {
    struct text result = {0};
    bool follows_cased = false;
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        if (wanted != CASE_TITLE && (wanted != CASE_CAPITALIZED || start) &&
            !(text.bytes[start] & 0x80)) {
            end += convert_ascii(run, &result, text_from(text, start), wanted == CASE_UPPER);
            continue;
        }
        int32_t character = text_next(text, &end);
        int32_t converted[MAX_EXPANSION] = {utf8proc_tolower(character), COMBINING_DOT};
        size_t count = character == CAPITAL_DOTTED_I ? 2 : 1;
        if (wanted == CASE_UPPER || (wanted == CASE_TITLE && !follows_cased) ||
            (wanted == CASE_CAPITALIZED && start == 0)) {
            count = raise_case(character, wanted != CASE_UPPER, converted);
        } else if (character == CAPITAL_SIGMA && borders_cased(run, text, start, 0) &&
                   !borders_cased(run, text, end, text.length)) {
            converted[0] = FINAL_SIGMA;
        }
        for (size_t i = 0; i < count; i++) {
            text_append_character(run, &result, converted[i], text_is_literal_at(text, start));
        }
        follows_cased = wanted == CASE_TITLE && is_cased(character);
    }
    return result;
}

bool letters_have_case(struct run *run, struct text text, enum letter_case wanted) {
    bool has_cased = false;
    run_spend(run, text.length);
    for (size_t offset = 0; offset < text.length;) {
        int32_t character = text_next(text, &offset);
        if (wanted == CASE_LOWER ? is_lower(character) : is_upper(character)) {
            has_cased = true;
        } else if (is_cased(character)) {
            return false;
        }
    }
    return has_cased;
}
