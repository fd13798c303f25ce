#include "elaborate/write.h"

#include "elaborate/arithmetic.h"
#include "elaborate/masks.h"
#include "elaborate/view.h"
#include "ir/index.h"
#include "ir/prove.h"
#include "ir/rewrite.h"

static Region region_of(const View *view) {
    return (Region){.variables = view->axes, .subscripts = view->subscripts};
}

bool views_may_overlap(Elaborator *self, const View *first, const View *second) {
    return first->cell == second->cell && regions_may_overlap(self->builder, region_of(first), region_of(second));
}

static bool may_collide(Elaborator *self, Span span, const Selection *selection, const View *target) {
    Builder *builder = self->builder;
    if (!selection->view->may_overlap || region_is_injective(builder, region_of(selection->view)))
        return !selection->is_strided && !region_is_injective(builder, (Region){.variables = selection->axes,
                                                                                .subscripts = selection->positions});
    if (!region_is_injective(builder, region_of(target)))
        reject(self, span, "write to the tensor that it is a view of, or to a copy",
               "cannot write through %s: some of its elements are the same element", quote(self, span));
    return false;
}

static void require_castable(Elaborator *self, Span span, DType result, DType dtype) {
    if (!is_same_kind_or_lower(result, dtype))
        reject(self, span, "convert with astype, or bind a new name with `=`",
               "the result is %s, and cannot be written in place to %s", dtype_name(result), dtype_name(dtype));
}

/* The reducer that repeated writes combine by. `value` becomes its operand. */
static Op accumulation(Elaborator *self, Span span, Op op, Value old, Value *value) {
    if (op != OP_ADD && op != OP_SUBTRACT && op != OP_MULTIPLY && op != OP_MAXIMUM && op != OP_MINIMUM)
        reject(self, span,
               "only `=`, `+=`, `-=`, `*=`, and `h[s] = max(h[s], e)` or `min`, may write one element several times",
               "%s may write one element several times, which this operator cannot accumulate", quote(self, span));
    require_castable(self, span, promote(self, span, (Value[]){old, *value}, 2), old.dtype);
    *value = element_value(self, arithmetic_operand(self, span, *value, old.dtype), STRENGTH_TENSOR);
    if (op == OP_SUBTRACT)
        *value = unary(self, span, OP_NEGATE, *value);
    if (old.dtype == DTYPE_BOOL)
        return op == OP_ADD || op == OP_MAXIMUM ? OP_OR : OP_AND;
    return op == OP_SUBTRACT ? OP_ADD : op;
}

const View *write_elements(Elaborator *self, Span span, Selection selection, Op op, Value value) {
    const View *target = derive_view(self, selection.view, selection.axes, selection.positions);
    Cell *cell = target->cell;
    if (target->argument && !self->is_derivative && (target->argument->is_read_only || target->argument->is_frozen))
        reject(self, span, "work on copy(...) of it", "cannot write to %s: the argument is read-only",
               quote(self, span));
    if (target->argument)
        target->argument->is_written = true;
    const Expr *outer_guard = self->at.guard;
    if (selection.mask)
        self->at.guard = expr_and(self->builder, outer_guard, selection.mask);

    DType dtype = cell->version->dtype;
    Value old = element_value(self, expr_load(self->builder, cell->version, target->subscripts.items),
                              view_value(selection.view).strength);
    Node update = {.base = cell->version, .axes = target->axes, .subscripts = target->subscripts};
    update.may_collide = may_collide(self, span, &selection, target);
    if (op != OP_NONE && update.may_collide) {
        update.reducer = accumulation(self, span, op, old, &value);
        update.base = emit_cast(self, update.base, dtype_for_arithmetic(dtype));
    } else if (op != OP_NONE) {
        value = binary(self, span, op, old, value);
        require_castable(self, span, value.dtype, dtype);
    }
    update.value = stored(self, span, value, update.base->dtype);

    update.is_reported = true;
    bool replaces_all = is_whole(target) && !cell->input && expr_is(self->at.guard, true);
    Tensor *version = replaces_all ? emit_define(self, update.axes, update.value) : emit_update(self, update);
    set_version(self, cell, emit_cast(self, version, dtype), self->at.statement);
    self->at.guard = outer_guard;
    return target;
}

/* Which of its values goes to an element that the mask picks. If there are several, `masked` gets their number. */
static const Expr *rank_among_picked(Elaborator *self, Span span, Selection *selection, Exprs shape) {
    int place = exprs_find(selection->value_axes, selection->masked);
    int own = place - (selection->value_axes.count - shape.count);
    if (own < 0 || turns_out_one(self, shape.items[own]))
        return index_constant(self->builder, 0);
    const Picks *picks = picks_of(self, span, selection->mask_view);
    selection->masked = index_variable(self->builder, "masked", picks->length);
    selection->value_axes = exprs_copy(self->arena, selection->value_axes);
    selection->value_axes.items[place] = selection->masked;
    return as_index(self, view_load(self, picks->ranks, selection->mask_axes));
}

const View *write_tensor(Elaborator *self, Span span, Selection selection, Op op, Value value) {
    if (is_sequence(value))
        reject(self, span, "make a tensor of it with tensor([...])", "cannot write %s to a tensor",
               describe(self, value));
    if (value.kind != VALUE_NUMBER)
        as_view(self, span, value);
    const Expr *rank = selection.mask ? rank_among_picked(self, span, &selection, shape_of(value)) : NULL;
    Exprs shape = extents_of(self->arena, selection.value_axes);
    if (!broadcasts_to(self, shape_of(value), shape))
        reject(self, span, NULL, "cannot write a value of shape %s to %s, whose shape is %s",
               describe_shape(self, shape_of(value)), quote(self, span), describe_shape(self, shape));
    Value element = broadcast_element(self, value, selection.value_axes);
    if (selection.mask)
        element.expr = expr_substitute_one(self->builder, element.expr, selection.masked, rank);
    return write_elements(self, span, selection, op, element);
}
