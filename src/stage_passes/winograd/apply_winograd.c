/* With fast_math, computes a convolution with fewer multiplications, where that costs less. Each slide is cut into
 * tiles of outputs and chunks of taps, and each pair of those is filtered as winograd_transforms.h describes. An output
 * then depends on its whole tile: docs/numbers.md has the error. before: y[p, k] = sum(x[p + r, c] * w[k, c, r]) after:
 * v[t, a, c] = the transform of x[4 * t : 4 * t + 6, c];  u[a, c, k] = that of w[k, c, :] m[t, a, k] = sum(v[t, a, c] *
 * u[a, c, k]);  y[4 * t : 4 * t + 4, k] = the transform of m[t, :, k] A transform is one stage with a store for each
 * point, so that the points share their sums. */
#include "stage_passes/passes.h"

#include "cost/cycles.h"
#include "cost/knobs.h"
#include "cost/winograd.h"
#include "ir/index.h"
#include "ir/rewrite.h"
#include "program/command.h"
#include "program/frozen.h"
#include "stage_passes/winograd/winograd_transforms.h"

#include <assert.h>
#include <math.h>

enum {
    /* A tile of two dimensions has fewer points along each, since their rounding errors multiply. */
    MOST_POINTS_IN_2D = 6,
    LONGEST_EPILOGUE = 12, /* An epilogue of more instructions is not repeated for each output of a tile. */
    SKEW = 16,             /* Elements between a tile's points, which would otherwise share the cache's sets. */
};

typedef struct {
    Filtering along[MOST_SLIDES];
} Method;

typedef struct {
    Plan *plan;
    Builder *builder;
    Map changing; /* The tensors that differ from call to call. */
    Commands *block;

    /* The convolution in hand. */
    const Command *command;
    const Stage *stage;
    Convolution convolution;
    bool is_filter_frozen;
    Method method;
    Exprs tiles, chunks; /* An index for each slide. */
    const Expr *point;   /* An index through all the points of a tile, row-major. */
} Winograd;

/* Choosing. */

/* The indices outside the slides that `x` uses. */
static Exprs other_indices(const Winograd *winograd, const Expr *x) {
    Arena *arena = winograd->builder->arena;
    Exprs all = without_slides(arena, &winograd->convolution, stage_indices(arena, winograd->stage));
    return exprs_without(arena, all, exprs_without(arena, all, x->variables));
}

static double method_cycles(const ConvolutionCost *cost, Method method) {
    int outputs[MOST_SLIDES], taps[MOST_SLIDES];
    for (int n = 0; n < MOST_SLIDES; n++) {
        outputs[n] = method.along[n].outputs;
        taps[n] = method.along[n].taps;
    }
    return convolution_cycles(cost, outputs, taps);
}

/* A method as a knob's value has a digit for the outputs and one for the taps of each slide, as in 4343. */
static Method method_numbered(int64_t number) {
    Method method;
    for (int n = 0; n < MOST_SLIDES; n++, number /= 100)
        method.along[n] = (Filtering){(int)(number / 10 % 10), (int)(number % 10)};
    return method;
}

static bool is_possible(const Convolution *convolution, Method method) {
    for (int n = 0; n < convolution->slide_count; n++) {
        int points = filtering_points(method.along[n]);
        if (method.along[n].outputs < 2 || method.along[n].taps < 2 || points % 2 ||
            points > (convolution->slide_count == 1 ? MOST_POINTS : MOST_POINTS_IN_2D))
            return false;
    }
    return true;
}

