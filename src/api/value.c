#include "compile/value.h"

const char *einloom_dtype_name(EinloomDType dtype) {
    return is_dtype(dtype) ? dtype_name((DType)dtype) : NULL;
}

int einloom_dtype_bytes(EinloomDType dtype) {
    return is_dtype(dtype) ? dtype_bytes((DType)dtype) : 0;
}

EinloomValue einloom_tensor(void *data, EinloomDType dtype, int rank, const int64_t *shape) {
    return (EinloomValue){.kind = EINLOOM_TENSOR,
                          .tensor = {.data = data, .dtype = dtype, .rank = rank, .shape = shape}};
}

EinloomValue einloom_integer(int64_t integer) {
    return (EinloomValue){.kind = EINLOOM_INTEGER, .integer = integer};
}

EinloomValue einloom_real(double real) {
    return (EinloomValue){.kind = EINLOOM_REAL, .real = real};
}

EinloomValue einloom_named(const char *name, EinloomValue value) {
    value.name = name;
    return value;
}
