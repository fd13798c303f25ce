/* Lowers a register tile of tensor instructions, each as its target spells it. An operand that has a type is loaded
 * into a register when it is first needed; any other is passed by its address. */
#include "lower/slices.h"

#include "ir/index.h"

static const Instruction *instruction_of(const Lowering *lowering) {
    return lowering->schedule->factors.instruction;
}

/* Appends a step of the instruction. */
#define ADD_STEP(lowering, statements, spelling, ...)                                                                  \
    add_step(lowering, statements, spelling, (const Filling[]){__VA_ARGS__}, COUNT_OF(((const Filling[]){__VA_ARGS__})))

static void add_step(const Lowering *lowering, Statements *statements, const char *spelling, const Filling *fillings,
                     int count) {
    add_intrinsic(lowering->builder->arena, statements, spelling, fillings, count);
    if (statements && spelling)
        statements->items[statements->count - 1].instruction = instruction_of(lowering);
}

static Filling address_filling(const Lowering *lowering, const char *placeholder, const Expr *element,
                               const Point *point) {
    if (is_behind_dma(lowering, element->tensor))
        return (Filling){placeholder, at_point(lowering, scratchpad_address(lowering, element), point), false};
    return (Filling){placeholder, at_point(lowering, flattened(lowering, element, lowering->guards), point), true};
}

/* A register that holds an operand, or several totals, is named as an address is. */
static Filling register_filling(const Lowering *lowering, Role role, Tensor *tensor) {
    const Expr *zero = index_constant(lowering->builder, 0);
    return (Filling){role_names[role], expr_load(lowering->builder, tensor, &zero), true};
}

/* Spells a line about an operand's register. `address` may be empty. */
static void spell_for_register(const Lowering *lowering, const char *spelling, Role role, Tensor *tensor,
                               Filling address, Statements *statements) {
    Builder *builder = lowering->builder;
    const Slice *tile = role != ROLE_ACCUMULATOR && lowering->tiles[role] ? lowering->tiles[role] : &(Slice){0};
    ADD_STEP(lowering, statements, spelling, register_filling(lowering, role, tensor), address,
             {"transposed", expr_bool(builder, tile->is_transposed), false},
             {"row_bytes", index_constant(builder, tile->row_bytes), false},
             {"panel_bytes", index_constant(builder, tile->panel_bytes), false});
}

static int64_t own_totals(const Lowering *lowering) {
    return (int64_t)1 << instruction_of(lowering)->number_bits.count;
}

static Tensor *declare_register(const Lowering *lowering, Role role, Statements *statements) {
    Builder *builder = lowering->builder;
    const InstructionOperand *operand = &instruction_of(lowering)->operands[role];
    const Expr *count = index_constant(builder, role == ROLE_ACCUMULATOR ? own_totals(lowering) : 1);
    Tensor *tensor = tensor_new(builder, role_names[role], operand->dtype, (Exprs){&count, 1, 1});
    tensor->scope = SCOPE_REGISTER;
    if (operand->type)
        spell_for_register(lowering, format_string(builder->arena, "%s $%s;", operand->type, role_names[role]), role,
                           tensor, (Filling){0}, statements);
    return tensor;
}

/* Totals. */

static Filling stride_filling(const Lowering *lowering) {
    const Tensor *totals = lowering->totals.items[0]->tensor;
    const Expr *stride = totals->strides.items[totals->strides.count - 2];
    return (Filling){"stride", index_scale(lowering->builder, stride, dtype_bytes(totals->dtype)), false};
}

/* `spelling` may be NULL. */
static void spell_for_total(const Lowering *lowering, const char *spelling, const Point *point, Filling input,
                            Filling weight, Statements *statements) {
    Arena *arena = lowering->builder->arena;
    if (!spelling || !statements)
        return;
    statements = add_branch(arena, statements, is_thread_used(lowering));
    Filling accumulator = register_filling(lowering, ROLE_ACCUMULATOR, lowering->accumulators.items[point->result]);
    if (instruction_of(lowering)->totals.source) {
        ADD_STEP(lowering, statements, spelling, input, weight, accumulator);
        return;
    }
    const Expr *element = lowering->totals.items[0];
    ADD_STEP(lowering, statements, spelling, input, weight, stride_filling(lowering),
             address_filling(lowering, "address", element, point),
             instruction_of(lowering)->store ? accumulator : address_filling(lowering, "accumulator", element, point));
}

static void spell_for_totals(const Lowering *lowering, const char *spelling, Statements *statements) {
    Points points = tile_points(lowering, false);
    FOR_EACH (point, points)
        spell_for_total(lowering, spelling, point, (Filling){0}, (Filling){0}, statements);
}