static bool choose_method(Winograd *winograd) {
    Arena *arena = winograd->builder->arena;
    const Target *target = winograd->plan->target;
    ConvolutionCost cost =
        convolution_cost(arena, target, winograd->stage, &winograd->convolution, winograd->is_filter_frozen);
    int64_t direct = 1111, best = direct, end = winograd->convolution.slide_count == 1 ? 100 : 10000;
    double least = method_cycles(&cost, method_numbered(direct)) / target->costs.winograd_gain, limit = 1.2 * least;
    Integers numbers = {0};
    PUSH(arena, &numbers, direct);
    PUSH(arena, &numbers, direct);
    for (int64_t number = 0; number < end; number++) {
        Method method = method_numbered(number);
        double cycles = is_possible(&winograd->convolution, method) ? method_cycles(&cost, method) : INFINITY;
        if (cycles < limit)
            PUSH(arena, &numbers, number);
        if (cycles < least) {
            least = cycles;
            best = number;
        }
    }
    int kept = 2;
    numbers.items[0] = best;
    for (int n = kept; n < numbers.count; n++)
        if (method_cycles(&cost, method_numbered(numbers.items[n])) < 1.3 * least)
            numbers.items[kept++] = numbers.items[n];
    Knobs *knobs =
        knobs_at(winograd->plan->program->advisor, arena, "winograd", winograd->command->kernel->stages.items, 1);
    int64_t chosen = knob_choose(knobs, "method", numbers.items, kept);
    winograd->method = method_numbered(chosen);
    return chosen != direct;
}

/* Building. */

static Exprs with_last(Arena *arena, Exprs indices, const Expr *last) {
    return exprs_join(arena, exprs_without(arena, indices, (Exprs){&last, 1, 1}), (Exprs){&last, 1, 1});
}

/* An element of a new tensor over those indices. `skew` lengthens its last axis. */
static const Expr *new_element(Builder *builder, const char *name, Exprs indices, int skew) {
    Exprs shape = extents_of(builder->arena, indices);
    shape.items[shape.count - 1] = index_offset(builder, shape.items[shape.count - 1], skew);
    const Expr *element = expr_load(builder, tensor_new(builder, name, DTYPE_F32, shape), indices.items);
    lay_out_along(builder, element, indices);
    return element;
}

static const Expr *new_transformed(const Winograd *winograd, const char *name, Exprs indices, const Expr *channel) {
    Arena *arena = winograd->builder->arena;
    return new_element(winograd->builder, name, with_last(arena, with_last(arena, indices, winograd->point), channel),
                       SKEW);
}

static void add_stage(Winograd *winograd, Stage *stage, bool is_prepared) {
    Builder *builder = winograd->builder;
    drop_unit_axes(builder, stage);
    Exprs indices = stage_indices(builder->arena, stage), own = {0};
    FOR_EACH (index, indices)
        PUSH(builder->arena, &own, index_variable(builder, (*index)->name, (*index)->extent));
    stage_substitute(builder, stage, indices, own.items);
    stage->reduced = exprs_copy(builder->arena, (Exprs){own.items + stage->axes.count, stage->reduced.count, 0});
    stage->axes = exprs_copy(builder->arena, (Exprs){own.items, stage->axes.count, 0});
    Command command = launch_for(builder->arena, stage, winograd->command);
    if (is_prepared)
        insert_early(builder->arena, &winograd->plan->program->phases[PHASE_PREPARE], command);
    else
        PUSH(builder->arena, winograd->block, command);
}

/* Returns whether the access is contiguous along the channel. A tensor with no layout yet is given one that makes it
 * so. */
static bool make_contiguous(const Winograd *winograd, const Expr *access, const Expr *channel) {
    Builder *builder = winograd->builder;
    if (access->op != OP_LOAD || !expr_uses(access, channel))
        return false;
    Exprs order = sort_by_stride(builder->arena, stage_indices(builder->arena, winograd->stage), access);
    lay_out_along(builder, access, with_last(builder->arena, order, channel));
    return stride_along(access, channel) == 1;
}

/* One factor, in terms of a place along each slide. */
typedef struct {
    const Expr *value, *channel;
    Exprs others, places;
} Operand;

static Operand make_operand(Winograd *winograd, const Expr *value, bool is_image) {
    Builder *builder = winograd->builder;
    const Convolution *convolution = &winograd->convolution;
    Operand operand = {value,
                       is_image ? convolution->image_channel : convolution->filter_channel,
                       other_indices(winograd, value),
                       {0}};
    bool is_ready = (!is_image && winograd->is_filter_frozen) || make_contiguous(winograd, value, operand.channel);
    for (int n = 0; n < convolution->slide_count; n++) {
        Slide slide = convolution->slides[n];
        const Expr *extent = is_image
                                 ? index_add(builder, slide.tap->extent, index_offset(builder, slide.axis->extent, -1))
                                 : slide.tap->extent;
        PUSH(builder->arena, &operand.places, index_variable(builder, "place", extent));
        operand.value = expr_substitute(builder, operand.value, (Exprs){(const Expr *[]){slide.axis, slide.tap}, 2, 2},
                                        (const Expr *[]){index_constant(builder, 0), operand.places.items[n]});
    }
    if (is_ready)
        return operand;
    Exprs axes = exprs_join(builder->arena, operand.others, operand.places);
    const Expr *copy = new_element(builder, "gathered", with_last(builder->arena, axes, operand.channel), 0);
    add_stage(winograd, stage_map(builder, axes, copy, operand.value), false);
    operand.value = copy;
    return operand;
}

