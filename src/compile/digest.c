#include "compile/digest.h"

#include <string.h>
#include <xxhash.h>

/* A long value is added as its own hash, which spares a copy of it. */
void digest_bytes(Digester *digester, const void *bytes, size_t length) {
    enum { LONGEST_COPY = 255 };
    digester->bytes.arena = digester->arena;
    unsigned char mark = length < LONGEST_COPY ? (unsigned char)length : LONGEST_COPY;
    text_append(&digester->bytes, (const char *)&mark, sizeof mark);
    if (mark == LONGEST_COPY) {
        XXH128_hash_t hash = XXH3_128bits(bytes, length);
        text_append(&digester->bytes, (const char *)&hash, sizeof hash);
    } else if (length) {
        text_append(&digester->bytes, bytes, length);
    }
}

void digest_string(Digester *digester, const char *string) {
    digest_bytes(digester, string, string ? strlen(string) + 1 : 0);
}

Digest digest_finish(const Digester *digester) {
    XXH128_hash_t hash = XXH3_128bits(text_string(&digester->bytes), digester->bytes.length);
    return (Digest){hash.low64, hash.high64};
}
