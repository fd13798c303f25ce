/* Computes an intermediate that is far larger than what it comes from and leads to, such as attention's scores, one
 * block of rows at a time. Where a mask leaves columns out, the block skips them.
 *   before: s[i, j] = f(x[i], y[j]) if j <= i else 0;  a[i] = sum(s[i, j]);  b[j] = sum(s[i, j])
 *   after:  b[j] = 0;  for each block from row r, for j < r + 128:
 *               s[i, j] = f(x[r + i], y[j]) if j <= r + i else 0;  a[r + i] = sum(s[i, j]);  b[j] += sum(s[i, j])
 *
 * If nothing is reduced over the rows and nothing is masked, tile_and_fuse does as well without a loop, but
 * not on a grid, where it joins no products. */
#include "stage_passes/passes.h"

#include "cost/cycles.h"
#include "ir/index.h"
#include "ir/loop.h"
#include "ir/rewrite.h"
#include "stage_passes/stream/mask.h"
#include "stage_passes/stream/window.h"

#include <math.h>

/* A product over a block's rows adds to all of its result, so it needs this many rows to pay for that. */
enum { USUAL_HEIGHT = 128 };

typedef struct {
    const Block *block;
    Chain chain;
    int64_t height;
    const Expr *counter, *first_row;
    bool has_window;
    Window window;
} Stream;

/* Choosing. */

/* A block keeps a grid busy if it is about as large as the second caches of all the grid's units. */
static int64_t least_height(const Target *target, const Tensor *tensor, const Expr *rows) {
    double row_bytes = typical_bytes(tensor) / fmax(1, typical_value(rows));
    double room = target->block_threads ? (double)target->memories.items[1].bytes * target->threads : 0;
    int64_t height = USUAL_HEIGHT;
    while (2 * (double)height * row_bytes <= room)
        height *= 2;
    return height;
}

/* A height that divides the rows gives every block the same extents. A multiple of 8 suits register tiles best. */
static int64_t choose_height(const Expr *rows, int64_t least) {
    for (int step = 8; step > 0 && expr_is_constant(rows); step /= 2)
        for (int64_t height = least; height <= 2 * least; height += step)
            if (rows->max % height == 0)
                return height;
    return least;
}

/* The bytes of the tensor for one position of the axes that no stage mixes, such as one head of one sample. */
static double bytes_of_a_slice(const Block *block, Tensor *tensor) {
    double bytes = typical_bytes(tensor);
    for (int place = 0; place < tensor->shape.count; place++) {
        Chain chain;
        if (find_chain(block, tensor, place, &chain) && !chain.accumulates)
            bytes /= fmax(typical_value(tensor->shape.items[place]), 1);
    }
    return bytes;
}

static bool plan_stream(const Target *target, const Block *block, Tensor *tensor, int place, Stream *stream) {
    Builder *builder = block->builder;
    const Expr *rows = tensor->shape.items[place];
    *stream = (Stream){.block = block, .height = choose_height(rows, least_height(target, tensor, rows))};
    if (typical_value(rows) < 2.0 * (double)stream->height || !find_chain(block, tensor, place, &stream->chain))
        return false;
    stream->counter = index_counter(builder, "block", index_divide_up(builder, rows, stream->height));
    stream->first_row = index_scale(builder, stream->counter, stream->height);
    stream->has_window = find_window(block, &stream->chain, stream->first_row, stream->height, &stream->window);
    return stream->has_window || target->block_threads ||
           (stream->chain.accumulates &&
            bytes_of_a_slice(block, tensor) > 2.0 * (double)target->memories.items[1].bytes);
}

/* Rewriting. */

static const Expr *within_block(Builder *builder, const Expr *x, void *data) {
    const Stream *stream = data;
    if (x->op != OP_LOAD || tensors_find(stream->chain.rows.large, x->tensor) < 0)
        return x;
    Exprs subscripts = exprs_copy(builder->arena, x->operands);
    const Expr **row = &subscripts.items[place_in(&stream->chain.rows, x->tensor)];
    *row = index_subtract(builder, *row, stream->first_row);
    if (stream->has_window) {
        const Expr **column = &subscripts.items[place_in(&stream->window.columns, x->tensor)];
        *column = index_subtract(builder, *column, stream->window.start);
    }
    return expr_load(builder, x->tensor, subscripts.items);
}

static const Expr *rewrite_within_block(Builder *builder, const Expr *x, void *stream) {
    return expr_rewrite(builder, x, within_block, stream);
}

