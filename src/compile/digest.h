/* 128-bit hashes of several values. Each is preceded by its length, so no two sequences have the same bytes. */
#pragma once

#include "image/image.h"

/* Start one with `Digester digester = {.arena = arena}`. */
typedef struct {
    Arena *arena;
    Text bytes;
} Digester;

void digest_bytes(Digester *digester, const void *bytes, size_t length);
/* NULL differs from "". */
void digest_string(Digester *digester, const char *string);
/* For a value without pointers or padding. */
#define DIGEST(digester, ...) digest_bytes(digester, &(__VA_ARGS__), sizeof(__VA_ARGS__))
/* Of all so far. More may follow. */
Digest digest_finish(const Digester *digester);
