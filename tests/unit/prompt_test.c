/* What needs C: threads, and source that is not UTF-8. tests/templates has the rest. */
#include <pthread.h>
#include <string.h>

#include "server/chat/prompt.h"
#include "tests/support/suite.h"

enum {
    N_THREADS = 4,
    N_ROUNDS = 300,
};

struct worker {
    pthread_t thread;
    const struct chat_template *template;
    char content[2];
    int n_right;
};

static void *render_many(void *argument) {
    struct worker *worker = argument;
    json_t *messages = json_pack("[{s:s, s:s}]", "role", "system", "content", worker->content);
    char expected[] = "<s><|system|>?</s>";
    size_t offset = strcspn(expected, "?");
    expected[offset] = worker->content[0];
    for (int i = 0; i < N_ROUNDS; i++) {
        struct chat_prompt prompt = {0};
        struct error error;
        worker->n_right +=
            chat_template_render(worker->template, &(struct chat_input){.messages = messages},
                                 &prompt, &error) &&
            strcmp(prompt.text.data, expected) == 0 && prompt.n_literal == 1 &&
            prompt.literal[0].start == offset && prompt.literal[0].end == offset + 1;
        chat_prompt_free(&prompt);
    }
    json_decref(messages);
    return NULL;
}

START_TEST(threads_share_a_template) {
    struct error error;
    json_t *tokens = json_pack("{s:s, s:s}", "bos_token", "<s>", "eos_token", "</s>");
    struct chat_template *template =
        chat_template_open("{{ bos_token }}{% for m in messages %}"
                           "{{ '<' '|' + m.role + '|>' + m.content + eos_token }}{% endfor %}",
                           tokens, &error);
    json_decref(tokens);
    ck_assert_ptr_nonnull(template);
    struct worker workers[N_THREADS];
    for (int i = 0; i < N_THREADS; i++) {
        workers[i] = (struct worker){.template = template, .content = {(char)('a' + i)}};
        ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, render_many, &workers[i]), 0);
    }
    for (int i = 0; i < N_THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        ck_assert_int_eq(workers[i].n_right, N_ROUNDS);
    }
    chat_template_close(template);
}
END_TEST

START_TEST(a_token_that_the_model_lacks_is_undefined) {
    struct error error;
    struct chat_template *template = chat_template_open("{{ bos_token is defined }}", NULL, &error);
    json_t *messages = json_pack("[{s:s, s:s}]", "role", "user", "content", "");
    struct chat_prompt prompt = {0};
    ck_assert(chat_template_render(template, &(struct chat_input){.messages = messages}, &prompt,
                                   &error));
    ck_assert_str_eq(prompt.text.data, "False");
    chat_prompt_free(&prompt);
    json_decref(messages);
    chat_template_close(template);
}
END_TEST

START_TEST(source_must_be_utf8) {
    struct error error;
    ck_assert_ptr_null(chat_template_open("one\r\ncaf\xE9", NULL, &error));
    ck_assert_str_eq(error.message, "chat template: line 2: the template is not valid UTF-8");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("prompt");
    TCase *tests = suite_case(suite, "prompt");
    tcase_add_test(tests, threads_share_a_template);
    tcase_add_test(tests, a_token_that_the_model_lacks_is_undefined);
    tcase_add_test(tests, source_must_be_utf8);
    return suite;
}
