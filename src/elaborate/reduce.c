#include "elaborate/reduce.h"

#include "elaborate/arithmetic.h"
#include "elaborate/bounds.h"
#include "elaborate/lengths.h"
#include "elaborate/view.h"
#include "ir/index.h"

static const Op reducers[] = {
    [REDUCTION_NONE] = OP_NONE,      [REDUCTION_SUM] = OP_ADD,         [REDUCTION_PRODUCT] = OP_MULTIPLY,
    [REDUCTION_MEAN] = OP_ADD,       [REDUCTION_MAXIMUM] = OP_MAXIMUM, [REDUCTION_MINIMUM] = OP_MINIMUM,
    [REDUCTION_ANY] = OP_OR,         [REDUCTION_ALL] = OP_AND,         [REDUCTION_ARGMAX] = OP_MAXIMUM,
    [REDUCTION_ARGMIN] = OP_MINIMUM,
};

static bool finds_position(ReductionKind kind) {
    return kind == REDUCTION_ARGMAX || kind == REDUCTION_ARGMIN;
}

static bool is_logical(ReductionKind kind) {
    return kind == REDUCTION_ANY || kind == REDUCTION_ALL;
}

static bool needs_an_element(ReductionKind kind) {
    return reducers[kind] == OP_MAXIMUM || reducers[kind] == OP_MINIMUM;
}

DType reduction_dtype(ReductionKind kind, Value scalar) {
    DType dtype = settled_dtype(scalar);
    if (finds_position(kind) || is_logical(kind))
        return is_logical(kind) ? DTYPE_BOOL : DTYPE_I64;
    if (dtype_is_float(dtype))
        return dtype;
    if (kind == REDUCTION_MEAN)
        return DTYPE_F32;
    return (kind == REDUCTION_SUM || kind == REDUCTION_PRODUCT) && dtype_bytes(dtype) < 4 ? DTYPE_I64 : dtype;
}

const Expr *reduction_term(Elaborator *self, Span span, ReductionKind kind, Value scalar) {
    if (is_logical(kind))
        return is_nonzero(self, scalar);
    if (kind == REDUCTION_MEAN && !dtype_is_float(scalar.dtype) && dtype_bytes(scalar.dtype) >= 4)
        return arithmetic_operand(self, span, scalar, DTYPE_F64); /* f32 would round each of these integers. */
    return arithmetic_operand(self, span, scalar,
                              finds_position(kind) ? settled_dtype(scalar) : reduction_dtype(kind, scalar));
}

static Tensor *emit_filtered(Elaborator *self, const Reducer *reduction, Op op, const Expr *term) {
    if (term->dtype == DTYPE_BOOL && op != OP_NONE)
        op = op == OP_MINIMUM || op == OP_AND ? OP_AND : OP_OR;
    term = expr_select(self->builder, reduction->filter, term, expr_identity(self->builder, op, term->dtype));
    return emit_reduce(self, reduction->axes, op, reduction->reduced, term);
}

static Tensor *emit_mean(Elaborator *self, const Reducer *reduction, const Expr *total) {
    Builder *builder = self->builder;
    const Expr *count = index_product(builder, extents_of(self->arena, reduction->reduced));
    if (expr_uses_any(count, reduction->reduced) || expr_uses_any(reduction->filter, reduction->reduced)) {
        Tensor *counts = emit_filtered(self, reduction, OP_ADD, expr_integer(builder, DTYPE_I64, 1));
        count = expr_load(builder, counts, reduction->axes.items);
    } else {
        count = expr_select(builder, reduction->filter, count, index_constant(builder, 1));
    }
    return emit_define(self, reduction->axes,
                       expr_binary(builder, OP_DIVIDE, total, expr_cast(builder, count, total->dtype)));
}

