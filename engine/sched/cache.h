/* A sequence's pages across all cache groups. A prefix counts as cached only where every group has
 * it. */
#ifndef SLUICE_ENGINE_SCHED_CACHE_H
#define SLUICE_ENGINE_SCHED_CACHE_H

#include "engine/sched/pages.h"

struct cache {
    struct page_pool *pools[MAX_CACHE_GROUPS];
    int n_groups;
};

/* Its owner supplies `pages`, with room for the longest sequence. */
struct page_table {
    int32_t *pages[MAX_CACHE_GROUPS]; /* [position / PAGE_TOKENS] */
    int n_pages;
    int n_published; /* leading pages that were found in, or offered to, the cache */
    struct prefix prefix[MAX_CACHE_GROUPS]; /* names those pages' tokens */
};

void cache_init(struct cache *cache, int n_groups, int n_pages);
void cache_free(struct cache *cache);

/* The fewest free pages in any group. */
int cache_n_free(const struct cache *cache);

/* Fills an empty table with the cached pages that lie wholly inside `tokens`, without holding them.
 * Returns how many free pages cache_hold() would use up. */
int cache_find(const struct cache *cache, struct page_table *table, uint64_t salt,
               const int32_t *tokens, int n_tokens);
void cache_hold(struct cache *cache, const struct page_table *table);

/* Makes room for n_tokens in all, or changes nothing and returns false. */
bool cache_extend(struct cache *cache, struct page_table *table, int n_tokens);

/* Publishes the full pages among the first n_computed tokens. */
void cache_publish(struct cache *cache, struct page_table *table, const int32_t *tokens,
                   int n_computed);
void cache_release(struct cache *cache, struct page_table *table);

#endif
