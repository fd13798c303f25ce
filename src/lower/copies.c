/* Has a block's threads fill a slice. Neighbouring threads take neighbouring runs of the source. Elements that move
 * unchanged are copied asynchronously. The others are loaded into registers at the start, and stored at the finish. */
#include "lower/slices.h"

#include "ir/index.h"
#include "ir/prove.h"
#include "ir/rewrite.h"

enum {
    WIDEST_COPY = 16,
    NARROWEST_COPY = 4, /* Of an asynchronous one. */
    MOST_REGISTERS = 32,
    MOST_UNROLLED = 32,
};

typedef struct {
    const Lowering *lowering;
    Builder *builder;
    Slice slice;
    const Expr *guard;          /* Where this fails, the element is zero. */
    const Expr *value, *target; /* With flat addresses. */
    const Expr *source;         /* The same, or NULL. */
    bool is_unchanged;          /* The value is the source, in global memory and in bounds wherever the guard holds. */
} Copier;

static Copier start_copier(const Lowering *lowering, int position, const Staging *staging) {
    Builder *builder = lowering->builder;
    Copier copier = {lowering, builder, open_slice(lowering, position, staging), .guard = expr_bool(builder, true)};
    const Expr *value = staging->value;
    for (; value->op == OP_SELECT && !value->operands.items[0]->has_load && expr_is(value->operands.items[2], 0);
         value = value->operands.items[1])
        copier.guard = expr_and(builder, copier.guard, value->operands.items[0]);
    Exprs facts = {0};
    expr_flatten(builder->arena, copier.guard, OP_AND, &facts);
    copier.value = flattened(lowering, value, facts);
    copier.target = flattened(lowering, copier.slice.written, facts);
    if (!copier.slice.source || !has_operand(builder->arena, value, copier.slice.source))
        return copier;
    copier.source = flattened(lowering, copier.slice.source, facts);
    const NestArray *array = map_get(&lowering->nest->array_of, copier.source->tensor);
    copier.is_unchanged = copier.value == copier.source && copier.source->tensor == array->proven && !array->offset;
    return copier;
}

/* Points. */

/* The values of the stage's indices at element `part` of the slice's run `number`. */
static Point point_of(const Copier *copier, const Expr *number, int64_t run, const Expr *part) {
    Builder *builder = copier->builder;
    const Slice *slice = &copier->slice;
    Point point = first_point(copier->lowering);
    for (int n = slice->indices.count - 1; n >= 0; n--) {
        bool is_last = n == slice->indices.count - 1;
        int64_t count = slice->sizes.items[n] / (is_last ? run : 1);
        const Expr *local = n ? index_modulo(builder, number, count) : number;
        const Expr **value = &point.values.items[exprs_find(copier->lowering->indices, slice->indices.items[n])];
        *value =
            index_add(builder, *value, is_last ? index_add(builder, index_scale(builder, local, run), part) : local);
        number = index_divide(builder, number, count);
    }
    return point;
}

static const Expr *guard_at(const Copier *copier, const Point *point) {
    const Lowering *lowering = copier->lowering;
    const Expr *guard = at_point(lowering, copier->guard, point);
    for (int n = 0; n < lowering->indices.count; n++) {
        const Expr *index = lowering->indices.items[n];
        if (exprs_find(copier->slice.indices, index) >= 0 || expr_uses(copier->value, index))
            guard = expr_and(copier->builder, guard, is_within_extent(copier->builder, point->values.items[n], index));
    }
    return guard;
}

static int64_t count_runs(const Copier *copier, int64_t run) {
    int64_t elements = 1;
    FOR_EACH (size, copier->slice.sizes)
        elements *= *size;
    return elements / run;
}

/* Runs. */

