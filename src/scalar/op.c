#include "scalar/op.h"

#define X(NAME, name, arity, flags, cost) {name, arity, flags, cost},
const OpInfo op_info[OP_COUNT] = {OPS(X)};
#undef X
