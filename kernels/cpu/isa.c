#include "kernels/cpu/isa.h"

#include "kernels/backend.h"

extern const struct isa avx512_isa, avx2_isa, portable_isa;

/* Best first. A processor that has one has all that follow it. */
#ifdef __x86_64__
static const char *const names[] = {"avx512", "avx2", "portable", NULL};
static const struct isa *const isas[] = {&avx512_isa, &avx2_isa, &portable_isa};

static int first_supported(void) {
    /* Every processor with both of these has F16C too. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
        return 2;
    }
    bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
    return has_avx512 ? 0 : 1;
}
#else
static const char *const names[] = {"portable", NULL};
static const struct isa *const isas[] = {&portable_isa};

static int first_supported(void) {
    return 0;
}
#endif

const char *const *cpu_backend_isas(void) {
    return names + first_supported();
}

const struct isa *isa_find(const char *name, struct error *error) {
    for (int i = first_supported(); names[i]; i++) {
        if (!name || strcmp(name, names[i]) == 0) {
            return isas[i];
        }
    }
    error_set(error, "the instruction set '%s' is not available; the best here is '%s'", name,
              cpu_backend_isas()[0]);
    return NULL;
}
