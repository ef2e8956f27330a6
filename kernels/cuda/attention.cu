/* Causal attention over the paged cache, on tensor cores.
 *
 * A query is one head of one row. The queries of a tile that read the same cached head are numbered
 * row by row, and each warp takes sixteen, so a page is read once for all of them. A block walks
 * the context in stages: it scores one stage's keys while their values arrive, and weighs the
 * values while the next keys arrive. Prompts get four warps a block and decoding one.
 *
 * The stages of a tile with a long context are dealt out in turn to several splits (step.c says how
 * many), and a second kernel merges what they found. */
#include <float.h>

#include "kernels/cuda/cache.cuh"
#include "kernels/cuda/launch.cuh"

namespace {

constexpr int WARP_QUERIES = 16;
constexpr int PROMPT_WARPS = 4;
constexpr int RESIDENT_WARPS = 8; /* in a multiprocessor, with heads of 128 */
constexpr int MERGE_THREADS = MAX_TILE_SPLITS;
constexpr int MERGE_DEPTH = 16;          /* loads on their way at once, in each thread */
constexpr int MERGE_RESIDENT_BLOCKS = 8; /* any more, and there are no registers for those loads */
constexpr float LOG2_E = 1.44269504F;

/* Divides by a multiplication; exact while the dividend times the divisor is below 2^31. */
struct divider {
    int divisor;
    uint32_t reciprocal; /* 2^31 / divisor, rounded up */

