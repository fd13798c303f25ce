/* Merges stages that can walk the same points: an epilogue into its reduction, and siblings that read or write the
 * same memory. Stores that nothing reads any more are dropped.
 *   before: t[i] = sum(a[i, k]);  y[i] = exp(t[i])
 *   after:  y[i] = exp(sum(a[i, k])) */
#include "stage_passes/passes.h"

#include "cost/cycles.h"
#include "cost/factors.h"
#include "cost/knobs.h"
#include "ir/index.h"
#include "ir/product.h"
#include "ir/prove.h"
#include "ir/rewrite.h"
#include "program/command.h"
#include "program/product.h"

enum {
    REACH = 32,       /* How many commands back to look, which keeps the pass linear. */
    MOST_STORES = 12, /* More streams than this overwhelm the first cache's ways and the prefetchers. */
    MOST_REDUCTIONS = 4,
    MOST_SHARING_REDUCTIONS = 8, /* A spilled total costs less than computing exp again. */
    MOST_PRODUCTS = 3,           /* The accumulators of all the products must fit one register tile. */
};

/* Matching points. Each of these gives `later`'s axes in terms of `earlier`'s, or returns false. */

static bool match_in_order(Exprs earlier, Exprs later, const Expr **values) {
    for (int n = 0; n < later.count && earlier.count == later.count; n++) {
        if (earlier.items[n]->extent != later.items[n]->extent)
            return false;
        values[n] = earlier.items[n];
    }
    return earlier.count == later.count;
}

/* Matches accesses whose subscripts are bare indices: t[i, j] and t[q, p] give q = i and p = j. */
static bool match_subscripts(Exprs earlier, const Expr *first, Exprs later, const Expr *second, const Expr **values) {
    for (int n = 0; n < later.count && earlier.count == later.count; n++) {
        int axis = exprs_find(second->operands, later.items[n]);
        values[n] = axis < 0 ? NULL : first->operands.items[axis];
        if (!values[n] || exprs_find(earlier, values[n]) < 0 || values[n]->extent != later.items[n]->extent ||
            exprs_find((Exprs){values, n, n}, values[n]) >= 0)
            return false;
    }
    return earlier.count == later.count;
}

static const Expr *row_major_position(Builder *builder, const Expr *access) {
    const Expr *position = index_constant(builder, 0);
    for (int axis = 0; axis < access->operands.count; axis++)
        position = index_add(builder, index_multiply(builder, position, access->tensor->shape.items[axis]),
                             access->operands.items[axis]);
    return position;
}

/* Matches an access with a reshaped view of it: t[i, j] and t[p // 4, p % 4] give p = 4 * i + j. */
static bool match_reshaped(Builder *builder, Exprs earlier, const Expr *first, Exprs later, const Expr *second,
                           const Expr **values) {
    Arena *arena = builder->arena;
    const Expr *position = row_major_position(builder, first);
    Exprs digits;
    if (index_product(builder, extents_of(arena, earlier)) != index_product(builder, extents_of(arena, later)) ||
        !as_digits(builder, position, earlier, &digits) ||
        !as_digits(builder, row_major_position(builder, second), later, &digits))
        return false;
    Exprs solved = unflatten(builder, position, digits);
    for (int n = 0; n < later.count; n++)
        values[n] = solved.items[exprs_find(digits, later.items[n])];
    return true;
}

static bool match_points(Builder *builder, const Stage *earlier, const Stage *later, const Expr **values) {
    LOCAL_ARENA(scratch, builder->arena);
    Exprs loads = stage_loads(scratch, later);
    FOR_EACH (store, earlier->stores)
        FOR_EACH (load, loads)
            if ((*load)->tensor == store->target->tensor &&
                (match_subscripts(earlier->axes, store->target, later->axes, *load, values) ||
                 match_reshaped(builder, earlier->axes, store->target, later->axes, *load, values)))
                return true;
    return match_in_order(earlier->axes, later->axes, values);
}

/* Merging. */

static bool may_overlap(Builder *builder, const Stage *stage, const Expr *first, const Expr *second) {
    if (first->tensor != second->tensor || first == second)
        return first == second;
    Exprs indices = stage_indices(builder->arena, stage);
    return regions_may_overlap(builder, (Region){indices, NULL, first->operands},
                               (Region){indices, NULL, second->operands});
}

/* The position of the element at the first point, if every subscript is a sum of indices. Otherwise -1. */
static int64_t first_position(const Expr *access) {
    int64_t position = 0;
    for (int axis = 0; axis < access->operands.count; axis++) {
        const Expr *extent = access->tensor->shape.items[axis];
        Linear sum = index_linear(access->operands.items[axis]);
        for (int n = 0; n < sum.count; n++)
            if (sum.terms[n]->op != OP_VARIABLE)
                return -1;
        if (!expr_is_constant(extent) || sum.constant < 0 || sum.constant >= extent->max)
            return -1;
        position = position * extent->max + sum.constant;
    }
    return position;
}

