/* Translates what a target spells. For source it stays C, with values in place of its placeholders. For machine code,
 * the steps of a dot product become ordinary loads and stores around a DOT. */
#include "vector/from_nest/translator.h"

#include <string.h>

static const Filling *find_filling(const Statement *statement, const char *placeholder, size_t length) {
    FOR_EACH (filling, statement->fillings)
        if (strlen(filling->placeholder) == length && strncmp(filling->placeholder, placeholder, length) == 0)
            return filling;
    return NULL;
}

static bool is_register(const Expr *x) {
    return x->op == OP_LOAD && x->tensor->scope == SCOPE_REGISTER;
}

static Value *pointer_to(Translator *translator, const Expr *element) {
    VectorBuilder *code = translator->code;
    const Expr *address = element->operands.items[0];
    const NestArray *array = map_get(&translator->nest->array_of, element->tensor);
    if (code->can.is_grid)
        return build_offset(code, map_get(&translator->bound, array), translate(translator, address));
    Address place = locate_element(translator, array, address);
    return build_offset(code, build_offset(code, place.pointer, place.index),
                        build_integer(code, scalar_type(DTYPE_I64), place.offset));
}

/* C. */

/* A register of the target's own type is a cell throughout. One of ours is copied to a cell and back. */
static Value *operand_for(Translator *translator, const Filling *filling) {
    const Expr *x = filling->value;
    if (!is_register(x))
        return filling->is_address ? pointer_to(translator, x) : translate(translator, x);
    Value *held = map_get(&translator->bound, x->tensor);
    if (held && !filling->is_address)
        return build_value(translator->code, (Value){V_CELL, held->type, OPERANDS(held), .name = x->tensor->name});
    if (!held)
        map_put(&translator->bound, x->tensor,
                held = build_value(translator->code, (Value){V_CELL, .name = x->tensor->name}));
    return held;
}

static void spell(Translator *translator, const Statement *statement) {
    Arena *arena = translator->arena;
    Value intrinsic = {.op = V_INTRINSIC}, **operands = NEW_ARRAY(arena, Value *, statement->fillings.count);
    const char *rest = statement->spelling;
    Text words = {.arena = arena};
    for (const char *mark; (mark = strchr(rest, '$'));) {
        size_t length = strspn(mark + 1, PLACEHOLDER_LETTERS);
        const Filling *filling = find_filling(statement, mark + 1, length);
        text_append(&words, rest, (size_t)(mark - rest));
        rest = mark + 1 + length;
        if (!filling)
            continue;
        Value **operand = &operands[filling - statement->fillings.items];
        if (!*operand)
            *operand = operand_for(translator, filling);
        PUSH(arena, &intrinsic.words, text_string(&words));
        PUSH(arena, &intrinsic.operands, *operand);
        words = (Text){.arena = arena};
    }
    text_add(&words, rest);
    PUSH(arena, &intrinsic.words, text_string(&words));
    build_value(translator->code, intrinsic);
    for (int n = 0; n < statement->fillings.count; n++)
        if (operands[n] && operands[n]->op == V_CELL && operands[n]->operands.count)
            set_register(translator, statement->fillings.items[n].value->tensor,
                         build_value(translator->code, (Value){V_READ, operands[n]->type, OPERANDS(operands[n])}));
}

/* Dot products. */

static const Expr *filling_named(const Statement *statement, const char *placeholder) {
    const Filling *filling = find_filling(statement, placeholder, strlen(placeholder));
    return filling ? filling->value : NULL;
}

static Address address_of_operand(Translator *translator, const Statement *statement) {
    const Expr *element = filling_named(statement, "address");
    return locate_element(translator, map_get(&translator->nest->array_of, element->tensor),
                          element->operands.items[0]);
}

/* A lane of an input or a weight is a word of several elements. */
static Value *load_words(Translator *translator, const Statement *statement, int lanes) {
    Address place = address_of_operand(translator, statement);
    place.moves_words = true;
    return build_load(translator->code, place, lanes, NULL);
}

static Value *held_for(const Translator *translator, const Statement *statement, Role role) {
    return map_get(&translator->bound, filling_named(statement, role_names[role])->tensor);
}

static void take_step_of_dot(Translator *translator, const Statement *statement) {
    VectorBuilder *code = translator->code;
    const Instruction *instruction = statement->instruction;
    const InstructionOperand *operands = instruction->operands;
    const char *step = statement->spelling;
    Type type = {register_dtype(operands[ROLE_ACCUMULATOR].dtype), code->can.register_bytes / 4, false};
    Role role = ROLE_ACCUMULATOR;
    Value *result;
    if (step == instruction->store) {
        build_store(code, address_of_operand(translator, statement), held_for(translator, statement, role), NULL);
        return;
    }
    if (step == operands[ROLE_INPUT].load) {
        role = ROLE_INPUT;
        result = build_splat(code, load_words(translator, statement, 1), type.lanes);
    } else if (step == operands[ROLE_WEIGHT].load) {
        role = ROLE_WEIGHT;
        result = load_words(translator, statement, type.lanes);
    } else if (step == operands[ROLE_ACCUMULATOR].load) {
        result = build_load(code, address_of_operand(translator, statement), type.lanes, NULL);
    } else if (step == instruction->multiply) {
        result = build_value(code, (Value){V_DOT, type,
                                           OPERANDS(held_for(translator, statement, ROLE_ACCUMULATOR),
                                                    held_for(translator, statement, ROLE_INPUT),
                                                    held_for(translator, statement, ROLE_WEIGHT)),
                                           .instruction = instruction});
    } else { /* It clears a total, or declares a register. */
        result = build_integer(code, type, 0);
    }
    const Expr *target = filling_named(statement, role_names[role]);
    if (target)
        set_register(translator, target->tensor, result);
}

void translate_intrinsic(Translator *translator, const Statement *statement) {
    if (translator->use == FOR_MACHINE_CODE)
        take_step_of_dot(translator, statement);
    else
        spell(translator, statement);
}
