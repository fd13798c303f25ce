/* Each kernel is examined for one cause after another. A cause claims part of the time that the earlier ones have left,
 * so no time is counted twice. Kernels that one change would help make one suggestion. */
#include "report/suggestions.h"

#include "codegen/emit.h"
#include "cost/cycles.h"
#include "ir/rewrite.h"
#include "program/sides.h"
#include "report/format.h"
#include "schedule/schedule.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define X(NAME, name, title) name,
const char *const cause_names[CAUSE_COUNT] = {CAUSES(X)};
#undef X
#define X(NAME, name, title) title,
const char *const cause_titles[CAUSE_COUNT] = {CAUSES(X)};
#undef X

enum { MOST_SUGGESTIONS = 3 };

static const double least_share = 0.02; /* Of the call's time. A smaller gain is lost in the noise of measuring it. */

typedef struct {
    Facts *all;
    Arena *arena;
    const Program *program;
    Suggestions found; /* Each is of one kernel. */
    double *left;      /* For each kernel, the seconds that no cause has claimed. */
} Review;

/* Of a kernel's statements, these are the likeliest to hold an operation that has no vector form. */
static bool has_costly_operator(const char *statement) {
    return strstr(statement, "**") || strstr(statement, "//") || strstr(statement, " % ");
}

static void claim(Review *review, const KernelFacts *facts, Cause cause, double seconds, const char *why,
                  const char *change) {
    int number = facts->kernel->number;
    if (seconds <= 0)
        return;
    Suggestion suggestion = {cause, fmin(seconds, review->left[number]), why, change, .subject = facts->label};
    FOR_EACH (statement, facts->statements)
        if (!suggestion.statement.file || (cause == CAUSE_SCALAR && has_costly_operator(statement->text)))
            suggestion.statement = *statement;
    PUSH(review->arena, &suggestion.kernels, number);
    PUSH(review->arena, &review->found, suggestion);
    review->left[number] -= suggestion.seconds;
}

static const Target *target_of(const Review *review, const KernelFacts *facts) {
    return side_target(review->all->explanation->target, facts->kernel->on_device);
}

static double time_left(const Review *review, const KernelFacts *facts) {
    return review->left[facts->kernel->number];
}

/* What the kernel would save if that share of its arithmetic ran `speedup` times as fast. Its traffic remains. */
static double arithmetic_gain(const Review *review, const KernelFacts *facts, double share, double speedup) {
    double seconds = time_left(review, facts);
    double traffic = facts->own.memory_floor * facts->usage.threads / facts->usage.busy_threads;
    return fmin(seconds * share * (1 - 1 / speedup), seconds - traffic);
}

static const char *own_schedule(const Review *review, const KernelFacts *facts, const char *fault) {
    return format_string(review->arena, "your schedule `%s` %s", facts->kernel->origin, fault);
}

/* Instructions. */

static bool reads_floats(Arena *arena, const Stage *product) {
    Exprs factors = product_of(arena, product).terms.items[0]->operands;
    FOR_EACH (factor, factors)
        if (dtype_is_float(main_load(arena, *factor)->dtype))
            return true;
    return false;
}

static void review_instruction(Review *review, const KernelFacts *facts) {
    const Instruction *instruction = facts->usage.unused;
    if (!instruction)
        return;
    Arena *arena = review->arena;
    const Target *target = target_of(review, facts);
    const Stage *stage = facts->kernel->stages.items[facts->usage.narrow_stage];
    const char *sums = dtype_name(instruction->operands[ROLE_ACCUMULATOR].dtype), *reason, *change;
    double speedup = peak_with(target, instruction) / peak_operations(target, working_dtype(stage)), cycles;
    bool fits = find_factors(review->program->graph->builder, target, stage, NULL, &cycles).instruction;
    if (fits && !facts->kernel->origin) /* The planner has priced both, and the instruction lost. */
        return;
    if (fits) {
        reason = own_schedule(review, facts, "does not use it");
        change = "call `innermost()` or `use(...)` in the schedule, or leave this kernel to `default()`";
    } else if (!dtype_is_float(instruction->operands[ROLE_INPUT].dtype) && reads_floats(arena, stage)) {
        reason = "only one factor of this product is quantised";
        change = "quantise the other factor too, with one scale for each row or for the whole tensor";
    } else if (working_dtype(stage) != instruction->operands[ROLE_ACCUMULATOR].dtype) {
        reason = format_string(arena, "this product is summed in %s", dtype_name(working_dtype(stage)));
        change = format_string(
            arena,
            "multiply the stored values as `a.astype(%s) @ b.astype(%s)`, with no scale that varies along the sum",
            sums, sums);
    } else {
        reason = "this product's factors are more than stored values, or a condition skips some of its terms";
        change = "move offsets, scales and conditions out of the sum, or store each factor in its narrow dtype first";
    }
    claim(review, facts, CAUSE_INSTRUCTION, arithmetic_gain(review, facts, facts->usage.narrow_share, speedup),
          format_string(arena, "`%s` sums products of %s and %s in %s at %.3g times this peak, but %s",
                        instruction->name, dtype_name(instruction->operands[ROLE_INPUT].dtype),
                        dtype_name(instruction->operands[ROLE_WEIGHT].dtype), sums, speedup, reason),
          change);
}