static bool same_element(Builder *builder, const Expr *first, const Expr *second) {
    if (first->tensor != second->tensor || first == second)
        return first == second;
    int64_t starts[] = {first_position(first), first_position(second)};
    if (starts[0] >= 0 && starts[1] >= 0 && starts[0] != starts[1])
        return false;
    return row_major_position(builder, first) == row_major_position(builder, second);
}

/* Where `later` loads an element that `merged` stores, makes it use the stored value instead. `later` is written in the
 * indices of `merged` by now. */
static bool forward_stores(Builder *builder, const Stage *merged, Stage *later, bool *is_related) {
    LOCAL_ARENA(scratch, builder->arena);
    Exprs loads = stage_loads(scratch, later), reduced = reduction_loads(scratch, later);
    Map stored = {.arena = scratch};
    FOR_EACH (store, merged->stores)
        FOR_EACH (load, loads) {
            if (same_element(builder, store->target, *load) && expr_is(store->guard, true) &&
                exprs_find(reduced, *load) < 0)
                map_put(&stored, *load, store->value);
            else if (may_overlap(builder, merged, store->target, *load))
                return false;
        }
    *is_related |= stored.count > 0;
    FOR_EACH (store, later->stores) {
        Exprs subscripts = exprs_copy(scratch, store->target->operands);
        FOR_EACH (subscript, subscripts)
            *subscript = expr_replace(builder, *subscript, &stored);
        store->target = expr_load(builder, store->target->tensor, subscripts.items);
        store->value = expr_replace(builder, store->value, &stored);
        store->guard = expr_replace(builder, store->guard, &stored);
    }
    return true;
}

static bool add_store(Builder *builder, Stage *merged, Exprs loads, Store store, bool *is_related) {
    FOR_EACH (load, loads)
        if (!(same_element(builder, *load, store.target) && expr_is(store.guard, true)) &&
            may_overlap(builder, merged, *load, store.target))
            return false;
    FOR_EACH (other, merged->stores) {
        *is_related |= other->target->tensor == store.target->tensor;
        if (same_element(builder, other->target, store.target) && expr_is(store.guard, true)) {
            *other = store;
            return true;
        }
        if (may_overlap(builder, merged, other->target, store.target))
            return false;
    }
    PUSH(builder->arena, &merged->stores, store);
    return true;
}

/* Whether both lists have the same load, and that load moves with every one of `indices`. */
static bool share_a_stream(Exprs first, Exprs second, Exprs indices) {
    FOR_EACH (load, first) {
        bool moves_with_all = exprs_find(second, *load) >= 0;
        FOR_EACH (index, indices)
            moves_with_all &= expr_uses(*load, *index);
        if (moves_with_all)
            return true;
    }
    return false;
}

/* Whether both reduce terms that hold the same call of a function such as exp, with a new argument for each term. */
static bool share_a_function(Arena *arena, const Stage *first, const Stage *second) {
    if (!first->reductions.count || !second->reductions.count)
        return false;
    Exprs known = expr_parts(arena, first->reductions.items[0].value);
    Exprs parts = expr_parts(arena, second->reductions.items[0].value);
    FOR_EACH (part, parts)
        if (op_info[(*part)->op].flags & OP_APPROXIMATE && expr_uses_any(*part, first->reduced) &&
            expr_uses_any(*part, first->axes) && exprs_find(known, *part) >= 0)
            return true;
    return false;
}

static bool are_compatible(Arena *arena, const Stage *earlier, const Stage *later) {
    if (typical_points(earlier->axes) != typical_points(later->axes) || earlier->collides || later->collides ||
        earlier->stores.count + later->stores.count > MOST_STORES || !is_rectangular(arena, later))
        return false;
    if (!later->reductions.count)
        return true;
    bool contracts = product_of(arena, later).is_contraction;
    return contracts == product_of(arena, earlier).is_contraction && !reduction_guards(arena, earlier).count &&
           !reduction_guards(arena, later).count &&
           earlier->reductions.count + later->reductions.count <= (contracts ? MOST_PRODUCTS : MOST_SHARING_REDUCTIONS);
}

static Stage *merge(Builder *builder, const Stage *earlier, const Stage *original) {
    LOCAL_ARENA(arena, builder->arena);
    Exprs indices = stage_indices(arena, original);
    const Expr *values[indices.count + 1];
    if (!are_compatible(arena, earlier, original) || !match_points(builder, earlier, original, values) ||
        (original->reduced.count &&
         !match_in_order(earlier->reduced, original->reduced, values + original->axes.count)))
        return NULL;
    Stage *merged = stage_copy(arena, earlier), *later = stage_copy(arena, original);
    stage_substitute(builder, later, indices, values);
    Exprs loads = stage_loads(arena, earlier);
    /* Products that share an operand are as good as one wider product. */
    Exprs moving = product_of(arena, later).is_contraction ? earlier->reduced : stage_indices(arena, earlier);
    bool is_related = share_a_function(arena, earlier, later);
    if (!is_related && later->reductions.count && earlier->reductions.count + later->reductions.count > MOST_REDUCTIONS)
        return NULL;
    is_related |= share_a_stream(loads, stage_loads(arena, later), moving);
    if (!forward_stores(builder, merged, later, &is_related))
        return NULL;
    FOR_EACH (store, later->stores)
        if (!add_store(builder, merged, loads, *store, &is_related))
            return NULL;
    FOR_EACH (reduction, later->reductions)
        PUSH(arena, &merged->reductions, *reduction);
    /* The limit is twice that of inlining, since two bodies that reached LARGEST_BODY may still gain from merging. */
    if (!is_related || stage_parts(arena, merged).count > 2 * LARGEST_BODY)
        return NULL;
    return stage_copy(builder->arena, merged);
}

