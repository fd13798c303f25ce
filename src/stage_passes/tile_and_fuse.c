/* Groups stages into kernels that run tile by tile, so that what one stage writes is still in the cache for the next.
 * A tensor that no other kernel uses shrinks to one tile of a thread's scratch memory.
 *   before: m[i] = max(x[i, j]);  y[i, j] = x[i, j] - m[i]
 *   after:  for each tile n of 4 rows:  m[i] = max(x[4 * n + i, j]);  y[4 * n + i, j] = x[4 * n + i, j] - m[i]
 * An axis can be shared when every access to a tensor that passes between stages has it in the same place, bare or
 * after the same offset that the host's loops give. */
#include "stage_passes/passes.h"

#include "cost/cycles.h"
#include "cost/fusion.h"
#include "cost/grid.h"
#include "cost/knobs.h"
#include "ir/index.h"
#include "ir/loop.h"
#include "ir/rewrite.h"
#include "program/command.h"
#include "program/product.h"

#include <math.h>

enum {
    MOST_STAGES = 12,
    REACH = 6,          /* How many commands ahead to look for the next stage. */
    SHORTEST_RUN = 512, /* Bytes that a tile must leave contiguous, for the sake of vectors and prefetching. */
};

/* A loop over tiles around the whole kernel: the axis that it cuts in each stage, and the length of a tile. */
typedef struct {
    const Expr *axes[MOST_STAGES];
    int64_t tile; /* 0 for all of it. */
} Shared;

typedef struct {
    Builder *builder;
    Stage *stages[MOST_STAGES];
    Exprs accesses[MOST_STAGES];
    double cycles; /* A rough estimate for all the stages together. */
    int count, shared_count;
    Shared shared[MAX_RANK];
} Group;

typedef struct {
    Plan *plan;
    Builder *builder;
    Arena *scratch; /* Lasts while one group is formed. */
    Map users;      /* From a tensor to the number of stages, loops, checks and results that use it. */
} Grouper;

static bool group_writes(const Group *group, const Tensor *tensor) {
    for (int n = 0; n < group->count; n++)
        if (stage_writes(group->stages[n], tensor))
            return true;
    return false;
}

static int users_in_group(const Group *group, const Tensor *tensor) {
    int users = 0;
    for (int n = 0; n < group->count; n++) {
        bool uses = false;
        FOR_EACH (access, group->accesses[n])
            uses |= (*access)->tensor == tensor;
        users += uses;
    }
    return users;
}

static bool is_known_at_launch(const Expr *x) {
    FOR_EACH (variable, x->variables)
        if ((*variable)->slot < 0)
            return false;
    return !x->has_load;
}

/* What every access to `tensor` adds to the shared axis in that place, as the first row of a block; or NULL. */
static const Expr *common_offset(const Group *group, const Shared *shared, const Tensor *tensor, int place) {
    const Expr *offset = NULL;
    for (int n = 0; n < group->count; n++)
        FOR_EACH (access, group->accesses[n]) {
            if ((*access)->tensor != tensor)
                continue;
            const Expr *subscript = (*access)->operands.items[place];
            if (index_coefficient(subscript, shared->axes[n]) != 1)
                return NULL;
            const Expr *rest = index_subtract(group->builder, subscript, shared->axes[n]);
            if (offset ? rest != offset : !is_known_at_launch(rest) || (expr_is_constant(rest) && !expr_is(rest, 0)))
                return NULL;
            offset = rest;
        }
    return offset;
}

/* The axis of `tensor` that follows the shared axis in every access, or -1. */
static int shared_place(const Group *group, const Shared *shared, const Tensor *tensor) {
    for (int place = 0; place < tensor->shape.count; place++)
        if (common_offset(group, shared, tensor, place))
            return place;
    return -1;
}

/* Finds the last stage's axis for a shared loop. */
static bool extend_shared(const Group *group, Shared *shared) {
    int last = group->count - 1;
    const Stage *stage = group->stages[last];
    FOR_EACH (axis, stage->axes) {
        shared->axes[last] = *axis;
        bool fits = (*axis)->extent == shared->axes[0]->extent && separates_points(stage, *axis);
        FOR_EACH (access, group->accesses[last])
            fits = fits && (!group_writes(group, (*access)->tensor) || users_in_group(group, (*access)->tensor) == 1 ||
                            shared_place(group, shared, (*access)->tensor) >= 0);
        for (const Shared *other = group->shared; other < shared; other++)
            fits &= other->axes[last] != *axis;
        if (fits)
            return true;
    }
    return false;
}