/* Scalar code. */

static void review_scalar_loops(Review *review, const KernelFacts *facts) {
    const Usage *usage = &facts->usage;
    if (!usage->scalar_share)
        return;
    const Stage *stage = facts->kernel->stages.items[usage->scalar_stage];
    const char *why = "its addresses or conditions make vectors cost more than single elements";
    const char *change = "store its operands so that one long axis is adjacent in all of them";
    double lanes = fmin(usage->lanes, typical_points(stage_indices(review->arena, stage)));
    if (facts->kernel->schedules.items[usage->scalar_stage]->origin) {
        why = own_schedule(review, facts, "makes no loop a vector");
        change = "add `vectorize(split(j, target.lanes))` for the axis that is adjacent in memory, or call `default()`";
    } else if (stage->collides) {
        why = "two of its points may write one element, so they run one at a time";
        change = "give the written tensor an inner axis that the data does not subscript, or write it as a sum over "
                 "the sources";
    } else if (lanes < 2) {
        why = "each trip of a sequential loop computes a single element";
        change = "write the loop as index expressions, or carry a batch of independent sequences through it";
        lanes = facts->work.launches >= usage->lanes ? usage->lanes : 1;
    }
    double share = usage->scalar_share * lanes / (1 + usage->scalar_share * (lanes - 1));
    claim(review, facts, CAUSE_SCALAR, arithmetic_gain(review, facts, share, fmax(1, lanes)), why, change);
}

static int occurrences(const Census *census, VectorOp op) {
    int count = 0;
    FOR_EACH (counted, census->counts)
        count += counted->op == op ? counted->count : 0;
    return count;
}

/* A vector loop may still hold an operation that has no vector form, which then takes most of its time. */
static void review_scalar_operations(Review *review, const KernelFacts *facts) {
    static const double likely_speedup = 4;
    const Target *target = target_of(review, facts);
    int lanes = vector_lanes(target, DTYPE_I64);
    if (target->block_threads || lanes < 2 || facts->usage.scalar_share > 0.5 ||
        review->all->kernels.items[facts->first_alike].alike.seconds < least_share * review->all->totals.seconds)
        return;
    Census census = census_of_kernel(review->program, target, facts->kernel);
    bool divides = false;
    FOR_EACH (stage, facts->kernel->stages) {
        Exprs parts = stage_parts(review->arena, *stage);
        FOR_EACH (part, parts)
            divides |= ((*part)->op == OP_FLOOR_DIVIDE || (*part)->op == OP_MODULO) && (*part)->has_load;
    }
    double gain = arithmetic_gain(review, facts, 1, likely_speedup);
    if (occurrences(&census, V_CALL))
        claim(review, facts, CAUSE_SCALAR, gain, "it calls the C library once for each lane, as `**` on f64 does",
              "compute in f32, or write a power of a positive `x` as `exp(y * log(x))`");
    else if (divides && occurrences(&census, V_QUOTIENT) + occurrences(&census, V_QUOTIENT_UNSIGNED) >= lanes)
        claim(review, facts, CAUSE_SCALAR, gain, "it divides integers one lane at a time",
              "divide by a constant power of two, or divide as floats");
}

/* Repacking. */

