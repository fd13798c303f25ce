#include "stage_passes/stream/chain.h"

#include "cost/cycles.h"

/* A tensor counts as large beside another if it has this share of the elements. What a chain reads and leaves must be
 * smaller by the factor: otherwise streaming saves little, as in the wide middle of an MLP. */
static const double large_share = 0.25, least_saving = 8;

int place_in(const Axis *axis, const Tensor *tensor) {
    return (int)(intptr_t)map_get(&axis->places, tensor) - 1;
}

static void set_place(Axis *axis, const Tensor *tensor, int place) {
    map_put(&axis->places, tensor, (void *)(intptr_t)(place + 1));
}

Stage *stage_at(const Block *block, int position) {
    return only_stage(&block->commands.items[position]);
}

bool uses_tensor(Effects effects, const Tensor *tensor) {
    return tensors_find(effects.reads, tensor) >= 0 || tensors_find(effects.writes, tensor) >= 0;
}

void list_effects(Block *block, Commands commands) {
    Arena *arena = block->builder->arena;
    block->commands = commands;
    block->effects = NEW_ARRAY(arena, Effects, commands.count);
    for (int n = 0; n < commands.count; n++)
        block->effects[n] = command_effects(arena, &commands.items[n]);
}

bool is_intermediate(const Block *block, const Tensor *tensor) {
    if (has_layout(tensor) || tensor->data || tensor->depth != block->depth)
        return false;
    int users = 0;
    for (int n = 0; n < block->commands.count; n++)
        users += stage_at(block, n) && uses_tensor(block->effects[n], tensor);
    return users == map_tally(&block->users, tensor);
}

bool is_definition(const Block *block, int position) {
    const Stage *stage = stage_at(block, position);
    if (!stage || stage->collides || stage->stores.count != 1 || !is_rectangular(block->builder->arena, stage))
        return false;
    const Store *store = stage->stores.items;
    FOR_EACH (subscript, store->target->operands)
        if (!expr_is_constant(*subscript) && exprs_find(stage->axes, *subscript) < 0)
            return false;
    return expr_is(store->guard, true) && tensors_find(block->effects[position].reads, store->target->tensor) < 0;
}

/* The index that subscripts the axis in every access to a tensor that has a place, or NULL if they do not agree. */
static const Expr *index_along(const Block *block, const Axis *axis, int position) {
    if (!is_definition(block, position))
        return NULL;
    const Stage *stage = stage_at(block, position);
    const Expr *index = NULL;
    Exprs accesses = stage_accesses(block->builder->arena, stage);
    FOR_EACH (access, accesses) {
        int place = place_in(axis, (*access)->tensor);
        if (place >= 0 && index && index != (*access)->operands.items[place])
            return NULL;
        index = place >= 0 ? (*access)->operands.items[place] : index;
    }
    bool is_own = exprs_find(stage->axes, index) >= 0 || exprs_find(stage->reduced, index) >= 0;
    return index && is_own && index->extent == axis->extent ? index : NULL;
}

bool follow_axis(const Block *block, Tensor *tensor, int place, Axis *axis) {
    Arena *arena = block->builder->arena;
    *axis = (Axis){tensor->shape.items[place], .places = {.arena = arena},
                   .indices = NEW_ARRAY(arena, const Expr *, block->commands.count)};
    PUSH(arena, &axis->large, tensor);
    set_place(axis, tensor, place);
    for (int done = 0; done < axis->large.count; done++)
        for (int n = 0; n < block->commands.count; n++) {
            if (!uses_tensor(block->effects[n], axis->large.items[done]))
                continue;
            if (!(axis->indices[n] = index_along(block, axis, n)))
                return false;
            Exprs accesses = stage_accesses(arena, stage_at(block, n));
            FOR_EACH (access, accesses) {
                Tensor *other = (*access)->tensor;
                if (place_in(axis, other) >= 0 || typical_elements(other) < large_share * typical_elements(tensor))
                    continue;
                int other_place = exprs_find((*access)->operands, axis->indices[n]);
                if (other_place < 0 || other->shape.items[other_place] != axis->extent ||
                    !is_intermediate(block, other))
                    return false;
                PUSH(arena, &axis->large, other);
                set_place(axis, other, other_place);
            }
        }
    return true;
}