static void start_totals(Lowering *lowering, Statements *statements) {
    Builder *builder = lowering->builder;
    const Instruction *instruction = instruction_of(lowering);
    for (int n = tile_points(lowering, false).count; n > 0; n--)
        PUSH(builder->arena, &lowering->accumulators, declare_register(lowering, ROLE_ACCUMULATOR, statements));
    if (instruction->totals.source) {
        int64_t bytes = dtype_bytes(instruction->operands[ROLE_ACCUMULATOR].dtype) * own_totals(lowering);
        note_total_bytes(lowering->nest, bytes * lowering->accumulators.count);
        spell_for_totals(lowering, instruction->clear, statements);
        return;
    }
    const Expr *is_first = expr_bool(builder, true);
    FOR_EACH (index, lowering->stage->reduced)
        is_first = expr_and(builder, is_first,
                            index_less(builder, range_of(lowering, *index)->start, index_constant(builder, 1)));
    spell_for_totals(lowering, instruction->clear, add_branch(builder->arena, statements, is_first));
    if (instruction->store)
        spell_for_totals(lowering, instruction->operands[ROLE_ACCUMULATOR].load,
                         add_branch(builder->arena, statements, expr_not(builder, is_first)));
}

void await_products(const Lowering *lowering, int pending, Statements *statements) {
    const Instruction *instruction = instruction_of(lowering);
    if (instruction && lowering->accumulators.count)
        ADD_INTRINSIC(lowering->builder->arena, statements, instruction->wait,
                      register_filling(lowering, ROLE_ACCUMULATOR, lowering->accumulators.items[0]),
                      {"pending", index_constant(lowering->builder, pending), false});
}

static void move_by_bits(const Lowering *lowering, Point *point, Digits bits, const Expr *number) {
    Builder *builder = lowering->builder;
    for (int low = 0, high; low < bits.count; low = high) {
        const Digit *first = &bits.items[low];
        for (high = low + 1; high < bits.count && bits.items[high].dimension == first->dimension &&
                             bits.items[high].step == first->step << (high - low);)
            high++;
        const Expr *index = lowering->schedule->factors.dimensions[first->dimension].items[0];
        const Expr *digit = index_modulo(builder, index_divide(builder, number, 1 << low), 1 << (high - low));
        const Expr **value = &point->values.items[exprs_find(lowering->indices, index)];
        *value = index_add(builder, *value, index_scale(builder, digit, first->step));
    }
}

Point own_total_point(const Lowering *lowering, Point point, const Expr *number) {
    point.values = exprs_copy(lowering->builder->arena, point.values);
    move_by_bits(lowering, &point, instruction_of(lowering)->thread_bits, lowering->nest->thread);
    move_by_bits(lowering, &point, instruction_of(lowering)->number_bits, number);
    return point;
}

/* Where the threads know which totals they hold, they store their results straight from the registers. */
static void store_totals(const Lowering *lowering, Statements *statements) {
    Builder *builder = lowering->builder;
    const Instruction *instruction = instruction_of(lowering);
    if (!instruction->totals.source) {
        spell_for_totals(lowering, instruction->store, statements);
        return;
    }
    Points points = tile_points(lowering, false);
    Results results = {0};
    FOR_EACH (point, points)
        for (int64_t n = 0; n < own_totals(lowering); n++) {
            const Expr *number = index_constant(builder, n);
            Result result = {.point = own_total_point(lowering, *point, number)};
            PUSH(builder->arena, &result.totals,
                 expr_load(builder, lowering->accumulators.items[point->result], &number));
            PUSH(builder->arena, &results, result);
        }
    store_results(lowering, results, statements);
}

/* Products. */

/* `held` maps the addresses that have been loaded to their registers. */
static Filling operand_filling(const Lowering *lowering, Role role, const Point *point, Map *held,
                               Statements *statements) {
    const char *load = instruction_of(lowering)->operands[role].load;
    Filling address = address_filling(lowering, load ? "address" : role_names[role], lowering->factors[role], point);
    if (!load)
        return address;
    Tensor *tensor = map_get(held, address.value);
    if (!tensor) {
        map_put(held, address.value, tensor = declare_register(lowering, role, statements));
        spell_for_register(lowering, load, role, tensor, address, statements);
    }
    return register_filling(lowering, role, tensor);
}

static void add_products(const Lowering *lowering, Statements *statements) {
    Arena *arena = lowering->builder->arena;
    Exprs branching = {0};
    const Expr *condition = remaining_guard(lowering, &branching), *tested = NULL;
    Points points = tile_points(lowering, true);
    Map held[2] = {{.arena = arena}, {.arena = arena}};
    bool is_shared[2];
    for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++) {
        is_shared[role] = branching.count && !expr_uses_any(lowering->factors[role], branching);
        for (int n = 0; n < points.count && is_shared[role]; n++)
            operand_filling(lowering, role, &points.items[n], &held[role], statements);
    }
    Statements *branch = NULL;
    FOR_EACH (point, points) {
        const Expr *here = at_point(lowering, condition, point);
        if (here != tested) {
            branch = add_branch(arena, statements, tested = here);
            for (Role role = ROLE_INPUT; role <= ROLE_WEIGHT; role++)
                held[role] = is_shared[role] ? held[role] : (Map){.arena = arena};
        }
        if (!branch)
            continue;
        Filling weight = operand_filling(lowering, ROLE_WEIGHT, point, &held[ROLE_WEIGHT], branch);
        Filling input = operand_filling(lowering, ROLE_INPUT, point, &held[ROLE_INPUT], branch);
        spell_for_total(lowering, instruction_of(lowering)->multiply, point, input, weight, branch);
    }
}

const TileLowering instruction_tile = {start_totals, add_products, store_totals};
