#include "engine/base/json.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/alloc.h"
#include "tests/support/suite.h"

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))

/* From an exact copy, so that a sanitizer sees any read past the end. */
static json_t *parse_prefix(const char *text, size_t length, size_t max_values,
                            struct error *error) {
    char *copy = alloc_copy(text, length, 1);
    json_t *value = json_parse(copy, length, max_values, error);
    free(copy);
    return value;
}

static const struct {
    const char *text, *dumped;
} readings[] = {
    {"\"\\ud83d\"", "\"\\uFFFD\""},
    {"\"\\uDD89x\"", "\"\\uFFFDx\""},
    {"\"\\ud83e\\udd89\"", "\"\\uD83E\\uDD89\""},
    {"\"\\ud83e\\ud83e\\udd89\\udd89\"", "\"\\uFFFD\\uD83E\\uDD89\\uFFFD\""},
    {"\"\\ud83e\\u0041\"", "\"\\uFFFDA\""},
    {"\"\\\\ud83e\"", "\"\\\\ud83e\""},
    {"{\"\\ud83e\":1}", "{\"\\uFFFD\":1}"},
    {"\"a\\u0000b\"", "\"a\\u0000b\""},
    {"[{\"a\\u0000\\\"\\u00010\" :{\"\\u0000\":\"\\u00010\\u0000\",\"\":1},\"a\":2}]",
     "[{\"a\\u0000\\\"\\u00010\":{\"\\u0000\":\"\\u00010\\u0000\",\"\":1},\"a\":2}]"},
    {"[9223372036854775807,-9223372036854775808]", "[9223372036854775807,-9223372036854775808]"},
    {"9223372036854775808", "9.2233720368547758e18"},
    {"[-9223372036854775809]", "[-9.2233720368547758e18]"},
    {"[1000000000000000019884624838656,1]", "[1e30,1]"},
    {"\"\\\" 99999999999999999999\"", "\"\\\" 99999999999999999999\""},
    {"[0.50000000000000000000000,100000000000000000000e-20]", "[0.5,1.0]"},
    {"\xEF\xBB\xBF{\r\n}\r\n", "{}"},
};

START_TEST(reads_what_people_write) {
    const char *text = readings[_i].text;
    struct error error;
    json_t *value = parse_prefix(text, strlen(text), 100, &error);
    ck_assert_msg(value, "%s", error.message);
    char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_COMPACT);
    ck_assert_str_eq(dumped, readings[_i].dumped);
    free(dumped);
    json_decref(value);
}
END_TEST

START_TEST(refuses_every_cut_with_an_ascii_error) {
    const char *text =
        "{\"\xF0\x9F\xA6\x89\\ud83e\\udd89\\ud83e\\u0000\\\\\":[99999999999999999999,true]}";
    for (size_t length = 0; length < strlen(text); length++) {
        struct error error;
        ck_assert_ptr_null(parse_prefix(text, length, 100, &error));
        ck_assert_ptr_nonnull(strstr(error.message, "invalid JSON at line"));
        for (const char *c = error.message; *c; c++) {
            ck_assert_int_lt((unsigned char)*c, 0x80);
        }
    }
}
END_TEST

START_TEST(counts_values_but_not_keys) {
    const char *text = "{\"a\":[1,\"[,{:\",null],\"b\":{},\"c\":-1.5e+3}";
    struct error error;
    json_t *value = json_parse(text, strlen(text), 7, &error);
    ck_assert_ptr_nonnull(value);
    json_decref(value);
    ck_assert_ptr_null(json_parse(text, strlen(text), 6, &error));
    ck_assert_str_eq(error.message, "the JSON holds more than 6 values");

    text = "[1,1,1,1,1,1,1,1::::::::";
    ck_assert_ptr_null(json_parse(text, strlen(text), 4, &error));
    ck_assert_str_eq(error.message, "the JSON holds more than 4 values");
}
END_TEST

START_TEST(reads_a_wide_member_exactly) {
    const char *text = "{\"in\":{\"a\":18446744073709551613},\"a\":18446744073709551614,"
                       "\"b\":18446744073709551616,\"c\":-9223372036854775809,\"d\":1e19}";
    uint64_t value;
    ck_assert(json_parse_wide_member(text, strlen(text), "a", &value));
    ck_assert_uint_eq(value, UINT64_MAX - 1);
    for (const char *const *key = (const char *[]){"b", "c", "d", "e", NULL}; *key; key++) {
        ck_assert(!json_parse_wide_member(text, strlen(text), *key, &value));
    }
}
END_TEST

START_TEST(only_python_files_hold_numbers_that_are_not_finite) {
    const char *text = "[NaN,-Infinity,\"NaN\"]";
    struct error error;
    ck_assert_ptr_null(json_parse(text, strlen(text), 9, &error));
    json_t *value = json_parse_python(text, strlen(text), 9, &error);
    json_t *expected = json_pack("[sss]", "not finite", "not finite", "NaN");
    ck_assert(json_equal(value, expected));
    json_decref(value);
    json_decref(expected);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("json");
    TCase *parsing = suite_case(suite, "parsing");
    tcase_add_loop_test(parsing, reads_what_people_write, 0, COUNT(readings));
    tcase_add_test(parsing, refuses_every_cut_with_an_ascii_error);
    tcase_add_test(parsing, counts_values_but_not_keys);
    tcase_add_test(parsing, reads_a_wide_member_exactly);
    tcase_add_test(parsing, only_python_files_hold_numbers_that_are_not_finite);
    return suite;
}
