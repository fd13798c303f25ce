#include "scalar/dtype.h"

#define X(NAME, name, bytes, class) {name, bytes, class},
static const struct {
    const char *name;
    int bytes;
    DTypeClass class;
} dtypes[] = {DTYPES(X)};
#undef X

const char *dtype_name(DType dtype) {
    return dtypes[dtype].name;
}

int dtype_bytes(DType dtype) {
    return dtypes[dtype].bytes;
}

DTypeClass dtype_class(DType dtype) {
    return dtypes[dtype].class;
}

bool dtype_is_float(DType dtype) {
    return dtypes[dtype].class == CLASS_FLOAT;
}

bool dtype_is_half(DType dtype) {
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

bool dtype_is_byte(DType dtype) {
    return dtype == DTYPE_I8 || dtype == DTYPE_U8;
}

DType dtype_for_arithmetic(DType dtype) {
    return dtype_is_half(dtype) ? DTYPE_F32 : dtype;
}
