/* What the comparisons in tests/text cannot reach through JSON. */
#include <pthread.h>
#include <stdlib.h>

#include "engine/text/pipeline.h"
#include "kernels/alloc.h"
#include "tests/support/suite.h"

enum {
    BOS,
    A,
    B,
    AB,
    SPACE,
    N_THREADS = 4,
};

static struct tokenizer *open_tiny(void) {
    json_t *metadata =
        json_pack("{ss ss s[sssss] s[s] si}", "tokenizer.ggml.model", "gpt2", "tokenizer.ggml.pre",
                  "llama3", "tokenizer.ggml.tokens", "<s>", "a", "b", "ab", "Ġ",
                  "tokenizer.ggml.merges", "a b", "tokenizer.ggml.bos_token_id", BOS);
    struct tokenizer *tokenizer = alloc_zeroed(1, sizeof *tokenizer);
    tokenizer->eos = tokenizer->bpe.unknown = NO_TOKEN;
    struct error error;
    ck_assert_msg(pipeline_load_gguf(tokenizer, metadata, &error), "%s", error.message);
    bpe_prepare(&tokenizer->bpe);
    json_decref(metadata);
    return tokenizer;
}

static bool encode(const struct tokenizer *tokenizer, const char *text, struct token_list *tokens,
                   struct error *error) {
    struct encode_input input = {text, text ? strlen(text) : 0, .add_special = true};
    return tokenizer_encode(tokenizer, &input, tokens, error);
}

START_TEST(calls_append_and_a_failure_appends_nothing) {
    struct tokenizer *tokenizer = open_tiny();
    struct token_list tokens = {0};
    struct error error;
    ck_assert(encode(tokenizer, NULL, &tokens, &error));
    ck_assert(encode(tokenizer, "<s>aba", &tokens, &error));
    ck_assert(!encode(tokenizer, "ab\xE2\x82", &tokens, &error));
    ck_assert_str_eq(error.message, "the text is not valid UTF-8 at byte 2");
    ck_assert(encode(tokenizer, "b b b", &tokens, &error));
    static const int32_t expected[] = {BOS, BOS, AB, A, BOS, B, SPACE, B, SPACE, B};
    ck_assert_uint_eq(tokens.count, sizeof expected / sizeof *expected);
    ck_assert_mem_eq(tokens.ids, expected, sizeof expected);
    token_list_free(&tokens);
    tokenizer_close(tokenizer);
}
END_TEST

/* Returns the tokenizer if every result was right. */
static void *encode_often(void *tokenizer) {
    static const int32_t expected[] = {BOS, AB, AB, SPACE, B, A, SPACE, B, A};
    struct token_list tokens = {0};
    bool ok = true;
    for (int i = 0; ok && i < 5000; i++) {
        tokens.count = 0;
        ok = encode(tokenizer, "abab ba ba", &tokens, &(struct error){0}) &&
             tokens.count == sizeof expected / sizeof *expected &&
             memcmp(tokens.ids, expected, sizeof expected) == 0;
    }
    token_list_free(&tokens);
    return ok ? tokenizer : NULL;
}

START_TEST(threads_share_a_tokenizer) {
    struct tokenizer *tokenizer = open_tiny();
    pthread_t threads[N_THREADS];
    for (int i = 0; i < N_THREADS; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, encode_often, tokenizer), 0);
    }
    for (int i = 0; i < N_THREADS; i++) {
        void *result;
        pthread_join(threads[i], &result);
        ck_assert_ptr_nonnull(result);
    }
    tokenizer_close(tokenizer);
}
END_TEST

/* Compiled without JIT, as where executable memory is forbidden. The first branch gives the spaces
 * back one by one, in more steps than PCRE2 allows by default. */
START_TEST(the_interpreter_matches_a_very_long_run) {
    int code;
    size_t offset, length = 11000000;
    pcre2_code *pattern = pcre2_compile((PCRE2_SPTR) "\\s*[\\r\\n]+|\\s+", PCRE2_ZERO_TERMINATED,
                                        PCRE2_UTF | PCRE2_UCP, &code, &offset, NULL);
    char *spaces = memset(alloc_zeroed(length, 1), ' ', length);
    struct pattern_search search = {0};
    pattern_search_begin(&search, (struct span){spaces, length});
    ck_assert_int_eq(pattern_search_next(&search, pattern, &(struct error){0}), PATTERN_MATCH);
    ck_assert_uint_eq(search.end - search.start, length);
    pattern_search_free(&search);
    pcre2_code_free(pattern);
    free(spaces);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tokenizer");
    TCase *test_case = suite_case(suite, "encoding");
    tcase_add_test(test_case, calls_append_and_a_failure_appends_nothing);
    tcase_add_test(test_case, threads_share_a_tokenizer);
    tcase_add_test(test_case, the_interpreter_matches_a_very_long_run);
    return suite;
}
