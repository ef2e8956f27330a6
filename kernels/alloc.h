/* Heap allocation that cannot return NULL.
 *
 * For memory whose size is already bounded: failing to get it leaves nothing sensible to do, so
 * the process aborts. Weights, pools and any size read from a file or a request are checked against
 * a limit first, or use an allocator whose failure is reported. Release with free(). */
#ifndef SLUICE_KERNELS_ALLOC_H
#define SLUICE_KERNELS_ALLOC_H

#include <stddef.h>

void *alloc_zeroed(size_t count, size_t size) __attribute__((returns_nonnull));
void *alloc_copy(const void *items, size_t count, size_t size) __attribute__((returns_nonnull));
char *alloc_printf(const char *format, ...) __attribute__((returns_nonnull, format(printf, 1, 2)));

/* Returns `items` with room for `needed` of them, growing *capacity geometrically. */
void *alloc_grow(void *items, size_t *capacity, size_t needed, size_t size)
    __attribute__((returns_nonnull));

#endif
