/* Loops that do nothing but read or multiply. Compiled once for each instruction set. */
#include "bench/kernels/bench.h"
#include "kernels/cpu/simd/vector.h"

enum {
    N_CHAINS = 12, /* enough to hide the latency, and few enough for 16 registers */
    LINE_BYTES = 64,
    AHEAD_BYTES = 4096,
};

#define EACH_CHAIN(i) UNROLLED for (int(i) = 0; (i) < N_CHAINS; (i)++)

static void keep(vword result) {
    volatile uint32_t kept = vec_sum_words(result);
    (void)kept;
}

static void read_lines(const uint8_t *bytes, size_t count, enum fetching fetching) {
    vword sum = {0};
    for (const uint8_t *line = bytes; line < bytes + count; line += LINE_BYTES) {
        if (fetching == FETCH_FOR_ONE_USE) {
            __builtin_prefetch(line + AHEAD_BYTES, 0, 0);
        } else if (fetching == FETCH_TO_KEEP) {
            __builtin_prefetch(line + AHEAD_BYTES);
        }
        sum += vec_load_words(line);
    }
    keep(sum);
}

/* The cheapest multiply-add of bytes there is: with NARROW_SUMS, its sums are never widened. */
static double multiply_int8(int n_rounds) {
    vword sums[N_CHAINS], factor = vec_lane_numbers() + (uint32_t)n_rounds;
    EACH_CHAIN(i) {
        sums[i] = factor + (uint32_t)i;
    }
    for (int round = 0; round < n_rounds; round++) {
        EACH_CHAIN(i) {
            sums[i] = vec_dot_narrow(sums[i], sums[i], factor);
        }
    }
    EACH_CHAIN(i) {
        keep(sums[i]);
    }
    return 2.0 * 4 * LANES * N_CHAINS * n_rounds;
}

static double multiply_f32(int n_rounds) {
    vfloat sums[N_CHAINS], factor = vec_splat(1 / (float)n_rounds);
    EACH_CHAIN(i) {
        sums[i] = factor + (float)i;
    }
    for (int round = 0; round < n_rounds; round++) {
        EACH_CHAIN(i) {
            sums[i] = vec_fma(sums[i], factor, factor);
        }
    }
    EACH_CHAIN(i) {
        keep((vword)sums[i]);
    }
    return 2.0 * LANES * N_CHAINS * n_rounds;
}

const struct loops ISA_NAME(loops) = {read_lines, multiply_int8, multiply_f32};
