/* Selects arithmetic: on floats, on vectors of integers, and on general registers. */
#include "codegen/x86/selector.h"

#include "base/math_calls.h"

#include <assert.h>
#include <string.h>

/* Puts an operand that is in memory last, where an instruction can read it. */
static void order_operands(const Selector *selector, const Value *value, const Value **left, const Value **right) {
    bool commutes = has_flag(value, V_COMMUTES) || value->op == V_FMA;
    if (commutes && is_in_memory(selector, *left) && !is_in_memory(selector, *right) && (*right)->op != V_CONSTANT) {
        const Value *swapped = *left;
        *left = *right;
        *right = swapped;
    }
}

static Operand three_operands(Selector *selector, const Value *value, ZydisMnemonic mnemonic) {
    const Value *left = value->operands.items[0], *right = value->operands.items[1];
    order_operands(selector, value, &left, &right);
    Operand first = register_for(selector, left), second = source_for(selector, right);
    return define(selector, shape_like(first),
                  (Operation){OPERATION(mnemonic, first, second), .commutes = has_flag(value, V_COMMUTES)});
}

/* Floats. */

static Operand with_sign_bit(Selector *selector, const Value *value) {
    Operand x = register_for(selector, value->operands.items[0]);
    int size = dtype_bytes(value->type.dtype);
    int64_t sign = size == 4 ? INT32_MIN : INT64_MIN;
    x = view(x, x.bytes < 16 ? 16 : x.bytes);
    Operand bits = constant_of(selector, shape_like(x), size, value->op == V_ABS ? ~sign : sign);
    return DEFINE(selector, shape_like(x), value->op == V_ABS ? M(VANDPS) : M(VXORPS), x, or_memory(bits));
}

/* A scalar form takes its other lanes from one more operand. `mode` may be no operand. */
static Operand one_operand(Selector *selector, const Value *value, ZydisMnemonic mnemonic, Operand mode) {
    Shape shape = register_shape(selector, value->type);
    if (value->type.lanes > 1)
        return DEFINE(selector, shape, mnemonic, source_for(selector, value->operands.items[0]), mode);
    Operand x = register_for(selector, value->operands.items[0]);
    return DEFINE(selector, shape, mnemonic, x, x, mode);
}

static Operand on_floats(Selector *selector, const Value *value) {
    enum { TO_NEAREST = 8, DOWN = 9, UP = 10 };
    Type type = value->type;
    switch (value->op) {
    case V_ADD:
        return three_operands(selector, value, FLOAT_FORM(type, VADD));
    case V_SUBTRACT:
        return three_operands(selector, value, FLOAT_FORM(type, VSUB));
    case V_MULTIPLY:
        return three_operands(selector, value, FLOAT_FORM(type, VMUL));
    case V_DIVIDE:
        return three_operands(selector, value, FLOAT_FORM(type, VDIV));
    case V_LARGER:
        return three_operands(selector, value, FLOAT_FORM(type, VMAX));
    case V_SMALLER:
        return three_operands(selector, value, FLOAT_FORM(type, VMIN));
    case V_NEGATE:
    case V_ABS:
        return with_sign_bit(selector, value);
    case V_SQRT:
        return one_operand(selector, value, FLOAT_FORM(type, VSQRT), (Operand){0});
    default:
        assert(value->op == V_FLOOR || value->op == V_CEIL || value->op == V_ROUND);
        return one_operand(selector, value,
                           selector->has_avx512 ? FLOAT_FORM(type, VRNDSCALE) : FLOAT_FORM(type, VROUND),
                           immediate(value->op == V_FLOOR  ? DOWN
                                     : value->op == V_CEIL ? UP
                                                           : TO_NEAREST));
    }
}

