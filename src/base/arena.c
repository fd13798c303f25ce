#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct ArenaBlock {
    ArenaBlock *previous;
    size_t bytes; /* With this header. */
    alignas(max_align_t) char items[];
};

struct ArenaSpare {
    ArenaSpare *next;
    size_t bytes;
};

/* An arena that has outgrown one large block takes large ones. Those are mapped apart from the heap, so they can have
 * huge pages, and the system gets them back as soon as the arena is freed. */
enum { SMALL_BLOCK_BYTES = 64 << 10, LARGE_BLOCK_BYTES = 8 << 20, LEAST_MAPPED_BYTES = LARGE_BLOCK_BYTES / 4 };

static ArenaBlock *map_block(size_t bytes) {
    void *block = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    (void)madvise(block, bytes, MADV_HUGEPAGE);
    return block;
}

static char *add_block(Arena *arena, size_t bytes) {
    size_t whole = sizeof(ArenaBlock) + bytes;
    ArenaBlock *block = bytes >= PTRDIFF_MAX / 2     ? NULL
                        : whole < LEAST_MAPPED_BYTES ? calloc(1, whole)
                                                     : map_block(whole);
    if (!block)
        longjmp(*arena->escape, ESCAPE_NO_MEMORY);
    *block = (ArenaBlock){arena->blocks, whole};
    arena->blocks = block;
    arena->bytes += whole;
    return block->items;
}

void *arena_allocate(Arena *arena, size_t bytes) {
    size_t room = (arena->bytes < LARGE_BLOCK_BYTES ? SMALL_BLOCK_BYTES : LARGE_BLOCK_BYTES) - sizeof(ArenaBlock);
    if (bytes > room / 4)
        return add_block(arena, bytes);
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!arena->next || (size_t)(arena->end - arena->next) < bytes) {
        arena->next = add_block(arena, room);
        arena->end = arena->next + room;
    }
    arena->next += bytes;
    return arena->next - bytes;
}

void arena_expect_much(Arena *arena) {
    if (arena->bytes >= LARGE_BLOCK_BYTES)
        return;
    arena->bytes = LARGE_BLOCK_BYTES;
    arena->next = NULL;
}

void *arena_copy(Arena *arena, const void *from, size_t bytes) {
    void *copy = arena_allocate(arena, bytes);
    return bytes ? memcpy(copy, from, bytes) : copy;
}

char *arena_string(Arena *arena, const char *from, size_t length) {
    char *copy = arena_allocate(arena, length + 1);
    return length ? memcpy(copy, from, length) : copy;
}

void arena_free(Arena *arena) {
    while (arena->blocks) {
        ArenaBlock *block = arena->blocks;
        arena->blocks = block->previous;
        if (block->bytes < LEAST_MAPPED_BYTES)
            free(block);
        else
            (void)munmap(block, block->bytes);
    }
    *arena = (Arena){.escape = arena->escape};
}

void *arena_borrow(Arena *arena, size_t bytes) {
    for (ArenaSpare **link = &arena->spares; *link; link = &(*link)->next) {
        ArenaSpare *spare = *link;
        if (spare->bytes == bytes) {
            *link = spare->next;
            return memset(spare, 0, bytes);
        }
    }
    return arena_allocate(arena, bytes);
}

void arena_give_back(Arena *arena, void *memory, size_t bytes) {
    ArenaSpare *spare = memory;
    *spare = (ArenaSpare){arena->spares, bytes};
    arena->spares = spare;
}

void *list_reserve(Arena *arena, void *items, int count, int *capacity, size_t item_bytes) {
    if (items && count < *capacity)
        return items;
    *capacity = count < 2 ? 4 : 2 * count;
    void *larger = arena_allocate(arena, (size_t)*capacity * item_bytes);
    return items ? memcpy(larger, items, (size_t)count * item_bytes) : larger;
}
