/* The kernel bodies, under the names of the instruction set being compiled. isa.h describes them.
 */
#ifndef SLUICE_KERNELS_CPU_SIMD_KERNELS_H
#define SLUICE_KERNELS_CPU_SIMD_KERNELS_H

#include "kernels/cpu/isa.h"
#include "kernels/cpu/simd/vector.h"

#define DECLARE_KERNEL(name) __typeof__(*((struct isa *)0)->name) ISA_NAME(name)

DECLARE_KERNEL(normalize);
DECLARE_KERNEL(scale);
DECLARE_KERNEL(encode);
DECLARE_KERNEL(multiply);
DECLARE_KERNEL(rotate);
DECLARE_KERNEL(store);
DECLARE_KERNEL(attend);
DECLARE_KERNEL(merge);
DECLARE_KERNEL(greatest);
DECLARE_KERNEL(find);
DECLARE_KERNEL(mass);
DECLARE_KERNEL(race);

/* The two loops that every tile kernel is made of. */
#define EACH_TOKEN(t, n_tokens)                                                                    \
    UNROLLED                                                                                       \
    for (int(t) = 0; (t) < (n_tokens); (t)++)
#define EACH_VECTOR(v)                                                                             \
    UNROLLED                                                                                       \
    for (int(v) = 0; (v) < TILE_VECTORS; (v)++)

/* Calls function(count, ...) with `count`, from 1 to TILE_TOKENS, as a constant. The compiler makes
 * a copy for each, and so keeps arrays of that length in registers. */
#define CALL_IF_COUNT(constant, function, count, ...)                                              \
    if ((constant) <= TILE_TOKENS && (count) == (constant)) {                                      \
        function(constant, __VA_ARGS__);                                                           \
    }
#define CALL_WITH_COUNT(...)                                                                       \
    do {                                                                                           \
        CALL_IF_COUNT(1, __VA_ARGS__)                                                              \
        CALL_IF_COUNT(2, __VA_ARGS__)                                                              \
        CALL_IF_COUNT(3, __VA_ARGS__)                                                              \
        CALL_IF_COUNT(4, __VA_ARGS__)                                                              \
        CALL_IF_COUNT(5, __VA_ARGS__)                                                              \
        CALL_IF_COUNT(6, __VA_ARGS__)                                                              \
    } while (0)
_Static_assert(TILE_TOKENS <= 6, "CALL_WITH_COUNT needs a line for each count");

/* sums[t] += weights * factors[t * stride] */
VECTOR_FN void add_outer_product(vfloat sums[][TILE_VECTORS], const vfloat weights[TILE_VECTORS],
                                 const float *factors, int stride, int n_tokens) {
    EACH_TOKEN (t, n_tokens) {
        vfloat factor = vec_splat(factors[t * stride]);
        EACH_VECTOR (v) {
            sums[t][v] = vec_fma(weights[v], factor, sums[t][v]);
        }
    }
}

VECTOR_FN int smaller(int a, int b) {
    return a < b ? a : b;
}

#endif
