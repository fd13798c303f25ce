#include "target/cost.h"

#include <math.h>

/* Sizes are left to run time when they keep changing, as numbers of boxes, edges or tokens do. */
static const double typical_symbol = 2048;

double typical(const Expr *extent) {
    if (extent->dtype != DTYPE_INDEX)
        return typical_symbol;
    const Expr **operands = extent->operands.items;
    double value = typical_symbol;
    switch (extent->op) {
    case OP_VARIABLE:
        value = extent->extent ? floor(typical(extent->extent) / 2) : typical_symbol;
        break;
    case OP_CONSTANT:
    case OP_AFFINE:
        value = (double)extent->value.integer;
        for (int n = 0; n < extent->operands.count; n++)
            value += (double)extent->coefficients[n] * typical(operands[n]);
        break;
    case OP_MULTIPLY:
        value = typical(operands[0]) * typical(operands[1]);
        break;
    case OP_FLOOR_DIVIDE:
        value = floor(typical(operands[0]) / typical(operands[1]));
        break;
    case OP_MINIMUM:
    case OP_MAXIMUM:
        value = (extent->op == OP_MINIMUM ? fmin : fmax)(typical(operands[0]), typical(operands[1]));
        break;
    default:
        break;
    }
    return fmin(fmax(value, (double)extent->min), (double)extent->max);
}

static double typical_count(const Expr *extent) {
    return fmax(typical(extent), extent->max > 0);
}

double typical_points(Exprs variables) {
    double points = 1;
    FOR_EACH (variable, variables)
        points *= typical_count((*variable)->extent);
    return points;
}

double typical_elements(const Tensor *tensor) {
    double elements = 1;
    FOR_EACH (extent, tensor->shape)
        elements *= typical_count(*extent);
    return elements;
}

double typical_bytes(const Tensor *tensor) {
    return typical_elements(tensor) * dtype_bytes(tensor->dtype);
}

int vector_lanes(const Target *target, DType widest) {
    int lanes = target->vector_bytes / (dtype_bytes(widest) > 4 ? 8 : 4);
    return lanes > 1 ? lanes : 1;
}

double instruction_count(const Expr *x) {
    bool on_indices = x->dtype == DTYPE_INDEX && !x->has_load;
    return on_indices || x->op == OP_LOAD ? 0 : op_info[x->op].cost;
}

double streaming_cycles(const Target *target, double bytes) {
    const Memory *memory = target->memories.items;
    while (memory < &target->memories.items[target->memories.count - 1] && bytes > (double)memory->bytes)
        memory++;
    return bytes / memory->bytes_per_cycle;
}

bool is_worth_threads(const Target *target, double cycles) {
    /* Besides the launch, data has to move between the cores' caches, so the break-even is several launches. */
    return target->threads > 1 && cycles > 4 * target->launch_cycles;
}