static void add_stage(const Grouper *grouper, Group *group, Stage *stage) {
    Arena *arena = grouper->scratch;
    group->cycles += plain_cycles(grouper->plan->target, stage_operations(arena, stage), stage_bytes(arena, stage));
    group->stages[group->count] = stage;
    group->accesses[group->count++] = stage_accesses(arena, stage);
    if (group->count == 1) {
        Exprs order = sort_by_stride(arena, stage->axes, stage->stores.items[0].target);
        for (int n = 0; n < order.count && n < MAX_RANK; n++)
            group->shared[group->shared_count++].axes[0] = order.items[n];
    }
    int kept = 0;
    for (int n = 0; n < group->shared_count; n++) {
        group->shared[kept] = group->shared[n];
        Shared *shared = &group->shared[kept];
        kept += group->count > 1
                    ? extend_shared(group, shared)
                    : is_known_at_launch(shared->axes[0]->extent) && separates_points(stage, shared->axes[0]);
    }
    group->shared_count = kept;
}

/* Tiles. */

static double extent_in_tile(const Group *group, int stage, const Expr *index) {
    for (int n = 0; n < group->shared_count; n++)
        if (group->shared[n].axes[stage] == index && group->shared[n].tile)
            return (double)group->shared[n].tile;
    return fmax(1, typical_value(index->extent));
}

static double whole_extent(const Shared *shared) {
    return fmax(1, typical_value(shared->axes[0]->extent));
}

static double count_tiles(const Group *group) {
    double tiles = 1;
    for (int n = 0; n < group->shared_count; n++)
        tiles *= group->shared[n].tile ? ceil(whole_extent(&group->shared[n]) / (double)group->shared[n].tile) : 1;
    return tiles;
}

/* The share of the threads' time that the tiles keep busy. */
static double balance_on(const Group *group, double threads) {
    return count_tiles(group) / (ceil(count_tiles(group) / threads) * threads);
}

/* The bytes of the tensors that pass from stage to stage, in one tile. */
static double footprint(Arena *arena, const Group *group) {
    LOCAL_MAP(first_user, arena);
    LOCAL_MAP(counted, arena);
    double bytes = 0;
    for (int n = 0; n < group->count; n++)
        FOR_EACH (access, group->accesses[n]) {
            const Tensor *tensor = (*access)->tensor;
            const Stage *first = map_get(&first_user, tensor);
            map_put(&first_user, tensor, first ? first : group->stages[n]);
            if (!first || first == group->stages[n] || !map_add(&counted, tensor))
                continue;
            double share = 1;
            FOR_EACH (axis, group->stages[n]->axes)
                if (expr_uses(*access, *axis))
                    share *= extent_in_tile(group, n, *axis) / fmax(1, typical_value((*axis)->extent));
            bytes += share * elements_touched(arena, group->stages[n], *access) * dtype_bytes(tensor->dtype);
        }
    return bytes;
}

static double operand_bytes_in_tile(const Group *group, int n, const Expr *operand) {
    double bytes = typical_bytes(operand->tensor);
    FOR_EACH (axis, group->stages[n]->axes)
        if (expr_uses(operand, *axis))
            bytes *= extent_in_tile(group, n, *axis) / fmax(1, typical_value((*axis)->extent));
    return bytes;
}

/* Whether a tile of `axis` takes whole panels of a packed operand. Panels of cold weights are prefetched, so those of
 * one tile must also be next to each other in memory. */
static bool keeps_panels(const Expr *access, const Expr *axis, int64_t tile) {
    for (int n = 0; n < access->operands.count; n++) {
        const Expr *subscript = access->operands.items[n];
        if (subscript->op == OP_FLOOR_DIVIDE && subscript->operands.items[0] == axis &&
            (tile % subscript->operands.items[1]->max || (n > 0 && access->tensor->is_cold)))
            return false;
    }
    return true;
}

/* Whether tiling leaves an access efficient. A tile must still use each element `wanted` times, if the whole stage
 * does. A large access must also keep contiguous runs of SHORTEST_RUN bytes. */