/* Transforms a row-major tile along each slide. `counts` are its extents. */
static Exprs transform_tile(const Winograd *winograd, FilteringTransform *transform, Exprs tile, const int *counts) {
    Builder *builder = winograd->builder;
    assert(winograd->convolution.slide_count >= 1 && winograd->convolution.slide_count <= MOST_SLIDES);
    for (int n = winograd->convolution.slide_count - 1; n >= 0; n--) {
        int lines = tile.count / counts[n];
        Exprs *transformed = NEW_ARRAY(builder->arena, Exprs, lines);
        for (int line = 0; line < lines; line++)
            transformed[line] = transform(builder, winograd->method.along[n],
                                          (Exprs){tile.items + (ptrdiff_t)line * counts[n], counts[n], 0});
        /* This slide becomes the outermost, which leaves the next one innermost. */
        tile = (Exprs){0};
        for (int place = 0; place < transformed[0].count; place++)
            for (int line = 0; line < lines; line++)
                PUSH(builder->arena, &tile, transformed[line].items[place]);
    }
    return tile;
}

/* Each slide's place for element `number` of a row-major tile, which starts at `starts`. */
static Exprs places_in_tile(Builder *builder, Exprs starts, const int *counts, int number) {
    Exprs places = exprs_copy(builder->arena, starts);
    for (int n = starts.count - 1; n >= 0; number /= counts[n--])
        places.items[n] = index_offset(builder, starts.items[n], number % counts[n]);
    return places;
}

/* Reads an operand for a tile that may pass its end. There a filter must be zero. An image may be any finite value,
 * since only discarded outputs depend on it. */
static const Expr *read_operand(Builder *builder, const Operand *operand, Exprs places, bool is_image) {
    const Expr *is_inside = expr_bool(builder, true);
    assert(places.count == operand->places.count);
    for (int n = 0; n < places.count; n++) {
        const Expr *extent = operand->places.items[n]->extent;
        is_inside = is_image ? is_inside : expr_and(builder, is_inside, index_less(builder, places.items[n], extent));
        places.items[n] = index_min(builder, places.items[n], index_offset(builder, extent, -1));
    }
    return expr_select(builder, is_inside, expr_substitute(builder, operand->value, operand->places, places.items),
                       expr_integer(builder, DTYPE_F32, 0));
}

static const Expr *at_point(const Winograd *winograd, const Expr *element, int point) {
    return expr_substitute_one(winograd->builder, element, winograd->point, index_constant(winograd->builder, point));
}

/* Returns an element of the transformed operand. */
static const Expr *transform_operand(Winograd *winograd, const Expr *value, bool is_image) {
    Builder *builder = winograd->builder;
    Arena *arena = builder->arena;
    Operand operand = make_operand(winograd, value, is_image);
    int counts[MOST_SLIDES] = {1, 1};
    Exprs starts = {0}, tile = {0};
    for (int n = 0; n < operand.places.count; n++) {
        Filtering filtering = winograd->method.along[n];
        counts[n] = is_image ? filtering_points(filtering) : filtering.taps;
        PUSH(arena, &starts,
             index_add(builder, index_scale(builder, winograd->chunks.items[n], filtering.taps),
                       index_scale(builder, winograd->tiles.items[n], is_image ? filtering.outputs : 0)));
    }
    for (int n = 0; n < counts[0] * counts[1]; n++)
        PUSH(arena, &tile, read_operand(builder, &operand, places_in_tile(builder, starts, counts, n), is_image));
    Exprs points = transform_tile(winograd, is_image ? transform_image : transform_filter, tile, counts);

    Stage stage = {.axes = exprs_join(arena, operand.others, is_image ? winograd->tiles : (Exprs){0})};
    stage.axes = with_last(arena, exprs_join(arena, stage.axes, winograd->chunks), operand.channel);
    const Expr *element = new_transformed(winograd, is_image ? "tiles" : "filters", stage.axes, operand.channel);
    for (int n = 0; n < points.count; n++)
        PUSH(arena, &stage.stores,
             (Store){at_point(winograd, element, n), points.items[n], expr_bool(builder, true), OP_NONE});
    add_stage(winograd, stage_copy(arena, &stage), !is_image && winograd->is_filter_frozen);
    return element;
}

