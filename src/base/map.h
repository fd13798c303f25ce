/* A hash table from pointers to pointers. It cannot be iterated, so output never depends on addresses. */
#pragma once

#include "base/arena.h"

typedef struct {
    const void *key;
    void *value;
} MapEntry;

/* Start one with `Map map = {.arena = arena}`. */
typedef struct {
    Arena *arena;
    MapEntry *entries;
    size_t count, capacity;
    bool is_local;
} Map;

/* Declares a map for one walk. It needs the arena only if it grows large, and only until the end of the block. */
#define LOCAL_MAP(name, in_arena)                                                                                      \
    __attribute__((cleanup(map_release)))                                                                              \
    Map name = {(in_arena), (MapEntry[LOCAL_MAP_ENTRIES]){{0}}, .capacity = LOCAL_MAP_ENTRIES, .is_local = true}
enum { LOCAL_MAP_ENTRIES = 64 };
void map_release(Map *map);

/* A hash as a key. Two hashes may give one key, so the value must tell them apart. */
const void *hash_key(uint64_t hash);

/* Returns NULL for a key that is absent. */
void *map_get(const Map *map, const void *key);
void map_put(Map *map, const void *key, const void *value);
/* Treats the map as a set: returns true if the key is new. */
bool map_add(Map *map, const void *key);
/* These treat the map as a tally: map_count adds one for the key, and map_tally returns the key's count. */
void map_count(Map *map, const void *key);
int map_tally(const Map *map, const void *key);
