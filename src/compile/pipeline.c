#include "compile/pipeline.h"

#include "base/os/file.h"
#include "codegen/emit.h"
#include "graph_passes/batch_after_loop.h"
#include "graph_passes/batch_before_loop.h"
#include "graph_passes/crop_definitions.h"
#include "graph_passes/order_contractions.h"
#include "graph_passes/passes.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "lower/schedule_kernels.h"
#include "program/command.h"
#include "program/verify.h"
#include "stage_passes/assign_devices.h"
#include "stage_passes/passes.h"
#include "stage_passes/vendor/use_operators.h"

#include <assert.h>
#include <time.h>

/* A pass has one of the three functions. */
typedef struct {
    const char *name;
    void (*plan)(Plan *plan);
    void (*graph)(Graph *graph);
    void (*program)(Program *program, const Target *target);
    PlanFacts needs, gives, ends;
} Pass;

static const Pass passes[] = {
    {"list_writes", .plan = list_writes, .needs = HAS_GRAPH},
    {"simplify_graph", .plan = simplify_graph, .needs = HAS_GRAPH},
    {"integer_products", .plan = integer_products, .needs = HAS_GRAPH},
    {"order_contractions", .plan = order_contractions, .needs = HAS_GRAPH},
    {"keep_weights_packed", .plan = keep_weights_packed, .needs = HAS_GRAPH},
    {"inline_producers", .plan = inline_producers, .needs = HAS_GRAPH},
    {"simplify_graph", .plan = simplify_graph, .needs = HAS_GRAPH},
    {"crop_definitions", .graph = crop_definitions, .needs = HAS_GRAPH},
    {"order_inlined_contractions", .plan = order_inlined_contractions, .needs = HAS_GRAPH},
    {"unroll_short_reductions", .plan = unroll_short_reductions, .needs = HAS_GRAPH},
    /* First, so that no term of a running sum is batched. */
    {"batch_after_loop", .graph = batch_after_loop, .needs = HAS_GRAPH},
    {"batch_before_loop", .graph = batch_before_loop, .needs = HAS_GRAPH},
    {"batch_after_loop", .graph = batch_after_loop, .needs = HAS_GRAPH},
    /* After inlining, so that it sees what each write reads. */
    {"writes_to_definitions", .plan = writes_to_definitions, .needs = HAS_GRAPH},
    {"simplify_graph", .plan = simplify_graph, .needs = HAS_GRAPH},
    {"write_back_results", .plan = write_back_results, .needs = HAS_GRAPH, .gives = HAS_WRITE_BACKS},
    {"inline_producers", .plan = inline_producers, .needs = HAS_GRAPH},
    {"simplify_graph", .plan = simplify_graph, .needs = HAS_GRAPH},
    {"delay_writes", .plan = delay_writes, .needs = HAS_GRAPH},
    {"assign_phases", .plan = assign_phases, .needs = HAS_GRAPH, .gives = HAS_PHASES},
    {"reuse_results", .plan = reuse_results, .needs = HAS_GRAPH | HAS_PHASES},
    {"recompute_large", .plan = recompute_large, .needs = HAS_GRAPH | HAS_PHASES},
    {"insert_copies", .plan = insert_copies, .needs = HAS_GRAPH | HAS_WRITE_BACKS | HAS_PHASES,
     .gives = HAS_SAFE_WRITES},
    {"graph_to_stages", .plan = graph_to_stages, .needs = HAS_GRAPH | HAS_PHASES | HAS_SAFE_WRITES,
     .gives = HAS_STAGES | HAS_LONE_STAGES, .ends = HAS_GRAPH},
    {"sweep_large", .plan = sweep_large, .needs = HAS_LONE_STAGES},
    {"stream_large", .plan = stream_large, .needs = HAS_LONE_STAGES},
    {"use_operators", .plan = use_operators, .needs = HAS_LONE_STAGES},
    {"fuse_stages", .plan = fuse_stages, .needs = HAS_LONE_STAGES},
    {"split_concats", .plan = split_concats, .needs = HAS_LONE_STAGES},
    {"fuse_stages", .plan = fuse_stages, .needs = HAS_LONE_STAGES},
    {"split_divmod", .plan = split_divmod, .needs = HAS_LONE_STAGES},
    {"sum_before_scatter", .plan = sum_before_scatter, .needs = HAS_LONE_STAGES},
    {"fold_scales", .plan = fold_scales, .needs = HAS_LONE_STAGES},
    {"apply_winograd", .plan = apply_winograd, .needs = HAS_LONE_STAGES},
    {"guards_to_zeros", .plan = guards_to_zeros, .needs = HAS_LONE_STAGES},
    /* After fuse_stages, so that a conversion is part of an epilogue. */
    {"choose_layouts", .plan = choose_layouts, .needs = HAS_LONE_STAGES, .gives = HAS_STRIDES},
    {"interchange_loops", .plan = interchange_loops, .needs = HAS_LONE_STAGES | HAS_STRIDES},
    {"split_reductions", .plan = split_reductions, .needs = HAS_LONE_STAGES | HAS_STRIDES},
    {"tile_and_fuse", .plan = tile_and_fuse, .needs = HAS_LONE_STAGES | HAS_STRIDES, .ends = HAS_LONE_STAGES},
    {"assign_devices", .plan = assign_devices, .needs = HAS_STRIDES, .gives = HAS_DEVICES},
    {"plan_storage", .plan = plan_storage, .needs = HAS_STRIDES | HAS_DEVICES, .gives = HAS_BUFFERS},
    {"schedule_kernels", .program = schedule_kernels, .needs = HAS_BUFFERS, .gives = HAS_SCHEDULES},
    {"emit_kernels", .program = emit_kernels, .needs = HAS_SCHEDULES},
};

