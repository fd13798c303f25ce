#include "program/stage.h"

#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/print.h"
#include "ir/product.h"
#include "ir/rewrite.h"
#include "scalar/scalar.h"

#include <math.h>

Reduction reduction_new(Builder *builder, Op reducer, const Expr *value) {
    Tensor *total = tensor_new(builder, "total", value->dtype, (Exprs){0});
    total->scope = SCOPE_REGISTER;
    return (Reduction){reducer, value, expr_load(builder, total, NULL), NULL};
}

Stage *stage_map(Builder *builder, Exprs axes, const Expr *target, const Expr *value) {
    Stage *stage = NEW(builder->arena, Stage);
    FOR_EACH (axis, axes)
        PUSH(builder->arena, &stage->axes, *axis);
    PUSH(builder->arena, &stage->stores, (Store){target, value, expr_bool(builder, true), OP_NONE});
    return stage;
}

Stage *stage_copy(Arena *arena, const Stage *stage) {
    Stage *copy = NEW(arena, Stage);
    *copy = (Stage){exprs_copy(arena, stage->axes), exprs_copy(arena, stage->reduced), .collides = stage->collides};
    copy->knobs = stage->knobs;
    copy->is_in_block = stage->is_in_block;
    copy->tile_bytes = stage->tile_bytes;
    FOR_EACH (reduction, stage->reductions)
        PUSH(arena, &copy->reductions, *reduction);
    FOR_EACH (store, stage->stores)
        PUSH(arena, &copy->stores, *store);
    return copy;
}

static void print_indices(Text *text, Exprs indices) {
    FOR_EACH (index, indices) {
        text_format(text, "%s%s < ", index == indices.items ? " for " : ", ", (*index)->name);
        print_expr(text, (*index)->extent);
    }
}

void print_stage(Text *text, const Stage *stage) {
    text_add(text, "stage");
    print_indices(text, stage->axes);
    FOR_EACH (reduction, stage->reductions) {
        text_format(text, "\n    total = %s(", op_info[reduction->reducer].name);
        print_expr(text, reduction->value);
        print_indices(text, stage->reduced);
        text_add(text, ")");
        if (reduction->is_real) {
            text_add(text, ", which is padded unless ");
            print_expr(text, reduction->is_real);
        }
    }
    FOR_EACH (store, stage->stores) {
        text_add(text, "\n    ");
        print_expr(text, store->target);
        text_format(text, " %s= ", store->reducer == OP_NONE ? "" : op_info[store->reducer].name);
        print_expr(text, store->value);
        if (!expr_is(store->guard, true)) {
            text_add(text, " if ");
            print_expr(text, store->guard);
        }
    }
    text_add(text, "\n");
}

/* Changes. */

typedef struct {
    Builder *builder;
    StageChange *change;
    void *data;
    Exprs old, renewed;
} Changing;

static void change_one(Changing *changing, const Expr **x) {
    *x = changing->change(changing->builder, *x, changing->data);
    *x = expr_substitute(changing->builder, *x, changing->old, changing->renewed.items);
}

static void renew_changed(Changing *changing, Exprs indices) {
    Builder *builder = changing->builder;
    FOR_EACH (index, indices) {
        const Expr *extent = (*index)->extent;
        change_one(changing, &extent);
        if (extent == (*index)->extent)
            continue;
        PUSH(builder->arena, &changing->old, *index);
        *index = index_variable(builder, (*index)->name, extent);
        PUSH(builder->arena, &changing->renewed, *index);
    }
}

void stage_change(Builder *builder, Stage *stage, StageChange *change, void *data) {
    Changing changing = {.builder = builder, .change = change, .data = data};
    stage->tile = NULL;
    renew_changed(&changing, stage->axes);
    renew_changed(&changing, stage->reduced);
    FOR_EACH (reduction, stage->reductions) {
        change_one(&changing, &reduction->value);
        if (reduction->is_real)
            change_one(&changing, &reduction->is_real);
    }
    FOR_EACH (store, stage->stores) {
        change_one(&changing, &store->target);
        change_one(&changing, &store->value);
        change_one(&changing, &store->guard);
    }
}

static const Expr *replace(Builder *builder, const Expr *x, void *replacements) {
    return expr_replace(builder, x, replacements);
}

void stage_replace(Builder *builder, Stage *stage, const Expr *old, const Expr *replacement) {
    stage_substitute(builder, stage, (Exprs){&old, 1, 1}, &replacement);
}

