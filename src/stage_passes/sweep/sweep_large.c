/* On a grid, keeps a product that is far larger than its operands, such as attention's scores, in shared memory. Each
 * kernel computes it again tile by tile, for all the reductions that can be finished by then.
 *   before: s[i, j] = sum(q[i, d] * k[j, d]);  a[i] = sum(f(s[i, j]));  b[j] = sum(g(s[i, j], a[i]))
 *   after:  a block for each tile of i:  for each tile of j:  s = ...;  a[i] += sum(f(s[i, j]))
 *           a block for each tile of j:  for each tile of i:  s = ...;  b[j] += sum(g(s[i, j], a[i]))
 * No two blocks add to one result, so results repeat exactly. */
#include "stage_passes/passes.h"

#include "cost/knobs.h"
#include "ir/rewrite.h"
#include "stage_passes/sweep/deferral.h"
#include "stage_passes/sweep/sweep.h"

/* Each sweep computes the products again. Attention takes one forwards and two or three backwards. */
enum { MOST_SWEEPS = 6 };

/* A command among the web's that is not placed yet. */
typedef struct {
    Command command;
    Effects effects;
    const Outlet *outlet; /* Or NULL, for one that is no member. */
    bool is_done;
} Pending;

typedef struct {
    const Target *target;
    const Web *web;
    Builder *builder;
    LIST(Pending) pending;
    Commands done;
} Sequencer;

static void list_pending(Sequencer *sequencer) {
    const Web *web = sequencer->web;
    const Outlet *outlet = web->outlets.items;
    for (int n = web->first; n <= web->last; n++) {
        Pending pending = {web->block->commands.items[n], .effects = web->block->effects[n]};
        if (outlet < web->outlets.items + web->outlets.count && outlet->position == n) {
            pending.effects.reads = tensors_behind(web, outlet->term);
            pending.outlet = outlet++;
        }
        if (pending.outlet || !web->members[n])
            PUSH(sequencer->builder->arena, &sequencer->pending, pending);
    }
}

/* Whether an earlier command stands in the way of those effects. */
static bool is_held_up(const Sequencer *sequencer, const Pending *pending, Effects effects) {
    for (const Pending *earlier = sequencer->pending.items; earlier < pending; earlier++)
        if (!earlier->is_done &&
            (effects_conflict(earlier->effects, effects) || (!earlier->command.kernel && !pending->outlet)))
            return true;
    return false;
}

static void place_others(Sequencer *sequencer) {
    FOR_EACH (pending, sequencer->pending)
        if (!pending->is_done && !pending->outlet && !is_held_up(sequencer, pending, pending->effects)) {
            pending->is_done = true;
            PUSH(sequencer->builder->arena, &sequencer->done, pending->command);
        }
}

/* An outlet that something waits for goes first, so that the others can share a sweep with what waited. */
static const Outlet *next_outlet(const Sequencer *sequencer) {
    const Outlet *first = NULL;
    const Pending *end = sequencer->pending.items + sequencer->pending.count;
    FOR_EACH (pending, sequencer->pending) {
        if (pending->is_done || !pending->outlet || is_held_up(sequencer, pending, pending->effects))
            continue;
        first = first ? first : pending->outlet;
        for (const Pending *later = pending + 1; later < end; later++)
            if (later->outlet && effects_conflict(pending->effects, later->effects))
                return pending->outlet;
    }
    return first;
}

/* The sweep leaves the total in a tensor of its own, and the outlet's command becomes one that scales that. */
static SweptOutlet finish_later(const Sequencer *sequencer, Pending *pending, Deferral deferral) {
    Builder *builder = sequencer->builder;
    Arena *arena = builder->arena;
    Outlet outlet = *pending->outlet;
    Exprs axes = exprs_join(arena, outlet.kept, outlet.extras), own = axes_for(builder, extents_of(arena, axes));
    Tensor *raw = tensor_new(builder, outlet.target->tensor->name, outlet.target->dtype, extents_of(arena, axes));
    raw->depth = sequencer->web->block->depth;
    const Expr *element = expr_load(builder, raw, axes.items);
    Stage *stage = stage_map(builder, own, outlet.target, expr_binary(builder, OP_MULTIPLY, element, deferral.factor));
    stage_substitute(builder, stage, axes, own.items);
    Command command = launch_for(arena, stage, &pending->command);
    *pending = (Pending){command, .effects = command_effects(arena, &command)};
    outlet.term = deferral.term;
    outlet.target = element;
    return (SweptOutlet){outlet, true};
}

