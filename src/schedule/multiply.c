/* Lowers a register tile of tensor instructions, each as its target spells it. An operand that has a type is loaded
 * into a register when it is first needed; any other is passed by its address. */
#include "schedule/lowering.h"

#include "ir/index.h"

static const Instruction *instruction_of(const Lowering *lowering) {
    return lowering->schedule->factors.instruction;
}

static Filling address_filling(const Lowering *lowering, const char *placeholder, const Expr *element,
                               const Point *point) {
    if (is_behind_dma(lowering, element->tensor))
        return (Filling){placeholder, at_point(lowering, scratchpad_address(lowering, element), point), false};
    return (Filling){placeholder, at_point(lowering, flattened(lowering, element, lowering->guards), point), true};
}

static Filling stride_filling(const Lowering *lowering) {
    const Tensor *totals = lowering->totals.items[0]->tensor;
    const Expr *stride = totals->strides.items[totals->strides.count - 2];
    return (Filling){"stride", index_scale(lowering->builder, stride, dtype_bytes(totals->dtype)), false};
}

static Filling register_filling(const Lowering *lowering, Role role, Tensor *tensor) {
    return (Filling){role_names[role], expr_load(lowering->builder, tensor, NULL), false};
}

static Tensor *declare_register(const Lowering *lowering, Role role, Statements *statements) {
    Arena *arena = lowering->builder->arena;
    const InstructionOperand *operand = &instruction_of(lowering)->operands[role];
    Tensor *tensor = tensor_new(lowering->builder, role_names[role], operand->dtype, (Exprs){0});
    tensor->scope = SCOPE_REGISTER;
    if (operand->type)
        ADD_SPELT(arena, statements, format_string(arena, "%s $%s;", operand->type, role_names[role]),
                  register_filling(lowering, role, tensor));
    return tensor;
}

/* Totals. */

/* `spelling` may be NULL. */
static void spell_for_total(const Lowering *lowering, const char *spelling, const Point *point, Filling input,
                            Filling weight, Statements *statements) {
    const Expr *element = lowering->totals.items[0];
    if (!spelling || !statements)
        return;
    statements = add_branch(lowering->builder->arena, statements, is_thread_used(lowering));
    ADD_SPELT(lowering->builder->arena, statements, spelling, input, weight, stride_filling(lowering),
              address_filling(lowering, "address", element, point),
              instruction_of(lowering)->store
                  ? register_filling(lowering, ROLE_ACCUMULATOR, lowering->accumulators.items[point->result])
                  : address_filling(lowering, "accumulator", element, point));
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
    const Expr *is_first = expr_bool(builder, true);
    FOR_EACH (index, lowering->stage->reduced)
        is_first = expr_and(builder, is_first,
                            index_less(builder, range_of(lowering, *index)->start, index_constant(builder, 1)));
    spell_for_totals(lowering, instruction->clear, add_branch(builder->arena, statements, is_first));
    if (instruction->store)
        spell_for_totals(lowering, instruction->operands[ROLE_ACCUMULATOR].load,
                         add_branch(builder->arena, statements, expr_not(builder, is_first)));
}

static void store_totals(const Lowering *lowering, Statements *statements) {
    spell_for_totals(lowering, instruction_of(lowering)->store, statements);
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
        ADD_SPELT(lowering->builder->arena, statements, load, register_filling(lowering, role, tensor), address);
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
