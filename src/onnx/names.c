#include "onnx/names.h"

#include "elaborate/elaborate.h"
#include "onnx/onnx.h"
#include "scalar/dtype.h"

#include <string.h>
#include <xxhash.h>

typedef struct {
    const char *name;
    void *value;
} Entry;

void **name_slot(Map *table, const char *name) {
    for (uintptr_t hash = XXH3_64bits(name, strlen(name)) | 1;; hash += 2) {
        Entry *entry = map_get(table, (void *)hash);
        if (!entry) {
            entry = NEW(table->arena, Entry);
            entry->name = name;
            map_put(table, (void *)hash, entry);
        }
        if (strcmp(entry->name, name) == 0)
            return &entry->value;
    }
}

#define DIGITS "0123456789"
#define NAME_BYTES DIGITS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

bool is_plain_name(const char *name) {
    return !strchr(DIGITS, *name) && !name[strspn(name, NAME_BYTES)] && !is_keyword(name);
}

const char *printable_name(Arena *arena, const char *name) {
    char *copy = arena_string(arena, name, strlen(name));
    for (char *byte = copy; *byte; byte++)
        *byte = *byte >= ' ' && *byte <= '~' ? *byte : '?';
    return copy;
}

/* A taken identifier's slot holds the last number that was put after it. */
void reserve_identifier(Map *taken, const char *identifier) {
    int *last_number = NEW(taken->arena, int);
    *last_number = 1;
    *name_slot(taken, identifier) = last_number;
}

Map reserved_identifiers(Arena *arena) {
    static const char *const words[] = {ONNX_WEIGHTS, "main", "tensor", "zeros", "copy", "inf",
                                        "nan",        "int",  "float",  "tuple", "_"};
    Map taken = {.arena = arena};
    for (int n = 0; n < COUNT_OF(words); n++)
        reserve_identifier(&taken, words[n]);
    for (DType dtype = 0; dtype < DTYPE_INDEX; dtype++)
        reserve_identifier(&taken, dtype_name(dtype));
    return taken;
}

/* "/layer1.0/Conv_output_0", as PyTorch names a result, gives "layer1_0_Conv". */
static const char *identifier_like(Arena *arena, const char *name) {
    static const char suffix[] = "_output_0";
    if (is_plain_name(name))
        return name;
    Text words = {.arena = arena};
    for (name += strcspn(name, NAME_BYTES); *name; name += strcspn(name, NAME_BYTES)) {
        int length = (int)strspn(name, NAME_BYTES);
        text_format(&words, "%s%.*s", words.length ? "_" : "", length, name);
        name += length;
    }
    const char *joined = text_string(&words);
    if (words.length > strlen(suffix) && strcmp(joined + words.length - strlen(suffix), suffix) == 0)
        joined = arena_string(arena, joined, words.length - strlen(suffix));
    return is_plain_name(joined) ? joined : format_string(arena, "v%s", joined);
}

const char *new_identifier(Map *taken, const char *name) {
    const char *stem = identifier_like(taken->arena, name), *identifier = stem;
    int *last_number = *name_slot(taken, stem);
    while (*name_slot(taken, identifier))
        identifier = format_string(taken->arena, "%s_%d", stem, ++*last_number);
    reserve_identifier(taken, identifier);
    return identifier;
}
