#include <string.h>
#include <utf8proc.h>

#include "engine/text/utf8.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

#define BAD "\xEF\xBF\xBD"

START_TEST(character_split_over_tokens_comes_out_whole) {
    struct utf8_assembler assembler = {0};
    struct buffer text = {0};
    utf8_assembler_feed(&assembler, "\xF0\x9F", 2, &text);
    utf8_assembler_feed(&assembler, "\xA6", 1, &text);
    ck_assert_uint_eq(text.length, 0);

    struct utf8_assembler cut = assembler;
    utf8_assembler_feed(&assembler, "\x89", 1, &text);
    utf8_assembler_flush(&assembler, &text);
    ck_assert_str_eq(text.data, "🦉");
    utf8_assembler_flush(&cut, &text);
    ck_assert_str_eq(text.data, "🦉" BAD);
    buffer_free(&text);
}
END_TEST

START_TEST(each_maximal_invalid_sequence_is_replaced_once) {
    static const char *const cases[][2] = {
        {"", ""},
        {"\x80z", BAD "z"},
        {"\xC0\xAF", BAD BAD},                 /* overlong */
        {"\xE0\x9F\x80", BAD BAD BAD},         /* overlong */
        {"\xED\xA0\x80", BAD BAD BAD},         /* a surrogate */
        {"\xF4\x90\x80\x80", BAD BAD BAD BAD}, /* past U+10FFFF */
        {"\xF1\x80\x80\xE1\x80\xC2z", BAD BAD BAD "z"},
        {"\xF4\x8F\xBF\xBF\xE2\x82", "\xF4\x8F\xBF\xBF" BAD},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct buffer text = {0};
        utf8_append_valid(&text, cases[i][0], strlen(cases[i][0]));
        ck_assert_str_eq(text.data, cases[i][1]);
        buffer_free(&text);
    }
}
END_TEST

static size_t valid_length_by_utf8proc(const char *bytes, size_t length) {
    for (size_t at = 0;;) {
        int32_t code;
        ssize_t width =
            utf8proc_iterate((const uint8_t *)bytes + at, (ssize_t)(length - at), &code);
        if (width <= 0) {
            return at;
        }
        ck_assert(utf8_code_point(bytes + at) == code);
        at += (size_t)width;
    }
}

START_TEST(any_split_gives_the_same_valid_text) {
    static const char edges[] = "\0a\x7F\x80\x8F\x90\x9F\xA0\xBF\xC1\xC2\xDF\xE0\xE1\xED\xEF\xF0"
                                "\xF1\xF4\xF5\xFF";
    uint64_t seed = 1;
    for (int round = 0; round < 3000; round++) {
        char bytes[12];
        for (size_t i = 0; i < sizeof bytes; i++) {
            bytes[i] = edges[random_between(&seed, 0, sizeof edges - 2)];
        }
        ck_assert_uint_eq(utf8_valid_length(bytes, sizeof bytes),
                          valid_length_by_utf8proc(bytes, sizeof bytes));
        struct buffer whole = {0}, pieces = {0};
        utf8_append_valid(&whole, bytes, sizeof bytes);
        struct utf8_assembler assembler = {0};
        for (int at = 0, length; at < (int)sizeof bytes; at += length) {
            length = random_between(&seed, 1, ((int)sizeof bytes - at + 1) / 2);
            utf8_assembler_feed(&assembler, bytes + at, (size_t)length, &pieces);
            ck_assert_uint_eq(utf8_valid_length(pieces.data, pieces.length), pieces.length);
        }
        utf8_assembler_flush(&assembler, &pieces);
        ck_assert_uint_eq(pieces.length, whole.length);
        ck_assert_mem_eq(pieces.data, whole.data, whole.length);
        buffer_free(&whole);
        buffer_free(&pieces);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("utf8");
    TCase *test_case = suite_case(suite, "assembler");
    tcase_add_test(test_case, character_split_over_tokens_comes_out_whole);
    tcase_add_test(test_case, each_maximal_invalid_sequence_is_replaced_once);
    tcase_add_test(test_case, any_split_gives_the_same_valid_text);
    return suite;
}