static bool is_unharmed(const Group *group, int n, const Expr *access, bool is_large, double wanted) {
    double reuse = 1, whole_reuse = 1;
    FOR_EACH (axis, group->stages[n]->axes) {
        double extent = extent_in_tile(group, n, *axis), whole = typical_value((*axis)->extent);
        if (!expr_uses(access, *axis)) {
            reuse *= extent;
            whole_reuse *= whole;
        } else if (extent < whole) {
            bool is_short = stride_along(access, *axis) * extent * dtype_bytes(access->dtype) < SHORTEST_RUN;
            if ((is_large && is_short) || !keeps_panels(access, *axis, (int64_t)extent))
                return false;
        }
    }
    return reuse >= fmin(whole_reuse, wanted);
}

/* Whether tiling leaves every access efficient. Each element of a product's operands must be used at least `reuse`
 * times in a tile. */
static bool are_stages_unharmed(const Grouper *grouper, const Group *group, double reuse) {
    LOCAL_ARENA(arena, grouper->scratch);
    double largest = 0;
    for (int n = 0; n < group->count; n++)
        FOR_EACH (access, group->accesses[n])
            largest = fmax(largest, elements_touched(arena, group->stages[n], *access));
    for (int n = 0; n < group->count; n++) {
        const Stage *stage = group->stages[n];
        bool contracts = product_of(arena, stage).is_contraction;
        FOR_EACH (access, group->accesses[n]) {
            double wanted = 0;
            if (contracts && expr_uses_any(*access, stage->reduced))
                wanted = fmax(reuse, reuse_to_pay_for(grouper->plan->target, stage, *access,
                                                      operand_bytes_in_tile(group, n, *access)));
            if (!is_unharmed(group, n, *access, 4 * elements_touched(arena, stage, *access) > largest, wanted))
                return false;
        }
    }
    return true;
}

/* The next tile to try: about half of the present one, or a little less if that divides the axis. */
static int64_t smaller_tile(const Shared *shared) {
    const Expr *extent = shared->axes[0]->extent;
    int64_t size = shared->tile ? shared->tile : (int64_t)whole_extent(shared), half = (size + 1) / 2;
    for (int64_t tile = half; expr_is_constant(extent) && 3 * tile >= half; tile--)
        if (extent->max % tile == 0)
            return tile;
    return half;
}

/* As smaller_tile, but rounded up to whole vectors if some stage stores contiguously along the axis. */
static int64_t smaller_tile_of_vectors(const Target *target, const Group *group, const Shared *shared) {
    enum { LEAST_VECTORS = 8 };
    int64_t tile = smaller_tile(shared), lanes = vector_lanes(target, DTYPE_F32);
    for (int n = 0; n < group->count; n++)
        if (tile >= LEAST_VECTORS * lanes &&
            stride_along(group->stages[n]->stores.items[0].target, shared->axes[n]) == 1)
            return divide_up(tile, lanes) * lanes;
    return tile;
}

/* The most points that any stage has in one tile. */
static double points_in_tile(Arena *arena, const Group *group) {
    double most = 0;
    for (int n = 0; n < group->count; n++) {
        Exprs indices = stage_indices(arena, group->stages[n]);
        double points = 1;
        FOR_EACH (index, indices)
            points *= extent_in_tile(group, n, *index);
        most = fmax(most, points);
    }
    return most;
}

/* On a GPU each block takes one tile, sized to give each thread a few points. Products and scatters are not grouped,
 * since they need the whole grid. */
static bool choose_blocks(const Grouper *grouper, Group *group) {
    enum { USUAL_POINTS = 8, MOST_POINTS = 64 }; /* For each thread. */
    Builder *builder = grouper->builder;
    const Target *target = grouper->plan->target;
    for (int n = 0; n < group->shared_count; n++)
        group->shared[n].tile = 0;
    for (Shared *shared = group->shared; shared < group->shared + group->shared_count; shared++)
        while (shared->tile != 1 && (points_in_tile(builder->arena, group) > USUAL_POINTS * target->block_threads ||
                                     (!shared->tile && !expr_is_constant(shared->axes[0]->extent))))
            shared->tile = smaller_tile(shared);
    for (int n = 0; n < group->count; n++) {
        const Stage *stage = group->stages[n];
        if (stage->collides || find_block_product(builder->arena, stage, &(Factors){0}))
            return false;
        /* A warp's accesses must stay adjacent. */
        const Expr *main = main_access(builder->arena, stage);
        FOR_EACH (axis, stage->axes)
            if (stride_along(main, *axis) == 1 &&
                extent_in_tile(group, n, *axis) < fmin(LONGEST_RUN, typical_value((*axis)->extent)))
                return false;
    }
    return count_tiles(group) >= target->threads ||
           points_in_tile(builder->arena, group) <= MOST_POINTS * target->block_threads;
}