    DEVICE_FN int quotient(int dividend) const {
        return (int)((uint64_t)(uint32_t)dividend * reciprocal >> 31);
    }
};

static_assert((int64_t)PROMPT_TILE_ROWS * MAX_ATTENTION_HEADS * MAX_ATTENTION_HEADS < 1LL << 31,
              "a query's number must divide exactly");

/* Both grids have cached heads along y. Along z the first has tasks and the second tiles. */
struct split_job {
    attention_job attention;
    divider group; /* query heads for each cached head */
    int stage_keys_log2;
};

struct query_place {
    int position;
    ptrdiff_t offset; /* in the queries and in the output */
};

DEVICE_FN query_place place_query(const split_job &job, const attention_tile &tile, int query) {
    const int row = job.group.quotient(query);
    const int head = ((int)blockIdx.y - row) * job.group.divisor + query;
    const ptrdiff_t index = (ptrdiff_t)(tile.first_row + row) * job.attention.n_heads + head;
    return {tile.first_position + row, index * job.attention.cache.head_size};
}

/* The scratch is [task][cached head][query of the largest tile]. */
DEVICE_FN int task_queries(const split_job &job) {
    return job.attention.run.max_rows * job.attention.n_heads;
}

DEVICE_FN ptrdiff_t place_partial(const split_job &job, int task, int query) {
    const int head_queries = job.attention.run.max_rows * job.group.divisor;
    return task * task_queries(job) + (int)blockIdx.y * head_queries + query;
}

/* Heads are padded with zeros to DIMS. */
template <generation TARGET, int N_DIMS, int N_WARPS> struct block_shape {
    static constexpr generation GENERATION = TARGET;
    static constexpr int DIMS = N_DIMS;
    static constexpr int PIECES = DIMS / PIECE_COLUMNS;
    static constexpr int THREADS = N_WARPS * WARP_LANES;
    static constexpr int QUERIES = N_WARPS * WARP_QUERIES;
    static constexpr int RESIDENT_BLOCKS = RESIDENT_WARPS / N_WARPS;
    static constexpr int KEYS_LOG2 =
        N_WARPS > 1 && DIMS <= 128 && GENERATION != GENERATION_TURING ? 6 : 5;
    static constexpr int KEYS = 1 << KEYS_LOG2;
    static constexpr int PAGES = KEYS / PAGE_TOKENS;
    static_assert(PAGES * PAGE_TOKENS == KEYS, "a stage is whole pages");

    /* The extra piece puts the eight rows of a matrix in different banks. */
    using stage_rows = uint4[KEYS][PIECES + 1];

    struct shared {
        stage_rows keys, values;
    };
};

template <typename Shape> struct stage {
    int first_key, n_keys; /* none past the end of the context */
    int pages[Shape::PAGES];
};

template <typename Shape>
DEVICE_FN stage<Shape> find_stage(const cache_view &cache, int page_table, int first_key, int end) {
    stage<Shape> found = {first_key, end - first_key, {}};
#pragma unroll
    for (int p = 0; p < Shape::PAGES; p++) {
        found.pages[p] = cache_page(cache, page_table, min(first_key + p * PAGE_TOKENS, end - 1));
    }
    return found;
}

/* Slots past the context may hold NaN, which a weight of zero would not hide. They become zeros. */
template <typename Shape>
DEVICE_FN void start_copy(const cache_view &cache, const stage<Shape> &from, cache_side side,
                          typename Shape::stage_rows &rows) {
    constexpr int STEP = Shape::THREADS / Shape::PIECES;
    const int piece = (int)(threadIdx.x % Shape::PIECES),
              first = (int)(threadIdx.x / Shape::PIECES);
    const int n_pieces = cache.head_size / PIECE_COLUMNS;
    const int n_keys = piece < n_pieces ? from.n_keys : 0;
#pragma unroll
    for (int p = 0; p < Shape::PAGES; p++) {
        const uint16_t *head = cache_head(cache, from.pages[p], (int)blockIdx.y, side);
        const uint4 *source =
            reinterpret_cast<const uint4 *>(head) + first * n_pieces + min(piece, n_pieces - 1);
/* Unrolled any further, the offsets are all kept in registers. */
#pragma unroll 4
        for (int i = 0; i < PAGE_TOKENS / STEP; i++, source += STEP * n_pieces) {
            const int key = p * PAGE_TOKENS + first + i * STEP;
            if constexpr (Shape::GENERATION == GENERATION_TURING) {
                rows[key][piece] = key < n_keys ? *source : make_uint4(0, 0, 0, 0);
            } else {
                ptx_copy_async(&rows[key][piece], source, key < n_keys);
            }
        }
    }
}

/* After this the whole block sees the copy, and has done with the other side's rows. */
template <typename Shape> DEVICE_FN void await_copy() {
    if constexpr (Shape::GENERATION != GENERATION_TURING) {
        ptx_copy_wait();
    }
    __syncthreads();
}

/* A lane's part of its warp's sixteen queries: columns 2t and 2t + 1 of every eight, for the
 * queries g and g + 8. That is the layout of mma's results, and, two pieces at a time, of its
 * operand a. */
template <typename Shape> struct lane_queries {
    using stage_scores = float[Shape::KEYS / 8][4];

    uint32_t heads[Shape::PIECES][2]; /* f16x2 */
    float sums[Shape::PIECES][4];
    softmax_state states[2]; /* the mass is only this lane's */
    int positions[2];

    DEVICE_FN void load(const attention_job &job, int which, const query_place &place) {
        const float2 *pairs = reinterpret_cast<const float2 *>(job.queries + place.offset);
#pragma unroll
        for (int piece = 0; piece < Shape::PIECES; piece++) {
            const bool inside = piece * PIECE_COLUMNS < job.cache.head_size;
            const float2 pair = inside ? pairs[4 * piece + (lane_index() & 3)] : make_float2(0, 0);
            heads[piece][which] = pack_saturating(pair.x, pair.y);
            sums[piece][2 * which] = sums[piece][2 * which + 1] = 0;
        }
        states[which] = {-FLT_MAX, 0};
        positions[which] = place.position;
    }

    DEVICE_FN void score(const typename Shape::stage_rows &keys, stage_scores &scores) const {
#pragma unroll
        for (int piece = 0; piece < Shape::PIECES; piece += 4) {
#pragma unroll
            for (int n = 0; n < Shape::KEYS / 8; n++) {
                uint32_t b[4];
                ptx_load_matrices(b,
                                  &keys[8 * n + (lane_index() & 7)][piece + (lane_index() >> 3)]);
                multiply_four(scores[n], heads + piece, b);
            }
        }
    }

    /* Turns scores into weights, as f16x2 in the layout of `heads`. */
    DEVICE_FN void weigh(stage_scores &scores, float scale, int first_key,
                         uint32_t (&weights)[Shape::KEYS / 8][2]) {
#pragma unroll
        for (int which = 0; which < 2; which++) {
            const int last_visible = positions[which] - first_key - 2 * (lane_index() & 3);
            float best = -INFINITY;
#pragma unroll
            for (int i = 0; i < Shape::KEYS / 4; i++) {
                float &value = scores[i / 2][2 * which + i % 2];
                value = i / 2 * 8 + i % 2 <= last_visible ? value * scale : -INFINITY;
                best = fmaxf(best, value);
            }
            softmax_state &state = states[which];
            const float raised = fmaxf(state.best, warp_reduce<4>(best, larger_of{}));
            const float factor = ptx_exp2(state.best - raised);
            state = {raised, state.mass * factor};
#pragma unroll
            for (int piece = 0; piece < Shape::PIECES; piece++) {
                sums[piece][2 * which] *= factor;
                sums[piece][2 * which + 1] *= factor;
            }
#pragma unroll
            for (int n = 0; n < Shape::KEYS / 8; n++) {
                const float first = ptx_exp2(scores[n][2 * which] - state.best);
                const float second = ptx_exp2(scores[n][2 * which + 1] - state.best);
                state.mass += first + second;
                weights[n][which] = ptx_f16x2_pack(first, second);
            }
        }
    }

    DEVICE_FN void add(const uint32_t (&weights)[Shape::KEYS / 8][2],
                       const typename Shape::stage_rows &values) {
#pragma unroll
        for (int key = 0; key < Shape::KEYS; key += WARP_LANES) {
#pragma unroll
            for (int piece = 0; piece < Shape::PIECES; piece++) {
                uint32_t b[4];
                ptx_load_matrices_transposed(b, &values[key + lane_index()][piece]);
                multiply_four(sums[piece], weights + key / 8, b);
            }
        }
    }

    DEVICE_FN void store(int which, float factor, int head_size, float *output) const {
#pragma unroll
        for (int piece = 0; piece < Shape::PIECES; piece++) {
            if (piece * PIECE_COLUMNS < head_size) {
                reinterpret_cast<float2 *>(output)[4 * piece + (lane_index() & 3)] = make_float2(
                    sums[piece][2 * which] * factor, sums[piece][2 * which + 1] * factor);
            }
        }
    }

    /* Over four pieces of the inner dimension. */
    static DEVICE_FN void multiply_four(float (&c)[4], const uint32_t (*a)[2],
                                        const uint32_t (&b)[4]) {
        warp_multiply<Shape::GENERATION>(c, a[0][0], a[0][1], a[1][0], a[1][1], b[0], b[1]);
        warp_multiply<Shape::GENERATION>(c, a[2][0], a[2][1], a[3][0], a[3][1], b[2], b[3]);
    }
};

template <typename Shape> DEVICE_FN void attend_block(const split_job &job) {
    const attention_job &attention = job.attention;
    const cache_view &cache = attention.cache;
    const attention_tile tile = attention.tiles[attention.tasks[blockIdx.z]];
    const int split = (int)blockIdx.z - tile.first_task;
    const int first_query = (int)blockIdx.x * Shape::QUERIES;
    const int last_query = min(first_query + Shape::QUERIES, tile.n_rows * job.group.divisor) - 1;
    if (split >= tile.n_splits || last_query < first_query) {
        return;
    }
    const int end = place_query(job, tile, last_query).position + 1;
    if (split * Shape::KEYS >= end) {
        return;
    }

    auto &shared = block_shared<typename Shape::shared>();
    stage<Shape> current = find_stage<Shape>(cache, tile.page_table, split * Shape::KEYS, end);
    start_copy<Shape>(cache, current, CACHE_KEYS, shared.keys);

    /* Lanes without a query repeat the last one, and store nothing. */
    const int lane_query = first_query + warp_index() * WARP_QUERIES + (lane_index() >> 2);
    lane_queries<Shape> queries;
    queries.load(attention, 0, place_query(job, tile, min(lane_query, last_query)));
    queries.load(attention, 1, place_query(job, tile, min(lane_query + 8, last_query)));

    do {
        const stage<Shape> next = find_stage<Shape>(
            cache, tile.page_table, current.first_key + tile.n_splits * Shape::KEYS, end);
        typename lane_queries<Shape>::stage_scores scores = {};
        uint32_t weights[Shape::KEYS / 8][2];
        await_copy<Shape>();
        start_copy<Shape>(cache, current, CACHE_VALUES, shared.values);
        queries.score(shared.keys, scores);
        queries.weigh(scores, attention.scale * LOG2_E, current.first_key, weights);
        await_copy<Shape>();
        if (next.n_keys > 0) {
            start_copy<Shape>(cache, next, CACHE_KEYS, shared.keys);
        }
        queries.add(weights, shared.values);
        current = next;
    } while (current.n_keys > 0);

#pragma unroll
    for (int which = 0; which < 2; which++) {
        const int query = lane_query + 8 * which;
        const float mass = warp_reduce<4>(queries.states[which].mass, sum_of{});
        if (query <= last_query && tile.n_splits == 1) {
            queries.store(which, 1 / mass, cache.head_size,
                          attention.output + place_query(job, tile, query).offset);
        } else if (query <= last_query) {
            const ptrdiff_t partial = place_partial(job, (int)blockIdx.z, query);
            queries.store(which, 1, cache.head_size,
                          attention.scratch.values + partial * cache.head_size);
            if ((lane_index() & 3) == 0) {
                attention.scratch.states[partial] = {queries.states[which].best, mass};
            }
        }
    }
}

template <typename Shape>
__global__ void __launch_bounds__(Shape::THREADS, Shape::RESIDENT_BLOCKS)
    attend(const __grid_constant__ split_job job) {
    if constexpr (TARGET_RUNS<Shape::GENERATION>) {
        attend_block<Shape>(job);
    } else {
        ptx_trap();
    }
}

struct merge_shared {
    float weights[MAX_TILE_SPLITS];
    float scratch[MERGE_THREADS / WARP_LANES];
};

/* A block for each query. Each thread weighs one split, and then sums one column over them all. */
__global__ void __launch_bounds__(MERGE_THREADS, MERGE_RESIDENT_BLOCKS)
    merge(const __grid_constant__ split_job job) {
    const attention_job &attention = job.attention;
    const attention_tile tile = attention.tiles[blockIdx.z];
    const int query = (int)blockIdx.x, thread = (int)threadIdx.x;
    if (tile.n_splits == 1 || query >= tile.n_rows * job.group.divisor) {
        return;
    }
    const query_place place = place_query(job, tile, query);
    const int n_splits = min(tile.n_splits, (place.position >> job.stage_keys_log2) + 1);
    const ptrdiff_t first_partial = place_partial(job, tile.first_task, query);
    const int partial_step = task_queries(job);

    auto &shared = block_shared<merge_shared>();
    const softmax_state state =
        thread < n_splits ? attention.scratch.states[first_partial + thread * partial_step]
                          : softmax_state{-INFINITY, 0};
    const float weight =
        ptx_exp2(state.best - block_reduce(state.best, larger_of{}, shared.scratch));
    shared.weights[thread] = weight;
    const float mass = block_reduce(state.mass * weight, sum_of{}, shared.scratch);

    const int head_size = attention.cache.head_size;
    for (int column = thread; column < head_size; column += MERGE_THREADS) {
        const float *partials = attention.scratch.values + first_partial * head_size + column;
        float sum = 0;
#pragma unroll 1
        for (int first = 0; first < n_splits; first += MERGE_DEPTH) {
            float values[MERGE_DEPTH];
#pragma unroll
            for (int i = 0; i < MERGE_DEPTH; i++) {
                values[i] =
                    first + i < n_splits ? partials[(first + i) * partial_step * head_size] : 0;
            }
#pragma unroll
            for (int i = 0; i < MERGE_DEPTH; i++) {
                sum = fmaf(values[i], shared.weights[first + i], sum);
            }
        }
        attention.output[place.offset + column] = sum / mass;
    }
}

template <typename Shape>
cudaError_t launch_shape(const launch_target &target, const attention_job &attention) {
    const int n_kv_heads = attention.cache.n_kv_heads, group = attention.n_heads / n_kv_heads;
    const tile_run &run = attention.run;
    const int n_queries = run.max_rows * group;
    const uint32_t reciprocal = ((1U << 31) + (uint32_t)group - 1) / (uint32_t)group;
    const split_job job = {attention, {group, reciprocal}, Shape::KEYS_LOG2};
    const dim3 grid =
        grid_of(divide_up(n_queries, Shape::QUERIES), n_kv_heads, tile_run_tasks(&run));
    const cudaError_t status =
        launch<typename Shape::shared>(attend<Shape>, grid, Shape::THREADS, target.stream, job);

    const int most_split = run.n_tiles < run.max_splits / 2 ? run.n_tiles : run.max_splits / 2;
    if (status != cudaSuccess || most_split == 0) {
        return status;
    }
    return launch<merge_shared>(merge, grid_of(n_queries, n_kv_heads, most_split), MERGE_THREADS,
                                target.stream, job);
}

template <generation GENERATION, int DIMS>
cudaError_t launch_dims(const launch_target &target, const attention_job &job) {
    return job.run.max_rows == 1
               ? launch_shape<block_shape<GENERATION, DIMS, 1>>(target, job)
               : launch_shape<block_shape<GENERATION, DIMS, PROMPT_WARPS>>(target, job);
}

template <generation GENERATION>
cudaError_t launch_generation(const launch_target &target, const attention_job &job) {
    const int head_size = job.cache.head_size;
    return head_size <= 64    ? launch_dims<GENERATION, 64>(target, job)
           : head_size <= 128 ? launch_dims<GENERATION, 128>(target, job)
                              : launch_dims<GENERATION, MAX_HEAD_SIZE>(target, job);
}

} // namespace

int attention_scratch_queries(const launch_target *target) {
    return target->n_multiprocessors * RESIDENT_WARPS * WARP_QUERIES;
}

/* Whole blocks count, since the size of the scratch also stands for the room on the device. */
int attention_max_splits(const attention_scratch *scratch, int tile_rows) {
    const int block_queries = (tile_rows == 1 ? 1 : PROMPT_WARPS) * WARP_QUERIES;
    const int n_blocks = divide_up(tile_rows * scratch->group, block_queries);
    return scratch->n_queries / (scratch->n_kv_heads * n_blocks * block_queries);
}

cudaError_t launch_attention(const launch_target *target, const attention_job *job) {
    return target->generation == GENERATION_TURING
               ? launch_generation<GENERATION_TURING>(*target, *job)
               : launch_generation<GENERATION_AMPERE>(*target, *job);
}
