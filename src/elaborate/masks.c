#include "elaborate/masks.h"

#include "elaborate/evaluate.h"
#include "elaborate/lengths.h"
#include "elaborate/library.h"
#include "elaborate/view.h"
#include "ir/index.h"
#include "ir/rewrite.h"

static const Expr *expand_load(Builder *builder, const Expr *x, void *data) {
    (void)data;
    const Node *node = x->op == OP_LOAD ? x->tensor->producer : NULL;
    bool is_elementwise = node && node->kind == NODE_DEFINE && !node->reduced.count;
    return is_elementwise ? expr_substitute(builder, node->value, node->axes, x->operands.items) : x;
}

/* The two masks in f(x[t >= 0], t[t >= 0]) are different tensors, but have one formula. */
static const Expr *formula_of(Elaborator *self, const View *mask) {
    enum { DEEPEST_FORMULA = 4 };
    const Expr *formula = view_load(self, mask, mask->axes.items);
    for (int depth = 0; depth < DEEPEST_FORMULA; depth++)
        formula = expr_rewrite(self->builder, formula, expand_load, NULL);
    return formula;
}

static bool are_picks_of(Elaborator *self, const Picks *picks, const View *mask, const Expr *formula) {
    bool is_counted = expr_is(picks->guard, true) || picks->guard == self->at.guard;
    return is_counted && exprs_equal(picks->mask->shape, mask->shape) &&
           expr_substitute(self->builder, picks->formula, picks->mask->axes, mask->axes.items) == formula;
}

/* A mask whose own length comes from data is false in the rest of its room. */
static Value filling_its_room(Elaborator *self, const View *mask) {
    Builder *builder = self->builder;
    if (!shape_depends_on_data(self, mask->shape))
        return view_value(mask);
    Exprs axes = axes_for(builder, room_for_shape(self, mask->shape));
    const Expr *is_picked = view_load(self, mask, axes.items);
    for (int axis = 0; axis < axes.count; axis++)
        is_picked = expr_and(builder, index_less(builder, axes.items[axis], mask->shape.items[axis]), is_picked);
    return tensor_value(self, emit_define(self, axes, is_picked));
}

const Picks *picks_of(Elaborator *self, Span span, const View *mask) {
    const Expr *formula = formula_of(self, mask);
    FOR_EACH (known, self->picks)
        if (are_picks_of(self, *known, mask, formula))
            return *known;
    if (!mask->shape.count)
        reject(self, span, "use `if`, or where(mask, x, other)", "a mask needs at least one axis here");
    const Function *finder = module_find(self->context, standard_library(self->context), "_picked_by");
    Value flags = filling_its_room(self, mask);
    const Value *found = inline_call(self, span, finder, &flags).collection->items.items;
    Picks *picks = NEW(self->arena, Picks);
    *picks = (Picks){mask, formula, self->at.guard, .ranks = found[2].view};
    picks->length =
        length_from_data(self, span, materialize(self, found[0].view), index_product(self->builder, mask->shape));
    FOR_EACH (places, found[1].collection->items)
        PUSH(self->arena, &picks->coordinates,
             view_value(narrow_view(self, places->view, 0, index_constant(self->builder, 0), picks->length)));
    PUSH(self->arena, &self->picks, picks);
    return picks;
}
