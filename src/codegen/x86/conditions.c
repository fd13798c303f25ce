/* Selects comparisons, choices and the operations on masks. */
#include "codegen/x86/selector.h"

static const Shape word = {BANK_GENERAL, 4}, mask_register = {BANK_MASK, 2};

/* Comparing in vector registers. */

/* Scalars too. The result is a mask register with AVX-512, and otherwise as wide as the operands. */
static Operand compare_floats(Selector *selector, const Value *value) {
    static const int predicates[VECTOR_OP_COUNT] = {
        [V_EQUAL] = 0, [V_NOT_EQUAL] = 4, [V_LESS] = 0x11, [V_LESS_EQUAL] = 0x12};
    const Value *left = value->operands.items[0];
    Operand first = register_for(selector, left), second = source_for(selector, value->operands.items[1]);
    return DEFINE(selector, selector->has_avx512 ? mask_register : shape_like(first), FLOAT_FORM(left->type, VCMP),
                  first, second, immediate(predicates[value->op]));
}

static Operand compare_into_mask_register(Selector *selector, const Value *value) {
    static const int predicates[VECTOR_OP_COUNT] = {
        [V_EQUAL] = 0, [V_NOT_EQUAL] = 4, [V_LESS] = 1, [V_BELOW] = 1, [V_LESS_EQUAL] = 2};
    const Value *left = value->operands.items[0];
    Operand first = register_for(selector, left), second = source_for(selector, value->operands.items[1]);
    return DEFINE(selector, register_shape(selector, value->type),
                  value->op == V_BELOW ? INTEGER_FORM(left->type, VPCMPU) : INTEGER_FORM(left->type, VPCMP), first,
                  second, immediate(predicates[value->op]));
}

/* AVX2 has only equal and greater, with signs. */
static Operand compare_integers(Selector *selector, const Value *value) {
    Type type = value->operands.items[0]->type;
    Operand left = register_for(selector, value->operands.items[0]),
            right = register_for(selector, value->operands.items[1]);
    Shape shape = shape_like(left);
    int size = dtype_bytes(type.dtype);
    if (value->op == V_BELOW) {
        Operand sign = or_memory(constant_of(selector, shape, size, size == 4 ? INT32_MIN : INT64_MIN));
        left = DEFINE(selector, shape, M(VPXOR), left, sign);
        right = DEFINE_ONCE(selector, shape, M(VPXOR), right, sign);
    }
    if (value->op == V_LESS || value->op == V_BELOW)
        return DEFINE(selector, shape, INTEGER_FORM(type, VPCMPGT), right, or_memory(left));
    Operand result =
        DEFINE(selector, shape, value->op == V_LESS_EQUAL ? INTEGER_FORM(type, VPCMPGT) : INTEGER_FORM(type, VPCMPEQ),
               left, or_memory(right));
    if (value->op == V_EQUAL)
        return result;
    return DEFINE(selector, shape, M(VPXOR), result, or_memory(constant_of(selector, shape, size, -1)));
}

static Operand compare_vectors(Selector *selector, const Value *value) {
    Operand result;
    if (dtype_is_float(value->operands.items[0]->type.dtype))
        result = compare_floats(selector, value);
    else
        result = selector->has_avx512 ? compare_into_mask_register(selector, value) : compare_integers(selector, value);
    bool fills_half = !selector->has_avx512 && result.bytes == 16;
    return fills_half ? DEFINE(selector, vector_shape(32), M(VPMOVSXDQ), result) : result;
}

/* Comparing into the flags. Nothing that a register allocator inserts changes those. */

static Condition compare_scalar_integers(Selector *selector, const Value *value) {
    static const Condition conditions[][2] = {[V_EQUAL] = {IF_EQUAL, IF_EQUAL},
                                              [V_NOT_EQUAL] = {IF_NOT_EQUAL, IF_NOT_EQUAL},
                                              [V_LESS] = {IF_LESS, IF_GREATER},
                                              [V_LESS_EQUAL] = {IF_LESS_EQUAL, IF_GREATER_EQUAL},
                                              [V_BELOW] = {IF_BELOW, IF_ABOVE}};
    bool swaps = value->operands.items[0]->op == V_CONSTANT;
    Operand first = register_for(selector, value->operands.items[swaps]);
    Operand second = source_or_immediate(selector, value->operands.items[!swaps]);
    APPEND(selector, M(CMP), second.kind == OPERAND_IMMEDIATE ? or_memory(first) : first, second);
    return conditions[value->op][swaps];
}

