#include "engine/text/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "engine/text/utf8.h"
#include "kernels/alloc.h"

enum {
    FIRST_COMBINING_LEAD = 0xCC, /* U+0300: no earlier character joins the one before it */
    FIRST_STAND_IN_LEAD = 0xE0,
    MAX_DECOMPOSITION = 4,
};

/* {first, last, stand-in}: what Unicode 15 and 16 added, which PCRE2 10.42 takes for unassigned,
 * and U+180E, which PCRE2 alone takes for a space. */
static const int32_t STAND_INS[][3] = {
    {0x897, 0x897, 0x20D0},      {0xCF3, 0xCF3, 0x20D0},      {0xECE, 0xECE, 0x20D0},
    {0x180E, 0x180E, 0x200B},    {0x1B4E, 0x1B4F, 0x2E00},    {0x1B7F, 0x1B7F, 0x2E00},
    {0x1C89, 0x1C89, 0xA7C9},    {0x1C8A, 0x1C8A, 0xA7CA},    {0x2427, 0x2429, 0x2600},
    {0x2FFC, 0x2FFF, 0x2600},    {0x31E4, 0x31E5, 0x2600},    {0x31EF, 0x31EF, 0x2600},
    {0xA7CB, 0xA7CC, 0xA7C9},    {0xA7CD, 0xA7CD, 0xA7CA},    {0xA7DA, 0xA7DA, 0xA7C9},
    {0xA7DB, 0xA7DB, 0xA7CA},    {0xA7DC, 0xA7DC, 0xA7C9},    {0x105C0, 0x105F3, 0x20000},
    {0x10D40, 0x10D49, 0x1D7CE}, {0x10D4A, 0x10D4D, 0x20000}, {0x10D4E, 0x10D4E, 0x16B40},
    {0x10D4F, 0x10D4F, 0x20000}, {0x10D50, 0x10D65, 0x1D400}, {0x10D69, 0x10D6D, 0x101FD},
    {0x10D6E, 0x10D6E, 0x10100}, {0x10D6F, 0x10D6F, 0x16B40}, {0x10D70, 0x10D85, 0x1D41A},
    {0x10D8E, 0x10D8F, 0x1F600}, {0x10EC2, 0x10EC4, 0x20000}, {0x10EFC, 0x10EFF, 0x101FD},
    {0x1123F, 0x11240, 0x20000}, {0x11241, 0x11241, 0x101FD}, {0x11380, 0x11389, 0x20000},
    {0x1138B, 0x1138B, 0x20000}, {0x1138E, 0x1138E, 0x20000}, {0x11390, 0x113B5, 0x20000},
    {0x113B7, 0x113B7, 0x20000}, {0x113B8, 0x113C0, 0x101FD}, {0x113C2, 0x113C2, 0x101FD},
    {0x113C5, 0x113C5, 0x101FD}, {0x113C7, 0x113CA, 0x101FD}, {0x113CC, 0x113D0, 0x101FD},
    {0x113D1, 0x113D1, 0x20000}, {0x113D2, 0x113D2, 0x101FD}, {0x113D3, 0x113D3, 0x20000},
    {0x113D4, 0x113D5, 0x10100}, {0x113D7, 0x113D8, 0x10100}, {0x113E1, 0x113E2, 0x101FD},
    {0x116D0, 0x116E3, 0x1D7CE}, {0x11B00, 0x11B09, 0x10100}, {0x11BC0, 0x11BE0, 0x20000},
    {0x11BE1, 0x11BE1, 0x10100}, {0x11BF0, 0x11BF9, 0x1D7CE}, {0x11F00, 0x11F01, 0x101FD},
    {0x11F02, 0x11F02, 0x20000}, {0x11F03, 0x11F03, 0x101FD}, {0x11F04, 0x11F10, 0x20000},
    {0x11F12, 0x11F33, 0x20000}, {0x11F34, 0x11F3A, 0x101FD}, {0x11F3E, 0x11F42, 0x101FD},
    {0x11F43, 0x11F4F, 0x10100}, {0x11F50, 0x11F59, 0x1D7CE}, {0x11F5A, 0x11F5A, 0x101FD},
    {0x1342F, 0x1342F, 0x20000}, {0x13440, 0x13440, 0x101FD}, {0x13441, 0x13446, 0x20000},
    {0x13447, 0x13455, 0x101FD}, {0x13460, 0x143FA, 0x20000}, {0x16100, 0x1611D, 0x20000},
    {0x1611E, 0x1612F, 0x101FD}, {0x16130, 0x16139, 0x1D7CE}, {0x16D40, 0x16D42, 0x16B40},
    {0x16D43, 0x16D6A, 0x20000}, {0x16D6B, 0x16D6C, 0x16B40}, {0x16D6D, 0x16D6F, 0x10100},
    {0x16D70, 0x16D79, 0x1D7CE}, {0x18CFF, 0x18CFF, 0x20000}, {0x1B132, 0x1B132, 0x20000},
    {0x1B155, 0x1B155, 0x20000}, {0x1CC00, 0x1CCEF, 0x1F600}, {0x1CCF0, 0x1CCF9, 0x1D7CE},
    {0x1CD00, 0x1CEB3, 0x1F600}, {0x1D2C0, 0x1D2D3, 0x10107}, {0x1DF25, 0x1DF2A, 0x1D41A},
    {0x1E030, 0x1E06D, 0x16B40}, {0x1E08F, 0x1E08F, 0x101FD}, {0x1E4D0, 0x1E4EA, 0x20000},
    {0x1E4EB, 0x1E4EB, 0x16B40}, {0x1E4EC, 0x1E4EF, 0x101FD}, {0x1E4F0, 0x1E4F9, 0x1D7CE},
    {0x1E5D0, 0x1E5ED, 0x20000}, {0x1E5EE, 0x1E5EF, 0x101FD}, {0x1E5F0, 0x1E5F0, 0x20000},
    {0x1E5F1, 0x1E5FA, 0x1D7CE}, {0x1E5FF, 0x1E5FF, 0x10100}, {0x1F6DC, 0x1F6DC, 0x1F600},
    {0x1F774, 0x1F776, 0x1F600}, {0x1F77B, 0x1F77F, 0x1F600}, {0x1F7D9, 0x1F7D9, 0x1F600},
    {0x1F8B2, 0x1F8BB, 0x1F600}, {0x1F8C0, 0x1F8C1, 0x1F600}, {0x1FA75, 0x1FA77, 0x1F600},
    {0x1FA87, 0x1FA89, 0x1F600}, {0x1FA8F, 0x1FA8F, 0x1F600}, {0x1FAAD, 0x1FAAF, 0x1F600},
    {0x1FABB, 0x1FABF, 0x1F600}, {0x1FAC6, 0x1FAC6, 0x1F600}, {0x1FACE, 0x1FACF, 0x1F600},
    {0x1FADA, 0x1FADC, 0x1F600}, {0x1FADF, 0x1FADF, 0x1F600}, {0x1FAE8, 0x1FAE9, 0x1F600},
    {0x1FAF7, 0x1FAF8, 0x1F600}, {0x1FBCB, 0x1FBEF, 0x1F600}, {0x2B739, 0x2B739, 0x20000},
    {0x2EBF0, 0x2EE5D, 0x20000}, {0x31350, 0x323AF, 0x20000},
};

