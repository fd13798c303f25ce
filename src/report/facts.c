#include "report/facts.h"

#include "cost/knobs.h"
#include "ir/index.h"
#include "ir/print.h"
#include "program/command.h"
#include "report/format.h"
#include "report/labels.h"
#include "schedule/script.h"
#include "stage_passes/assign_devices.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

const char *const phase_names[PHASE_COUNT] = {"prepare", "forward", "backward"};

double share_of(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

static void add_totals(Totals *sum, Totals more) {
    *sum = (Totals){sum->launches + more.launches,
                    sum->operations + more.operations,
                    sum->bytes + more.bytes,
                    sum->seconds + more.seconds,
                    sum->floor + more.floor,
                    sum->arithmetic_floor + more.arithmetic_floor,
                    sum->memory_floor + more.memory_floor};
}

Place statement_place(Facts *all, Span span) {
    if (!span.source)
        return (Place){0};
    return (Place){.file = span.source->name,
                   .text = span_text(&all->explanation->context->arena, span),
                   .position = span_position_near(span, &all->last_line)};
}

/* Kernels. */

/* The schedule of the stage with the most arithmetic, or NULL for a kernel that is not generated. */
static const Schedule *main_schedule(const Kernel *kernel) {
    return kernel->schedules.count ? kernel->schedules.items[kernel->busiest] : NULL;
}

static void describe_stages(Arena *arena, const int64_t *slots, KernelFacts *facts) {
    Text expression = {.arena = arena}, loops = {.arena = arena};
    FOR_EACH (stage, facts->kernel->stages)
        print_stage(&expression, *stage);
    const Schedule *main = main_schedule(facts->kernel);
    Exprs indices = main ? exprs_join(arena, indices_around(arena, facts->kernel, facts->kernel->busiest),
                                      stage_indices(arena, main->given))
                         : (Exprs){0};
    FOR_EACH (index, indices)
        text_format(&loops, "%s%s=%.0f", loops.length ? " " : "", (*index)->name, size_at((*index)->extent, slots));
    facts->expression = text_string(&expression);
    facts->loops = text_string(&loops);
}

static double likely_seconds(const KernelFacts *facts) {
    const Usage *usage = &facts->usage;
    double arithmetic = facts->own.arithmetic_floor * (1 + usage->scalar_share * (usage->lanes - 1));
    return fmax(arithmetic, facts->own.memory_floor) * usage->threads / usage->busy_threads;
}

static KernelFacts kernel_facts(Facts *all, Work work) {
    const Explanation *explanation = all->explanation;
    Arena *arena = &explanation->context->arena;
    const Kernel *kernel = work.kernel;
    bool is_transfer = kernel->kind == KERNEL_TRANSFER;
    KernelFacts facts = {kernel, work, .group = -1, .first_alike = kernel->number,
                         .where = kernel->on_device || is_transfer ? explanation->target->device : "cpu"};
    double per_cycle = work.launches / all->hertz;
    facts.own = (Totals){work.launches,
                         work.launches * work.operations,
                         work.launches * work.bytes,
                         0,
                         floor_cycles(&work) / all->hertz,
                         per_cycle * work.arithmetic_cycles,
                         per_cycle * work.memory_cycles};
    facts.usage = usage_of(arena, explanation->target, kernel, explanation->slots);
    facts.own.seconds = all->is_measured ? explanation->seconds[kernel->number] : likely_seconds(&facts);
    FOR_EACH (span, kernel->spans)
        if (span->source)
            PUSH(arena, &facts.statements, statement_place(all, *span));
    if (is_transfer)
        facts.title =
            format_string(arena, "%s %s", kernel->on_device ? "send" : "fetch", kernel->parameters.items[0]->name);
    else if (kernel->vendor)
        facts.title = kernel->vendor->name;
    if (kernel->knobs && knobs_turned(arena, kernel->knobs).count)
        facts.tuning = kernel->knobs->is_borrowed ? "borrowed" : "tuned";
    facts.label = facts.title ? facts.title : kernel_label(arena, kernel);
    describe_stages(arena, explanation->slots, &facts);
    return facts;
}

const char *schedule_origin(Arena *arena, const KernelFacts *facts) {
    const char *origin = facts->kernel->origin;
    if (facts->title)
        return facts->kernel->vendor ? "operator" : "transfer";
    if (origin && facts->tuning)
        return format_string(arena, "%s, %s", origin, facts->tuning);
    return origin ? origin : facts->tuning ? facts->tuning : "default";
}

/* Groups. */

static void join_group(Arena *arena, Facts *all, const KernelFacts *facts) {
    const Schedule *main = main_schedule(facts->kernel);
    if (!main)
        return;
    uint64_t structure = site_of(arena, "", (Stage *const *)&main->given, 1).structure;
    int place = 0;
    while (place < all->groups.count && all->groups.items[place].structure != structure)
        place++;
    if (place == all->groups.count)
        PUSH(arena, &all->groups, (Group){.structure = structure, .heaviest = facts->kernel->number});
    Group *group = &all->groups.items[place];
    PUSH(arena, &group->kernels, facts->kernel->number);
    add_totals(&group->totals, facts->own);
    if (facts->own.seconds > all->kernels.items[group->heaviest].own.seconds)
        group->heaviest = facts->kernel->number;
}

static int most_to_gain_first(const void *left, const void *right) {
    const Group *a = left, *b = right;
    /* A group's gain is its time above its floor, but at least 5% of its time, so that of groups at their floors the
     * largest comes first. */
    double gains[] = {fmax(a->totals.seconds - a->totals.floor, a->totals.seconds / 20),
                      fmax(b->totals.seconds - b->totals.floor, b->totals.seconds / 20)};
    return gains[0] != gains[1] ? (gains[0] < gains[1]) - (gains[0] > gains[1]) : a->heaviest - b->heaviest;
}

static void finish_groups(Facts *all) {
    if (all->groups.count)
        qsort(all->groups.items, (size_t)all->groups.count, sizeof(Group), most_to_gain_first);
    for (int n = 0; n < all->groups.count; n++) {
        Group *group = &all->groups.items[n];
        const Totals *totals = &group->totals;
        bool is_short = totals->floor * all->hertz < totals->launches * all->explanation->target->launch_cycles / 4;
        group->limit = is_short                                          ? "launches"
                       : totals->arithmetic_floor > totals->memory_floor ? "arithmetic"
                                                                         : "memory";
        group->name = all->kernels.items[group->heaviest].label;
        group->schedule = print_starting_schedule(main_schedule(all->kernels.items[group->heaviest].kernel), n);
        FOR_EACH (number, group->kernels)
            all->kernels.items[*number].group = n;
    }
}

/* The whole. */

static double busy_share(const Explanation *explanation) {
    double first = INFINITY, last = -INFINITY, busy = 0;
    FOR_EACH (interval, *explanation->timeline) {
        const Kernel *kernel = explanation->program->kernels.items[interval->kernel];
        first = fmin(first, interval->start);
        last = fmax(last, interval->start + interval->seconds);
        busy += kernel->on_device && kernel->kind != KERNEL_TRANSFER ? interval->seconds : 0;
    }
    return fmin(1, share_of(busy, last - first));
}

static int64_t size_of(const Explanation *explanation, const Expr *on_host, const Expr *on_device) {
    return index_evaluate(on_host, explanation->slots) + index_evaluate(on_device, explanation->slots);
}

static void add_kernel(Arena *arena, Facts *all, Work work, Map *firsts) {
    PUSH(arena, &all->kernels, kernel_facts(all, work));
    KernelFacts *facts = &all->kernels.items[all->kernels.count - 1];
    const Kernel *kernel = facts->kernel;
    const void *key = (const void *)(uintptr_t)((kernel->hash + work.phase) | 1);
    const Kernel *first = kernel->kind == KERNEL_GENERATED ? map_get(firsts, key) : NULL;
    if (first && first->hash == kernel->hash && first->phase == kernel->phase)
        facts->first_alike = first->number;
    else
        map_put(firsts, key, kernel);
    add_totals(&all->kernels.items[facts->first_alike].alike, facts->own);
    if (work.phase == PHASE_PREPARE)
        return;
    add_totals(&all->totals, facts->own);
    if (kernel->on_device || kernel->kind == KERNEL_TRANSFER)
        add_totals(kernel->kind == KERNEL_TRANSFER ? &all->transfers : &all->on_device, facts->own);
    join_group(arena, all, facts);
}

static int slowest_first(const void *left, const void *right) {
    const KernelFacts *a = *(const KernelFacts *const *)left, *b = *(const KernelFacts *const *)right;
    int prepares = (a->work.phase == PHASE_PREPARE) - (b->work.phase == PHASE_PREPARE);
    int slower = (a->alike.seconds < b->alike.seconds) - (a->alike.seconds > b->alike.seconds);
    return prepares ? prepares : slower ? slower : a->kernel->number - b->kernel->number;
}

static void order_by_time(Arena *arena, Facts *all) {
    LIST(const KernelFacts *) firsts = {0};
    FOR_EACH (facts, all->kernels)
        if (facts->first_alike == facts->kernel->number)
            PUSH(arena, &firsts, (const KernelFacts *)facts);
    if (firsts.count)
        qsort((void *)firsts.items, (size_t)firsts.count, sizeof *firsts.items, slowest_first);
    FOR_EACH (first, firsts)
        PUSH(arena, &all->by_time, (*first)->kernel->number);
}

static void add_sizes(Arena *arena, Facts *all) {
    const Graph *graph = all->explanation->program->graph;
    FOR_EACH (item, graph->symbols) {
        const Expr *symbol = *item;
        if (symbol->min >= 0 && symbol->max > 1)
            PUSH(arena, &all->sizes,
                 (SizeFacts){.kind = "size",
                             .text = format_string(arena, "%s from %" PRId64 " to %" PRId64 ", planned as %" PRId64,
                                                   symbol->name, symbol->min, symbol->max, symbol->typical)});
    }
    FOR_EACH (guard, graph->guards) {
        Text text = {.arena = arena};
        print_expr(&text, guard->condition);
        PUSH(arena, &all->sizes, (SizeFacts){"guard", text_string(&text), statement_place(all, guard->span)});
    }
    FOR_EACH (size, graph->fixed_sizes)
        PUSH(arena, &all->sizes,
             (SizeFacts){"constant", format_string(arena, "%s = %" PRId64, size->name, size->value),
                         statement_place(all, size->span)});
}

Facts gather_facts(const Explanation *explanation) {
    Arena *arena = &explanation->context->arena;
    const Program *program = explanation->program;
    const AreaSizes *device = &program->device_bytes;
    Facts all = {
        .explanation = explanation, .is_measured = explanation->seconds, .hertz = clock_hertz(explanation->target)};
    for (Phase phase = PHASE_FORWARD; phase < PHASE_COUNT; phase++) {
        int64_t bytes = size_of(explanation, program->workspace_bytes[phase], device->workspace[phase]);
        all.workspace_bytes = bytes > all.workspace_bytes ? bytes : all.workspace_bytes;
    }
    all.saved_bytes = size_of(explanation, program->saved_bytes, device->saved);
    all.prepared_bytes = size_of(explanation, program->prepared_bytes, device->prepared);
    all.largest = find_largest_tensor(arena, program, explanation->slots, true);
    Work *works = program_work(arena, program, explanation->target, explanation->slots);
    Map firsts = {.arena = arena};
    for (int n = 0; n < program->kernels.count; n++)
        add_kernel(arena, &all, works[n], &firsts);
    finish_groups(&all);
    order_by_time(arena, &all);
    FOR_EACH (write, program->writes)
        PUSH(arena, &all.writes,
             (WriteFacts){write, statement_place(&all, write->span),
                          statement_place(&all, write->in_place ? NOWHERE : write->reader)});
    add_sizes(arena, &all);
    all.busy_share = all.is_measured ? busy_share(explanation) : 0;
    return all;
}

/* Sentences. */

const char *describe_call(Arena *arena, const Facts *facts) {
    Text text = {.arena = arena};
    text_format(&text, "%s on %s: %d kernel%s, %s of workspace", facts->explanation->program->graph->name,
                facts->explanation->target->name, facts->kernels.count, facts->kernels.count == 1 ? "" : "s",
                with_prefix(arena, (double)facts->workspace_bytes, "B"));
    if (facts->saved_bytes)
        text_format(&text, ", %s saved for backward", with_prefix(arena, (double)facts->saved_bytes, "B"));
    if (facts->prepared_bytes)
        text_format(&text, ", %s prepared", with_prefix(arena, (double)facts->prepared_bytes, "B"));
    return text.bytes;
}

const char *describe_largest(Arena *arena, const Facts *facts) {
    const LargestTensor *largest = &facts->largest;
    if (!largest->tensor)
        return NULL;
    Text text = {.arena = arena};
    text_format(&text, "The largest stored tensor is %s, %s[", largest->tensor->name,
                dtype_name(largest->tensor->dtype));
    for (int axis = 0; axis < largest->tensor->shape.count; axis++)
        text_format(&text, "%s%.0f", axis ? ", " : "",
                    size_at(largest->tensor->shape.items[axis], facts->explanation->slots));
    text_format(&text, "] of %s", with_prefix(arena, (double)largest->bytes, "B"));
    if (largest->writer)
        text_format(&text, ", from kernel %d", facts->kernels.items[largest->writer->number].first_alike);
    text_format(&text, ": %s.", largest->reason);
    return text.bytes;
}

const char *describe_device(Arena *arena, const Facts *facts) {
    const Target *target = facts->explanation->target;
    if (!target->offload)
        return NULL;
    Text text = {.arena = arena};
    text_format(&text, "%s does %.1f%% of the arithmetic, and %s are transferred.", target->device,
                100 * share_of(facts->on_device.operations, facts->totals.operations),
                with_prefix(arena, facts->transfers.bytes, "B"));
    if (facts->is_measured)
        text_format(&text, " Device time is %s and transfer time %s; it is busy for %.0f%% of the call.",
                    with_prefix(arena, facts->on_device.seconds, "s"),
                    with_prefix(arena, facts->transfers.seconds, "s"), 100 * facts->busy_share);
    return text.bytes;
}

const char *describe_time(Arena *arena, const Facts *facts) {
    const char *time = with_prefix(arena, facts->totals.seconds, "s");
    if (!facts->is_measured)
        return format_string(arena, "Its kernels need at least %s, by the target's description; nothing was measured.",
                             time);
    return format_string(arena, "Its kernels take %s, and their floor is %s.", time,
                         with_prefix(arena, facts->totals.floor, "s"));
}