/* Whether the group has enough tiles for many threads. Separate stages keep every thread busy, so a group that leaves
 * some idle must save enough memory traffic to pay for that. Idle time counts for a sixteenth, because most machines
 * have few cores and never see it. Brief products always pass: many threads would lose their gain to fetching operands
 * and to waiting. */
static bool is_wide_enough(Arena *arena, const Target *target, const Group *group, double passed_bytes) {
    enum { BRIEF_LAUNCHES = 128 };
    double cycles = group->cycles, balance = balance_on(group, threads_worth(target, cycles));
    bool contracts = false;
    for (int n = 0; n < group->count; n++)
        contracts |= product_of(arena, group->stages[n]).is_contraction;
    return balance >= 0.8 || (1 / balance - 1) / 16 * cycles < 2 * streaming_cycles(target, passed_bytes) ||
           (contracts && target->is_elastic && cycles / count_tiles(group) < BRIEF_LAUNCHES * target->launch_cycles);
}

/* Shrinks the tile, outer axes first, until it fits in so many bytes and suits the threads, or would harm a stage. */
static void shrink_tiles(const Grouper *grouper, Group *group, double bytes, double threads) {
    for (int n = 0; n < group->shared_count; n++)
        group->shared[n].tile = 0;
    for (int n = 0; n < group->shared_count; n++) {
        Shared *shared = &group->shared[n];
        while (shared->tile != 1) {
            bool is_needed = footprint(grouper->builder->arena, group) > bytes ||
                             balance_on(group, fmin(threads, 2)) < 0.9 ||
                             (!shared->tile && !expr_is_constant(shared->axes[0]->extent));
            if (!is_needed && balance_on(group, threads) >= 0.85)
                break;
            int64_t before = shared->tile;
            shared->tile = smaller_tile_of_vectors(grouper->plan->target, group, shared);
            /* A tile that shrinks only to serve many threads must keep more reuse, so that a machine with few loses
             * nothing. */
            if (!are_stages_unharmed(grouper, group,
                                     is_needed ? 0 : grouper->plan->target->costs.reuse_for_packing / 2)) {
                shared->tile = before;
                break;
            }
        }
    }
}

/* Chooses the group's tiles, and returns whether the group is then at least as quick as its stages are apart. */
static bool choose_tiles(const Grouper *grouper, Group *group, Knobs *knobs) {
    LOCAL_ARENA(arena, grouper->scratch);
    const Target *target = grouper->plan->target;
    if (target->block_threads)
        return choose_blocks(grouper, group);
    double threads = threads_worth(target, with_room_to_grow(group->stages[0], group->cycles)), few = fmin(threads, 2);
    double near = (double)target->memories.items[0].bytes / 2, far = (double)target->memories.items[1].bytes;
    for (int n = 0; n < group->count; n++)
        if (product_of(arena, group->stages[n]).is_contraction) /* A product's operands sweep the first cache anyway. */
            near = far / 4;
    near = knob_scale(knobs, "tile", near);
    for (int n = 0; n < group->shared_count; n++)
        group->shared[n].tile = 0;
    double passed_bytes = footprint(arena, group);
    shrink_tiles(grouper, group, near, threads);
    /* The tiles cannot keep many threads busy anyway, so choose them again for few threads, which prefer larger
     * ones. */
    if (balance_on(group, threads) < 0.4)
        shrink_tiles(grouper, group, near, few);
    /* Tiles that outgrow the cache still save memory, if there are many of them. */
    return balance_on(group, few) >= 0.8 && is_wide_enough(arena, target, group, passed_bytes) &&
           (footprint(arena, group) <= 2 * far || count_tiles(group) >= 4 * few);
}

