/* Where things are in a cache_view. */
#ifndef SLUICE_KERNELS_CUDA_CACHE_CUH
#define SLUICE_KERNELS_CUDA_CACHE_CUH

#include "kernels/cuda/warp.cuh"

enum cache_side {
    CACHE_KEYS,
    CACHE_VALUES,
};

static DEVICE_FN int cache_page(const cache_view &cache, int page_table, int position) {
    return cache.pages[page_table + (int)((unsigned)position / PAGE_TOKENS) * cache.n_groups];
}

/* f16 [PAGE_TOKENS][head_size] */
static DEVICE_FN uint16_t *cache_head(const cache_view &cache, int page, int kv_head,
                                      cache_side side) {
    const ptrdiff_t head = (ptrdiff_t)page * cache.n_kv_heads + kv_head;
    return cache.halves + (2 * head + side) * (PAGE_TOKENS * cache.head_size);
}

#endif
