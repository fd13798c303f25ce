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
} Map;

/* A map for one short walk, which needs the arena only if it grows large. It lasts until the end of the block. */
#define LOCAL_MAP(in_arena) ((Map){.arena = (in_arena), .entries = (MapEntry[64]){{0}}, .capacity = 64})

/* Returns NULL for a key that is absent. */
void *map_get(const Map *map, const void *key);
void map_put(Map *map, const void *key, const void *value);
/* Treats the map as a set: returns true if the key is new. */
bool map_add(Map *map, const void *key);
/* Treat the map as a tally: the first adds one for the key, and the second says how many it has. */
void map_count(Map *map, const void *key);
int map_tally(const Map *map, const void *key);
