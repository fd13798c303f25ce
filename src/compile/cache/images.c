#include "compile/cache/images.h"

#include "runtime/cache.h"

#include <inttypes.h>

static const char *entry_name(Arena *arena, Digest key) {
    return format_string(arena, IMAGE_ENTRY "%016" PRIx64 "%016" PRIx64, key.high, key.low);
}

/* An image holds its own key, so a file that was copied to another's name is a miss. */
bool image_find(Context *context, Digest key, Image *image) {
    Cache cache = cache_open(context);
    PackedImage packed;
    packed.start = cache_find(context, &cache, entry_name(&context->arena, key), &packed.length);
    return packed.start && image_open(packed, image) && image->header.key.low == key.low &&
           image->header.key.high == key.high;
}

void image_store(Context *context, Digest key, Image image) {
    Cache cache = cache_open(context);
    const char *name = entry_name(&context->arena, key);
    image.header.key = key;
    PackedImage packed = image_pack(&context->arena, &image);
    cache_store(context, &cache, (Words){&name, 1, 1}, packed.start, packed.length);
}
