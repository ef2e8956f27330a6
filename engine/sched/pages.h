/* The page numbers of one cache group, and the prefix cache over them.
 *
 * A page is held by one or more sequences, or free. A full page can be published under its tokens
 * and the page before it; it then stays findable while free, until it is the oldest and is reused.
 */
#ifndef SLUICE_ENGINE_SCHED_PAGES_H
#define SLUICE_ENGINE_SCHED_PAGES_H

#include "kernels/ops.h"

enum {
    NO_PAGE = -1,
};

/* Names a whole prefix exactly, so that a hash collision can never serve another's page. Serials
 * count publications and are never reused; the empty prefix has serial 0. */
struct prefix {
    uint64_t salt;
    uint64_t serial;
};

struct page_pool;

struct page_pool *page_pool_create(int n_pages);
void page_pool_destroy(struct page_pool *pool);

int page_pool_n_free(const struct page_pool *pool);
int page_pool_n_holders(const struct page_pool *pool, int32_t number);

/* Needs a free page. Takes a blank one if it can, and a never-used one only after those, since
 * memory is committed as pages are first written. */
int32_t page_pool_take(struct page_pool *pool);
void page_pool_hold(struct page_pool *pool, int32_t number);
void page_pool_release(struct page_pool *pool, int32_t number);

/* The page that continues *prefix with PAGE_TOKENS `tokens`, or NO_PAGE. A hit extends *prefix. */
int32_t page_pool_find(const struct page_pool *pool, struct prefix *prefix, const int32_t *tokens);

/* Offers a held, computed page as that continuation, unless one is known, and extends *prefix. */
void page_pool_publish(struct page_pool *pool, int32_t number, struct prefix *prefix,
                       const int32_t *tokens);

#endif
