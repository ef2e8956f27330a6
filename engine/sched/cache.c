#include "engine/sched/cache.h"

#include <limits.h>
#include <string.h>
#include <sys/param.h>

void cache_init(struct cache *cache, int n_groups, int n_pages) {
    cache->n_groups = n_groups;
    for (int g = 0; g < n_groups; g++) {
        cache->pools[g] = page_pool_create(n_pages);
    }
}

void cache_free(struct cache *cache) {
    for (int g = 0; g < cache->n_groups; g++) {
        page_pool_destroy(cache->pools[g]);
    }
}

int cache_n_free(const struct cache *cache) {
    int n_free = INT_MAX;
    for (int g = 0; g < cache->n_groups; g++) {
        n_free = MIN(n_free, page_pool_n_free(cache->pools[g]));
    }
    return n_free;
}

int cache_find(const struct cache *cache, struct page_table *table, uint64_t salt,
               const int32_t *tokens, int n_tokens) {
    for (int g = 0; g < cache->n_groups; g++) {
        table->prefix[g] = (struct prefix){.salt = salt};
    }
    int n_found = 0, n_unheld = 0;
    for (; n_found < n_tokens / PAGE_TOKENS; n_found++) {
        struct prefix longer[MAX_CACHE_GROUPS];
        memcpy(longer, table->prefix, sizeof longer);
        bool found = true, unheld = false;
        for (int g = 0; found && g < cache->n_groups; g++) {
            int32_t page =
                page_pool_find(cache->pools[g], &longer[g], tokens + n_found * PAGE_TOKENS);
            table->pages[g][n_found] = page;
            found = page != NO_PAGE;
            unheld |= found && page_pool_n_holders(cache->pools[g], page) == 0;
        }
        if (!found) {
            break;
        }
        memcpy(table->prefix, longer, sizeof longer);
        n_unheld += unheld;
    }
    table->n_pages = table->n_published = n_found;
    return n_unheld;
}

void cache_hold(struct cache *cache, const struct page_table *table) {
    for (int g = 0; g < cache->n_groups; g++) {
        for (int i = 0; i < table->n_pages; i++) {
            page_pool_hold(cache->pools[g], table->pages[g][i]);
        }
    }
}

bool cache_extend(struct cache *cache, struct page_table *table, int n_tokens) {
    if (pages_for(n_tokens) - table->n_pages > cache_n_free(cache)) {
        return false;
    }
    for (; table->n_pages < pages_for(n_tokens); table->n_pages++) {
        for (int g = 0; g < cache->n_groups; g++) {
            table->pages[g][table->n_pages] = page_pool_take(cache->pools[g]);
        }
    }
    return true;
}

void cache_publish(struct cache *cache, struct page_table *table, const int32_t *tokens,
                   int n_computed) {
    for (; table->n_published < n_computed / PAGE_TOKENS; table->n_published++) {
        int i = table->n_published;
        for (int g = 0; g < cache->n_groups; g++) {
            page_pool_publish(cache->pools[g], table->pages[g][i], &table->prefix[g],
                              tokens + i * PAGE_TOKENS);
        }
    }
}

/* Last page first: a page is of no use once the one before it has been evicted. */
void cache_release(struct cache *cache, struct page_table *table) {
    while (table->n_pages > 0) {
        table->n_pages--;
        for (int g = 0; g < cache->n_groups; g++) {
            page_pool_release(cache->pools[g], table->pages[g][table->n_pages]);
        }
    }
}
