#include "stage_passes/sweep/members.h"

#include "ir/index.h"
#include "ir/rewrite.h"
#include "stage_passes/passes.h"

/* Some of a stage's indices, and what they are in terms of the points. */
typedef struct {
    Exprs indices, values;
} Solution;

/* Returns false unless the access reaches each element once as some of the indices run. If `element` is given, solves
 * for those indices. */
static bool solve(Builder *builder, Exprs indices, const Expr *access, const Expr *element, Solution *solution) {
    Arena *arena = builder->arena;
    *solution = (Solution){0};
    for (int place = 0; place < access->operands.count; place++) {
        const Expr *subscript = access->operands.items[place];
        Exprs digits, free = exprs_without(arena, indices, solution->indices);
        Exprs used = exprs_without(arena, free, exprs_without(arena, free, subscript->variables));
        if (!as_digits(builder, subscript, used, &digits) ||
            index_product(builder, extents_of(arena, digits)) != access->tensor->shape.items[place])
            return false;
        solution->indices = exprs_join(arena, solution->indices, digits);
        if (element)
            solution->values =
                exprs_join(arena, solution->values, unflatten(builder, element->operands.items[place], digits));
    }
    return true;
}

/* Replaces the solved indices in a list by the points that they are made of. */
static Exprs with_points(const Web *web, Exprs list, Solution solution) {
    Arena *arena = web->block->builder->arena;
    Exprs points = {0};
    FOR_EACH (point, web->points)
        for (int n = 0; n < solution.indices.count; n++)
            if (exprs_find(list, solution.indices.items[n]) >= 0 && expr_uses(solution.values.items[n], *point) &&
                exprs_find(points, *point) < 0)
                PUSH(arena, &points, *point);
    return exprs_join(arena, points, exprs_without(arena, list, solution.indices));
}

/* Notes the access's tensor as large if the program computes it, and it has an element for each point. */
static bool note_access(Web *web, const Expr *access, Solution solution, Tensors *large) {
    Builder *builder = web->block->builder;
    const Expr *element = expr_substitute(builder, access, solution.indices, solution.values.items);
    const Expr *known = map_get(&web->elements, access->tensor);
    if (known)
        return known == element;
    Solution own;
    if (!access->tensor->producer || !solve(builder, solution.indices, access, NULL, &own) ||
        own.indices.count < solution.indices.count)
        return true;
    map_put(&web->elements, access->tensor, (void *)element);
    PUSH(builder->arena, large, access->tensor);
    return is_intermediate(web->block, access->tensor);
}

static bool add_member(Web *web, int position, const Tensor *tensor, Tensors *large) {
    Builder *builder = web->block->builder;
    if (!is_definition(web->block, position))
        return false;
    Stage *stage = stage_copy(builder->arena, stage_at(web->block, position));
    split_stage_divmod(builder, stage);
    Exprs accesses = stage_accesses(builder->arena, stage);
    const Expr *const *access = accesses.items;
    while (access < accesses.items + accesses.count && (*access)->tensor != tensor)
        access++;
    Solution solution;
    if (access == accesses.items + accesses.count || !expr_is(stage->stores.items[0].guard, true) ||
        !solve(builder, stage_indices(builder->arena, stage), *access, map_get(&web->elements, tensor), &solution))
        return false;
    FOR_EACH (other, accesses)
        if (!note_access(web, *other, solution, large))
            return false;
    stage_substitute(builder, stage, solution.indices, solution.values.items);
    stage->axes = with_points(web, stage->axes, solution);
    stage->reduced = with_points(web, stage->reduced, solution);
    web->members[position] = stage;
    web->first = position < web->first ? position : web->first;
    web->last = position > web->last ? position : web->last;
    return exprs_without(builder->arena, stage->axes, stage->reduced).count == stage->axes.count;
}

bool find_members(Web *web, const Stage *product) {
    const Block *block = web->block;
    Builder *builder = block->builder;
    Tensors large = {0};
    web->members = NEW_ARRAY(builder->arena, Stage *, block->commands.count);
    if (!note_access(web, product->stores.items[0].target, (Solution){product->axes, web->points}, &large))
        return false;
    for (int done = 0; done < large.count; done++)
        for (int n = 0; n < block->commands.count; n++)
            if (!web->members[n] && uses_tensor(block->effects[n], large.items[done]) &&
                !add_member(web, n, large.items[done], &large))
                return false;
    return large.count;
}