/* Building the kernel. */

static bool is_private(const Grouper *grouper, const Group *group, const Tensor *tensor, int depth) {
    return tensor->depth == depth && map_tally(&grouper->users, tensor) == users_in_group(group, tensor);
}

/* Empty if the tensor has to stay whole. */
static Exprs shape_of_tile(Builder *builder, const Group *group, const Tensor *tensor, int *places) {
    Exprs shape = exprs_copy(builder->arena, tensor->shape);
    for (int n = 0; n < group->shared_count; n++) {
        places[n] = group->shared[n].tile ? shared_place(group, &group->shared[n], tensor) : -1;
        if (places[n] >= 0 && !expr_is(common_offset(group, &group->shared[n], tensor, places[n]), 0))
            return (Exprs){0};
        if (places[n] >= 0)
            shape.items[places[n]] = index_constant(builder, group->shared[n].tile);
    }
    return shape;
}

typedef struct {
    Map places; /* From a shrunken tensor to the place of each shared axis in it. */
    const Expr *starts[MAX_RANK];
    int count;
} Tiling;

static const Expr *within_tile(Builder *builder, const Expr *x, void *data) {
    const Tiling *tiling = data;
    const int *places = x->op == OP_LOAD ? map_get(&tiling->places, x->tensor) : NULL;
    if (!places)
        return x;
    Exprs subscripts = exprs_copy(builder->arena, x->operands);
    for (int n = 0; n < tiling->count; n++)
        if (places[n] >= 0)
            subscripts.items[places[n]] = index_subtract(builder, subscripts.items[places[n]], tiling->starts[n]);
    return expr_load(builder, x->tensor, subscripts.items);
}

static const Expr *rewrite_within_tile(Builder *builder, const Expr *x, void *tiling) {
    return expr_rewrite(builder, x, within_tile, tiling);
}

/* Limits the stage's axis at `position` to the tile that begins at `start`. */
static void narrow(Builder *builder, Stage *stage, int position, const Expr *start, int64_t tile) {
    const Expr *axis = stage->axes.items[position];
    const Expr *extent =
        index_min(builder, index_constant(builder, tile), index_subtract(builder, axis->extent, start));
    stage_narrow(builder, stage, axis, start, tile == 1 ? index_constant(builder, 1) : extent);
    drop_unit_axes(builder, stage);
}

static void build_kernel(const Grouper *grouper, const Group *group, Kernel *kernel, int depth) {
    Builder *builder = grouper->builder;
    Tiling tiling = {.places.arena = builder->arena, .count = group->shared_count};
    const Target *target = grouper->plan->target;
    double room = target->shared_memory ? (double)target->shared_memory->bytes / 2 : INFINITY;
    for (int n = 0; n < group->count; n++)
        FOR_EACH (store, group->stages[n]->stores) {
            Tensor *tensor = store->target->tensor;
            if (tensor->scope != SCOPE_GLOBAL || !is_private(grouper, group, tensor, depth))
                continue;
            int *places = NEW_ARRAY(builder->arena, int, group->shared_count);
            Exprs shape = shape_of_tile(builder, group, tensor, places);
            double bytes = (double)index_product(builder, shape)->max * dtype_bytes(tensor->dtype) + BUFFER_ALIGNMENT;
            if (bytes > room || shape.count < tensor->shape.count)
                continue;
            room -= bytes;
            make_scratch(builder, tensor, shape);
            map_put(&tiling.places, tensor, places);
        }
    for (int s = 0; s < group->shared_count; s++) {
        const Shared *shared = &group->shared[s];
        if (!shared->tile)
            continue;
        const Expr *first = shared->axes[0];
        PUSH(builder->arena, &kernel->shared,
             index_variable(builder, first->name, index_divide_up(builder, first->extent, shared->tile)));
        tiling.starts[s] = index_scale(builder, kernel->shared.items[kernel->shared.count - 1], shared->tile);
        for (int n = 0; n < group->count; n++)
            narrow(builder, group->stages[n], exprs_find(group->stages[n]->axes, shared->axes[n]), tiling.starts[s],
                   shared->tile);
    }
    kernel->stages.count = 0;
    for (int n = 0; n < group->count; n++) {
        Stage *stage = group->stages[n];
        stage_change(builder, stage, rewrite_within_tile, &tiling);
        PUSH(builder->arena, &kernel->stages, stage);
    }
}