/* Whether so many elements are adjacent and aligned, in the source and in the slice, and have one guard. */
static bool is_run(const Copier *copier, int64_t run) {
    Builder *builder = copier->builder;
    if (!copier->source || copier->slice.sizes.items[copier->slice.sizes.count - 1] % run)
        return false;
    const Expr *number = index_variable(builder, "run", index_constant(builder, count_runs(copier, run)));
    const Expr *part = index_variable(builder, "part", index_constant(builder, run));
    Point first = point_of(copier, number, run, index_constant(builder, 0)), any = point_of(copier, number, run, part);
    const Expr *accesses[] = {copier->source, copier->target};
    for (int n = 0; n < COUNT_OF(accesses); n++) {
        const Expr *address = accesses[n]->operands.items[0], *start = at_point(copier->lowering, address, &first);
        if (!expr_is(index_modulo(builder, start, run), 0) ||
            index_subtract(builder, at_point(copier->lowering, address, &any), start) != part)
            return false;
    }
    const Expr *at_first = guard_at(copier, &first), *at_any = guard_at(copier, &any);
    return at_first == at_any || (is_provable(builder, at_first, at_any) && is_provable(builder, at_any, at_first));
}

static int64_t longest_run(const Copier *copier) {
    int64_t run = WIDEST_COPY / dtype_bytes(copier->target->dtype);
    while (run > 1 && !is_run(copier, run))
        run /= 2;
    return run;
}

static void copy_run_later(const Copier *copier, const Expr *number, int64_t run, Statements *statements) {
    const Lowering *lowering = copier->lowering;
    Builder *builder = copier->builder;
    Point point = point_of(copier, number, run, index_constant(builder, 0));
    ADD_INTRINSIC(
        builder->arena, statements, "START_COPY($length, $to, $from, $guard);",
        {"length", index_constant(builder, run), false}, {"to", at_point(lowering, copier->target, &point), true},
        {"from", at_point(lowering, copier->source, &point), true}, {"guard", guard_at(copier, &point), false});
}

/* What waits in registers: the value's loads, so that no arithmetic waits for them; or, if they are many, the value. */
static Exprs held_parts(const Copier *copier) {
    Exprs loads = {0};
    expr_collect_loads(copier->builder->arena, copier->value, &loads);
    return loads.count <= 2 && !(loads.count && loads.items[loads.count - 1]->operands.items[0]->has_load)
               ? loads
               : exprs_prepend(copier->builder->arena, copier->value, (Exprs){0});
}

static void copy_run_by_registers(const Copier *copier, const Expr *number, int64_t run, Statements *registers,
                                  Statements *start, Statements *finish) {
    const Lowering *lowering = copier->lowering;
    Builder *builder = copier->builder;
    Arena *arena = builder->arena;
    Exprs parts = held_parts(copier);
    Point first = point_of(copier, number, run, index_constant(builder, 0));
    const Expr *guard = guard_at(copier, &first);
    Assignments zeros = {0}, loads = {0}, stores = {0};
    Map register_of = {.arena = arena};
    for (int64_t n = 0; n < run; n++) {
        Point point = point_of(copier, number, run, index_constant(builder, n));
        Map replacements = {.arena = arena};
        FOR_EACH (part, parts) {
            const Expr *loaded = at_point(lowering, *part, &point), *held = map_get(&register_of, loaded);
            if (!held) {
                map_put(&register_of, loaded, held = scalar_register(builder, "held", loaded->dtype));
                PUSH(arena, &zeros, (Assignment){.target = held, .value = expr_integer(builder, held->dtype, 0)});
                PUSH(arena, &loads, (Assignment){.target = held, .value = loaded});
            }
            map_put(&replacements, *part, held);
        }
        const Expr *value = at_point(lowering, expr_replace(builder, copier->value, &replacements), &point);
        if (value->op != OP_LOAD)
            value = expr_select(builder, guard, value, expr_integer(builder, value->dtype, 0));
        PUSH(arena, &stores, (Assignment){.target = at_point(lowering, copier->target, &point), .value = value});
    }
    add_assignments(arena, registers, zeros);
    add_assignments(arena, add_branch(arena, start, guard), loads);
    add_assignments(arena, finish, stores);
}

/* Threads. */