void stage_substitute(Builder *builder, Stage *stage, Exprs variables, const Expr *const *values) {
    LOCAL_MAP(replacements, builder->arena);
    for (int n = 0; n < variables.count; n++)
        map_put(&replacements, variables.items[n], values[n]);
    stage_change(builder, stage, replace, &replacements);
}

void stage_narrow(Builder *builder, Stage *stage, const Expr *index, const Expr *start, const Expr *extent) {
    const Expr *inner = index_variable(builder, index->name, extent);
    stage_replace(builder, stage, index, index_add(builder, start, inner));
    Exprs indices = exprs_find(stage->axes, index) >= 0 ? stage->axes : stage->reduced;
    indices.items[exprs_find(indices, index)] = inner;
}

void drop_unit_axes(Builder *builder, Stage *stage) {
    Exprs units = {0}, zeros = {0};
    FOR_EACH (axis, stage->axes)
        if (expr_is((*axis)->extent, 1)) {
            PUSH(builder->arena, &units, *axis);
            PUSH(builder->arena, &zeros, index_constant(builder, 0));
        }
    stage->axes = exprs_without(builder->arena, stage->axes, units);
    if (units.count)
        stage_substitute(builder, stage, units, zeros.items);
}

/* Questions. */

Exprs stage_indices(Arena *arena, const Stage *stage) {
    return exprs_join(arena, stage->axes, stage->reduced);
}

Exprs stage_expressions(Arena *arena, const Stage *stage) {
    Exprs all = extents_of(arena, stage_indices(arena, stage));
    FOR_EACH (reduction, stage->reductions) {
        PUSH(arena, &all, reduction->value);
        if (reduction->is_real)
            PUSH(arena, &all, reduction->is_real);
    }
    FOR_EACH (store, stage->stores) {
        PUSH(arena, &all, store->value);
        PUSH(arena, &all, store->guard);
        FOR_EACH (subscript, store->target->operands)
            PUSH(arena, &all, *subscript);
    }
    return all;
}

Exprs stage_parts(Arena *arena, const Stage *stage) {
    LOCAL_ARENA(scratch, arena);
    return exprs_parts(arena, stage_expressions(scratch, stage), false);
}

Exprs stage_loads(Arena *arena, const Stage *stage) {
    Exprs loads = {0};
    FOR_EACH (axis, stage->axes)
        expr_collect_loads(arena, (*axis)->extent, &loads);
    FOR_EACH (index, stage->reduced)
        expr_collect_loads(arena, (*index)->extent, &loads);
    FOR_EACH (reduction, stage->reductions)
        expr_collect_loads(arena, reduction->value, &loads);
    FOR_EACH (store, stage->stores) {
        expr_collect_loads(arena, store->value, &loads);
        expr_collect_loads(arena, store->guard, &loads);
        FOR_EACH (subscript, store->target->operands)
            expr_collect_loads(arena, *subscript, &loads);
    }
    int kept = 0;
    FOR_EACH (load, loads)
        if ((*load)->tensor->scope != SCOPE_REGISTER)
            loads.items[kept++] = *load;
    loads.count = kept;
    return loads;
}

Exprs reduction_loads(Arena *arena, const Stage *stage) {
    Exprs loads = {0};
    FOR_EACH (reduction, stage->reductions)
        expr_collect_loads(arena, reduction->value, &loads);
    return loads;
}

Exprs stage_accesses(Arena *arena, const Stage *stage) {
    Exprs accesses = stage_loads(arena, stage);
    FOR_EACH (store, stage->stores)
        PUSH(arena, &accesses, store->target);
    return accesses;
}

bool stage_writes(const Stage *stage, const Tensor *tensor) {
    FOR_EACH (store, stage->stores)
        if (store->target->tensor == tensor)
            return true;
    return false;
}

bool bounds_another(const Stage *stage, const Expr *index) {
    FOR_EACH (other, stage->axes)
        if (expr_uses((*other)->extent, index))
            return true;
    FOR_EACH (other, stage->reduced)
        if (expr_uses((*other)->extent, index))
            return true;
    return false;
}

bool is_rectangular(Arena *arena, const Stage *stage) {
    LOCAL_ARENA(scratch, arena);
    Exprs indices = stage_indices(scratch, stage);
    FOR_EACH (index, indices)
        if ((*index)->extent->has_load || bounds_another(stage, *index))
            return false;
    return true;
}

