/* The passes over a row of scores that sampling is made of. */
#include "kernels/cpu/simd/kernels.h"

enum {
    FLOAT_SUM_COUNT = 1024, /* a float sum of more weights would drop the smallest */
};

float ISA_NAME(greatest)(const float *values, int count) {
    vfloat greatest = vec_splat(-INFINITY);
    vword magnitude = {0};
    for (int i = 0; i < count; i += LANES) {
        greatest = vec_max(greatest, vec_load(values + i));
        magnitude = vec_max_words(magnitude, vec_load_words(values + i) & 0x7FFFFFFFU);
    }
    return vec_greatest_word(magnitude) > float_to_bits(INFINITY) ? NAN : vec_greatest(greatest);
}

int ISA_NAME(find)(const float *values, int count, int start, float floor) {
    unsigned wanted = ~0U << start % LANES;
    for (int i = start / LANES * LANES; i < count; i += LANES, wanted = ~0U) {
        unsigned found = vec_at_least(vec_load(values + i), vec_splat(floor)) & wanted;
        if (found) {
            return i + __builtin_ctz(found);
        }
    }
    return count;
}

double ISA_NAME(mass)(const struct scores *scores, float floor) {
    float best = scores->best, coldness = LOG2_E / scores->temperature;
    double total = 0;
    for (int first = 0; first < scores->count; first += FLOAT_SUM_COUNT) {
        vfloat sum = {0};
        int end = smaller(first + FLOAT_SUM_COUNT, scores->count);
        for (int i = first; i < end; i += LANES) {
            vfloat score = vec_load(scores->values + i);
            sum += vec_zero_where(score < floor, vec_exp2((score - best) * coldness));
        }
        total += vec_sum(sum);
    }
    return total;
}

/* sampling_hash() for a vector of tokens. */
VECTOR_FN vword hash_tokens(uint64_t key, vword tokens) {
    vword x = tokens ^ (uint32_t)key;
    x = (x ^ x >> 16) * 0x7FEB352DU;
    x = (x ^ x >> 15) * 0x846CA68BU + (uint32_t)(key >> 32);
    x = (x ^ x >> 16) * 0x7FEB352DU;
    x = (x ^ x >> 15) * 0x846CA68BU;
    return x ^ x >> 16;
}

/* More than sampling_gumbel(): that is below -log(hash / 2^32), and the bits of a float, read as a
 * number, are a little below its logarithm. */
VECTOR_FN vfloat noise_bound(vword hash) {
    const float ln2 = 0.693147181F, margin = 0.01F;
    vfloat bits = vec_to_float((vword)vec_to_float(hash >> 1));
    return vec_fma(bits, vec_splat(-ln2 * 0x1p-23F), vec_splat((127 + 31) * ln2 + margin));
}

static float noisy_score(const struct scores *scores, uint64_t key, int token) {
    float x = (scores->values[token] - scores->best) / scores->temperature;
    return x + sampling_gumbel(sampling_hash(key, token));
}

/* Only the few tokens whose bound reaches the lead have their true noise worked out. */
int ISA_NAME(race)(const struct scores *scores, float floor, uint64_t key, int favorite) {
    const float *values = scores->values;
    float best = scores->best, coldness = 1 / scores->temperature;
    int winner = favorite;
    float lead = noisy_score(scores, key, winner);
    for (int i = 0, count = scores->count; i < count; i += LANES) {
        vfloat score = vec_load(values + i);
        unsigned runners = vec_at_least(score, vec_splat(floor));
        if (!runners) {
            continue;
        }
        vfloat noise = noise_bound(hash_tokens(key, vec_lane_numbers() + (uint32_t)i));
        runners &= vec_at_least(vec_fma(score - best, vec_splat(coldness), noise), vec_splat(lead));
        for (; runners; runners &= runners - 1) {
            int token = i + __builtin_ctz(runners);
            float result = noisy_score(scores, key, token);
            if (result > lead || (result == lead && token < winner)) {
                lead = result;
                winner = token;
            }
        }
    }
    return winner;
}