/* {first, last}: the marks and composing scripts added since Unicode 9, which NFC must leave alone,
 * and U+11A7, which utf8proc 2.8 deletes after a Hangul syllable. */
static const int32_t INERT[][2] = {
    {0x5C8, 0x5C9},     {0x7FD, 0x7FD},     {0x897, 0x89F},     {0x8CA, 0x8D3},
    {0x9FE, 0x9FE},     {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},
    {0x11A7, 0x11A7},   {0x1715, 0x1715},   {0x1ABF, 0x1AF0},   {0x1DF6, 0x1DFA},
    {0xA82C, 0xA82C},   {0x105C0, 0x105FF}, {0x10D24, 0x10D27}, {0x10D69, 0x10D6D},
    {0x10EAB, 0x10EAC}, {0x10ECB, 0x10ECF}, {0x10EF0, 0x10EFB}, {0x10EFD, 0x10EFF},
    {0x10F46, 0x10F50}, {0x10F82, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B},
    {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11900, 0x1195F},
    {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99},
    {0x11D42, 0x11D42}, {0x11D44, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42},
    {0x16100, 0x1613F}, {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1}, {0x1D127, 0x1D128},
    {0x1D250, 0x1D252}, {0x1D25B, 0x1D25C}, {0x1D25F, 0x1D25F}, {0x1D280, 0x1D281},
    {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF},
    {0x1E4EC, 0x1E4EF}, {0x1E5EE, 0x1E5EF}, {0x1E6E3, 0x1E6E3}, {0x1E6E6, 0x1E6E6},
    {0x1E6EE, 0x1E6EF}, {0x1E6F5, 0x1E6F5},
};