static bool is_one_test_of_flags(const Value *comparison) {
    const Value *left = comparison->operands.items[0];
    return !dtype_is_float(left->type.dtype) || comparison->op == V_LESS || comparison->op == V_LESS_EQUAL ||
           left == comparison->operands.items[1];
}

static Condition compare_scalars(Selector *selector, const Value *value) {
    const Value *left = value->operands.items[0];
    if (!dtype_is_float(left->type.dtype))
        return compare_scalar_integers(selector, value);
    /* NaN sets the parity flag, and counts as below. */
    Operand larger = register_for(selector, value->operands.items[1]);
    APPEND(selector, SCALAR_FORM(left->type, VUCOMI), larger, source_for(selector, left));
    if (value->op == V_LESS || value->op == V_LESS_EQUAL)
        return value->op == V_LESS ? IF_ABOVE : IF_ABOVE_EQUAL;
    return value->op == V_EQUAL ? IF_NO_PARITY : IF_PARITY;
}

static bool is_pending_comparison(const Selector *selector, const Value *value) {
    return has_flag(value, V_COMPARES) && is_pending(selector, value, value->op);
}

Condition set_flags(Selector *selector, const Value *condition) {
    if (is_pending_comparison(selector, condition) && is_one_test_of_flags(condition))
        return compare_scalars(selector, condition);
    if (is_pending(selector, condition, V_XOR))
        return set_flags(selector, condition->operands.items[0]) ^ 1;
    APPEND(selector, M(CMP), or_memory(register_for(selector, condition)), immediate(0));
    return IF_NOT_EQUAL;
}

Operand select_comparison(Selector *selector, const Value *value) {
    if (value->type.lanes > 1)
        return compare_vectors(selector, value);
    if (is_one_test_of_flags(value)) {
        Condition condition = compare_scalars(selector, value);
        return DEFINE(selector, word, M(MOVZX),
                      DEFINE(selector, ((Shape){BANK_GENERAL, 1}), condition_forms[condition].set, {0}));
    }
    Operand mask = compare_floats(selector, value);
    if (selector->has_avx512)
        return DEFINE(selector, word, M(KMOVW), mask);
    return UPDATE(selector, DEFINE(selector, word, M(VMOVD), mask), M(AND), immediate(1));
}

/* Choices. */

/* A scalar condition in the lowest lane of a mask. */
static Operand lowest_lane_mask(Selector *selector, const Value *condition, Type type) {
    if (is_pending_comparison(selector, condition) && types_equal(condition->operands.items[0]->type, type))
        return compare_floats(selector, condition);
    Operand bit = register_for(selector, condition);
    if (selector->has_avx512)
        return DEFINE(selector, mask_register, M(KMOVW), bit);
    Operand widened = view(DEFINE(selector, word, M(MOV), or_memory(bit)), 8);
    return DEFINE(selector, vector_shape(8), M(VMOVQ), UPDATE(selector, widened, M(NEG), {0}));
}

/* A scalar is taken as a whole register, which is more than a load of it could read. */
static Operand side_of_choice(Selector *selector, const Value *side) {
    return side->type.lanes > 1 ? source_for(selector, side) : or_memory(view(register_for(selector, side), 16));
}

static Operand blend(Selector *selector, const Value *value, Operand mask) {
    const Value *chosen = value->operands.items[1], *otherwise = value->operands.items[2];
    Shape shape = value->type.lanes > 1 ? register_shape(selector, value->type) : vector_shape(16);
    if (selector->has_avx512 && is_constant_of(otherwise, 0))
        return define(selector, shape,
                      (Operation){OPERATION(PACKED_FORM(value->type, VMOVU), side_of_choice(selector, chosen)),
                                  .mask = mask.base, .zeroes = true});
    if (!selector->has_avx512) {
        mask = view(mask, shape.bytes);
        if (is_constant_of(otherwise, 0))
            return DEFINE(selector, shape, M(VANDPS), mask, side_of_choice(selector, chosen));
        if (is_constant_of(chosen, 0) || is_constant_of(chosen, -1))
            return DEFINE(selector, shape, chosen->numbers[0] ? M(VORPS) : M(VANDNPS), mask,
                          side_of_choice(selector, otherwise));
    }
    Operand kept = view(register_for(selector, otherwise), shape.bytes), taken = side_of_choice(selector, chosen);
    if (!selector->has_avx512)
        return DEFINE(selector, shape, M(VBLENDVPS), kept, taken, mask);
    return define(selector, shape,
                  (Operation){OPERATION(PACKED_FORM(value->type, VBLENDM), kept, taken), .mask = mask.base});
}