bool can_merge_inside(const Expr *index) {
    return expr_is_constant(index->extent) || (index_is_size(index->extent) && index->extent->min >= 1);
}

static bool depends_on_axis_alone(const Stage *stage, const Expr *subscript, const Expr *axis) {
    FOR_EACH (other, stage->axes)
        if (*other != axis && expr_uses(subscript, *other))
            return false;
    return index_coefficient(subscript, axis) && index_is_linear_in(subscript, axis);
}

bool separates_points(const Stage *stage, const Expr *axis) {
    if (!stage->collides || exprs_find(stage->reduced, axis) >= 0)
        return true;
    FOR_EACH (subscript, stage->stores.items[0].target->operands)
        if (depends_on_axis_alone(stage, *subscript, axis))
            return true;
    return false;
}

Exprs reduction_guards(Arena *arena, const Stage *stage) {
    Exprs guards = {0};
    const Expr *condition = NULL;
    FOR_EACH (reduction, stage->reductions) {
        const Expr *value = reduction->value, **operands = value->operands.items;
        if (value->op != OP_SELECT || !expr_is_constant(operands[2]) || (condition && operands[0] != condition) ||
            operands[2]->value.integer != scalar_identity(reduction->reducer, value->dtype).integer)
            return guards;
        condition = operands[0];
    }
    Exprs conditions = {0};
    if (condition)
        expr_flatten(arena, condition, OP_AND, &conditions);
    FOR_EACH (part, conditions)
        if (!(*part)->has_load)
            PUSH(arena, &guards, *part);
    return guards;
}

const Expr *value_under(Builder *builder, const Reduction *reduction, Exprs guards) {
    if (!guards.count)
        return reduction->value;
    const Expr **operands = reduction->value->operands.items, *rest = expr_bool(builder, true);
    Exprs conditions = {0};
    expr_flatten(builder->arena, operands[0], OP_AND, &conditions);
    FOR_EACH (condition, conditions)
        rest = exprs_find(guards, *condition) < 0 ? expr_and(builder, rest, *condition) : rest;
    return expr_select(builder, rest, operands[1], operands[2]);
}

/* Addresses. */

bool has_close_bound(const Expr *extent) {
    return expr_is_constant(extent) || (double)extent->max <= 4 * fmax(16, typical_value(extent));
}

bool has_layout(const Tensor *tensor) {
    return tensor->strides.count == tensor->shape.count;
}

static void lay_out(Builder *builder, Tensor *tensor, const double *places) {
    int rank = tensor->shape.count;
    tensor->strides = (Exprs){NEW_ARRAY(builder->arena, const Expr *, rank), rank, rank};
    const Expr *stride = index_constant(builder, 1);
    for (int placed = 0; placed < rank; placed++) {
        int innermost = -1;
        for (int axis = 0; axis < rank; axis++)
            if (!tensor->strides.items[axis] && (innermost < 0 || places[axis] >= places[innermost]))
                innermost = axis;
        tensor->strides.items[innermost] = stride;
        stride = index_multiply(builder, stride, tensor->shape.items[innermost]);
    }
}

void lay_out_along(Builder *builder, const Expr *access, Exprs order) {
    Tensor *tensor = access->tensor;
    double places[MAX_RANK + 1] = {0};
    for (int axis = 0; axis < tensor->shape.count; axis++)
        for (int n = 0; n < order.count; n++)
            if (expr_uses(access->operands.items[axis], order.items[n]))
                places[axis] = n + 1;
    if (!has_layout(tensor))
        lay_out(builder, tensor, places);
}

void make_scratch(Builder *builder, Tensor *tensor, Exprs shape) {
    Exprs axes = axes_for(builder, tensor->shape);
    const Expr *load = expr_load(builder, tensor, axes.items);
    Exprs order = sort_by_stride(builder->arena, axes, load);
    tensor->scope = SCOPE_THREAD;
    tensor->shape = shape;
    tensor->strides = (Exprs){0};
    lay_out_along(builder, load, order);
}