/* Ordering the commands. */

typedef struct {
    const Block *block;
    Chain *chain;
    Effects members, delayed; /* Of the commands so far that go in the loop, and after it. */
    bool has_delayed_check;
} Ordering;

static void add_effects(Arena *arena, Effects *all, Effects more) {
    FOR_EACH (tensor, more.reads)
        PUSH(arena, &all->reads, *tensor);
    FOR_EACH (tensor, more.writes)
        PUSH(arena, &all->writes, *tensor);
}

/* Whether the command, as a member, would find what it reads ready, and overwrite nothing that another member uses. */
static bool fits_in_loop(const Ordering *ordering, int position) {
    const Axis *rows = &ordering->chain->rows;
    Effects effects = ordering->block->effects[position];
    FOR_EACH (tensor, effects.reads) {
        bool is_made_here = tensors_find(ordering->members.writes, *tensor) >= 0;
        if (is_made_here != (place_in(rows, *tensor) >= 0))
            return false;
    }
    return !effects_conflict(ordering->delayed, effects) && index_along(ordering->block, rows, position) &&
           !uses_tensor(ordering->members, effects.writes.items[0]);
}

static void add_member(Ordering *ordering, int position) {
    Axis *rows = &ordering->chain->rows;
    const Expr *target = stage_at(ordering->block, position)->stores.items[0].target;
    rows->indices[position] = index_along(ordering->block, rows, position);
    int place = exprs_find(target->operands, rows->indices[position]);
    set_place(rows, target->tensor, place);
    ordering->chain->accumulates |= place < 0;
    add_effects(ordering->block->builder->arena, &ordering->members, ordering->block->effects[position]);
}

/* A small stage between two members, such as the reciprocal of each row's sum, is a member too. */
static bool take_turn(Ordering *ordering, int position) {
    const Block *block = ordering->block;
    Effects effects = block->effects[position];
    Turn *turn = &ordering->chain->turns[position];
    bool follows_members = effects_conflict(ordering->members, effects);
    bool is_required = ordering->chain->rows.indices[position] != NULL;
    bool has_checks = !block->commands.items[position].kernel;
    if ((is_required || follows_members) && fits_in_loop(ordering, position)) {
        *turn = TURN_MEMBER;
        add_member(ordering, position);
    } else if (is_required) {
        return false;
    } else if (follows_members || effects_conflict(ordering->delayed, effects) ||
               (has_checks && ordering->has_delayed_check)) {
        *turn = TURN_AFTER;
        ordering->has_delayed_check |= has_checks;
        add_effects(block->builder->arena, &ordering->delayed, effects);
    }
    return true;
}

bool find_chain(const Block *block, Tensor *tensor, int place, Chain *chain) {
    Arena *arena = block->builder->arena;
    *chain = (Chain){.first = block->commands.count, .turns = NEW_ARRAY(arena, Turn, block->commands.count)};
    if (!follow_axis(block, tensor, place, &chain->rows))
        return false;
    for (int n = 0; n < block->commands.count; n++)
        if (chain->rows.indices[n]) {
            chain->first = n < chain->first ? n : chain->first;
            chain->last = n;
        }
    Ordering ordering = {.block = block, .chain = chain};
    for (int n = chain->first; n <= chain->last; n++)
        if (!take_turn(&ordering, n))
            return false;
    Tensors used = effects_tensors(arena, ordering.members);
    FOR_EACH (other, used)
        if (tensors_find(chain->rows.large, *other) < 0 &&
            least_saving * typical_elements(*other) > typical_elements(tensor))
            return false;
    return true;
}
