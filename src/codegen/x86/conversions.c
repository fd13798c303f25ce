/* Selects conversions between dtypes. */
#include "codegen/x86/selector.h"

enum { ROUND_TO_NEAREST = 8 };

Operand low_words(Selector *selector, Operand vector) {
    if (selector->has_avx512)
        return DEFINE_ONCE(selector, vector_shape(vector.bytes / 2), M(VPMOVQD), vector);
    Operand high = piece_of(selector, vector, 16, 1);
    return DEFINE_ONCE(selector, vector_shape(16), M(VSHUFPS), view(vector, 16), high, immediate(0x88));
}

Operand narrowed_lanes(Selector *selector, const Value *value, int element_bytes) {
    int bytes = value->type.lanes * element_bytes;
    if (is_pending(selector, value, V_TO_HALF))
        return DEFINE(selector, vector_shape(bytes), M(VCVTPS2PH), register_for(selector, value->operands.items[0]),
                      immediate(ROUND_TO_NEAREST));
    Operand vector = register_for(selector, value);
    if (selector->has_avx512)
        return DEFINE_ONCE(selector, vector_shape(bytes), element_bytes == 1 ? M(VPMOVDB) : M(VPMOVDW), vector);
    /* Each 16 bytes gather their elements at their start, and then the two are joined. */
    uint8_t picks[32];
    for (int n = 0; n < 32; n++)
        picks[n] = (uint8_t)(n / element_bytes % 4 * 4 + n % element_bytes);
    Operand order = or_memory(constant_bytes(selector, shape_like(vector), picks));
    Operand gathered = DEFINE_ONCE(selector, shape_like(vector), M(VPSHUFB), vector, order);
    if (vector.bytes == 16)
        return view(gathered, bytes);
    Operand high = piece_of(selector, gathered, 16, 1);
    return view(DEFINE_ONCE(selector, vector_shape(16), element_bytes == 1 ? M(VPUNPCKLDQ) : M(VPUNPCKLQDQ),
                            view(gathered, 16), high),
                bytes);
}

static Operand convert_half(Selector *selector, const Value *value) {
    const Value *operand = value->operands.items[0];
    Shape shape = register_shape(selector, value->type);
    int lanes = value->type.lanes;
    if (value->op == V_TO_HALF) {
        Operand x = register_for(selector, operand);
        Operand halves = DEFINE(selector, vector_shape(2 * lanes), M(VCVTPS2PH), x, immediate(ROUND_TO_NEAREST));
        if (lanes == 1)
            return DEFINE(selector, shape, M(VPEXTRW), halves, immediate(0));
        return DEFINE(selector, shape, M(VPMOVZXWD), halves);
    }
    if (lanes == 1)
        return DEFINE(selector, shape, M(VCVTPH2PS),
                      DEFINE(selector, shape, M(VMOVD), register_for(selector, operand)));
    bool is_loaded = is_pending(selector, operand, V_LOAD) && dtype_bytes(operand->stored) == 2;
    return DEFINE(selector, shape, M(VCVTPH2PS),
                  is_loaded ? memory_for(selector, operand, 2 * lanes) : narrowed_lanes(selector, operand, 2));
}

static Operand convert_scalar(Selector *selector, const Value *value) {
    const Value *operand = value->operands.items[0];
    Shape shape = register_shape(selector, value->type);
    bool from_float = dtype_is_float(operand->type.dtype), to_f32 = value->type.dtype == DTYPE_F32;
    if (value->type.dtype == DTYPE_I64 && !from_float)
        return DEFINE(selector, shape, M(MOVSXD), source_for(selector, operand));
    Operand x = register_for(selector, operand);
    if (!dtype_is_float(value->type.dtype))
        return from_float ? DEFINE(selector, shape, x.bytes == 4 ? M(VCVTTSS2SI) : M(VCVTTSD2SI), x) : x;
    if (from_float)
        return DEFINE(selector, shape, to_f32 ? M(VCVTSD2SS) : M(VCVTSS2SD), x, x);
    /* The other lanes come from a constant, so that it waits for no earlier result. */
    return DEFINE(selector, shape, to_f32 ? M(VCVTSI2SS) : M(VCVTSI2SD), constant_of(selector, vector_shape(16), 4, 0),
                  x);
}

static Operand convert_vector(Selector *selector, const Value *value) {
    static const ZydisMnemonic forms[DTYPE_COUNT][DTYPE_COUNT] = {
        [DTYPE_I32] = {[DTYPE_I64] = M(VPMOVSXDQ), [DTYPE_F32] = M(VCVTDQ2PS), [DTYPE_F64] = M(VCVTDQ2PD)},
        [DTYPE_I64] = {[DTYPE_F32] = M(VCVTQQ2PS), [DTYPE_F64] = M(VCVTQQ2PD)},
        [DTYPE_F32] = {[DTYPE_I32] = M(VCVTTPS2DQ), [DTYPE_I64] = M(VCVTTPS2QQ), [DTYPE_F64] = M(VCVTPS2PD)},
        [DTYPE_F64] = {[DTYPE_I32] = M(VCVTTPD2DQ), [DTYPE_I64] = M(VCVTTPD2QQ), [DTYPE_F32] = M(VCVTPD2PS)},
    };
    const Value *operand = value->operands.items[0];
    ZydisMnemonic mnemonic = forms[operand->type.dtype][value->type.dtype];
    if (!mnemonic)
        return low_words(selector, register_for(selector, operand));
    return DEFINE(selector, register_shape(selector, value->type), mnemonic, source_for(selector, operand));
}

Operand select_conversion(Selector *selector, const Value *value) {
    if (value->op == V_FROM_HALF || value->op == V_TO_HALF)
        return convert_half(selector, value);
    if (value->op == V_CONVERT)
        return value->type.lanes > 1 ? convert_vector(selector, value) : convert_scalar(selector, value);
    Operand x = register_for(selector, value->operands.items[0]);
    if (value->type.lanes > 1)
        return x;
    return DEFINE(selector, register_shape(selector, value->type), INTEGER_FORM(value->type, VMOV), x);
}