static const char *list_with_names(const Program *program, const Target *target, Listing listing) {
    lower_all_kernels(program, target);
    return list_kernels(program, target, listing);
}

const char *pipeline_listing(const Program *program, const Target *target, Listing listing) {
    if (!target->offload)
        return list_with_names(program, target, listing);
    Text text = {.arena = program->graph->builder->arena};
    for (Side side = 0; side < SIDE_COUNT; side++) {
        const Program *part = generated_on(text.arena, program, side);
        if (part->kernels.count && text.length)
            text_format(&text, "\n/* The code above is for the CPU, and that below for %s. */\n\n", target->device);
        if (part->kernels.count)
            text_add(&text, list_with_names(part, side_target(target, side), listing));
    }
    return text_string(&text);
}

static void run_on_kernels(const Pass *pass, Program *program, const Target *target) {
    for (Side side = 0; side < (target->offload ? SIDE_COUNT : 1); side++)
        pass->program(generated_on(program->graph->builder->arena, program, side), side_target(target, side));
}

static void dump(const Plan *plan, const char *folder, const Pass *pass, bool is_graph, double seconds) {
    Text text = {.arena = plan->builder->arena};
    text_format(&text, "# After %s, which took %.2f ms.\n", pass->name, 1e3 * seconds);
    if (is_graph)
        print_graph(&text, plan->graph);
    else if (pass->program == emit_kernels)
        text_format(&text, "%s\n%s", pipeline_listing(plan->program, plan->target, LISTING_VECTOR_IR),
                    pipeline_listing(plan->program, plan->target,
                                     plan->target->code == CODE_X86 ? LISTING_DISASSEMBLY : LISTING_SOURCE));
    else
        print_program(&text, plan->program);
    if (pass->program == schedule_kernels)
        text_format(&text, "\n%s", pipeline_listing(plan->program, plan->target, LISTING_NESTS));
    const char *path =
        format_string(text.arena, "%s/%s.%02d.%s.txt", folder, plan->graph->name, (int)(pass - passes), pass->name);
    make_folders_above(text.arena, path, 0777);
    file_save(plan->builder->context, path, text.bytes, text.length);
}

Program *pipeline_compile(Graph *graph, const Target *target, ScheduleFiles schedules, Advisor *advisor,
                          const char *dump_folder) {
    Plan plan = {.builder = graph->builder, .target = target, .graph = graph};
    plan.program = NEW(graph->builder->arena, Program);
    plan.program->graph = graph;
    plan.program->schedule_files = schedules;
    plan.program->advisor = advisor;
    bool verifies = is_verifying();
    PlanFacts facts = HAS_GRAPH;
    for (const Pass *pass = passes; pass < passes + COUNT_OF(passes); pass++) {
        assert((facts & pass->needs) == pass->needs);
        Progress progress = graph->builder->context->progress;
        if (progress.report)
            progress.report(pass->name, (int)(pass - passes), COUNT_OF(passes), progress.data);
        clock_t start = dump_folder ? clock() : 0;
        if (pass->plan)
            pass->plan(&plan);
        else if (pass->graph)
            pass->graph(graph);
        else
            run_on_kernels(pass, plan.program, target);
        facts = (facts & ~pass->ends) | pass->gives;
        if (dump_folder)
            dump(&plan, dump_folder, pass, facts & HAS_GRAPH, (double)(clock() - start) / CLOCKS_PER_SEC);
        if (!verifies)
            continue;
        const char *fault = facts & HAS_GRAPH ? verify_graph(graph) : verify_program(&plan, facts);
        if (fault)
            fail(graph->builder->context, NOWHERE, "internal error: after the pass \"%s\", %s", pass->name, fault);
    }
    return plan.program;
}
