/* What the stand-in for NVRTC gives as machine code or as PTX: a shared library for the host, behind this header. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define IMAGE_MAGIC "emulated"

typedef struct {
    char magic[sizeof IMAGE_MAGIC];
    bool is_ptx, is_specific; /* The second as in sm_90a, which no other architecture runs. */
    int architecture;         /* As in sm_80. */
    int version;              /* The compiler's, as in 12080. */
    size_t length;
    char library[];
} Image;
