#include "base/map.h"

static MapEntry *find_entry(const Map *map, const void *key) {
    size_t position = (size_t)(((uint64_t)(uintptr_t)key * 0x9E3779B97F4A7C15U) >> 32);
    for (;; position++) {
        MapEntry *entry = &map->entries[position & (map->capacity - 1)];
        if (entry->key == key || !entry->key)
            return entry;
    }
}

void map_release(Map *map) {
    if (map->is_local && map->capacity > LOCAL_MAP_ENTRIES)
        arena_give_back(map->arena, map->entries, sizeof(MapEntry) * map->capacity);
}

static void grow(Map *map) {
    Map old = *map;
    size_t capacity = old.capacity ? 4 * old.capacity : 16;
    map->entries = arena_borrow(map->arena, sizeof(MapEntry) * capacity);
    map->capacity = capacity;
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].key)
            *find_entry(map, old.entries[i].key) = old.entries[i];
    map_release(&old);
}

const void *hash_key(uint64_t hash) {
    return (const void *)(uintptr_t)(hash | 1); /* NOLINT(performance-no-int-to-ptr): keys are never followed. */
}

void *map_get(const Map *map, const void *key) {
    return map->count ? find_entry(map, key)->value : NULL;
}

/* Adds the key, with no value, if it is absent. */
static MapEntry *entry_for(Map *map, const void *key) {
    if (3 * map->count >= 2 * map->capacity)
        grow(map);
    MapEntry *entry = find_entry(map, key);
    map->count += !entry->key;
    entry->key = key;
    return entry;
}

void map_put(Map *map, const void *key, const void *value) {
    entry_for(map, key)->value = (void *)value;
}

bool map_add(Map *map, const void *key) {
    MapEntry *entry = entry_for(map, key);
    if (entry->value)
        return false;
    entry->value = (void *)key;
    return true;
}

void map_count(Map *map, const void *key) {
    int *tally = map_get(map, key);
    if (!tally)
        map_put(map, key, tally = NEW(map->arena, int));
    ++*tally;
}

int map_tally(const Map *map, const void *key) {
    const int *tally = map_get(map, key);
    return tally ? *tally : 0;
}
