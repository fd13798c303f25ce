#include "base/arena.h"

#include "base/os/pages.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

struct ArenaBlock {
    ArenaBlock *previous;
    size_t bytes; /* With this header. */
    alignas(max_align_t) char items[];
};

/* Spares of one size are linked by `next`. The head of each such list links to the next size. */
struct ArenaSpare {
    ArenaSpare *next, *next_size;
    size_t bytes;
};

/* Once an arena holds LARGE_BLOCK_BYTES, its new blocks are that large. Large blocks are mapped apart from the heap, so
 * they can have huge pages, and the system gets them back as soon as the arena is freed. */
enum { SMALL_BLOCK_BYTES = 64 << 10, LARGE_BLOCK_BYTES = 8 << 20, LEAST_MAPPED_BYTES = LARGE_BLOCK_BYTES / 4 };
enum { LEAST_LOAN_BYTES = 16 << 10 };

static char *add_block(Arena *arena, size_t bytes) {
    size_t whole = sizeof(ArenaBlock) + bytes;
    ArenaBlock *block = NULL;
    if (bytes < PTRDIFF_MAX / 2)
        block = whole < LEAST_MAPPED_BYTES ? calloc(1, whole) : pages_map_large(whole);
    if (!block)
        longjmp(*arena->escape, ESCAPE_NO_MEMORY);
    *block = (ArenaBlock){arena->blocks, whole};
    arena->blocks = block;
    arena->bytes += whole;
    return block->items;
}

static ArenaSpare **spares_of_size(Arena *arena, size_t bytes) {
    ArenaSpare **link = &arena->spares;
    while (*link && (*link)->bytes != bytes)
        link = &(*link)->next_size;
    return link;
}

static void *take_spare(Arena *arena, size_t bytes) {
    ArenaSpare **link = spares_of_size(arena, bytes), *spare = *link;
    if (spare && spare->next)
        spare->next->next_size = spare->next_size;
    if (spare)
        *link = spare->next ? spare->next : spare->next_size;
    return spare;
}

static void *take(Arena *arena, size_t bytes);

/* Loans come in powers of two, so that a lender has few sizes of spares. */
static void borrow_block(Arena *arena, size_t bytes) {
    size_t whole = LEAST_LOAN_BYTES;
    while (whole - sizeof(ArenaBlock) < bytes && whole < PTRDIFF_MAX / 2)
        whole *= 2;
    Arena *lender = arena->lender;
    while (lender->lender)
        lender = lender->lender;
    ArenaBlock *block = take_spare(lender, whole);
    block = block ? block : take(lender, whole);
    *block = (ArenaBlock){arena->blocks, whole};
    arena->blocks = block;
    arena->lender = lender;
    arena->next = block->items;
    arena->end = (char *)block + whole;
}

void arena_repay(Arena *arena) {
    while (arena->blocks) {
        ArenaBlock *block = arena->blocks;
        arena->blocks = block->previous;
        arena_give_back(arena->lender, block, block->bytes);
    }
}

/* Many arenas hold only a function or a module, so the first blocks are the smallest. */
static size_t next_block_bytes(const Arena *arena) {
    if (arena->bytes < SMALL_BLOCK_BYTES / 2)
        return SMALL_BLOCK_BYTES / 8;
    return arena->bytes < LARGE_BLOCK_BYTES ? SMALL_BLOCK_BYTES : LARGE_BLOCK_BYTES;
}

/* The memory is zeroed unless the arena is a local one. */
static void *take(Arena *arena, size_t bytes) {
    /* What is left of a block is a multiple of the alignment, so rounding up cannot pass its end. */
    if (!arena->next || (size_t)(arena->end - arena->next) < bytes) {
        size_t room = next_block_bytes(arena) - sizeof(ArenaBlock);
        if (arena->lender) {
            borrow_block(arena, bytes);
        } else if (bytes > room / 4) {
            return add_block(arena, bytes);
        } else {
            arena->next = add_block(arena, room);
            arena->end = arena->next + room;
        }
    }
    char *memory = arena->next;
    arena->next += (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    return memory;
}

void *arena_allocate(Arena *arena, size_t bytes) {
    void *memory = take(arena, bytes);
    return arena->lender ? memset(memory, 0, bytes) : memory;
}

void arena_expect_much(Arena *arena) {
    if (arena->bytes >= LARGE_BLOCK_BYTES)
        return;
    arena->bytes = LARGE_BLOCK_BYTES;
    arena->next = NULL;
}

void *arena_copy(Arena *arena, const void *from, size_t bytes) {
    void *copy = take(arena, bytes);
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
            pages_unmap(block, block->bytes);
    }
    *arena = (Arena){.escape = arena->escape};
}

void *arena_borrow(Arena *arena, size_t bytes) {
    void *spare = take_spare(arena, bytes);
    return spare ? memset(spare, 0, bytes) : arena_allocate(arena, bytes);
}

void arena_give_back(Arena *arena, void *memory, size_t bytes) {
    ArenaSpare **link = spares_of_size(arena, bytes), *spare = memory;
    *spare = (ArenaSpare){*link, *link ? (*link)->next_size : NULL, bytes};
    *link = spare;
}

void *list_reserve(Arena *arena, void *items, int count, int *capacity, size_t item_bytes) {
    if (items && count < *capacity)
        return items;
    *capacity = count < 2 ? 4 : 2 * count;
    void *larger = take(arena, (size_t)*capacity * item_bytes);
    return items ? memcpy(larger, items, (size_t)count * item_bytes) : larger;
}
