/* Memory that is freed all at once, and lists that grow in it. */
#pragma once

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ArenaBlock ArenaBlock;
typedef struct ArenaSpare ArenaSpare;

/* A zeroed Arena is empty and ready. Allocate only inside `attempt` (base/context.h), which sets `escape`. */
typedef struct Arena {
    ArenaBlock *blocks;
    ArenaSpare *spares;
    char *next, *end;
    size_t bytes;         /* Roughly the total size of its blocks. */
    jmp_buf *escape;      /* Where to jump, with ESCAPE_NO_MEMORY, when memory runs out. */
    struct Arena *lender; /* The arena that a LOCAL_ARENA borrows from. NULL in any other. */
} Arena;

enum { ESCAPE_FAILED = 1, ESCAPE_NO_MEMORY };

/* Returns zeroed memory, aligned for any type. Never returns NULL. */
void *arena_allocate(Arena *arena, size_t bytes) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *from, size_t bytes) __attribute__((returns_nonnull));
char *arena_string(Arena *arena, const char *from, size_t length);
void arena_free(Arena *arena);
/* Makes the arena take large blocks from now on, which have huge pages where the system allows. */
void arena_expect_much(Arena *arena);

/* For memory that is needed briefly, and in few sizes. What is given back serves the next loan of its size. */
void *arena_borrow(Arena *arena, size_t bytes) __attribute__((returns_nonnull));
void arena_give_back(Arena *arena, void *memory, size_t bytes);

/* Declares an arena that lasts until the end of the block, for lists that do not outlive it. It starts on the stack.
 * What it needs beyond that is borrowed from `outer`, so an error that unwinds past the block leaks nothing. */
#define LOCAL_ARENA(name, outer)                                                                                       \
    max_align_t name##_room[LOCAL_ARENA_BYTES / sizeof(max_align_t)];                                                  \
    __attribute__((cleanup(arena_repay))) Arena name##_arena = {                                                       \
        .next = (char *)name##_room, .end = (char *)name##_room + sizeof name##_room, .lender = (outer)};              \
    Arena *const name = &name##_arena
enum { LOCAL_ARENA_BYTES = 2048 };
/* Frees an arena that has a `lender`, by handing its blocks back. */
void arena_repay(Arena *arena);

#define NEW(arena, Type) ((Type *)arena_allocate(arena, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) ((Type *)arena_allocate(arena, sizeof(Type) * (size_t)(count)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

/* A zeroed list is empty. A copy made by assignment shares its items, so only one of the two may grow. */
#define LIST(Type)                                                                                                     \
    struct {                                                                                                           \
        Type *items;                                                                                                   \
        int count, capacity;                                                                                           \
    }

void *list_reserve(Arena *arena, void *items, int count, int *capacity, size_t item_bytes)
    __attribute__((returns_nonnull));

/* Appends the value, which is evaluated before the list changes. */
#define PUSH(arena, list, ...)                                                                                         \
    do {                                                                                                               \
        __typeof__(*(list)->items) pushed_ = (__VA_ARGS__);                                                            \
        (list)->items = list_reserve(arena, (list)->items, (list)->count, &(list)->capacity, sizeof pushed_);          \
        (list)->items[(list)->count++] = pushed_;                                                                      \
    } while (0)

/* Runs a statement with `item` pointing at each element in turn. The list must not grow meanwhile. */
#define FOR_EACH(item, list)                                                                                           \
    for (__typeof__(&*(list).items) item = (list).items; item && item < (list).items + (list).count; item++)

typedef LIST(int64_t) Integers;