/* Whether the tensor is an argument that could be frozen. A weight in training changes with each step. */
static bool is_freezable(const Review *review, const KernelFacts *facts, const Tensor *tensor) {
    const Graph *graph = review->program->graph;
    int input = 0;
    while (input < graph->inputs.count && graph->inputs.items[input].tensor != tensor)
        input++;
    if (input == graph->inputs.count || graph->inputs.items[input].phase != PHASE_FORWARD ||
        facts->work.phase != PHASE_FORWARD)
        return false;
    FOR_EACH (output, graph->outputs)
        if (output->input == input || output->phase == PHASE_BACKWARD)
            return false;
    return true;
}

static void claim_packing(Review *review, const KernelFacts *facts, const Tensor *source, double seconds) {
    claim(review, facts, CAUSE_REPACKING, seconds,
          format_string(review->arena, "each call copies `%s`, %s, into the order that a product reads", source->name,
                        with_prefix(review->arena, typical_bytes(source), "B")),
          "if it stays the same from call to call, `freeze` it; in PyTorch, pass the option `\"freeze\": True`");
}

/* Whether the kernel only lays an operand out for a product. The planner gives such copies these names. */
static bool is_packing_kernel(const Kernel *kernel) {
    const Stage *stage = kernel->stages.items[0];
    const char *name = stage->stores.items[0].target->tensor->name;
    return kernel->stages.count == 1 && !stage->reductions.count &&
           (strcmp(name, "packed") == 0 || strcmp(name, "converted") == 0);
}

static void review_packing(Review *review, const KernelFacts *facts) {
    const Kernel *kernel = facts->kernel;
    const Target *target = target_of(review, facts);
    if (is_packing_kernel(kernel)) {
        const Expr *load = main_load(review->arena, kernel->stages.items[0]->stores.items[0].value);
        if (load && is_freezable(review, facts, load->tensor))
            claim_packing(review, facts, load->tensor, time_left(review, facts));
        return;
    }
    if (target->scratchpads.count) /* A frozen operand would be staged too. */
        return;
    /* A repeated kernel has the schedules of its original, whose parameters are in the same order. */
    const Kernel *scheduled = kernel->original ? kernel->original : kernel;
    const Schedule *schedule = kernel->schedules.items[kernel->busiest];
    const Tensor *largest = NULL;
    double elements = 0; /* That one launch copies of it. */
    FOR_EACH (loop, schedule->loops)
        FOR_EACH (staging, loop->staged) {
            const Expr *load = main_load(review->arena, staging->value);
            int parameter = load ? tensors_find(scheduled->parameters, load->tensor) : -1;
            if (parameter < 0 || !is_freezable(review, facts, kernel->parameters.items[parameter]))
                continue;
            double touched = fmin(typical_elements(load->tensor),
                                  typical_points(kernel->shared) * points_used(review->arena, schedule->stage, load));
            largest = touched > elements ? kernel->parameters.items[parameter] : largest;
            elements = fmax(elements, touched);
        }
    if (!largest)
        return;
    /* The arithmetic waits while the operand is read and stored. Panels that are ready stream in beside it. */
    double cycles =
        elements / vector_lanes(target, largest->dtype) * target->costs.transpose_cycles +
        streaming_cycles(target, elements * dtype_bytes(largest->dtype) / target->threads) * target->threads;
    double seconds = facts->work.launches * cycles / facts->usage.busy_threads / review->all->hertz;
    claim_packing(review, facts, largest, fmin(seconds, time_left(review, facts) / 2));
}

/* Threads. */

static void review_threads(Review *review, const KernelFacts *facts) {
    const Usage *usage = &facts->usage;
    const Target *target = target_of(review, facts);
    double seconds = time_left(review, facts), launch = target->launch_cycles / review->all->hertz;
    /* Work that threads could not repay is rightly done by one, unless a loop repeats it. */
    double enough = 2 * target->costs.launches_to_pay * launch;
    if (usage->busy_threads > 0.75 * usage->threads || seconds < enough)
        return;
    Arena *arena = review->arena;
    const char *reason = "its independent axes are too short to share";
    const char *change = "give it a batch, or a longer axis whose elements do not depend on one another";
    if (facts->kernel->origin) {
        reason = own_schedule(review, facts, "makes too few parallel tasks");
        change = "`bind` an outer loop of many trips to the threads, or leave this kernel to `default()`";
    } else if (facts->work.loop_depth && seconds / facts->work.launches < enough) {
        reason = format_string(arena, "each of its %.0f launches in a sequential loop is too short to share",
                               facts->work.launches);
        change = "carry a larger batch through the loop, or move what is not recurrent out of it";
    } else if (facts->kernel->stages.items[facts->kernel->busiest]->collides) {
        reason = "two of its points may write one element";
        change = "give the written tensor an outer axis that the data does not subscript, and sum over that afterwards";
    }
    claim(review, facts, CAUSE_SERIAL, seconds * (1 - usage->busy_threads / usage->threads),
          format_string(arena, "it keeps %.0f of %d threads busy, because %s", usage->busy_threads, usage->threads,
                        reason),
          change);
}