static Sweep gather_sweep(Sequencer *sequencer, Exprs kept) {
    Arena *arena = sequencer->builder->arena;
    Sweep sweep = {0};
    Map unfinished = {.arena = arena};
    const Outlet *maximum = NULL;
    FOR_EACH (pending, sequencer->pending) {
        const Outlet *outlet = pending->outlet;
        Deferral deferral;
        if (pending->is_done)
            continue;
        bool may_join = outlet && exprs_equal(outlet->kept, kept) &&
                        !is_held_up(sequencer, pending, (Effects){.writes = pending->effects.writes});
        if (may_join && !reads_unfinished(sequencer->web, outlet->term, &unfinished)) {
            PUSH(arena, &sweep.outlets, (SweptOutlet){*outlet, false});
            pending->is_done = true;
            if (!maximum && outlet->reducer == OP_MAXIMUM && !outlet->extras.count &&
                dtype_is_float(outlet->term->dtype))
                maximum = outlet;
        } else if (may_join && maximum && defer_factors(sequencer->web, outlet, maximum, &unfinished, &deferral)) {
            PUSH(arena, &sweep.outlets, finish_later(sequencer, pending, deferral));
            sweep.maximum = maximum->target;
        }
        FOR_EACH (tensor, pending->effects.writes)
            map_add(&unfinished, *tensor);
    }
    return sweep;
}

static bool sequence(Sequencer *sequencer) {
    const Web *web = sequencer->web;
    Arena *arena = sequencer->builder->arena;
    list_pending(sequencer);
    for (int count = 0; count <= MOST_SWEEPS; count++) {
        place_others(sequencer);
        const Outlet *next = next_outlet(sequencer);
        if (!next)
            return true;
        Sweep sweep = gather_sweep(sequencer, next->kept);
        Kernel *kernel = sweep_kernel(sequencer->target, web, &sweep);
        if (!kernel)
            return false;
        for (int n = web->first; n <= sweep.outlets.items[sweep.outlets.count - 1].outlet.position; n++)
            if (web->members[n])
                kernel_add_spans(arena, kernel, web->block->commands.items[n].kernel);
        PUSH(arena, &sequencer->done, (Command){.kind = COMMAND_LAUNCH, .kernel = kernel});
    }
    return false;
}

static bool sweep_from(const Plan *plan, const Block *block, int position, Commands *commands) {
    Arena *arena = plan->builder->arena;
    Web web;
    if (!find_web(block, position, &web))
        return false;
    Sequencer sequencer = {plan->target, &web, .builder = plan->builder};
    for (int n = 0; n < web.first; n++)
        PUSH(arena, &sequencer.done, commands->items[n]);
    Stage *product = stage_at(block, position);
    if (!sequence(&sequencer) ||
        !knob_flag(knobs_at(plan->program->advisor, arena, "sweep", &product, 1), "sweeps", true))
        return false;
    for (int n = web.last + 1; n < commands->count; n++)
        PUSH(arena, &sequencer.done, commands->items[n]);
    *commands = sequencer.done;
    return true;
}

static void sweep_block(const Plan *plan, Block block, Commands *commands) {
    FOR_EACH (command, *commands) {
        Block inner = block;
        inner.depth++;
        sweep_block(plan, inner, &command->body);
    }
    list_effects(&block, *commands);
    for (int n = 0; n < commands->count; n++)
        if (sweep_from(plan, &block, n, commands)) {
            block.users = count_users(plan);
            list_effects(&block, *commands);
            n = -1;
        }
}

void sweep_large(Plan *plan) {
    if (!is_grid(plan->target))
        return;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        sweep_block(plan, (Block){.builder = plan->builder, .users = count_users(plan)}, &plan->program->phases[phase]);
}