/* The first position that holds the extreme. If that is NaN it equals nothing, and the first NaN is found. */
static Tensor *emit_position(Elaborator *self, const Reducer *reduction, const Expr *extreme) {
    Builder *builder = self->builder;
    const Expr *term = reduction->term, *position = index_constant(builder, 0);
    FOR_EACH (index, reduction->reduced)
        position = index_add(builder, index_multiply(builder, position, (*index)->extent), *index);
    const Expr *matches = expr_binary(builder, OP_EQUAL, term, extreme);
    if (dtype_is_float(term->dtype))
        matches = expr_or(builder, matches, expr_is_nan(builder, term));
    return emit_filtered(self, reduction, OP_MINIMUM,
                         expr_select(builder, matches, expr_cast(builder, position, DTYPE_I64),
                                     expr_integer(builder, DTYPE_I64, INT64_MAX)));
}

static void require_an_element(Elaborator *self, Span span, const Expr *extent) {
    const char *message =
        format_string(self->arena, "`%s` has no value: it reduces over an empty axis", quote(self, span));
    if (extent->max <= 0 || (is_plain_size(self, extent) && !is_positive_size(self, extent)))
        reject(self, span, NULL, "%s", message);
    if (depends_on_data(self, extent) && is_made_of_sizes(self, extent))
        require_that(self, span, index_less(self->builder, index_constant(self->builder, 0), extent), NULL,
                     without_placeholders(self, message));
}

Tensor *emit_reduction(Elaborator *self, Reducer reduction) {
    FOR_EACH (index, reduction.reduced)
        if (needs_an_element(reduction.kind) && !expr_is(reduction.filter, false))
            require_an_element(self, reduction.span, (*index)->extent);
    Tensor *result = emit_filtered(self, &reduction, reducers[reduction.kind], reduction.term);
    const Expr *element = expr_load(self->builder, result, reduction.axes.items);
    if (reduction.kind == REDUCTION_MEAN)
        return emit_mean(self, &reduction, element);
    return finds_position(reduction.kind) ? emit_position(self, &reduction, element) : result;
}

Value reduce_tensor(Elaborator *self, Span span, ReductionKind kind, const View *view, uint64_t axes, bool keeps_axes) {
    Reducer reduction = {.kind = kind, .span = span, .filter = expr_bool(self->builder, true)};
    for (int axis = 0; axis < view->axes.count; axis++) {
        bool is_reduced = axes >> axis & 1;
        if (is_reduced)
            PUSH(self->arena, &reduction.reduced, view->axes.items[axis]);
        else
            PUSH(self->arena, &reduction.axes, view->axes.items[axis]);
    }
    Value element = element_value(self, view_load(self, view, view->axes.items), STRENGTH_TENSOR);
    reduction.term = reduction_term(self, span, kind, element);
    Tensor *result = emit_cast(self, emit_reduction(self, reduction), reduction_dtype(kind, element));
    const View *shaped = tensor_value(self, result).view;
    for (int axis = 0; keeps_axes && axis < view->axes.count; axis++)
        if (axes >> axis & 1)
            shaped = unsqueeze_view(self, shaped, axis);
    return view_value(shaped);
}

Value reduce_items(Elaborator *self, Span span, ReductionKind kind, Values items) {
    if (finds_position(kind))
        reject(self, span, "make one with stack or tensor", "`%s` needs a tensor", quote(self, span));
    if (items.count == 0 && (needs_an_element(kind) || kind == REDUCTION_MEAN))
        reject(self, span, NULL, "`%s` has no value: the collection is empty", quote(self, span));
    Value total =
        is_logical(kind) ? bool_value(self, kind == REDUCTION_ALL) : integer_value(self, kind == REDUCTION_PRODUCT);
    for (int n = 0; n < items.count; n++) {
        Value item = items.items[n];
        if (is_logical(kind) && item.dtype != DTYPE_BOOL)
            item = binary(self, span, OP_NOT_EQUAL, item, integer_value(self, 0));
        total = n == 0 && needs_an_element(kind) && is_numeric(item) ? item
                                                                     : binary(self, span, reducers[kind], total, item);
    }
    return kind == REDUCTION_MEAN ? binary(self, span, OP_DIVIDE, total, integer_value(self, items.count)) : total;
}

