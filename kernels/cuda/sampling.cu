/* Sampling as kernels/sampling.h defines it, with no sort.
 *
 * A first kernel, spread over the device, sums up each chunk of the vocabulary. A second gives each
 * row a block, which reads only the chunks whose best score can matter. Every filter is a floor on
 * the score: top_k finds its own by radix selection, and top_p needs none. The winner of a draw
 * among too many tokens is also the winner among the right ones, if it is one of them; if it is
 * not, then neither is any token below it, and the floor rises. */
#include <float.h>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/warp.cuh"
#include "kernels/formats/floats.h"

namespace {

constexpr int LANE_TOKENS = SAMPLING_CHUNK_TOKENS / WARP_LANES;
constexpr int SUMMARY_WARPS = 4;
constexpr int PICK_WARPS = 16;
constexpr int PICK_THREADS = PICK_WARPS * WARP_LANES;
constexpr int RADIX_BITS = 8;
constexpr int RADIX_BINS = 1 << RADIX_BITS;

/* Bits that compare as the float does. Adding zero makes the two zeros one. */
DEVICE_FN uint32_t order_of(float value) {
    const uint32_t bits = float_to_bits(value + 0.0F);
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

DEVICE_FN float value_of_order(uint32_t order) {
    return float_from_bits(order >> 31 ? order & 0x7FFFFFFFU : ~order);
}

DEVICE_FN float next_above(float value) {
    return value_of_order(order_of(value) + 1);
}

/* A value and its token, such that the larger is the better. Zero is below them all. */
using ranked = unsigned long long;

DEVICE_FN ranked rank_token(float value, int token) {
    return (ranked)order_of(value) << 32 | ~(uint32_t)token;
}

enum measure {
    BY_LOGIT,
    BY_SCORE,
};

/* One row of logits, with the settings of its seat. */
struct logit_row {
    const float *logits;
    device_seat *seat;
    uint16_t *history; /* NULL without penalties */
    chunk_summary *chunks;
    sampling settings;
    uint64_t key;
    int n_biases, vocabulary, n_chunks;

    DEVICE_FN logit_row(const sample_job &job, int output) {
        const step_row row = job.rows[job.sources[output]];
        logits = job.logits + (ptrdiff_t)output * job.vocabulary;
        seat = job.seats + row.seat;
        settings = seat->sampling;
        history = sampling_has_penalties(&settings)
                      ? job.histories + (ptrdiff_t)row.seat * job.vocabulary
                      : nullptr;
        chunks = job.chunks + (ptrdiff_t)output * job.n_chunks;
        key = sampling_key(settings.seed, row.position);
        n_biases = seat->n_biases;
        vocabulary = job.vocabulary;
        n_chunks = job.n_chunks;
    }

    DEVICE_FN bool has_top_k() const {
        return settings.top_k > 0 && settings.top_k < vocabulary;
    }

    /* Whether the first draw is among all tokens, so that the summaries can prepare it. */
    DEVICE_FN bool draws_from_all() const {
        return settings.temperature > 0 && !has_top_k() && settings.min_p == 0;
    }

    DEVICE_FN float bias(int token) const {
        int low = 0, high = n_biases;
        while (low < high) {
            const int middle = (low + high) >> 1;
            const logit_bias entry = seat->biases[middle];
            if (entry.token == token) {
                return entry.bias;
            }
            low = entry.token < token ? middle + 1 : low;
            high = entry.token < token ? high : middle;
        }
        return 0;
    }

    DEVICE_FN float score(int token, float logit) const {
        return sampling_penalize(&settings, logit + bias(token), history ? history[token] : 0);
    }

    DEVICE_FN float tempered(float score, float best) const {
        return (score - best) / settings.temperature;
    }

    DEVICE_FN ranked rank_with_noise(int token, float score, float best) const {
        return rank_token(tempered(score, best) + sampling_gumbel(sampling_hash(key, token)),
                          token);
    }

    /* Inside the vocabulary even if nothing was ranked. */
    DEVICE_FN int token_of(ranked entry) const {
        const uint32_t token = ~(uint32_t)entry;
        return token < (uint32_t)vocabulary ? (int)token : 0;
    }

    template <measure MEASURE> DEVICE_FN float chunk_best(int chunk) const {
        return MEASURE == BY_LOGIT ? chunks[chunk].best_logit : chunks[chunk].best_score;
    }
};

/* A lane's tokens of one chunk. Those past the vocabulary are never visited. */
struct lane_chunk {
    float values[LANE_TOKENS];
    int first_token, end;

    DEVICE_FN lane_chunk(const logit_row &row, int chunk)
        : first_token(chunk * SAMPLING_CHUNK_TOKENS + lane_index()), end(row.vocabulary) {
#pragma unroll
        for (int i = 0; i < LANE_TOKENS; i++) {
            values[i] = row.logits[min(first_token + i * WARP_LANES, end - 1)];
        }
    }

    template <typename Visit> DEVICE_FN void each(Visit visit) {
#pragma unroll
        for (int i = 0; i < LANE_TOKENS; i++) {
            if (first_token + i * WARP_LANES < end) {
                visit(first_token + i * WARP_LANES, values[i]);
            }
        }
    }

    DEVICE_FN void turn_into_scores(const logit_row &row) {
        if (row.history || row.n_biases) {
            each([&](int token, float &value) { value = row.score(token, value); });
        }
    }

    /* The rest are over the whole warp. */

    DEVICE_FN float best() {
        float best = -INFINITY;
        each([&](int, float value) { best = value == value ? fmaxf(best, value) : INFINITY; });
        return warp_reduce(best, larger_of{});
    }

    DEVICE_FN float mass(float best, float temperature) {
        float mass = 0;
        each([&](int, float value) { mass += expf((value - best) / temperature); });
        return warp_reduce(mass, sum_of{});
    }
};

/* A warp for each chunk. */
__global__ void __launch_bounds__(SUMMARY_WARPS *WARP_LANES)
    summarize(const __grid_constant__ sample_job job) {
    const int index = (int)blockIdx.x * SUMMARY_WARPS + warp_index();
    if (index >= job.n_chunks) {
        return;
    }
    const logit_row row(job, (int)blockIdx.y);
    lane_chunk chunk(row, index);
    chunk_summary summary = {};
    summary.best_logit = chunk.best();
    /* A chunk of nothing but minus infinity is measured against a finite value, to avoid NaN. */
    if (row.settings.logprobs) {
        summary.logit_mass = chunk.mass(fmaxf(summary.best_logit, -FLT_MAX), 1);
    }
    chunk.turn_into_scores(row);
    summary.best_score = chunk.best();
    if (row.draws_from_all()) {
        const float best = fmaxf(summary.best_score, -FLT_MAX);
        ranked winner = 0;
        chunk.each([&](int token, float score) {
            winner = larger_of{}(winner, row.rank_with_noise(token, score, best));
        });
        summary.drawn = row.token_of(warp_reduce(winner, larger_of{}));
        summary.score_mass = chunk.mass(best, row.settings.temperature);
    }
    if (lane_index() == 0) {
        row.chunks[index] = summary;
    }
}

/* From here on, the whole block calls each function, and all its threads get the same result. */

struct pick_shared {
    ranked ranks[PICK_WARPS];
    float floats[PICK_WARPS];
    int counts[RADIX_BINS];
    int bin, n_above;
};

template <typename Combine> DEVICE_FN float reduce_floats(float value, Combine combine) {
    return block_reduce(value, combine, block_shared<pick_shared>().floats);
}

DEVICE_FN ranked reduce_ranks(ranked value) {
    return block_reduce(value, larger_of{}, block_shared<pick_shared>().ranks);
}

template <typename Visit> DEVICE_FN void each_chunk(const logit_row &row, Visit visit) {
    for (int chunk = (int)threadIdx.x; chunk < row.n_chunks; chunk += PICK_THREADS) {
        visit(chunk);
    }
}

/* Calls visit(token, value), in some one thread, for each token whose value is `floor` or more. */
template <measure MEASURE, typename Visit>
DEVICE_FN void each_token(const logit_row &row, float floor, Visit visit) {
    for (int first = warp_index(); first < row.n_chunks; first += PICK_THREADS) {
        const int mine = first + lane_index() * PICK_WARPS;
        unsigned wanted =
            __ballot_sync(ALL_LANES, mine < row.n_chunks && row.chunk_best<MEASURE>(mine) >= floor);
        for (; wanted; wanted &= wanted - 1) {
            lane_chunk chunk(row, first + (__ffs((int)wanted) - 1) * PICK_WARPS);
            if constexpr (MEASURE == BY_SCORE) {
                chunk.turn_into_scores(row);
            }
            chunk.each([&](int token, float value) {
                if (value >= floor) {
                    visit(token, value);
                }
            });
        }
    }
}

template <measure MEASURE> DEVICE_FN float row_best(const logit_row &row) {
    float best = -INFINITY;
    each_chunk(row, [&](int chunk) { best = fmaxf(best, row.chunk_best<MEASURE>(chunk)); });
    return reduce_floats(best, larger_of{});
}

/* By the first warp: which bin holds the k-th largest, and how many are in higher bins. */
DEVICE_FN void find_bin(pick_shared &shared, int k) {
    constexpr int LANE_BINS = RADIX_BINS / WARP_LANES;
    const int first = lane_index() * LANE_BINS;
    int mine = 0;
    for (int bin = first; bin < first + LANE_BINS; bin++) {
        mine += shared.counts[bin];
    }
    int from_here = mine;
    for (int distance = 1; distance < WARP_LANES; distance *= 2) {
        const int higher = __shfl_down_sync(ALL_LANES, from_here, (unsigned)distance);
        from_here += lane_index() + distance < WARP_LANES ? higher : 0;
    }
    int n_above = from_here - mine;
    for (int bin = first + LANE_BINS - 1; bin >= first; bin--) {
        if (n_above < k && k <= n_above + shared.counts[bin]) {
            shared.bin = bin;
            shared.n_above = n_above;
        }
        n_above += shared.counts[bin];
    }
}

/* each_value(count) calls count(value) for every value of a set of at least k. */
template <typename EachValue> DEVICE_FN float kth_largest(int k, EachValue each_value) {
    pick_shared &shared = block_shared<pick_shared>();
    uint32_t prefix = 0, known = 0;
#pragma unroll 1
    for (int shift = 32 - RADIX_BITS; shift >= 0; shift -= RADIX_BITS) {
        if (threadIdx.x < RADIX_BINS) {
            shared.counts[threadIdx.x] = 0;
        }
        __syncthreads();
        each_value([&](float value) {
            const uint32_t order = order_of(value);
            if ((order & known) == prefix) {
                atomicAdd(&shared.counts[(order >> shift) % RADIX_BINS], 1);
            }
        });
        __syncthreads();
        if (warp_index() == 0) {
            find_bin(shared, k);
        }
        __syncthreads();
        prefix |= (uint32_t)shared.bin << shift;
        known |= (uint32_t)(RADIX_BINS - 1) << shift;
        k -= shared.n_above;
    }
    return value_of_order(prefix);
}

/* A floor that the k best tokens all reach: k chunks have a token that does. */
template <measure MEASURE> DEVICE_FN float floor_of_best(const logit_row &row, int k) {
    if (k > row.n_chunks) {
        return -INFINITY;
    }
    return kth_largest(k, [&](auto count) {
        each_chunk(row, [&](int chunk) { count(row.chunk_best<MEASURE>(chunk)); });
    });
}

/* The lowest score that min_p and top_k keep. */
DEVICE_FN float filter_floor(const logit_row &row, float best) {
    const sampling &settings = row.settings;
    float floor = -INFINITY;
    if (settings.min_p > 0) {
        floor = best + settings.temperature * logf(settings.min_p);
        floor = expf(row.tempered(floor, best)) < settings.min_p ? next_above(floor) : floor;
    }
    if (row.has_top_k()) {
        const float bound = floor_of_best<BY_SCORE>(row, settings.top_k);
        const float kth = kth_largest(settings.top_k, [&](auto count) {
            each_token<BY_SCORE>(row, bound, [&](int, float score) { count(score); });
        });
        floor = fmaxf(floor, kth);
    }
    return floor;
}

/* These two read only the summaries if they hold the answer. */

DEVICE_FN float mass_from(const logit_row &row, float floor, float best) {
    float mass = 0;
    if (row.draws_from_all() && floor == -INFINITY) {
        each_chunk(row, [&](int chunk) {
            const chunk_summary &summary = row.chunks[chunk];
            mass += summary.score_mass * expf(row.tempered(summary.best_score, best));
        });
    } else {
        each_token<BY_SCORE>(row, floor,
                             [&](int, float score) { mass += expf(row.tempered(score, best)); });
    }
    return reduce_floats(mass, sum_of{});
}

DEVICE_FN int draw_from(const logit_row &row, float floor, float best) {
    ranked winner = 0;
    const auto enter = [&](int token, float score) {
        winner = larger_of{}(winner, row.rank_with_noise(token, score, best));
    };
    if (row.draws_from_all() && floor == -INFINITY) {
        each_chunk(row, [&](int chunk) {
            const int token = row.chunks[chunk].drawn;
            enter(token, row.score(token, row.logits[token]));
        });
    } else {
        each_token<BY_SCORE>(row, floor, enter);
    }
    return row.token_of(reduce_ranks(winner));
}

/* The best of the tokens that reach `floor` and rank below `limit`. */
template <measure MEASURE>
DEVICE_FN ranked best_below(const logit_row &row, float floor, ranked limit) {
    ranked best = 0;
    each_token<MEASURE>(row, floor, [&](int token, float value) {
        const ranked entry = rank_token(value, token);
        best = entry < limit && entry > best ? entry : best;
    });
    return reduce_ranks(best);
}

DEVICE_FN int choose_token(const logit_row &row) {
    const float best = row_best<BY_SCORE>(row);
    if (row.settings.temperature == 0 || fabsf(best) == INFINITY) {
        return row.token_of(best_below<BY_SCORE>(row, best, ~0ULL));
    }
    const bool has_top_p = row.settings.top_p < 1;
    float floor = filter_floor(row, best);
    const float wanted = has_top_p ? row.settings.top_p * mass_from(row, floor, best) : 0;
    for (;;) {
        const int token = draw_from(row, floor, best);
        floor = next_above(row.score(token, row.logits[token]));
        /* top_p keeps a token if the better ones do not hold enough without it. */
        if (!has_top_p || !(floor <= best) || mass_from(row, floor, best) < wanted) {
            return token;
        }
    }
}

DEVICE_FN void report_logprobs(const logit_row &row, int token, float best, sampled &result) {
    float mass = 0;
    each_chunk(row, [&](int chunk) {
        mass += row.chunks[chunk].logit_mass * expf(row.chunks[chunk].best_logit - best);
    });
    const float log_mass = logf(reduce_floats(mass, sum_of{}));
    const int n_top = min(row.settings.top_logprobs, row.vocabulary);
    if (threadIdx.x == 0) {
        result.logprob = row.logits[token] - best - log_mass;
        result.n_top = n_top;
    }
    const float floor = n_top > 0 ? floor_of_best<BY_LOGIT>(row, n_top) : 0;
    ranked previous = ~0ULL;
    for (int i = 0; i < n_top; i++) {
        previous = best_below<BY_LOGIT>(row, floor, previous);
        if (threadIdx.x == 0) {
            const int top = row.token_of(previous);
            result.top[i] = {top, row.logits[top] - best - log_mass};
        }
    }
}

__global__ void __launch_bounds__(PICK_THREADS, 1) pick(const __grid_constant__ sample_job job) {
    const logit_row row(job, (int)blockIdx.x);
    sampled &result = job.results[blockIdx.x];
    const float best_logit = row_best<BY_LOGIT>(row);
    const bool invalid = best_logit == INFINITY;
    const int token = invalid ? 0 : choose_token(row);
    __syncthreads(); /* every thread has done with the history */
    if (threadIdx.x == 0) {
        result.token = row.seat->last_token = token;
        result.invalid = invalid;
        result.logprob = 0;
        result.n_top = 0;
        if (row.history) {
            row.history[token] = sampling_count_generated(row.history[token]);
        }
    }
    if (row.settings.logprobs && !invalid) {
        report_logprobs(row, token, best_logit, result);
    }
}

} // namespace

cudaError_t launch_sample(const launch_target *target, const sample_job *job) {
    const dim3 grid = grid_of(divide_up(job->n_chunks, SUMMARY_WARPS), job->n_outputs);
    const cudaError_t status =
        launch(summarize, grid, SUMMARY_WARPS * WARP_LANES, target->stream, *job);
    if (status != cudaSuccess) {
        return status;
    }
    return launch<pick_shared>(pick, grid_of(job->n_outputs), PICK_THREADS, target->stream, *job);
}