/* The whole call. */

static void review_stored_tensor(Review *review) {
    const Explanation *explanation = review->all->explanation;
    LargestTensor largest = find_largest_tensor(review->arena, review->program, explanation->slots, false);
    if (!largest.writer || !largest.reader || largest.writer->kind != KERNEL_GENERATED ||
        is_packing_kernel(largest.writer))
        return;
    const KernelFacts *writer = &review->all->kernels.items[largest.writer->number];
    const KernelFacts *reader = &review->all->kernels.items[largest.reader->number];
    const Target *target = target_of(review, writer);
    double each = (double)largest.bytes / target->threads;
    if (each <= (double)target->memories.items[1].bytes)
        return;
    /* Fresh lines are read before they are written, so a write moves them twice. */
    double traffic = (largest.uses + 1) * streaming_cycles(target, each) / review->all->hertz;
    const char *why =
        format_string(review->arena, "`%s` takes %s, which is more than the near caches hold: %s", largest.tensor->name,
                      with_prefix(review->arena, (double)largest.bytes, "B"), largest.reason);
    const char *change =
        largest.area == AREA_SAVED
            ? "take the gradient for a slice of the batch at a time, or store it in a narrower dtype"
            : "compute it and its readers for a block of rows at a time, or store it in a narrower dtype";
    claim(review, writer, CAUSE_STORED, fmin(traffic / 2, 0.6 * time_left(review, writer)), why, change);
    claim(review, reader, CAUSE_STORED, fmin(traffic / 2, 0.6 * time_left(review, reader)), why, change);
}

static void review_transfer(Review *review, const KernelFacts *facts) {
    const Tensor *tensor = facts->kernel->parameters.items[0];
    bool is_intermediate = review->program->buffers.items[tensor->buffer].area >= AREA_PREPARED;
    claim(review, facts, CAUSE_TRANSFER, time_left(review, facts),
          format_string(review->arena, "`%s`, %s, %s", tensor->name, with_prefix(review->arena, facts->work.bytes, "B"),
                        is_intermediate ? "passes between the device and a kernel on the CPU"
                                        : "is in the host's memory"),
          is_intermediate ? "give the device an operator for each kernel that is listed as on the CPU"
                          : "keep it on the device as a `DeviceArray`, or `freeze` it if it never changes");
}

/* Tuning closes about a fifth of the gap to the floor. */
static void review_schedule(Review *review, const KernelFacts *facts) {
    static const double likely_share = 0.2;
    if (!review->all->is_measured || facts->group < 0 || (facts->tuning && strcmp(facts->tuning, "tuned") == 0))
        return;
    const Group *group = &review->all->groups.items[facts->group];
    claim(review, facts, CAUSE_SCHEDULE, likely_share * (time_left(review, facts) - facts->own.floor),
          format_string(review->arena, "it reaches %.0f%% of its floor, and its group is limited by %s",
                        100 * share_of(facts->own.floor, facts->own.seconds), group->limit),
          format_string(review->arena, "run `tune`, or write a schedule from the starting one of group %d",
                        facts->group));
}

static void review_compiling(Review *review) {
    enum { FEWEST_SPECIALIZATIONS = 4 };
    Facts *all = review->all;
    const Churn *churn = &all->explanation->churn;
    const Graph *graph = review->program->graph;
    const FixedSize *fixed = graph->fixed_sizes.count ? graph->fixed_sizes.items : NULL;
    if (churn->count < FEWEST_SPECIALIZATIONS || !churn->what)
        return;
    Suggestion suggestion = {
        CAUSE_RECOMPILING, churn->miss_share * all->explanation->planning_seconds,
        format_string(review->arena, "it has been compiled %d times, mostly for %s", churn->count, churn->what),
        churn->help, .subject = graph->name};
    if (churn->is_of_size && fixed) {
        suggestion.statement = statement_place(all, fixed->span);
        suggestion.change = format_string(review->arena,
                                          "this statement needs `%s` to be a constant: write it with index "
                                          "expressions, or pad the argument to a few lengths",
                                          fixed->name);
    } else if (churn->is_of_size) {
        suggestion.change = "pad the argument to a few lengths";
    }
    PUSH(review->arena, &review->found, suggestion);
}