/* The axes of the stage, with tiles for those that slide. */
static Exprs tiled_axes(const Winograd *winograd) {
    Arena *arena = winograd->builder->arena;
    Exprs others = without_slides(arena, &winograd->convolution, winograd->stage->axes);
    return with_last(arena, exprs_join(arena, others, winograd->tiles), winograd->convolution.filter_channel);
}

/* Returns a tile of outputs, row-major. */
static Exprs multiply(Winograd *winograd, const Expr *image, const Expr *filter) {
    Builder *builder = winograd->builder;
    Arena *arena = builder->arena;
    const Expr *element =
        new_transformed(winograd, "products", tiled_axes(winograd), winograd->convolution.filter_channel);
    Reduction sum = reduction_new(builder, OP_ADD, expr_binary(builder, OP_MULTIPLY, image, filter));
    Stage *stage = stage_map(builder, element->operands, element, sum.total);
    PUSH(arena, &stage->reductions, sum);
    Exprs reduced =
        exprs_join(arena, without_slides(arena, &winograd->convolution, winograd->stage->reduced), winograd->chunks);
    FOR_EACH (index, reduced)
        if ((*index)->op == OP_VARIABLE)
            PUSH(arena, &stage->reduced, *index);
    add_stage(winograd, stage, false);

    int counts[MOST_SLIDES] = {1, 1};
    for (int n = 0; n < winograd->convolution.slide_count; n++)
        counts[n] = filtering_points(winograd->method.along[n]);
    Exprs points = {0};
    for (int n = 0; n <= winograd->point->max; n++)
        PUSH(arena, &points, at_point(winograd, element, n));
    return transform_tile(winograd, transform_products, points, counts);
}

static bool suits_tiles(const Winograd *winograd, const Stage *epilogue) {
    Arena *arena = winograd->builder->arena;
    const Expr *channel = winograd->convolution.filter_channel;
    double instructions = 0;
    FOR_EACH (store, epilogue->stores)
        instructions += 1 + arithmetic_count(arena, store->value);
    Exprs accesses = stage_accesses(arena, epilogue);
    FOR_EACH (access, accesses)
        if (expr_uses(*access, channel) && !make_contiguous(winograd, *access, channel))
            return false;
    return instructions <= LONGEST_EPILOGUE;
}

/* Runs the stores of `epilogue` for each output of each tile. `outputs` has a tile for each reduction. */
static void store_tiles(Winograd *winograd, const Stage *epilogue, const Exprs *outputs) {
    Builder *builder = winograd->builder;
    Arena *arena = builder->arena;
    int counts[MOST_SLIDES] = {1, 1};
    Exprs starts = {0}, replaced = {0};
    for (int n = 0; n < winograd->convolution.slide_count; n++) {
        counts[n] = winograd->method.along[n].outputs;
        PUSH(arena, &starts, index_scale(builder, winograd->tiles.items[n], counts[n]));
        PUSH(arena, &replaced, winograd->convolution.slides[n].axis);
    }
    FOR_EACH (reduction, winograd->stage->reductions)
        PUSH(arena, &replaced, reduction->total);
    Stage stage = {.axes = tiled_axes(winograd)};
    for (int number = 0; number < counts[0] * counts[1]; number++) {
        Exprs values = places_in_tile(builder, starts, counts, number);
        const Expr *is_kept = expr_bool(builder, true);
        for (int n = 0; n < starts.count; n++)
            is_kept = expr_and(builder, is_kept, index_less(builder, values.items[n], replaced.items[n]->extent));
        for (int n = 0; n < winograd->stage->reductions.count; n++)
            PUSH(arena, &values, outputs[n].items[number]);
        Stage *one = stage_copy(arena, epilogue);
        stage_substitute(builder, one, replaced, values.items);
        FOR_EACH (store, one->stores) {
            store->guard = expr_and(builder, store->guard, is_kept);
            PUSH(arena, &stage.stores, *store);
        }
    }
    add_stage(winograd, stage_copy(arena, &stage), false);
}

