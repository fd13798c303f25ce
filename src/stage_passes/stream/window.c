#include "stage_passes/stream/window.h"

#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/rewrite.h"
#include "stage_passes/stream/mask.h"

/* A window must leave out a quarter of the columns, on average. */
static const double widest_share = 0.75;

static MaskSearch list_formulas(const Block *block, const Chain *chain, const Axis *columns) {
    Builder *builder = block->builder;
    MaskSearch search = {builder, index_variable(builder, "row", chain->rows.extent),
                         .column = index_variable(builder, "column", columns->extent)};
    for (int n = chain->first; n <= chain->last; n++) {
        if (!columns->indices[n])
            continue;
        const Stage *stage = stage_at(block, n);
        const Expr *own[] = {chain->rows.indices[n], columns->indices[n]};
        const Tensor *result = stage->stores.items[0].target->tensor;
        Formula formula = {stage->stores.items[0].value, OP_NONE, place_in(columns, result) >= 0 ? result : NULL};
        if (stage->reductions.count &&
            (formula.large || exprs_find(stage->reduced, own[0]) >= 0 || exprs_find(stage->reduced, own[1]) >= 0))
            formula = (Formula){stage->reductions.items[0].value, stage->reductions.items[0].reducer, formula.large};
        formula.term =
            expr_substitute(builder, formula.term, (Exprs){own, 2, 2}, (const Expr *[]){search.row, search.column});
        PUSH(builder->arena, &search.formulas, formula);
    }
    return search;
}

/* A window starts and ends with a whole vector. A band gets one width for every block. */
static void fit_window(Builder *builder, ColumnBounds bounds, Window *window) {
    const Expr *extent = window->columns.extent, *zero = index_constant(builder, 0), *one = index_constant(builder, 1);
    const Expr *start =
        bounds.low ? index_scale(builder, index_divide(builder, bounds.low, MAX_LANES), MAX_LANES) : zero;
    const Expr *end = extent;
    if (bounds.high)
        end =
            index_scale(builder, index_divide_up(builder, index_offset(builder, bounds.high, 1), MAX_LANES), MAX_LANES);
    const Expr *width = index_max(builder, index_subtract(builder, end, start), one);
    if (width->max <= extent->min / 2) {
        window->width = index_constant(builder, width->max);
        window->start =
            index_min(builder, index_max(builder, start, zero), index_subtract(builder, extent, window->width));
        return;
    }
    window->start = index_max(builder, index_min(builder, start, index_offset(builder, extent, -1)), zero);
    window->width = index_max(builder, index_subtract(builder, index_min(builder, end, extent), window->start), one);
}

bool find_window(const Block *block, const Chain *chain, const Expr *first_row, int64_t height, Window *window) {
    Builder *builder = block->builder;
    Tensor *tensor = chain->rows.large.items[0];
    for (int place = tensor->shape.count - 1; place >= 0; place--) {
        Axis *columns = &window->columns;
        if (place == place_in(&chain->rows, tensor) || tensor->shape.items[place]->min < 1 ||
            typical_value(tensor->shape.items[place]) < 2 * MAX_LANES || !follow_axis(block, tensor, place, columns))
            continue;
        MaskSearch search = list_formulas(block, chain, columns);
        fit_window(builder, bound_columns(&search, first_row, height), window);
        if (typical_value(window->width) <= widest_share * typical_value(columns->extent))
            return true;
    }
    return false;
}
