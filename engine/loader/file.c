#include "engine/loader/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/json.h"
#include "kernels/alloc.h"

static bool starts_with(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static bool check_is_no_stand_in(const struct model_file *file, struct error *error) {
    if (file->size == 0) {
        return error_set(error, "%s: the file is empty; download it again", file->path);
    }
    char head[256] = {0};
    size_t length = file->size < sizeof head ? (size_t)file->size : sizeof head - 1;
    if (!model_file_read(file, 0, length, head, error)) {
        return false;
    }
    const char *text = head + (starts_with(head, "\xEF\xBB\xBF") ? 3 : 0);
    text += strspn(text, " \t\r\n");
    if (starts_with(text, "<!doctype html") || starts_with(text, "<html") ||
        starts_with(text, "<head>") || (starts_with(text, "<?xml") && strcasestr(text, "html"))) {
        return error_set(error, "%s: this is an HTML page; download the file that it links to",
                         file->path);
    }
    if (starts_with(text, "version https://git-lfs")) {
        return error_set(error, "%s: this is a Git LFS pointer; run `git lfs pull` to get the file",
                         file->path);
    }
    return true;
}

bool model_file_exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 || errno != ENOENT;
}

bool model_file_open(struct model_file *file, const char *path, struct error *error) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        error_set(error, "%s: %s", path, strerror(errno));
        return false;
    }
    struct stat status = {0};
    bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
    *file = (struct model_file){alloc_printf("%s", path), descriptor, (uint64_t)status.st_size};
    bool ok = regular ? check_is_no_stand_in(file, error)
                      : error_set(error, "%s: not a regular file", path);
    if (!ok) {
        model_file_close(file);
    }
    return ok;
}

void model_file_close(struct model_file *file) {
    close(file->descriptor);
    free(file->path);
}

bool model_file_holds(const struct model_file *file, uint64_t offset, uint64_t length,
                      struct error *error) {
    if (offset <= file->size && length <= file->size - offset) {
        return true;
    }
    return error_set(error,
                     "%s: the file is truncated: it has %" PRIu64 " bytes, but should have %" PRIu64
                     " more after byte %" PRIu64 "; download it again",
                     file->path, file->size, length, offset);
}

bool model_file_read(const struct model_file *file, uint64_t offset, size_t length, void *bytes,
                     struct error *error) {
    if (!model_file_holds(file, offset, length, error)) {
        return false;
    }
    for (size_t done = 0; done < length;) {
        ssize_t count =
            pread(file->descriptor, (char *)bytes + done, length - done, (off_t)(offset + done));
        if (count > 0) {
            done += (size_t)count;
        } else if (count == 0) {
            return error_set(error, "%s: the file was truncated while being read", file->path);
        } else if (errno != EINTR) {
            return error_set(error, "%s: %s", file->path, strerror(errno));
        }
    }
    return true;
}

bool model_file_read_text(const char *path, struct buffer *text, struct error *error) {
    struct model_file file;
    if (!model_file_open(&file, path, error)) {
        return false;
    }
    model_file_close(&file);
    return buffer_read_text_file(text, path, FILE_MAX_TEXT_BYTES, error);
}

static bool ends_inside_a_bracket(const struct buffer *text) {
    int64_t depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < text->length; i++) {
        char c = text->data[i];
        if (c == '"') {
            in_string = !in_string;
        } else if (in_string) {
            i += c == '\\';
        } else {
            depth += (c == '{' || c == '[') - (c == '}' || c == ']');
        }
    }
    return depth > 0;
}

static json_t *parse_object(const char *path, const struct buffer *text, struct error *error) {
    json_t *value = json_parse_python(text->data, text->length, FILE_MAX_VALUES, error);
    if (json_is_object(value)) {
        return value;
    }
    if (value) {
        error_set(error, "%s: not a JSON object", path);
    } else if (ends_inside_a_bracket(text)) {
        error_wrap(error, "%s: the file is truncated, or lacks a closing bracket or quote", path);
    } else {
        error_wrap(error, "%s", path);
    }
    json_decref(value);
    return NULL;
}

json_t *model_file_read_json(const char *path, struct error *error) {
    struct buffer text = {0};
    json_t *value =
        model_file_read_text(path, &text, error) ? parse_object(path, &text, error) : NULL;
    buffer_free(&text);
    return value;
}
