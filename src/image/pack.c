/* A packed image is its header, the number of rows in each table, and the tables. Each part starts at a multiple of 8.
 * Only the build that packed it opens it, so it needs no version and no byte order. */
#include "image/image.h"

#include <string.h>

#define X(Type, name) int32_t name;
typedef struct {
    ImageHeader header;
    struct {
        IMAGE_TABLES(X)
    } counts;
} Preface;
#undef X

static size_t padded(size_t bytes) {
    return (bytes + 7) & ~(size_t)7;
}

static char *put(char *to, const void *from, size_t bytes) {
    if (bytes)
        memcpy(to, from, bytes);
    return to + padded(bytes);
}

PackedImage image_pack(Arena *arena, const Image *image) {
    Preface preface = {.header = image->header};
    size_t length = padded(sizeof preface);
#define X(Type, name)                                                                                                  \
    preface.counts.name = image->name.count;                                                                           \
    length += padded(sizeof(Type) * (size_t)image->name.count);
    IMAGE_TABLES(X)
#undef X
    char *start = arena_allocate(arena, length), *next = put(start, &preface, sizeof preface);
#define X(Type, name) next = put(next, image->name.items, sizeof(Type) * (size_t)image->name.count);
    IMAGE_TABLES(X)
#undef X
    return (PackedImage){start, (size_t)(next - start)};
}

/* Takes a table off the front of `rest`, or returns NULL if that is too short. */
static void *take(PackedImage *rest, size_t row_bytes, int32_t count) {
    size_t bytes = padded(row_bytes * (size_t)count);
    if (count < 0 || bytes > rest->length)
        return NULL;
    char *table = (char *)rest->start;
    *rest = (PackedImage){table + bytes, rest->length - bytes};
    return table;
}

bool image_open(PackedImage packed, Image *image) {
    const Preface *preface = take(&packed, sizeof *preface, 1);
    if (!preface)
        return false;
    *image = (Image){.header = preface->header};
    bool is_whole = true;
#define X(Type, name)                                                                                                  \
    image->name.count = preface->counts.name;                                                                          \
    image->name.items = take(&packed, sizeof(Type), image->name.count);                                                \
    is_whole &= image->name.items != NULL;
    IMAGE_TABLES(X)
#undef X
    return is_whole && !packed.length && image_is_valid(image);
}