static void finish(Winograd *winograd, const Exprs *outputs) {
    Builder *builder = winograd->builder;
    Stage *epilogue = stage_copy(builder->arena, winograd->stage);
    *epilogue = (Stage){.axes = epilogue->axes, .stores = epilogue->stores};
    if (suits_tiles(winograd, epilogue)) {
        store_tiles(winograd, epilogue, outputs);
        return;
    }
    Stage keeping = {.axes = with_last(builder->arena, epilogue->axes, winograd->convolution.filter_channel)};
    FOR_EACH (reduction, winograd->stage->reductions) {
        const Expr *kept = new_element(builder, "totals", keeping.axes, 0);
        PUSH(builder->arena, &keeping.stores, (Store){kept, reduction->total, expr_bool(builder, true), OP_NONE});
        stage_replace(builder, epilogue, reduction->total, kept);
    }
    store_tiles(winograd, &keeping, outputs);
    add_stage(winograd, epilogue, false);
}

static void rewrite(Winograd *winograd) {
    Builder *builder = winograd->builder;
    const Convolution *convolution = &winograd->convolution;
    int points = 1;
    winograd->tiles = winograd->chunks = (Exprs){0};
    for (int n = 0; n < convolution->slide_count; n++) {
        Slide slide = convolution->slides[n];
        Filtering filtering = winograd->method.along[n];
        PUSH(builder->arena, &winograd->tiles,
             index_variable(builder, "tile", index_divide_up(builder, slide.axis->extent, filtering.outputs)));
        PUSH(builder->arena, &winograd->chunks,
             index_variable(builder, "chunk", index_divide_up(builder, slide.tap->extent, filtering.taps)));
        points *= filtering_points(filtering);
    }
    winograd->point = index_variable(builder, "point", index_constant(builder, points));

    Exprs *outputs = NEW_ARRAY(builder->arena, Exprs, convolution->terms.count);
    Map done = {.arena = builder->arena};
    for (int n = 0; n < convolution->terms.count; n++) {
        ConvolutionTerm product = convolution->terms.items[n];
        if (!map_get(&done, product.filter))
            map_put(&done, product.filter, transform_operand(winograd, product.filter, false));
        if (!map_get(&done, product.image))
            map_put(&done, product.image, transform_operand(winograd, product.image, true));
        outputs[n] = multiply(winograd, map_get(&done, product.image), map_get(&done, product.filter));
    }
    finish(winograd, outputs);
}

static bool takes_over(Winograd *winograd, const Command *command) {
    winograd->command = command;
    winograd->stage = only_stage(command);
    if (!winograd->stage || !find_convolution(winograd->builder, winograd->stage, &winograd->convolution))
        return false;
    winograd->is_filter_frozen = true;
    FOR_EACH (product, winograd->convolution.terms) {
        if (product->filter->dtype != DTYPE_F32)
            return false;
        winograd->is_filter_frozen &= is_frozen(winograd->builder->arena, &winograd->changing, product->filter);
    }
    return choose_method(winograd);
}

static void rewrite_block(Winograd *winograd, Commands *block) {
    Commands commands = *block;
    *block = (Commands){0};
    FOR_EACH (command, commands) {
        rewrite_block(winograd, &command->body);
        winograd->block = block;
        if (takes_over(winograd, command))
            rewrite(winograd);
        else
            PUSH(winograd->builder->arena, block, *command);
    }
}

void apply_winograd(Plan *plan) {
    if (!plan->graph->fast_math || !can_price_winograd(plan->target))
        return;
    Winograd winograd = {.plan = plan, .builder = plan->builder, .changing = changing_tensors(plan)};
    for (Phase phase = PHASE_FORWARD; phase < PHASE_COUNT; phase++)
        rewrite_block(&winograd, &plan->program->phases[phase]);
}