Operand select_choice(Selector *selector, const Value *value) {
    const Value *condition = value->operands.items[0];
    if (value->type.lanes > 1)
        return blend(selector, value, mask_for(selector, condition, value->type));
    if (dtype_is_float(value->type.dtype))
        return blend(selector, value, lowest_lane_mask(selector, condition, value->type));
    if (is_constant_of(value->operands.items[1], 1) && is_constant_of(value->operands.items[2], 0))
        return DEFINE(selector, word, M(MOV), or_memory(register_for(selector, condition)));
    Operand chosen = register_for(selector, value->operands.items[1]),
            otherwise = register_for(selector, value->operands.items[2]);
    return UPDATE(selector, otherwise, condition_forms[set_flags(selector, condition)].move, or_memory(chosen));
}

/* Masks. */

Operand mask_for(Selector *selector, const Value *mask, Type type) {
    if (!mask && selector->has_avx512)
        return constant_of(selector, mask_register, 2, (1 << type.lanes) - 1);
    Shape shape = register_shape(selector, type);
    if (!mask)
        return constant_of(selector, shape, 4, -1);
    Operand whole = register_for(selector, mask);
    return !selector->has_avx512 && shape.bytes == 16 ? low_words(selector, whole) : whole;
}

static Operand on_mask_registers(Selector *selector, const Value *value) {
    const Value *last = value->operands.items[value->operands.count - 1];
    Shape shape = register_shape(selector, value->type);
    bool is_whole = value->type.lanes == 16;
    Operand first = register_for(selector, value->operands.items[0]);
    switch (value->op) {
    case V_MASK_BITS:
        return DEFINE(selector, word, M(KMOVW), first);
    case V_SPLAT:
        return DEFINE(selector, shape, is_whole ? M(KMOVW) : M(KMOVB), UPDATE(selector, first, M(NEG), {0}));
    case V_HALF:
        return value->number ? DEFINE(selector, shape, M(KSHIFTRW), first, immediate(8))
                             : DEFINE(selector, shape, M(KMOVB), first);
    case V_JOIN:
        return DEFINE(selector, shape, M(KUNPCKBW), register_for(selector, last), first);
    default:
        if (value->op == V_XOR && is_constant_of(last, true))
            return DEFINE(selector, shape, is_whole ? M(KNOTW) : M(KNOTB), first);
        return DEFINE(selector, shape,
                      value->op == V_AND  ? M(KANDW)
                      : value->op == V_OR ? M(KORW)
                                          : M(KXORW),
                      first, register_for(selector, last));
    }
}

Operand select_on_masks(Selector *selector, const Value *value) {
    if (selector->has_avx512)
        return on_mask_registers(selector, value);
    const Value *last = value->operands.items[value->operands.count - 1];
    Shape shape = vector_shape(32);
    Operand first = register_for(selector, value->operands.items[0]), second = or_memory(register_for(selector, last));
    switch (value->op) {
    case V_MASK_BITS:
        return DEFINE(selector, word, last->type.lanes == 8 ? M(VMOVMSKPS) : M(VMOVMSKPD), first);
    case V_SPLAT:
        return DEFINE(selector, shape, M(VPBROADCASTD),
                      DEFINE(selector, vector_shape(4), M(VMOVD), UPDATE(selector, first, M(NEG), {0})));
    case V_HALF:
        return DEFINE(selector, shape, M(VPMOVSXDQ), piece_of(selector, first, 16, (int)value->number));
    case V_JOIN:
        return DEFINE(selector, shape, M(VPERMPD), DEFINE(selector, shape, M(VSHUFPS), first, second, immediate(0x88)),
                      immediate(0xD8));
    default:
        return define(selector, shape,
                      (Operation){OPERATION(value->op == V_AND  ? M(VANDPS)
                                            : value->op == V_OR ? M(VORPS)
                                                                : M(VXORPS),
                                            first, second),
                                  .commutes = true});
    }
}
