/* NumPy's .npy files. */
#pragma once

#include "formats/array.h"

/* Reads versions 1 to 3, in either byte order. An array in Fortran order keeps it, in its strides. */
Array npy_read(Context *context, const char *path);
/* NumPy has no bf16, so that is written as f32, which holds it exactly. */
void npy_write(Context *context, const char *path, const Array *array);