#define ORDERS(NAME, SUFFIX)                                                                                           \
    { M(NAME##132##SUFFIX), M(NAME##213##SUFFIX), M(NAME##231##SUFFIX) }
#define FMA_FORMS(NAME)                                                                                                \
    { ORDERS(NAME, PS), ORDERS(NAME, PD), ORDERS(NAME, SS), ORDERS(NAME, SD) }

Operand select_fma(Selector *selector, const Value *value) {
    static const ZydisMnemonic forms[2][2][4][3] = {{FMA_FORMS(VFMADD), FMA_FORMS(VFMSUB)},
                                                    {FMA_FORMS(VFNMADD), FMA_FORMS(VFNMSUB)}};
    const Value *operands[3];
    bool is_negated[3];
    for (int n = 0; n < 3; n++) {
        operands[n] = value->operands.items[n];
        if ((is_negated[n] = is_pending(selector, operands[n], V_NEGATE)))
            operands[n] = operands[n]->operands.items[0];
    }
    order_operands(selector, value, &operands[0], &operands[1]);
    const ZydisMnemonic *orders = forms[is_negated[0] != is_negated[1]][is_negated[2]]
                                       [2 * (value->type.lanes == 1) + (value->type.dtype == DTYPE_F64)];
    Operand first = register_for(selector, operands[0]), addend = register_for(selector, operands[2]);
    return update(selector, addend,
                  (Operation){OPERATION(orders[2], first, source_for(selector, operands[1])), .fma_forms = orders});
}

/* Vectors of integers. */

/* AVX2 multiplies only the low halves of 8-byte lanes. */
static Operand long_product(Selector *selector, const Value *value) {
    const Value *left = value->operands.items[0], *right = value->operands.items[1];
    Operand a = register_for(selector, left), b = register_for(selector, right);
    Shape shape = shape_like(a);
    Operand cross =
        DEFINE(selector, shape, M(VPMULUDQ), DEFINE(selector, shape, M(VPSRLQ), a, immediate(32)), or_memory(b));
    if (!is_uniform_constant(right) || (uint64_t)right->numbers[0] >> 32) {
        Operand other = DEFINE(selector, shape, M(VPMULUDQ), DEFINE(selector, shape, M(VPSRLQ), b, immediate(32)), a);
        cross = DEFINE(selector, shape, M(VPADDQ), cross, other);
    }
    cross = DEFINE(selector, shape, M(VPSLLQ), cross, immediate(32));
    return DEFINE(selector, shape, M(VPADDQ), cross, DEFINE(selector, shape, M(VPMULUDQ), a, or_memory(b)));
}

/* The n of a constant 2^n, or -1. */
static int exponent_of(const Value *value) {
    if (!is_uniform_constant(value) || value->numbers[0] <= 0 || value->numbers[0] & (value->numbers[0] - 1))
        return -1;
    return __builtin_ctzll((uint64_t)value->numbers[0]);
}

static Operand shift_vector(Selector *selector, const Value *value, ZydisMnemonic by_constant, ZydisMnemonic by_lane) {
    const Value *count = value->operands.items[1];
    if (!is_uniform_constant(count))
        return three_operands(selector, value, by_lane);
    Operand x = register_for(selector, value->operands.items[0]);
    return DEFINE(selector, shape_like(x), by_constant, x, immediate(count->numbers[0]));
}

static Operand multiply_vectors(Selector *selector, const Value *value) {
    int exponent = exponent_of(value->operands.items[1]);
    if (exponent >= 0) {
        Operand x = register_for(selector, value->operands.items[0]);
        return DEFINE(selector, shape_like(x), INTEGER_FORM(value->type, VPSLL), x, immediate(exponent));
    }
    if (value->type.dtype == DTYPE_I64 && !selector->has_avx512)
        return long_product(selector, value);
    return three_operands(selector, value, INTEGER_FORM(value->type, VPMULL));
}

static Operand on_integer_vectors(Selector *selector, const Value *value) {
    Type type = value->type;
    switch (value->op) {
    case V_ADD:
        return three_operands(selector, value, INTEGER_FORM(type, VPADD));
    case V_SUBTRACT:
        return three_operands(selector, value, INTEGER_FORM(type, VPSUB));
    case V_MULTIPLY:
        return multiply_vectors(selector, value);
    case V_LARGER:
        return three_operands(selector, value, M(VPMAXSD));
    case V_SMALLER:
        return three_operands(selector, value, M(VPMINSD));
    case V_AND:
        return three_operands(selector, value, selector->has_avx512 ? M(VPANDD) : M(VPAND));
    case V_OR:
        return three_operands(selector, value, selector->has_avx512 ? M(VPORD) : M(VPOR));
    case V_XOR:
        return three_operands(selector, value, selector->has_avx512 ? M(VPXORD) : M(VPXOR));
    case V_SHIFT_LEFT:
        return shift_vector(selector, value, INTEGER_FORM(type, VPSLL), INTEGER_FORM(type, VPSLLV));
    case V_SHIFT_RIGHT:
        return shift_vector(selector, value, INTEGER_FORM(type, VPSRA), INTEGER_FORM(type, VPSRAV));
    default:
        assert(value->op == V_SHIFT_RIGHT_UNSIGNED);
        return shift_vector(selector, value, INTEGER_FORM(type, VPSRL), INTEGER_FORM(type, VPSRLV));
    }
}

/* General registers. */

static Operand general(Selector *selector, int number, int bytes) {
    return real_register(selector->machine, BANK_GENERAL, number, bytes);
}

static Operand two_operands(Selector *selector, const Value *value, ZydisMnemonic mnemonic) {
    const Value *left = value->operands.items[0], *right = value->operands.items[1];
    order_operands(selector, value, &left, &right);
    Operand first = register_for(selector, left), second = source_or_immediate(selector, right);
    if (mnemonic == M(IMUL) && second.kind == OPERAND_IMMEDIATE)
        return DEFINE(selector, shape_like(first), mnemonic, or_memory(first), second);
    return update(selector, first, (Operation){OPERATION(mnemonic, second), .commutes = has_flag(value, V_COMMUTES)});
}

static Operand shift_scalar(Selector *selector, const Value *value, ZydisMnemonic mnemonic) {
    Operand x = register_for(selector, value->operands.items[0]),
            count = source_or_immediate(selector, value->operands.items[1]);
    if (count.kind == OPERAND_IMMEDIATE)
        return UPDATE(selector, x, mnemonic, count);
    reserve_general(selector, 1 << RCX);
    APPEND(selector, M(MOV), general(selector, RCX, x.bytes), count);
    Operand result = UPDATE(selector, x, mnemonic, general(selector, RCX, 1));
    reserve_general(selector, 0);
    return result;
}

/* Runs an instruction on RAX and RDX, with `x` in RAX, and returns one of those two. */
static Operand in_accumulator(Selector *selector, Operand x, ZydisMnemonic mnemonic, Operand y, int result) {
    reserve_general(selector, 1 << RAX | 1 << RDX);
    APPEND(selector, M(MOV), general(selector, RAX, x.bytes), or_memory(x));
    if (mnemonic == M(IDIV))
        APPEND(selector, x.bytes == 8 ? M(CQO) : M(CDQ), {0});
    if (mnemonic == M(DIV))
        APPEND(selector, M(XOR), general(selector, RDX, 4), general(selector, RDX, 4));
    APPEND(selector, mnemonic, or_memory(y));
    Operand copy = DEFINE(selector, shape_like(x), M(MOV), general(selector, result, x.bytes));
    reserve_general(selector, 0);
    return copy;
}

/* For x below 2^w and a divisor of at most l bits, x / divisor is x * (2^(w + l) / divisor + 1) >> (w + l). */
static Operand divide_by_multiplying(Selector *selector, Operand x, uint64_t divisor) {
    Shape wide = {BANK_GENERAL, 8};
    int bits = 64 - __builtin_clzll(divisor - 1), shift = 8 * x.bytes - 1 + bits;
    Operand factor = constant_of(selector, wide, 8, (int64_t)(uint64_t)(((__uint128_t)1 << shift) / divisor + 1));
    if (x.bytes == 8)
        return UPDATE(selector, in_accumulator(selector, factor, M(MUL), x, RDX), M(SHR), immediate(shift - 64));
    Operand product = UPDATE(selector, view(DEFINE(selector, shape_like(x), M(MOV), or_memory(x)), 8), M(IMUL), factor);
    return UPDATE(selector, product, M(SHR), immediate(shift));
}

static Operand divide_scalars(Selector *selector, const Value *value) {
    const Value *divisor = value->operands.items[1];
    Operand x = register_for(selector, value->operands.items[0]);
    if (value->never_wraps && divisor->op == V_CONSTANT && divisor->numbers[0] > 2 && exponent_of(divisor) < 0)
        return divide_by_multiplying(selector, x, (uint64_t)divisor->numbers[0]);
    return in_accumulator(selector, x, value->op == V_QUOTIENT ? M(IDIV) : M(DIV), register_for(selector, divisor),
                          RAX);
}

static Operand on_scalars(Selector *selector, const Value *value) {
    static const ZydisMnemonic plain[VECTOR_OP_COUNT] = {
        [V_ADD] = M(ADD), [V_SUBTRACT] = M(SUB), [V_MULTIPLY] = M(IMUL),
        [V_AND] = M(AND), [V_OR] = M(OR),        [V_XOR] = M(XOR)};
    static const ZydisMnemonic shifts[VECTOR_OP_COUNT] = {
        [V_SHIFT_LEFT] = M(SHL), [V_SHIFT_RIGHT] = M(SAR), [V_SHIFT_RIGHT_UNSIGNED] = M(SHR)};
    int exponent = value->op == V_MULTIPLY ? exponent_of(value->operands.items[1]) : -1;
    if (exponent >= 0)
        return UPDATE(selector, register_for(selector, value->operands.items[0]), M(SHL), immediate(exponent));
    if (plain[value->op])
        return two_operands(selector, value, plain[value->op]);
    if (shifts[value->op])
        return shift_scalar(selector, value, shifts[value->op]);
    assert(value->op == V_QUOTIENT || value->op == V_QUOTIENT_UNSIGNED);
    return divide_scalars(selector, value);
}

Operand select_arithmetic(Selector *selector, const Value *value) {
    if (dtype_is_float(value->type.dtype))
        return on_floats(selector, value);
    return value->type.lanes > 1 ? on_integer_vectors(selector, value) : on_scalars(selector, value);
}

/* The target's dot products. */

static ZydisMnemonic mnemonic_named(Selector *selector, const Instruction *instruction, const char *word) {
    uintptr_t found = (uintptr_t)map_get(&selector->mnemonics, word);
    for (uintptr_t number = 1; number <= M(MAX_VALUE) && !found; number++)
        if (strcmp(ZydisMnemonicGetString((ZydisMnemonic)number), word) == 0)
            map_put(&selector->mnemonics, word, (const void *)(found = number));
    if (!found)
        fail(selector->machine->context, instruction->meaning, "x86 has no instruction `%s`, which %s names", word,
             instruction->name);
    return (ZydisMnemonic)found;
}

Operand select_dot(Selector *selector, const Value *value) {
    const Instruction *instruction = value->instruction;
    Operand total = register_for(selector, value->operands.items[0]),
            input = register_for(selector, value->operands.items[1]);
    Operand weight = source_for(selector, value->operands.items[2]);
    ZydisMnemonic first = mnemonic_named(selector, instruction, instruction->x86.items[0]);
    if (instruction->x86.count == 1)
        return UPDATE(selector, total, first, input, weight);
    Operand product = DEFINE(selector, shape_like(total), first, input, weight);
    return DEFINE(selector, shape_like(total), mnemonic_named(selector, instruction, instruction->x86.items[1]), total,
                  product);
}

/* The C library. */

Operand select_call(Selector *selector, const Value *value) {
    enum {
        CALLER_SAVED = 1 << RAX | 1 << RCX | 1 << RDX | 1 << RSI | 1 << RDI | 1 << R8 | 1 << R9 | 1 << R10 | 1 << R11
    };
    Machine *machine = selector->machine;
    int bytes = value->type.lanes > 1 ? register_shape(selector, value->type).bytes : 16;
    for (int n = 0; n < value->operands.count; n++)
        APPEND(selector, M(VMOVUPS), in_frame(machine, FRAME_CALL_OPERANDS + n * (int)sizeof(MathOperands) / 2, bytes),
               view(register_for(selector, value->operands.items[n]), bytes));
    append(selector, (Operation){OPERATION_RESERVE, .reserved = {CALLER_SAVED, UINT32_MAX, UINT32_MAX}});
    APPEND(selector, M(MOV), general(selector, RDI, 4), immediate(value->number));
    APPEND(selector, M(LEA), general(selector, RSI, 8), in_frame(machine, FRAME_CALL_OPERANDS, 8));
    APPEND(selector, M(MOV), general(selector, RDX, 4), immediate(value->type.lanes));
    APPEND(selector, M(MOV), general(selector, RCX, 4), immediate(value->type.dtype == DTYPE_F64));
    APPEND(selector, M(VZEROUPPER), {0});
    APPEND(selector, M(CALL),
           (Operand){OPERAND_POOL, 8, .number = CALL_ON_LANES_OFFSET, .array = math_call_names[value->number]});
    reserve_general(selector, 0);
    if (value->type.lanes == 1) /* A wider load could not be forwarded from the store of the result. */
        bytes = dtype_bytes(value->type.dtype);
    return DEFINE(selector, vector_shape(bytes), value->type.lanes > 1 ? M(VMOVUPS) : SCALAR_FORM(value->type, VMOV),
                  in_frame(machine, FRAME_CALL_OPERANDS, bytes));
}
