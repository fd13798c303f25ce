#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

struct ArenaBlock {
    ArenaBlock *previous;
    alignas(max_align_t) char bytes[];
};

enum { BLOCK_BYTES = 64 * 1024 };

static char *add_block(Arena *arena, size_t bytes) {
    ArenaBlock *block = bytes < PTRDIFF_MAX / 2 ? calloc(1, sizeof *block + bytes) : NULL;
    if (!block)
        longjmp(*arena->escape, ESCAPE_NO_MEMORY);
    block->previous = arena->blocks;
    arena->blocks = block;
    return block->bytes;
}

void *arena_allocate(Arena *arena, size_t bytes) {
    if (bytes > BLOCK_BYTES / 4)
        return add_block(arena, bytes);
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!arena->next || (size_t)(arena->end - arena->next) < bytes) {
        arena->next = add_block(arena, BLOCK_BYTES);
        arena->end = arena->next + BLOCK_BYTES;
    }
    arena->next += bytes;
    return arena->next - bytes;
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
        ArenaBlock *previous = arena->blocks->previous;
        free(arena->blocks);
        arena->blocks = previous;
    }
    arena->next = arena->end = NULL;
}

void *list_reserve(Arena *arena, void *items, int count, int *capacity, size_t item_bytes) {
    if (items && count < *capacity)
        return items;
    *capacity = count < 2 ? 4 : 2 * count;
    void *larger = arena_allocate(arena, (size_t)*capacity * item_bytes);
    return items ? memcpy(larger, items, (size_t)count * item_bytes) : larger;
}
