#include "lower/streams.h"

#include "cost/cycles.h"
#include "ir/index.h"
#include "ir/rewrite.h"

enum {
    MOST_STREAMS = 4,
    SHORTEST_STREAM = 256, /* Bytes. */
    CACHE_SHARE = 16, /* Tiles that take more than this part of the second cache gained nothing on the benchmark. */
};

/* The bytes of one tile if they are consecutive, and otherwise 0. */
static int64_t consecutive_bytes(Arena *arena, const Stage *stage, const Expr *access, const Expr *address) {
    Exprs indices = stage_indices(arena, stage);
    double span = 1;
    FOR_EACH (index, indices) {
        if (expr_uses(address, *index) &&
            (!index_is_linear_in(address, *index) || index_coefficient(address, *index) < 0))
            return 0;
        span += (double)index_coefficient(address, *index) * (typical_value((*index)->extent) - 1);
    }
    return address->has_load || span > points_used(arena, stage, access) ? 0
                                                                         : (int64_t)span * dtype_bytes(access->dtype);
}

static Stream stream_of(Builder *builder, const Kernel *kernel, const Stage *stage, const Expr *access, bool is_later) {
    const Expr *tile = kernel->shared.items[kernel->shared.count - 1], *first = access;
    Exprs indices = stage_indices(builder->arena, stage);
    FOR_EACH (index, indices)
        first = expr_substitute_one(builder, first, *index, index_constant(builder, 0));
    int64_t bytes = consecutive_bytes(builder->arena, stage, access, address_of(builder, access));
    return (Stream){is_later ? first : expr_substitute_one(builder, first, tile, index_offset(builder, tile, 1)),
                    expr_uses(access, tile) ? bytes : 0};
}

Streams find_streams(Builder *builder, const Target *target, const Kernel *kernel) {
    Arena *arena = builder->arena;
    Streams streams = {0};
    if (kernel->stages.count < 2 || !kernel->shared.count || kernel->loops.count || is_grid(target) ||
        target->scratchpads.count)
        return streams;
    double cache = (double)target->memories.items[1].bytes, bytes = 0;
    Map seen = {.arena = arena};
    for (int n = 0; n < kernel->stages.count; n++) {
        Exprs accesses = stage_accesses(arena, kernel->stages.items[n]);
        FOR_EACH (access, accesses) {
            const Tensor *tensor = (*access)->tensor;
            /* The busiest stage's own accesses are spread over it already. */
            if (tensor->scope != SCOPE_GLOBAL || !map_add(&seen, tensor) || n == kernel->busiest ||
                typical_bytes(tensor) < cache || streams.count == MOST_STREAMS)
                continue;
            Stream stream = stream_of(builder, kernel, kernel->stages.items[n], *access, n > kernel->busiest);
            if (stream.bytes >= SHORTEST_STREAM && bytes + (double)stream.bytes <= cache / CACHE_SHARE) {
                bytes += (double)stream.bytes;
                PUSH(arena, &streams, stream);
            }
        }
    }
    return streams;
}