/* Moving. */

typedef struct {
    Command command;
    Effects effects;
    bool gone;
} Slot;

static bool can_pass(const Slot *mover, const Slot *from, const Slot *to) {
    for (const Slot *slot = from; slot < to; slot++)
        if (!slot->gone && (slot->command.kind == COMMAND_CHECK || effects_conflict(mover->effects, slot->effects)))
            return false;
    return true;
}

static bool touch_same_tensor(Effects first, Effects second) {
    return effects_conflict(first, second) || effects_conflict((Effects){.writes = first.reads}, second);
}

/* A merged reduction may spill registers, which can cost more than the traffic that merging saves, so the tuner may
 * refuse the merge. */
static bool is_wanted(const Plan *plan, Stage *merged) {
    /* A dot instruction computes a lone product, several times as fast as a shared tile computes two. */
    Exprs terms = merged->reductions.count > 1 ? product_of(plan->builder->arena, merged).terms : (Exprs){0};
    FOR_EACH (term, terms)
        if (plan->target->instructions.count && (*term)->dtype == DTYPE_I32 &&
            narrowed_value(plan->builder, (*term)->operands.items[0], DTYPE_I16))
            return false;
    return !merged->reductions.count ||
           knob_flag(knobs_at(plan->program->advisor, plan->builder->arena, "merge", &merged, 1), "merges", true);
}

static void merge_last(const Plan *plan, Slot *slots, Slot *last) {
    Builder *builder = plan->builder;
    for (Slot *other = last; other > slots && last - other < REACH;) {
        other--;
        if (other->gone || !only_stage(&other->command) || !touch_same_tensor(other->effects, last->effects))
            continue;
        bool rises = can_pass(last, other + 1, last);
        if (!rises && !can_pass(other, other + 1, last))
            continue;
        Stage *merged = merge(builder, only_stage(&other->command), only_stage(&last->command));
        if (!merged || !is_wanted(plan, merged))
            continue;
        Slot *kept = rises ? other : last;
        kernel_add_spans(builder->arena, other->command.kernel, last->command.kernel);
        other->command.kernel->stages.items[0] = merged;
        kept->command = other->command;
        kept->effects = command_effects(builder->arena, &kept->command);
        (rises ? last : other)->gone = true;
        /* The last stage may be all that relates two earlier ones, as `w += m` relates `w *= 0.9` and `m += g`. */
        if (!merged->reductions.count)
            merge_last(plan, slots, kept);
        return;
    }
}

static void merge_block(const Plan *plan, Commands *block) {
    Builder *builder = plan->builder;
    LOCAL_ARENA(scratch, builder->arena);
    Slot *slots = NEW_ARRAY(scratch, Slot, block->count);
    int count = block->count;
    for (int n = 0; n < count; n++) {
        merge_block(plan, &block->items[n].body);
        slots[n] = (Slot){block->items[n], command_effects(scratch, &block->items[n]), false};
        if (only_stage(&slots[n].command))
            merge_last(plan, slots, &slots[n]);
    }
    block->count = 0;
    for (int n = 0; n < count; n++)
        if (!slots[n].gone)
            block->items[block->count++] = slots[n].command;
}

static void drop_unread_stores(Commands *block, const Map *needed) {
    int kept = 0;
    FOR_EACH (command, *block) {
        drop_unread_stores(&command->body, needed);
        Stage *stage = only_stage(command);
        if (stage) {
            int stores = 0;
            FOR_EACH (store, stage->stores)
                if (map_get(needed, store->target->tensor))
                    stage->stores.items[stores++] = *store;
            stage->stores.count = stores;
        }
        if (!stage || stage->stores.count)
            block->items[kept++] = *command;
    }
    block->count = kept;
}

void fuse_stages(Plan *plan) {
    Arena *arena = plan->builder->arena;
    Commands *phases = plan->program->phases;
    Map needed = {.arena = arena};
    FOR_EACH (result, plan->results)
        map_add(&needed, *result);
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        merge_block(plan, &phases[phase]);
        FOR_EACH (command, phases[phase]) {
            LOCAL_ARENA(scratch, arena);
            Effects effects = command_effects(scratch, command);
            FOR_EACH (tensor, effects.reads)
                map_add(&needed, *tensor);
        }
    }
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        drop_unread_stores(&phases[phase], &needed);
}
