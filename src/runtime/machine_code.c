/* Loads the kernels that are machine code, all into one mapping. */
#include "base/math_calls.h"
#include "base/os/executable_memory.h"
#include "runtime/kernels.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

enum { CODE_ALIGNMENT = 64 };

static size_t room_for(const ImageCode *code) {
    size_t length = code->form == FORM_MACHINE_CODE ? (size_t)code->bytes.count : 0;
    return (length + CODE_ALIGNMENT - 1) / CODE_ALIGNMENT * CODE_ALIGNMENT;
}

/* The name has the hash that `explain` shows. */
static void name_for_profilers(Arena *arena, const LoadedKernels *kernels, const Image *image) {
    for (int n = 0; n < image->codes.count; n++) {
        Rows bytes = image->codes.items[n].bytes;
        if (image->codes.items[n].form != FORM_MACHINE_CODE)
            continue;
        uint64_t hash = XXH3_64bits(image->bytes.items + bytes.first, (size_t)bytes.count);
        name_for_perf(kernels->entries[n], (size_t)bytes.count,
                      format_string(arena, "einloom_kernel_%016" PRIx64, hash));
    }
}

void machine_code_load(Context *context, LoadedKernels *kernels, const Image *image) {
    size_t length = 0;
    FOR_EACH (code, image->codes)
        length += room_for(code);
    char *next = map_for_code(length);
    if (!next)
        fail(context, NOWHERE, "cannot map memory for machine code: %s", strerror(errno));
    kernels->mapping = next;
    kernels->mapping_length = length;
    for (int n = 0; n < image->codes.count; n++) {
        const ImageCode *code = &image->codes.items[n];
        if (code->form != FORM_MACHINE_CODE)
            continue;
        memcpy(next, image->bytes.items + code->bytes.first, (size_t)code->bytes.count);
        memcpy(next + CALL_ON_LANES_OFFSET, &(__typeof__(&call_on_lanes)){call_on_lanes}, sizeof &call_on_lanes);
        kernels->entries[n] = next;
        next += room_for(code);
    }
    if (!make_executable(kernels->mapping, length))
        fail_with_help(context, NOWHERE, "set EINLOOM_CODE=c to load kernels from a C compiler, or export the function",
                       "this system forbids executable memory, which machine code needs: %s", strerror(errno));
    if (is_naming_for_perf())
        name_for_profilers(&context->arena, kernels, image);
}
