#include "engine/sched/pages.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>
#include <xxhash.h>

#define HASH_FUNCTION(key, length, hash) ((hash) = (unsigned)XXH3_64bits(key, length))
#include <uthash.h>

#include "kernels/alloc.h"

struct page_key {
    struct prefix parent;
    int32_t tokens[PAGE_TOKENS];
};

struct page {
    int n_holders;
    uint64_t serial;          /* 0 unless published */
    struct page *prev, *next; /* in the free list, while it has no holders */
    struct page_key key;
    UT_hash_handle hh;
};

struct page_pool {
    struct page *pages;
    int n_pages, n_free;
    int n_touched;          /* pages from here on were never used, and are in no list */
    struct page *free;      /* in order of reuse: blank pages, then published ones, oldest first */
    struct page *published; /* by key */
    uint64_t last_serial;
};

struct page_pool *page_pool_create(int n_pages) {
    struct page_pool *pool = alloc_zeroed(1, sizeof *pool);
    pool->pages = alloc_zeroed((size_t)n_pages, sizeof *pool->pages);
    pool->n_pages = pool->n_free = n_pages;
    return pool;
}

void page_pool_destroy(struct page_pool *pool) {
    HASH_CLEAR(hh, pool->published);
    free(pool->pages);
    free(pool);
}

int page_pool_n_free(const struct page_pool *pool) {
    return pool->n_free;
}

int page_pool_n_holders(const struct page_pool *pool, int32_t number) {
    return pool->pages[number].n_holders;
}

int32_t page_pool_take(struct page_pool *pool) {
    assert(pool->n_free > 0);
    struct page *page = pool->free;
    if (!page || (page->serial && pool->n_touched < pool->n_pages)) {
        page = &pool->pages[pool->n_touched++];
    } else {
        DL_DELETE(pool->free, page);
    }
    if (page->serial) {
        HASH_DEL(pool->published, page);
        page->serial = 0;
    }
    page->n_holders = 1;
    pool->n_free--;
    return (int32_t)(page - pool->pages);
}

void page_pool_hold(struct page_pool *pool, int32_t number) {
    struct page *page = &pool->pages[number];
    assert(page->serial);
    if (page->n_holders++ == 0) {
        DL_DELETE(pool->free, page);
        pool->n_free--;
    }
}

void page_pool_release(struct page_pool *pool, int32_t number) {
    struct page *page = &pool->pages[number];
    assert(page->n_holders > 0);
    if (--page->n_holders > 0) {
        return;
    }
    if (page->serial) {
        DL_APPEND(pool->free, page);
    } else {
        DL_PREPEND(pool->free, page);
    }
    pool->n_free++;
}

static struct page_key key_of(const struct prefix *parent, const int32_t *tokens) {
    struct page_key key = {.parent = *parent};
    memcpy(key.tokens, tokens, sizeof key.tokens);
    return key;
}

int32_t page_pool_find(const struct page_pool *pool, struct prefix *prefix, const int32_t *tokens) {
    struct page_key key = key_of(prefix, tokens);
    struct page *page;
    HASH_FIND(hh, pool->published, &key, sizeof key, page);
    if (!page) {
        return NO_PAGE;
    }
    prefix->serial = page->serial;
    return (int32_t)(page - pool->pages);
}

void page_pool_publish(struct page_pool *pool, int32_t number, struct prefix *prefix,
                       const int32_t *tokens) {
    if (page_pool_find(pool, prefix, tokens) != NO_PAGE) {
        return;
    }
    struct page *page = &pool->pages[number];
    assert(page->n_holders > 0 && !page->serial);
    page->key = key_of(prefix, tokens);
    page->serial = prefix->serial = ++pool->last_serial;
    HASH_ADD(hh, pool->published, key, sizeof page->key, page);
}
