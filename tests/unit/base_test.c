#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <uv.h>

#include "engine/base/buffer.h"
#include "engine/base/host.h"
#include "engine/base/log.h"
#include "tests/support/suite.h"

static char root[] = "/tmp/sluice-base-XXXXXX";

static void make_root(void) {
    ck_assert_ptr_nonnull(mkdtemp(root));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_root(void) {
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* Returns the file's path, valid until the next call. */
static const char *put(const char *name, const char *text) {
    static char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
    return path;
}

START_TEST(no_control_group_leaves_the_whole_machine) {
    put("proc/meminfo", "MemTotal: 900000 kB\nMemFree: 5 kB\nMemAvailable:   700000 kB\n");
    put("proc/self/cgroup", "0::/\n");
    put("sys/fs/cgroup/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/memory.max", "max\n");
    ck_assert_uint_eq(host_available_bytes(root), 716800000);
    ck_assert_int_eq(host_cpus(root), uv_available_parallelism());
}

START_TEST(an_ancestors_limits_count) {
    put("proc/meminfo", "MemAvailable: 700000 kB\n");
    put("proc/self/cgroup", "0::/a/b\n");
    put("sys/fs/cgroup/a/b/memory.max", "max\n");
    put("sys/fs/cgroup/a/memory.max", "5000\n");
    put("sys/fs/cgroup/a/memory.stat", "anon 1000\nfile 3000\n");
    put("sys/fs/cgroup/a/cpu.max", "50000 100000\n");
    ck_assert_uint_eq(host_available_bytes(root), 4000);
    ck_assert_int_eq(host_cpus(root), 1);
}

START_TEST(version_one_groups_count) {
    put("proc/meminfo", "MemAvailable: 700000 kB\n");
    put("proc/self/cgroup", "5:memory:/docker/x\n4:cpu,cpuacct:/docker/x\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    put("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 2000\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    ck_assert_uint_eq(host_available_bytes(root), 3000);
    ck_assert_int_eq(host_cpus(root), 1);
}

START_TEST(a_text_file_loses_its_byte_order_mark_and_has_a_limit) {
    struct buffer text = {0};
    struct error error;
    const char *path = put("file", "\xEF\xBB\xBFhello");
    ck_assert(buffer_read_text_file(&text, path, 8, &error));
    ck_assert_str_eq(text.data, "hello");
    ck_assert(!buffer_read_text_file(&text, path, 7, &error));
    ck_assert_ptr_nonnull(strstr(error.message, "file: larger than 7 bytes"));
    ck_assert(!buffer_read_text_file(&text, root, 8, &error));
    ck_assert_ptr_nonnull(strstr(error.message, "Is a directory"));
    buffer_free(&text);
}

START_TEST(a_message_cannot_forge_a_log_line) {
    const char *path = put("log", "");
    ck_assert_ptr_nonnull(freopen(path, "w", stderr));
    log_warning("%s", "one\ntwo\x1b");
    fflush(stderr);
    struct buffer text = {0};
    ck_assert(buffer_read_text_file(&text, path, 100, &(struct error){{0}}));
    ck_assert_str_eq(strchr(text.data, ' '), " warning: one\\x0atwo\\x1b\n");
    buffer_free(&text);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("base");
    TCase *test_case = suite_case(suite, "base");
    tcase_add_checked_fixture(test_case, make_root, remove_root);
    tcase_add_test(test_case, no_control_group_leaves_the_whole_machine);
    tcase_add_test(test_case, an_ancestors_limits_count);
    tcase_add_test(test_case, version_one_groups_count);
    tcase_add_test(test_case, a_text_file_loses_its_byte_order_mark_and_has_a_limit);
    tcase_add_test(test_case, a_message_cannot_forge_a_log_line);
    return suite;
}