/* Makes a stage that reduces over the rows add to its result. Returns the command that starts that result. */
static Command accumulate(Builder *builder, const Command *command) {
    Stage *stage = only_stage(command);
    Store *store = stage->stores.items;
    Op reducer = stage->reductions.items[0].reducer;
    Exprs axes = axes_for(builder, extents_of(builder->arena, stage->axes));
    const Expr *target = expr_substitute(builder, store->target, stage->axes, axes.items);
    store->value = expr_binary(builder, reducer, store->target, store->value);
    return launch_for(builder->arena, stage_map(builder, axes, target, expr_identity(builder, reducer, target->dtype)),
                      command);
}

static void shrink_tensors(const Stream *stream) {
    Builder *builder = stream->block->builder;
    FOR_EACH (item, stream->chain.rows.large) {
        Tensor *tensor = *item;
        tensor->shape = exprs_copy(builder->arena, tensor->shape);
        tensor->shape.items[place_in(&stream->chain.rows, tensor)] = index_constant(builder, stream->height);
        if (stream->has_window && expr_is_constant(stream->window.width))
            tensor->shape.items[place_in(&stream->window.columns, tensor)] = stream->window.width;
        tensor->depth++;
    }
}

static Commands with_loop(Stream *stream) {
    const Block *block = stream->block;
    const Chain *chain = &stream->chain;
    Builder *builder = block->builder;
    Arena *arena = builder->arena;
    const Expr *height = index_min(builder, index_constant(builder, stream->height),
                                   index_subtract(builder, chain->rows.extent, stream->first_row));
    Commands commands = {0};
    Command loop = {.kind = COMMAND_LOOP, .node = loop_new(builder, NOWHERE, stream->counter)};
    for (int n = 0; n <= chain->last; n++) {
        const Command *command = &block->commands.items[n];
        if (chain->turns[n] == TURN_BEFORE)
            PUSH(arena, &commands, *command);
        if (chain->turns[n] != TURN_MEMBER)
            continue;
        Stage *stage = only_stage(command);
        stage->axes = exprs_copy(arena, stage->axes);
        if (stream->has_window)
            lift_mask(builder, stage);
        if (exprs_find(stage->reduced, chain->rows.indices[n]) >= 0)
            PUSH(arena, &commands, accumulate(builder, command));
        stage_narrow(builder, stage, chain->rows.indices[n], stream->first_row, height);
        if (stream->has_window && stream->window.columns.indices[n])
            stage_narrow(builder, stage, stream->window.columns.indices[n], stream->window.start, stream->window.width);
        stage_change(builder, stage, rewrite_within_block, stream);
        PUSH(arena, &loop.body, *command);
    }
    PUSH(arena, &commands, loop);
    for (int n = chain->first; n < block->commands.count; n++)
        if (n > chain->last || chain->turns[n] == TURN_AFTER)
            PUSH(arena, &commands, block->commands.items[n]);
    shrink_tensors(stream);
    return commands;
}

/* Searching. */

/* The result of the command, if that is large, and much larger than what the command reads. */
static Tensor *expanded_tensor(const Target *target, const Block *block, int position) {
    Effects effects = block->effects[position];
    if (!stage_at(block, position) || effects.writes.count != 1 ||
        typical_bytes(effects.writes.items[0]) < (double)target->memories.items[1].bytes / 2)
        return NULL;
    FOR_EACH (operand, effects.reads)
        if (4 * typical_elements(*operand) > typical_elements(effects.writes.items[0]))
            return NULL;
    return is_intermediate(block, effects.writes.items[0]) ? effects.writes.items[0] : NULL;
}

static void stream_block(const Target *target, Block block, Commands *commands) {
    FOR_EACH (command, *commands) {
        Block inner = block;
        inner.depth++;
        stream_block(target, inner, &command->body);
    }
    list_effects(&block, *commands);
    for (int n = 0; n < commands->count; n++) {
        Tensor *tensor = expanded_tensor(target, &block, n);
        for (int place = 0; tensor && place < tensor->shape.count; place++) {
            Stream stream;
            if (!plan_stream(target, &block, tensor, place, &stream))
                continue;
            *commands = with_loop(&stream);
            list_effects(&block, *commands);
            n = stream.chain.first - 1;
            break;
        }
    }
}

static bool has_large_tensor(const Target *target, CommandList commands) {
    FOR_EACH (command, commands) {
        const Stage *stage = only_stage(*command);
        if (stage &&
            typical_bytes(stage->stores.items[0].target->tensor) >= (double)target->memories.items[1].bytes / 2)
            return true;
    }
    return false;
}

/* An accelerator with operators or a matrix unit takes whole tensors. */
void stream_large(Plan *plan) {
    Arena *arena = plan->builder->arena;
    CommandList commands = all_commands(arena, plan->program);
    if ((plan->target->offload && !plan->target->block_threads) || !has_large_tensor(plan->target, commands))
        return;
    Block block = {.builder = plan->builder, .users = count_users(plan)};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        stream_block(plan->target, block, &plan->program->phases[phase]);
}
