/* Fresh bits for seeds and reply ids. */
#ifndef SLUICE_SERVER_API_RANDOM_H
#define SLUICE_SERVER_API_RANDOM_H

#include <stdint.h>
#include <sys/random.h>

static inline uint64_t random_u64(void) {
    uint64_t bits = 0;
    /* Once the kernel's pool is ready, a request this small neither blocks nor falls short. */
    return getrandom(&bits, sizeof bits, 0) == sizeof bits ? bits : 0;
}

#endif