const Expr *bounds_condition(Builder *builder, const Expr *access, Exprs facts) {
    const Expr *needed = expr_bool(builder, true);
    for (int axis = 0; axis < access->operands.count; axis++) {
        const Expr *subscript = access->operands.items[axis];
        const Expr *sides[] = {index_nonnegative(builder, subscript),
                               index_less(builder, subscript, access->tensor->shape.items[axis])};
        for (int n = 0; n < COUNT_OF(sides); n++)
            needed = exprs_find(facts, sides[n]) < 0 ? expr_and(builder, needed, sides[n]) : needed;
    }
    return needed;
}

const Expr *address_of(Builder *builder, const Expr *load) {
    const Expr *address = index_constant(builder, 0);
    for (int axis = load->operands.count - 1; axis >= 0; axis--)
        address = index_add(builder, address,
                            index_multiply(builder, load->operands.items[axis], load->tensor->strides.items[axis]));
    return address;
}

/* The typical size that a subscript multiplies the index by, as in W * h + w; or 0. */
static double typical_multiplier(const Expr *subscript, const Expr *index) {
    Linear sum = index_linear(subscript);
    for (int n = 0; n < sum.count; n++) {
        const Expr *const *factors = sum.terms[n]->operands.items;
        if (sum.terms[n]->op == OP_MULTIPLY && factors[1] == index && index_is_size(factors[0]))
            return (double)sum.coefficients[n] * typical_value(factors[0]);
    }
    return 0;
}

double stride_along(const Expr *load, const Expr *index) {
    double stride = 0, later_elements = 1;
    for (int axis = load->operands.count - 1; axis >= 0; axis--) {
        const Expr *subscript = load->operands.items[axis];
        const Tensor *tensor = load->tensor;
        double step = (double)index_coefficient(subscript, index);
        if (!step && expr_uses(subscript, index))
            step = typical_multiplier(subscript, index);
        if (expr_uses(subscript, index))
            stride += fabs((step ? step : 1) *
                           (tensor->strides.items ? typical_value(tensor->strides.items[axis]) : later_elements));
        later_elements *= typical_value(tensor->shape.items[axis]);
    }
    return stride;
}

Exprs sort_by_stride(Arena *arena, Exprs indices, const Expr *load) {
    Exprs sorted = exprs_copy(arena, indices);
    for (int n = 1; n < sorted.count; n++)
        for (int m = n; m > 0 && stride_along(load, sorted.items[m]) > stride_along(load, sorted.items[m - 1]); m--) {
            const Expr *larger = sorted.items[m];
            sorted.items[m] = sorted.items[m - 1];
            sorted.items[m - 1] = larger;
        }
    return sorted;
}

Exprs unflatten(Builder *builder, const Expr *flat, Exprs indices) {
    Exprs values = exprs_copy(builder->arena, indices);
    for (int n = indices.count - 1; n > 0; n--) {
        values.items[n] = expr_binary(builder, OP_MODULO, flat, indices.items[n]->extent);
        flat = expr_binary(builder, OP_FLOOR_DIVIDE, flat, indices.items[n]->extent);
    }
    if (values.count)
        values.items[0] = flat;
    return values;
}

const Expr *flatten(Builder *builder, Exprs indices) {
    const Expr *flat = index_constant(builder, 0);
    FOR_EACH (index, indices)
        flat = index_add(builder, index_multiply(builder, flat, (*index)->extent), *index);
    return flat;
}

static double place_value(Builder *builder, const Expr *position, const Expr *digit) {
    const Expr *stride = index_stride(builder, position, digit);
    return stride ? typical_value(stride) : 0;
}

bool as_digits(Builder *builder, const Expr *position, Exprs axes, Exprs *digits) {
    *digits = exprs_copy(builder->arena, axes);
    for (int n = 1; n < digits->count; n++)
        for (int m = n; m > 0 && place_value(builder, position, digits->items[m]) >
                                     place_value(builder, position, digits->items[m - 1]);
             m--) {
            const Expr *outer = digits->items[m];
            digits->items[m] = digits->items[m - 1];
            digits->items[m - 1] = outer;
        }
    return flatten(builder, *digits) == position;
}

const Expr *aligned_bytes(Builder *builder, const Tensor *tensor) {
    const Expr *elements = index_max(builder, tensor_size(builder, tensor), index_constant(builder, 0));
    const Expr *bytes = index_scale(builder, elements, dtype_bytes(tensor->dtype));
    return index_scale(builder, index_divide_up(builder, bytes, BUFFER_ALIGNMENT), BUFFER_ALIGNMENT);
}
