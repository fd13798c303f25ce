/* Describes stages without their names, so that what was learnt about them serves in any program. An index is known by
 * its position in its stage. Operands that the builder orders by age are hashed in no order. */
#include "cost/knobs.h"
#include "ir/estimate.h"
#include "program/stage.h"

#include <math.h>
#include <xxhash.h>

typedef struct {
    Exprs indices;
    bool is_exact; /* Otherwise no size, stride or constant counts. */
    Map known;
} Hasher;

static uint64_t mix(uint64_t hash, uint64_t value) {
    return XXH3_64bits_withSeed(&value, sizeof value, hash);
}

/* Which indices move the expression, and along which a load is contiguous. */
static uint64_t hash_pattern(const Hasher *hasher, const Expr *x) {
    uint64_t hash = x->dtype;
    FOR_EACH (index, hasher->indices)
        hash = mix(hash, !expr_uses(x, *index) ? 0 : x->op == OP_LOAD && stride_along(x, *index) == 1 ? 1 : 2);
    return hash;
}

static uint64_t hash_expr(Hasher *hasher, const Expr *x);

static uint64_t hash_list(Hasher *hasher, uint64_t hash, Exprs list) {
    FOR_EACH (x, list)
        hash = mix(hash, hash_expr(hasher, *x));
    return hash;
}

static uint64_t hash_anew(Hasher *hasher, const Expr *x) {
    if (!hasher->is_exact && (x->op == OP_LOAD || !x->has_load))
        return hash_pattern(hasher, x);
    uint64_t hash = mix(mix(x->op, x->dtype), (uint64_t)exprs_find(hasher->indices, x)), terms = 0;
    if (x->dtype == DTYPE_INDEX && hasher->is_exact)
        hash = mix(hash, (uint64_t)x->value.integer);
    if (x->op == OP_LOAD)
        hash = hash_list(hasher, hash_list(hasher, mix(hash, x->tensor->scope), x->tensor->shape), x->tensor->strides);
    bool is_ordered = x->op != OP_AFFINE && !(op_info[x->op].flags & OP_COMMUTES);
    for (int n = 0; n < x->operands.count; n++) {
        int64_t weight = is_ordered ? n : x->coefficients && hasher->is_exact ? x->coefficients[n] : 0;
        terms += mix(hash_expr(hasher, x->operands.items[n]), (uint64_t)weight);
    }
    return mix(hash, terms);
}

static uint64_t hash_expr(Hasher *hasher, const Expr *x) {
    uint64_t *hash = map_get(&hasher->known, x);
    if (!hash) {
        hash = NEW(hasher->known.arena, uint64_t);
        *hash = hash_anew(hasher, x);
        map_put(&hasher->known, x, hash);
    }
    return *hash;
}

/* The distinct ways in which a stage without reductions meets memory. */
static uint64_t hash_accesses(Hasher *hasher, const Stage *stage) {
    Exprs accesses = stage_accesses(hasher->known.arena, stage);
    uint64_t sum = 0;
    FOR_EACH (access, accesses) {
        bool is_new = true;
        for (const Expr **earlier = accesses.items; earlier < access; earlier++)
            is_new &= hash_expr(hasher, *earlier) != hash_expr(hasher, *access);
        sum += is_new && expr_uses_any(*access, hasher->indices) ? hash_expr(hasher, *access) : 0;
    }
    return sum;
}

static uint64_t hash_stage(Arena *arena, const Stage *stage, bool is_exact) {
    Hasher hasher = {stage_indices(arena, stage), is_exact, {.arena = arena}};
    uint64_t hash = mix(mix((uint64_t)stage->axes.count, (uint64_t)stage->reduced.count), stage->collides);
    FOR_EACH (reduction, stage->reductions)
        hash = mix(mix(hash, reduction->reducer), hash_expr(&hasher, reduction->value));
    if (!is_exact)
        return mix(mix(hash, hash_expr(&hasher, stage->stores.items[0].target)),
                   stage->reductions.count ? 0 : hash_accesses(&hasher, stage));
    FOR_EACH (store, stage->stores)
        hash = hash_list(&hasher, mix(hash, store->reducer),
                         (Exprs){(const Expr *[]){store->target, store->value, store->guard}, 3, 3});
    return hash_list(&hasher, hash, extents_of(arena, hasher.indices));
}

static bool is_runtime_size(const Expr *extent) {
    FOR_EACH (variable, extent->variables)
        if (!(*variable)->extent)
            return true;
    return false;
}

KnobSite site_of(Arena *arena, const char *pass, Stage *const *stages, int count) {
    KnobSite site = {.pass = pass};
    for (int n = 0; n < count; n++) {
        LOCAL_ARENA(scratch, arena);
        site.structure = mix(site.structure, hash_stage(scratch, stages[n], false));
        site.identity = mix(site.identity, hash_stage(scratch, stages[n], true));
        Exprs indices = stage_indices(scratch, stages[n]);
        FOR_EACH (index, indices) {
            double extent = typical_value((*index)->extent);
            PUSH(arena, &site.extents, (int64_t)extent);
            if (!is_runtime_size((*index)->extent))
                continue;
            /* Plans for sizes far apart need schedules of their own, although their expressions are the same. */
            site.has_runtime_sizes = true;
            site.identity = mix(site.identity, (uint64_t)lround(log2(fmax(1, extent))));
        }
    }
    return site;
}

/* The axis that counts within the tiles of that shared index, or -1. The two are terms of one subscript. */
static int axis_within(Arena *arena, const Stage *stage, const Expr *shared) {
    Exprs accesses = stage_accesses(arena, stage);
    FOR_EACH (access, accesses)
        FOR_EACH (subscript, (*access)->operands)
            for (int axis = 0; axis < stage->axes.count && expr_uses(*subscript, shared); axis++)
                if (expr_uses(*subscript, stage->axes.items[axis]))
                    return axis;
    return -1;
}

KnobSite site_of_part(Arena *arena, const char *pass, const Kernel *kernel, int stage) {
    KnobSite site = site_of(arena, pass, &kernel->stages.items[stage], 1);
    FOR_EACH (shared, kernel->shared) {
        int axis = axis_within(arena, kernel->stages.items[stage], *shared);
        if (axis >= 0 && axis < site.extents.count)
            site.extents.items[axis] *= (int64_t)typical_value((*shared)->extent);
    }
    /* A kernel of this stage alone may borrow these settings, but must never take them for its own. */
    site.identity = mix(site.identity, (uint64_t)kernel->stages.count);
    return site;
}