static bool is_asynchronous(const Copier *copier, int64_t run) {
    return copier->is_unchanged && run * dtype_bytes(copier->value->dtype) >= NARROWEST_COPY;
}

static int64_t count_trips(const Copier *copier, int64_t run) {
    return divide_up(count_runs(copier, run), copier->lowering->schedule->target->block_threads);
}

static const Expr *own_number(const Copier *copier, const Expr *trip) {
    return index_add(copier->builder, copier->lowering->nest->thread,
                     index_scale(copier->builder, trip, copier->lowering->schedule->target->block_threads));
}

static Statements *if_in_slice(const Copier *copier, const Expr *number, int64_t run, Statements *statements) {
    const Expr *count = index_constant(copier->builder, count_runs(copier, run));
    return add_branch(copier->builder->arena, statements, index_less(copier->builder, number, count));
}

/* Takes little code, and no registers for long. */
static void copy_in_a_loop(const Copier *copier, int64_t run, Statements *statements) {
    Builder *builder = copier->builder;
    const Expr *trip = index_variable(builder, "copy", index_constant(builder, count_trips(copier, run)));
    const Expr *number = own_number(copier, trip);
    statements = if_in_slice(copier, number, run, add_rolled_loop(builder->arena, statements, trip));
    if (is_asynchronous(copier, run))
        copy_run_later(copier, number, run, statements);
    else
        copy_run_by_registers(copier, number, run, statements, statements, statements);
}

static void copy_later(const Copier *copier, int64_t run, Statements *statements) {
    if (count_trips(copier, run) > MOST_UNROLLED) {
        copy_in_a_loop(copier, run, statements);
        return;
    }
    for (int64_t trip = 0; trip < count_trips(copier, run); trip++) {
        const Expr *number = own_number(copier, index_constant(copier->builder, trip));
        copy_run_later(copier, number, run, if_in_slice(copier, number, run, statements));
    }
}

/* A caller's tensor may start at any element. */
static void copy_later_if_aligned(const Copier *copier, int64_t run, Statements *statements) {
    Builder *builder = copier->builder;
    Arena *arena = builder->arena;
    const Expr *is_aligned = scalar_register(builder, "aligned", DTYPE_BOOL), *zero = index_constant(builder, 0);
    add_assignment(arena, statements, is_aligned, expr_bool(builder, false));
    ADD_INTRINSIC(arena, statements, "$aligned = IS_ALIGNED($first, $bytes);", {"aligned", is_aligned, false},
                  {"first", expr_load(builder, copier->source->tensor, &zero), true},
                  {"bytes", index_constant(builder, run * dtype_bytes(copier->source->dtype)), false});
    copy_later(copier, run, add_branch(arena, statements, is_aligned));
    copy_in_a_loop(copier, 1, add_branch(arena, statements, expr_not(builder, is_aligned)));
}

static void copy_by_registers(const Copier *copier, int64_t run, SliceCopies *copies) {
    if (count_trips(copier, run) * run * held_parts(copier).count > MOST_REGISTERS) {
        copy_in_a_loop(copier, run, &copies->start);
        return;
    }
    for (int64_t trip = 0; trip < count_trips(copier, run); trip++) {
        const Expr *number = own_number(copier, index_constant(copier->builder, trip));
        copy_run_by_registers(copier, number, run, &copies->registers, if_in_slice(copier, number, run, &copies->start),
                              if_in_slice(copier, number, run, &copies->finish));
    }
}

void add_copies(const Lowering *lowering, int position, const Staging *staging, SliceCopies *copies) {
    Copier copier = start_copier(lowering, position, staging);
    int64_t run = longest_run(&copier);
    if (!is_asynchronous(&copier, run))
        copy_by_registers(&copier, run, copies);
    else if (run == 1 || is_aligned_array(map_get(&lowering->nest->array_of, copier.source->tensor)))
        copy_later(&copier, run, &copies->start);
    else
        copy_later_if_aligned(&copier, run, &copies->start);
}
