/* Selects the operations that make a vector from scalars or from halves, and that take it apart. */
#include "codegen/x86/selector.h"

Operand piece_of(Selector *selector, Operand vector, int bytes, int number) {
    if (!number)
        return view(vector, bytes);
    ZydisMnemonic wide = bytes == 32 ? M(VEXTRACTF64X4) : M(VEXTRACTF32X4);
    return DEFINE_ONCE(selector, vector_shape(bytes), selector->has_avx512 ? wide : M(VEXTRACTF128), vector,
                       immediate(number));
}

static Operand join(Selector *selector, Operand low, Operand high) {
    ZydisMnemonic wide = high.bytes == 32 ? M(VINSERTF64X4) : M(VINSERTF32X4);
    return DEFINE(selector, vector_shape(2 * high.bytes), selector->has_avx512 ? wide : M(VINSERTF128),
                  view(low, 2 * high.bytes), or_memory(high), immediate(1));
}

static Operand splat(Selector *selector, const Value *value) {
    const Value *scalar = value->operands.items[0];
    Shape shape = register_shape(selector, value->type);
    if (dtype_is_float(scalar->type.dtype) || is_in_memory(selector, scalar))
        return DEFINE(selector, shape, SCALAR_FORM(scalar->type, VBROADCAST), source_for(selector, scalar));
    Operand integer = register_for(selector, scalar);
    if (!selector->has_avx512)
        integer = DEFINE(selector, vector_shape(integer.bytes), INTEGER_FORM(scalar->type, VMOV), or_memory(integer));
    return DEFINE(selector, shape, INTEGER_FORM(scalar->type, VPBROADCAST), or_memory(integer));
}

static Operand insert(Selector *selector, Operand vector, const Value *scalar, int lane) {
    Shape shape = vector_shape(16);
    Operand element = source_for(selector, scalar);
    if (scalar->type.dtype == DTYPE_F32)
        return DEFINE(selector, shape, M(VINSERTPS), vector, element, immediate(lane << 4));
    if (scalar->type.dtype != DTYPE_F64)
        return DEFINE(selector, shape, INTEGER_FORM(scalar->type, VPINSR), vector, element, immediate(lane));
    if (element.kind == OPERAND_MEMORY)
        return DEFINE(selector, shape, M(VMOVHPS), vector, element);
    return DEFINE(selector, shape, M(VUNPCKLPD), vector, view(element, 16));
}

static Operand pack(Selector *selector, Value *const *scalars, int count) {
    Type type = scalars[0]->type;
    if (count * dtype_bytes(type.dtype) > 16) {
        Operand low = pack(selector, scalars, count / 2);
        return join(selector, low, pack(selector, scalars + count / 2, count / 2));
    }
    Operand vector = dtype_is_float(type.dtype) ? register_for(selector, scalars[0])
                                                : DEFINE(selector, vector_shape(16), INTEGER_FORM(type, VMOV),
                                                         source_for(selector, scalars[0]));
    for (int lane = 1; lane < count; lane++)
        vector = insert(selector, view(vector, 16), scalars[lane], lane);
    return vector;
}

static Operand extract(Selector *selector, const Value *value) {
    Shape shape = register_shape(selector, value->type);
    int in_piece = 16 / shape.bytes, lane = (int)value->number % in_piece;
    Operand piece =
        piece_of(selector, register_for(selector, value->operands.items[0]), 16, (int)value->number / in_piece);
    if (shape.bank == BANK_GENERAL && !lane)
        return DEFINE(selector, shape, INTEGER_FORM(value->type, VMOV), piece);
    if (shape.bank == BANK_GENERAL)
        return DEFINE(selector, shape, INTEGER_FORM(value->type, VPEXTR), piece, immediate(lane));
    return lane ? DEFINE(selector, shape, PACKED_FORM(value->type, VPERMIL), piece, immediate(lane)) : piece;
}

Operand select_across_lanes(Selector *selector, const Value *value) {
    const Value *first = value->operands.items[0];
    switch (value->op) {
    case V_SPLAT:
        return splat(selector, value);
    case V_PACK:
        return pack(selector, value->operands.items, value->operands.count);
    case V_EXTRACT:
        return extract(selector, value);
    case V_HALF:
        return piece_of(selector, register_for(selector, first), register_shape(selector, value->type).bytes,
                        (int)value->number);
    default: {
        Operand low = register_for(selector, first);
        return join(selector, low, register_for(selector, value->operands.items[1]));
    }
    }
}