Value sum_of_products(Elaborator *self, Span span, Values factors, int count) {
    Exprs all = axes_for(self->builder, broadcast_shapes(self, span, factors.items, factors.count));
    Value product = broadcast_element(self, factors.items[0], all);
    for (int n = 1; n < factors.count; n++)
        product = binary(self, span, OP_MULTIPLY, product, broadcast_element(self, factors.items[n], all));
    Exprs kept = exprs_copy(self->arena, (Exprs){all.items, all.count - count, 0});
    Reducer sum = {REDUCTION_SUM,
                   span,
                   kept,
                   exprs_without(self->arena, all, kept),
                   reduction_term(self, span, REDUCTION_SUM, product),
                   expr_bool(self->builder, true)};
    return tensor_value(self, emit_cast(self, emit_reduction(self, sum), reduction_dtype(REDUCTION_SUM, product)));
}

/* The axes before a matrix's last two, as a tensor that can be broadcast. */
static Value batch_of(Elaborator *self, const View *view) {
    View *batch = arena_copy(self->arena, view, sizeof *view);
    batch->shape.count = view->shape.count > 2 ? view->shape.count - 2 : 0;
    return view_value(batch);
}

Value matmul(Elaborator *self, Span span, Value left, Value right, Value dtype) {
    Builder *builder = self->builder;
    const View *first = as_view(self, span, left), *second = as_view(self, span, right);
    int first_rank = first->shape.count, second_rank = second->shape.count;
    if (first_rank == 0 || second_rank == 0)
        reject(self, span, "use `*`", "a matrix product needs two tensors with at least one axis each");
    const Expr *depth = first->shape.items[first_rank - 1],
               *other = second->shape.items[second_rank > 1 ? second_rank - 2 : 0];
    if (!sizes_agree(self, depth, other))
        reject(self, span, NULL, "cannot multiply matrices of shapes %s and %s: %s is not %s",
               describe_shape(self, first->shape), describe_shape(self, second->shape), describe_size(self, depth),
               describe_size(self, other));

    Value batches[] = {batch_of(self, first), batch_of(self, second)};
    Reducer product = {.axes = axes_for(builder, broadcast_shapes(self, span, batches, 2)),
                       .filter = expr_bool(builder, true)};
    Exprs first_at = broadcast_positions(self, batches[0].view->shape, product.axes);
    Exprs second_at = broadcast_positions(self, batches[1].view->shape, product.axes);
    if (first_rank > 1) {
        PUSH(self->arena, &product.axes, index_variable(builder, "row", first->shape.items[first_rank - 2]));
        PUSH(self->arena, &first_at, product.axes.items[product.axes.count - 1]);
    }
    PUSH(self->arena, &product.reduced, index_variable(builder, "inner", depth));
    PUSH(self->arena, &first_at, product.reduced.items[0]);
    PUSH(self->arena, &second_at, product.reduced.items[0]);
    if (second_rank > 1) {
        PUSH(self->arena, &product.axes, index_variable(builder, "column", second->shape.items[second_rank - 1]));
        PUSH(self->arena, &second_at, product.axes.items[product.axes.count - 1]);
    }

    DType result =
        is_given(dtype) ? constant_dtype(self, span, dtype, DTYPE_F32) : promote(self, span, (Value[]){left, right}, 2);
    Value factors[] = {
        element_value(self, expr_cast(builder, view_load(self, first, first_at.items), result), STRENGTH_TENSOR),
        element_value(self, expr_cast(builder, view_load(self, second, second_at.items), result), STRENGTH_TENSOR)};
    const Expr *term = binary(self, span, OP_MULTIPLY, factors[0], factors[1]).expr;
    return tensor_value(self, emit_cast(self, emit_filtered(self, &product, OP_ADD, term), result));
}
