#include "engine/base/host.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "engine/base/buffer.h"
#include "kernels/alloc.h"

/* The text of a file, which is empty where there is no such file. */
static struct buffer read_file(const char *folder, const char *name) {
    char *path = alloc_printf("%s/%s", folder, name);
    struct buffer text = {0};
    buffer_append_string(&text, "\n"); /* so that every line follows a newline */
    buffer_read_text_file(&text, path, 1 << 20, &(struct error){{0}});
    free(path);
    return text;
}

/* The number after `label`. It is NaN, which fmin() passes over, for "max", -1 or no such file. */
static double read_number(const char *folder, const char *name, const char *label) {
    struct buffer text = read_file(folder, name);
    char *start = strstr(text.data, label), *end = NULL;
    double number = start ? strtod(start + strlen(label), &end) : NAN;
    bool found = start && end != start + strlen(label) && number >= 0;
    buffer_free(&text);
    return found ? number : NAN;
}

/* Each of these reads the files of both versions of control groups; only one set exists. */
static double cpu_quota(const char *group) {
    return fmin(read_number(group, "cpu.max", "") / read_number(group, "cpu.max", " "),
                read_number(group, "cpu.cfs_quota_us", "") /
                    read_number(group, "cpu.cfs_period_us", ""));
}

/* The page cache is charged to a group too, but gives way. */
static double memory_left(const char *group) {
    return fmin(read_number(group, "memory.max", "") - read_number(group, "memory.stat", "\nanon "),
                read_number(group, "memory.limit_in_bytes", "") -
                    read_number(group, "memory.stat", "\ntotal_rss "));
}

/* The least `limit` over this process's groups and their ancestors, or NaN. */
static double least_limit(const char *root, double (*limit)(const char *group)) {
    struct buffer text = read_file(root, "proc/self/cgroup");
    double least = NAN;
    char *rest = text.data;
    for (char *line; (line = strsep(&rest, "\n"));) { /* number:controllers:path */
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        for (char *end = line ? strchr(line, '\0') : NULL; end; end = strrchr(line, '/')) {
            *end = '\0';
            char *group = alloc_printf("%s/sys/fs/cgroup/%s%s", root, controllers, line);
            least = fmin(least, limit(group));
            free(group);
        }
    }
    buffer_free(&text);
    return least;
}

int host_cpus(const char *root) {
    return (int)fmax(1, fmin(uv_available_parallelism(), floor(least_limit(root, cpu_quota))));
}

size_t host_available_bytes(const char *root) {
    double machine = read_number(root, "proc/meminfo", "\nMemAvailable:") * 1024;
    double bytes = fmin(machine, least_limit(root, memory_left));
    return (size_t)fmax(0, fmin(bytes, (double)uv_get_total_memory()));
}
