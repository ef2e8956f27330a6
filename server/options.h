/* The one table behind flags, SLUICE_* variables, keys of the file and --help. */
#ifndef SLUICE_SERVER_OPTIONS_H
#define SLUICE_SERVER_OPTIONS_H

#include "server/config.h"

enum option_kind {
    OPTION_TEXT,
    OPTION_NAMES, /* repeatable, or separated by commas */
    OPTION_INTEGER,
    OPTION_NUMBER,
    OPTION_CHOICE, /* stored as its index among the words of `value` */
};

struct option {
    const char *name;
    const char *value;   /* for the help: a placeholder, or the choices between bars */
    const char *initial; /* where this is "auto", that word is a value and is stored as 0 */
    enum option_kind kind;
    size_t offset; /* in struct config */
    double min, max;
    const char *help;
};

/* Ends with an entry that has no name. */
extern const struct option options[];

/* Letter case makes no difference, nor does _ for -. NULL where there is no such option. */
const struct option *option_find(const char *name, size_t length);

/* Copies what it keeps of `value`. The error does not name the option. */
bool option_set(const struct option *option, struct config *config, const char *value,
                struct error *error);

#endif