static int compare_with_range(const void *key, const void *row) {
    const int32_t *code = key, *range = row;
    return (*code > range[1]) - (*code < range[0]);
}

static int32_t stand_in(int32_t code) {
    const int32_t *row = bsearch(&code, STAND_INS, sizeof STAND_INS / sizeof *STAND_INS,
                                 sizeof *STAND_INS, compare_with_range);
    return row ? row[2] : code;
}

static bool is_inert(const char *character) {
    int32_t code = utf8_code_point(character);
    return bsearch(&code, INERT, sizeof INERT / sizeof *INERT, sizeof *INERT, compare_with_range);
}

bool unicode_is_space(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool unicode_is_word(int32_t code) {
    static const int32_t others[][2] = {
        /* The joiners, and the letters in circles and squares. */
        {0x200C, 0x200D},   {0x24B6, 0x24E9},   {0x1F130, 0x1F149},
        {0x1F150, 0x1F169}, {0x1F170, 0x1F189},
    };
    utf8proc_category_t category = utf8proc_category(stand_in(code));
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC ||
           bsearch(&code, others, sizeof others / sizeof *others, sizeof *others,
                   compare_with_range);
}

char *unicode_with_stand_ins(const char *text, size_t length) {
    char *copy = NULL;
    for (size_t at = 0; at < length; at++) {
        if ((uint8_t)text[at] < FIRST_STAND_IN_LEAD) {
            continue;
        }
        int32_t code = utf8_code_point(text + at), other = stand_in(code);
        if (other != code) {
            copy = copy ? copy : alloc_copy(text, length, 1);
            utf8proc_encode_char(other, (uint8_t *)copy + at);
        }
    }
    return copy;
}

static bool may_combine(const char *character) {
    return (uint8_t)*character >= FIRST_COMBINING_LEAD && !is_inert(character);
}

size_t unicode_nfc_find(const char *text, size_t length, size_t *start) {
    size_t before = *start, at = *start;
    while (at < length && !may_combine(text + at)) {
        before = at;
        at += utf8_width(text[at]);
    }
    if (at == length) {
        return 0;
    }
    *start = is_inert(text + before) ? at : before;
    while (at < length && may_combine(text + at)) {
        at += utf8_width(text[at]);
    }
    return at - *start;
}

struct mark {
    int32_t code;
    int combining_class;
    size_t position;
};

static int combining_class(int32_t code) {
    return utf8proc_get_property(code)->combining_class;
}

static int compare_marks(const void *left, const void *right) {
    const struct mark *a = left, *b = right;
    int order = a->combining_class - b->combining_class;
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

static void sort_marks(int32_t *codes, size_t count) {
    struct mark *marks = alloc_zeroed(count, sizeof *marks);
    for (size_t i = 0; i < count; i++) {
        marks[i] = (struct mark){codes[i], combining_class(codes[i]), i};
    }
    qsort(marks, count, sizeof *marks, compare_marks);
    for (size_t i = 0; i < count; i++) {
        codes[i] = marks[i].code;
    }
    free(marks);
}

/* utf8proc decomposes and composes, but the ordering between is ours: its own is a bubble sort. */
void unicode_nfc_append(struct buffer *result, const char *stretch, size_t length) {
    int32_t *codes = NULL;
    size_t count = 0, capacity = 0;
    for (size_t at = 0; at < length; at += utf8_width(stretch[at])) {
        codes = alloc_grow(codes, &capacity, count + MAX_DECOMPOSITION + 1, sizeof *codes);
        count += (size_t)utf8proc_decompose_char(utf8_code_point(stretch + at), codes + count,
                                                 MAX_DECOMPOSITION, UTF8PROC_COMPOSE, NULL);
    }
    for (size_t first = 0, end = 0; end <= count; end++) {
        if (end == count || combining_class(codes[end]) == 0) {
            if (end - first > 1) {
                sort_marks(codes + first, end - first);
            }
            first = end + 1;
        }
    }
    ssize_t n_bytes = utf8proc_reencode(codes, (ssize_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    buffer_append(result, codes, (size_t)n_bytes);
    free(codes);
}
