/* Files of named tensors, in the safetensors format. */
#pragma once

#include "formats/array.h"

/* Reads only the tensor of that name or, if `name` is NULL, all of them in the header's order. */
Arrays safetensors_read(Context *context, const char *path, const char *name);
/* The arrays have distinct names. */
void safetensors_write(Context *context, const char *path, Arrays arrays);
