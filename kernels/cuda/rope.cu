/* Norms and turns queries and keys, and puts keys and values in the cache. A warp takes one head.
 */
#include "kernels/cuda/cache.cuh"
#include "kernels/cuda/launch.cuh"

namespace {

constexpr int WARPS = 4;

DEVICE_FN float norm_factor(const float *head, int head_size, const device_norm &norm) {
    float squares = 0;
    for (int i = lane_index(); i < head_size; i += WARP_LANES) {
        squares = fmaf(head[i], head[i], squares);
    }
    return 1 / sqrtf(warp_reduce(squares, sum_of{}) / (float)head_size + norm.epsilon);
}

/* Calls store(index, value, other index, other value) for each turned pair. */
template <typename Store>
DEVICE_FN void turn_head(const rope_job &job, const float *head, const device_norm &norm,
                         int position, Store store) {
    const int n_pairs = job.cache.head_size / 2;
    const float factor = norm.weight ? norm_factor(head, job.cache.head_size, norm) : 1;
    for (int pair = lane_index(); pair < n_pairs; pair += WARP_LANES) {
        const int i = job.pairing == ROPE_HALVES ? pair : 2 * pair;
        const int j = job.pairing == ROPE_HALVES ? pair + n_pairs : i + 1;
        const float x = norm.weight ? head[i] * factor * norm.weight[i] : head[i];
        const float y = norm.weight ? head[j] * factor * norm.weight[j] : head[j];
        float sine, cosine;
        sincosf((float)position * job.frequencies[pair], &sine, &cosine);
        store(i, x * cosine - y * sine, j, x * sine + y * cosine);
    }
}

__global__ void __launch_bounds__(WARPS *WARP_LANES)
    rope_store(const __grid_constant__ rope_job job) {
    const cache_view &cache = job.cache;
    const step_row row = job.rows[blockIdx.x];
    const int head = (int)blockIdx.y * WARPS + warp_index();
    const int n_all_heads = job.n_heads + 2 * cache.n_kv_heads;
    if (head >= n_all_heads || row.position == PADDING_POSITION) {
        return;
    }
    const float *input = job.input + ((ptrdiff_t)blockIdx.x * n_all_heads + head) * cache.head_size;
    if (head < job.n_heads) {
        float *query = job.queries + ((ptrdiff_t)blockIdx.x * job.n_heads + head) * cache.head_size;
        turn_head(job, input, job.query_norm, row.position, [&](int i, float x, int j, float y) {
            query[i] = x;
            query[j] = y;
        });
        return;
    }

    const cache_side side = head < job.n_heads + cache.n_kv_heads ? CACHE_KEYS : CACHE_VALUES;
    const int kv_head = head - job.n_heads - side * cache.n_kv_heads;
    const int page = cache_page(cache, row.page_table, row.position);
    uint16_t *slot =
        cache_head(cache, page, kv_head, side) + row.position % PAGE_TOKENS * cache.head_size;
    const auto store = [&](int i, float x, int j, float y) {
        const uint32_t halves = pack_saturating(x, y);
        slot[i] = (uint16_t)halves;
        slot[j] = (uint16_t)(halves >> 16);
    };
    if (side == CACHE_KEYS) {
        turn_head(job, input, job.key_norm, row.position, store);
    } else {
        for (int i = 2 * lane_index(); i < cache.head_size; i += 2 * WARP_LANES) {
            store(i, input[i], i + 1, input[i + 1]);
        }
    }
}

} // namespace

cudaError_t launch_rope_store(const launch_target *target, const rope_job *job) {
    const int n_all_heads = job->n_heads + 2 * job->cache.n_kv_heads;
    return launch(rope_store, grid_of(job->n_rows, divide_up(n_all_heads, WARPS)),
                  WARPS * WARP_LANES, target->stream, *job);
}