/* Ranking. */

static int most_to_gain_first(const void *left, const void *right) {
    const Suggestion *a = left, *b = right;
    if (a->seconds != b->seconds)
        return a->seconds < b->seconds ? 1 : -1;
    return (a->kernels.count ? a->kernels.items[0] : -1) - (b->kernels.count ? b->kernels.items[0] : -1);
}

static void sort_suggestions(Suggestions suggestions) {
    if (suggestions.count)
        qsort(suggestions.items, (size_t)suggestions.count, sizeof(Suggestion), most_to_gain_first);
}

static Suggestions merge_equal_changes(Arena *arena, Suggestions found) {
    Suggestions merged = {0};
    sort_suggestions(found);
    FOR_EACH (each, found) {
        Suggestion *same = NULL;
        FOR_EACH (known, merged)
            same = known->cause == each->cause && strcmp(known->change, each->change) == 0 ? known : same;
        if (!same) {
            PUSH(arena, &merged, *each);
            continue;
        }
        same->seconds += each->seconds;
        FOR_EACH (number, each->kernels)
            PUSH(arena, &same->kernels, *number);
    }
    sort_suggestions(merged);
    return merged;
}

typedef void Examination(Review *review, const KernelFacts *facts);

static void examine_kernels(Review *review, KernelKind kind, Examination *examination) {
    FOR_EACH (facts, review->all->kernels)
        if (facts->kernel->kind == kind && facts->work.phase != PHASE_PREPARE)
            examination(review, facts);
}

Suggestions find_suggestions(Facts *all) {
    Arena *arena = &all->explanation->context->arena;
    Review review = {all, arena, all->explanation->program, .left = NEW_ARRAY(arena, double, all->kernels.count)};
    FOR_EACH (facts, all->kernels)
        review.left[facts->kernel->number] = facts->own.seconds;
    examine_kernels(&review, KERNEL_GENERATED, review_instruction);
    examine_kernels(&review, KERNEL_GENERATED, review_scalar_loops);
    examine_kernels(&review, KERNEL_GENERATED, review_scalar_operations);
    examine_kernels(&review, KERNEL_GENERATED, review_packing);
    examine_kernels(&review, KERNEL_GENERATED, review_threads);
    review_stored_tensor(&review);
    examine_kernels(&review, KERNEL_TRANSFER, review_transfer);
    examine_kernels(&review, KERNEL_GENERATED, review_schedule);
    review_compiling(&review);

    Suggestions merged = merge_equal_changes(arena, review.found);
    int count = 0;
    while (count < merged.count && count < MOST_SUGGESTIONS && saved_share(all, &merged.items[count]) >= least_share)
        count++;
    merged.count = count;
    return merged;
}

double saved_share(const Facts *all, const Suggestion *suggestion) {
    return share_of(suggestion->seconds,
                    all->totals.seconds + (suggestion->cause == CAUSE_RECOMPILING ? suggestion->seconds : 0));
}

const char *describe_gain(Arena *arena, const Facts *all, const Suggestion *suggestion) {
    const char *time = with_prefix(arena, suggestion->seconds, "s");
    if (suggestion->cause == CAUSE_RECOMPILING)
        return format_string(arena, "saves about %s in a call that differs from the last", time);
    return format_string(arena, "saves about %s (%.0f%%)", time, 100 * saved_share(all, suggestion));
}

const char *describe_subject(Arena *arena, const Facts *all, const Suggestion *suggestion) {
    int count = suggestion->kernels.count;
    if (!count)
        return suggestion->subject;
    return format_string(arena, "kernel %d (%s)%s", all->kernels.items[suggestion->kernels.items[0]].first_alike,
                         suggestion->subject, count > 1 ? format_string(arena, " and %d more", count - 1) : "");
}
