/* What this process may use of the machine, control groups included.
 *
 * `root` goes in front of /proc and /sys, and is "" for the machine itself. */
#ifndef SLUICE_ENGINE_BASE_HOST_H
#define SLUICE_ENGINE_BASE_HOST_H

#include <stddef.h>

int host_cpus(const char *root);
size_t host_available_bytes(const char *root);

#endif
