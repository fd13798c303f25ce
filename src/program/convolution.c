#include "program/convolution.h"

#include "ir/index.h"
#include "ir/product.h"
#include "ir/rewrite.h"

Exprs without_slides(Arena *arena, const Convolution *convolution, Exprs indices) {
    for (int n = 0; n < convolution->slide_count; n++) {
        const Expr *pair[] = {convolution->slides[n].axis, convolution->slides[n].tap};
        indices = exprs_without(arena, indices, (Exprs){pair, 2, 2});
    }
    return indices;
}

/* Takes the image from that side of term number `n`. */
static ConvolutionTerm split_term(Builder *builder, const Stage *stage, const Product *product, int n, int side) {
    const Expr *term = product->terms.items[n], *image = term->operands.items[side];
    if (product->guards.count)
        image = expr_select(builder, stage->reductions.items[n].value->operands.items[0], image,
                            expr_integer(builder, term->dtype, 0));
    return (ConvolutionTerm){image, term->operands.items[!side]};
}

static bool share_a_subscript(Arena *arena, const Expr *x, Slide slide) {
    Exprs loads = {0};
    expr_collect_loads(arena, x, &loads);
    FOR_EACH (load, loads)
        FOR_EACH (subscript, (*load)->operands)
            if (expr_uses(*subscript, slide.axis) && expr_uses(*subscript, slide.tap))
                return true;
    return false;
}

static bool depends_on_sum(Builder *builder, const Expr *x, Slide slide) {
    const Expr *sum = index_add(builder, slide.axis, slide.tap);
    const Expr *place = index_variable(
        builder, "place", index_offset(builder, index_add(builder, slide.axis->extent, slide.tap->extent), -1));
    const Expr *of_place = expr_substitute(builder, x, (Exprs){(const Expr *[]){slide.axis, slide.tap}, 2, 2},
                                           (const Expr *[]){place, index_constant(builder, 0)});
    return expr_substitute_one(builder, of_place, place, sum) == x;
}

/* Makes the product slide along the pair, by counting the taps backwards if need be. */
static bool align(Builder *builder, ConvolutionTerm *term, Slide slide) {
    if (expr_uses(term->filter, slide.axis) || !expr_uses(term->filter, slide.tap))
        return false;
    if (depends_on_sum(builder, term->image, slide))
        return true;
    const Expr *backwards = index_subtract(builder, index_offset(builder, slide.tap->extent, -1), slide.tap);
    term->image = expr_substitute_one(builder, term->image, slide.tap, backwards);
    term->filter = expr_substitute_one(builder, term->filter, slide.tap, backwards);
    return depends_on_sum(builder, term->image, slide);
}

static bool is_positive_length(const Expr *extent) {
    return index_is_size(extent) && extent->min >= 1;
}

static bool add_slide(Builder *builder, Convolution *convolution, Slide slide) {
    const Slide *first = convolution->slides;
    if (convolution->slide_count == MOST_SLIDES || !is_positive_length(slide.axis->extent) ||
        !is_positive_length(slide.tap->extent) ||
        (convolution->slide_count && (first->axis == slide.axis || first->tap == slide.tap)))
        return false;
    convolution->slides[convolution->slide_count++] = slide;
    FOR_EACH (term, convolution->terms)
        if (!align(builder, term, slide))
            return false;
    return true;
}

/* The index along which `operand` is most nearly contiguous, among those that `other` lacks. `other` may be NULL. */
static const Expr *innermost(Arena *arena, Exprs indices, const Expr *operand, const Expr *other) {
    Exprs loads = {0};
    expr_collect_loads(arena, operand, &loads);
    const Expr *found = NULL;
    Exprs order = loads.count ? sort_by_stride(arena, indices, loads.items[0]) : indices;
    FOR_EACH (index, order)
        if (expr_uses(operand, *index) && !(other && expr_uses(other, *index)) && expr_is_constant((*index)->extent))
            found = *index;
    return found;
}

static bool find_channels(Arena *arena, const Stage *stage, Convolution *convolution) {
    ConvolutionTerm first = convolution->terms.items[0];
    Exprs axes = without_slides(arena, convolution, stage->axes);
    Exprs indices = without_slides(arena, convolution, stage_indices(arena, stage));
    convolution->image_channel = innermost(arena, indices, first.image, NULL);
    convolution->filter_channel = innermost(arena, axes, first.filter, first.image);
    return convolution->image_channel && convolution->filter_channel;
}

/* A guard on any other index rules out whole products, which the plain loops skip and a transform would compute. */
static bool guards_only_the_borders(Arena *arena, const Convolution *convolution) {
    FOR_EACH (term, convolution->terms) {
        Exprs tested = term->image->op == OP_SELECT ? term->image->operands.items[0]->variables : (Exprs){0};
        Exprs others = without_slides(arena, convolution, tested);
        FOR_EACH (variable, others)
            if (!index_is_size(*variable))
                return false;
    }
    return true;
}

static bool have_same_indices(ConvolutionTerm first, ConvolutionTerm second) {
    return exprs_equal(first.image->variables, second.image->variables) &&
           exprs_equal(first.filter->variables, second.filter->variables);
}

static bool find_on_side(Builder *builder, const Stage *stage, const Product *product, int side,
                         Convolution *convolution) {
    *convolution = (Convolution){0};
    for (int n = 0; n < product->terms.count; n++) {
        ConvolutionTerm term = split_term(builder, stage, product, n, side);
        if (n && !have_same_indices(term, convolution->terms.items[0]))
            term = split_term(builder, stage, product, n, !side);
        if (n && !have_same_indices(term, convolution->terms.items[0]))
            return false;
        PUSH(builder->arena, &convolution->terms, term);
    }
    FOR_EACH (axis, stage->axes)
        FOR_EACH (tap, stage->reduced)
            if (share_a_subscript(builder->arena, convolution->terms.items[0].image, (Slide){*axis, *tap}) &&
                !add_slide(builder, convolution, (Slide){*axis, *tap}))
                return false;
    return convolution->slide_count && guards_only_the_borders(builder->arena, convolution) &&
           find_channels(builder->arena, stage, convolution);
}

bool find_convolution(Builder *builder, const Stage *stage, Convolution *convolution) {
    Product product = product_of(builder->arena, stage);
    return product.terms.count && product.slides && is_rectangular(builder->arena, stage) &&
           (find_on_side(builder, stage, &product, 0, convolution) ||
            find_on_side(builder, stage, &product, 1, convolution));
}