static bool is_groupable(const Command *command) {
    return only_stage(command) && !command->kernel->shared.count;
}

/* Whether a command writes much more than it reads, which makes its results worth keeping out of memory. */
static bool expands(Effects effects) {
    double bytes = 0;
    FOR_EACH (tensor, effects.writes)
        bytes += typical_bytes(*tensor);
    FOR_EACH (tensor, effects.reads)
        bytes -= 2 * typical_bytes(*tensor);
    return bytes >= 0;
}

/* Moves each command that `expands` down to just before the first command that needs it, so that the two can be
 * grouped. */
static void delay_expansions(Arena *arena, Commands block) {
    for (int start = block.count - 2; start >= 0; start--) {
        Command moved = block.items[start];
        LOCAL_ARENA(scratch, arena);
        Effects effects = command_effects(scratch, &moved);
        int place = start;
        for (; is_groupable(&moved) && expands(effects) && place + 1 < block.count && place < start + REACH &&
               !conflicts_with(arena, effects, &block.items[place + 1]);
             place++)
            block.items[place] = block.items[place + 1];
        block.items[place] = moved;
    }
}

static bool conflicts_with_group(const Group *group, Effects effects) {
    FOR_EACH (tensor, effects.reads)
        if (group_writes(group, *tensor))
            return true;
    for (int n = 0; n < group->count; n++)
        FOR_EACH (access, group->accesses[n])
            if (tensors_find(effects.writes, (*access)->tensor) >= 0)
                return true;
    return false;
}

/* Moves the first of the next few commands that can join the group to just after it. */
static bool take_next(const Grouper *grouper, Group *group, Command *start, const Command *end) {
    LOCAL_ARENA(arena, grouper->scratch);
    Command *next = start + group->count;
    for (Command *command = next; command < end && command < next + REACH && command->kind == COMMAND_LAUNCH;
         command++) {
        Effects effects = command_effects(arena, command);
        Effects passed = command_effects(arena, &(Command){.body = {next, (int)(command - next), 0}});
        /* A stage that is unrelated to the group may still join it, if the next stage reads them both. */
        Effects following =
            command + 1 < end && is_groupable(command + 1) ? command_effects(arena, command + 1) : (Effects){0};
        bool is_related =
            conflicts_with_group(group, effects) ||
            (expands(effects) && conflicts_with_group(group, following) && effects_conflict(effects, following));
        if (!is_groupable(command) || !is_related || effects_conflict(passed, effects))
            continue;
        Group larger = *group;
        add_stage(grouper, &larger, only_stage(command));
        Knobs *knobs =
            knobs_at(grouper->plan->program->advisor, grouper->builder->arena, "group", larger.stages, larger.count);
        if (!choose_tiles(grouper, &larger, knobs) || !knob_flag(knobs, "joins", true))
            continue;
        *group = larger;
        Command taken = *command;
        for (; command > next; command--)
            command[0] = command[-1];
        *next = taken;
        kernel_add_spans(grouper->builder->arena, start->kernel, taken.kernel);
        return true;
    }
    return false;
}

static void group_block(Grouper *grouper, Commands *block, int depth) {
    if (!block->count)
        return;
    delay_expansions(grouper->builder->arena, *block);
    Command *end = block->items + block->count;
    int kept = 0;
    for (Command *start = block->items; start < end;) {
        group_block(grouper, &start->body, depth + 1);
        LOCAL_ARENA(scratch, grouper->builder->arena);
        grouper->scratch = scratch;
        Group group = {.builder = grouper->builder};
        if (is_groupable(start)) {
            add_stage(grouper, &group, only_stage(start));
            while (group.count < MOST_STAGES && take_next(grouper, &group, start, end))
                continue;
        }
        if (group.count > 1)
            build_kernel(grouper, &group, start->kernel, depth);
        block->items[kept++] = *start;
        start += group.count > 1 ? group.count : 1;
        grouper->scratch = NULL;
    }
    block->count = kept;
}

void tile_and_fuse(Plan *plan) {
    Grouper grouper = {plan, plan->builder, NULL, count_users(plan)};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        group_block(&grouper, &plan->program->phases[phase], 0);
}
