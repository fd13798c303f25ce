#include "vector/vector.h"

#include "scalar/scalar.h"

#define X(NAME, name, flags) {name, flags},
const VectorOpInfo vector_op_info[VECTOR_OP_COUNT] = {VECTOR_OPS(X)};
#undef X

bool types_equal(Type first, Type second) {
    return first.dtype == second.dtype && first.lanes == second.lanes && first.is_pointer == second.is_pointer;
}

DType register_dtype(DType dtype) {
    if (dtype == DTYPE_BOOL || dtype == DTYPE_F32 || dtype == DTYPE_F64)
        return dtype;
    return dtype_bytes(dtype) == 8 ? DTYPE_I64 : DTYPE_I32;
}

bool is_uniform_constant(const Value *value) {
    if (value->op != V_CONSTANT)
        return false;
    for (int lane = 1; lane < value->type.lanes; lane++)
        if (value->numbers[lane] != value->numbers[0])
            return false;
    return true;
}

bool is_constant_of(const Value *value, int64_t bits) {
    return is_uniform_constant(value) && value->numbers[0] == bits;
}

double constant_real(const Value *constant, int lane) {
    DType dtype = constant->type.dtype;
    Scalar bits = {.integer = constant->numbers[lane]};
    return scalar_bitcast(bits, dtype == DTYPE_F32 ? DTYPE_I32 : DTYPE_I64, dtype).real;
}
