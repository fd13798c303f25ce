#include "base/os/pages.h"

#include <sys/mman.h>

static void *map_pages(size_t bytes, int sharing) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void *pages_map_large(size_t bytes) {
    void *pages = map_pages(bytes, MAP_PRIVATE);
    if (pages)
        (void)madvise(pages, bytes, MADV_HUGEPAGE);
    return pages;
}

void *pages_map_shared(size_t bytes) {
    return map_pages(bytes, MAP_SHARED);
}

void pages_unmap(void *pages, size_t bytes) {
    (void)munmap(pages, bytes);
}
