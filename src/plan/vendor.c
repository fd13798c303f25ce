#include "plan/vendor.h"

EinloomOperation operation_of(Arena *arena, const VendorCall *call) {
    EinloomTensor *operands = NEW_ARRAY(arena, EinloomTensor, call->operands.count), *next = operands;
    FOR_EACH (operand, call->operands)
        *next++ = (EinloomTensor){.dtype = (EinloomDType)operand->tensor->dtype,
                                  .rank = operand->shape.count,
                                  .shape = operand->shape.items,
                                  .strides = operand->strides.items,
                                  .read_only = operand->is_fixed};
    return (EinloomOperation){call->name, operands, call->attributes.items, call->operands.count,
                              call->attributes.count};
}
