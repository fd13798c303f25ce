#include "cost/fusion.h"

#include "cost/cycles.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

/* Inlining. */

/* What `variable` is divided by in every subscript, if that is small enough for its remainders to be unrolled. */
static double unrolled_divisor(const Expr *load, const Expr *variable) {
    int64_t divisor = 1;
    FOR_EACH (subscript, load->operands) {
        Linear sum = index_linear(*subscript);
        for (int n = 0; n < sum.count; n++) {
            const Expr *term = sum.terms[n];
            if (!expr_uses(term, variable))
                continue;
            if (term->op != OP_FLOOR_DIVIDE || term->operands.items[1]->max > UNROLLED_EXTENT)
                return 1;
            divisor = term->operands.items[1]->max;
        }
    }
    return (double)divisor;
}

/* A grid's thread takes all of a reduction's short axis, and computes what its results share once. */
static bool is_in_one_thread(const Target *target, const Node *reader, const Expr *index) {
    return is_grid(target) && reader->reduced.count && exprs_find(reader->axes, index) >= 0 &&
           index->extent->max <= UNROLLED_EXTENT;
}

double inlined_repetition(Arena *arena, const Target *target, const Node *reader, const Expr *load) {
    Exprs indices = exprs_join(arena, reader->axes, reader->reduced);
    double used = 1, unused = 1, pending = 1;
    bool overlaps = false;
    FOR_EACH (subscript, load->operands)
        overlaps |= (*subscript)->variables.count > 1 || (*subscript)->has_load ||
                    ((*subscript)->op != OP_AFFINE && (*subscript)->operands.count);
    FOR_EACH (index, indices) {
        double extent = fmax(1, typical_value((*index)->extent));
        if (expr_uses(load, *index)) {
            used *= extent / unrolled_divisor(load, *index);
            unused *= pending;
            pending = 1;
        } else if (!is_in_one_thread(target, reader, *index)) {
            pending *= extent;
        }
    }
    /* Under inner loops that do not move the load, the producer is evaluated once, but not as a vector. */
    if (pending > UNROLLED_EXTENT)
        unused *= reader->reduced.count ? pending : UNROLLED_EXTENT;
    double share = used / fmax(1, typical_elements(load->tensor));
    return unused * (overlaps ? share : fmin(1, share));
}

double elementwise_cycles(Arena *arena, const Target *target, const Node *node) {
    double instructions = 0;
    Exprs parts = expr_parts(arena, node->value);
    FOR_EACH (part, parts) {
        double count = instruction_count(*part);
        /* A stored result often stays in the cache of a fused kernel, so think twice before repeating long work. */
        instructions += count > UNROLLED_EXTENT ? 2 * count : count;
        if ((*part)->op == OP_FLOOR_DIVIDE || (*part)->op == OP_MODULO ||
            ((*part)->dtype == DTYPE_INDEX && (*part)->has_load))
            instructions += 0.5; /* Such a subscript would spoil a reader's regular accesses. */
    }
    return typical_elements(node->result) * instructions / vector_lanes(target, node->result->dtype) /
           target->arithmetic_per_cycle;
}

/* Tiling. */

/* Whether whole vectors of the operand can be read along an axis, without packing. */
static bool has_vectors(const Stage *stage, const Expr *operand) {
    for (int axis = 0; axis < operand->operands.count; axis++)
        if (expr_is(operand->tensor->strides.items[axis], 1) &&
            expr_uses_any(operand->operands.items[axis], stage->axes))
            return true;
    return false;
}

double reuse_to_pay_for(const Target *target, const Stage *stage, const Expr *operand, double bytes) {
    /* Shares of the second cache. Cold weights count as cached only if they are small, since every thread must first
     * fetch them from main memory. */
    const double spills_cache = 2, stays_cached = 0.6, stays_cached_if_cold = 0.15;
    const Costs *costs = &target->costs;
    double share = bytes / (double)target->memories.items[1].bytes;
    if (share > spills_cache) {
        /* A deep operand outweighs the results that tiling keeps in the cache, so it needs up to four times more. */
        double for_depth = typical_points(stage->reduced) / 2;
        return fmin(fmax(costs->reuse_from_memory, for_depth), 4 * costs->reuse_from_memory);
    }
    bool is_cached = share <= (operand->tensor->is_cold ? stays_cached_if_cold : stays_cached);
    return is_cached && has_vectors(stage, operand) ? costs->reuse_from_cache : costs->reuse_for_packing;
}
