#include "compile/pipeline.h"

#include "base/os/file.h"
#include "codegen/c/emit.h"
#include "graph_passes/batch_after_loop.h"
#include "graph_passes/batch_before_loop.h"
#include "graph_passes/crop_definitions.h"
#include "graph_passes/order_contractions.h"
#include "graph_passes/passes.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "lower/schedule_kernels.h"
#include "program/command.h"
#include "stage_passes/assign_devices.h"
#include "stage_passes/passes.h"
#include "stage_passes/vendor/use_operators.h"

#include <time.h>

/* A pass has one of the three functions. */
typedef struct {
    const char *name;
    void (*plan)(Plan *plan);
    void (*graph)(Graph *graph);
    void (*program)(Program *program, const Target *target);
    bool ends_graph; /* From here on, the host program is the IR. */
} Pass;

static const Pass passes[] = {
    {"list_writes", .plan = list_writes},
    {"simplify_graph", .plan = simplify_graph},
    {"integer_products", .plan = integer_products},
    {"order_contractions", .plan = order_contractions},
    {"keep_weights_packed", .plan = keep_weights_packed},
    {"inline_producers", .plan = inline_producers},
    {"simplify_graph", .plan = simplify_graph},
    {"crop_definitions", .graph = crop_definitions},
    {"order_inlined_contractions", .plan = order_inlined_contractions},
    {"batch_after_loop", .graph = batch_after_loop}, /* First, so that no term of a running sum is batched. */
    {"batch_before_loop", .graph = batch_before_loop},
    {"batch_after_loop", .graph = batch_after_loop},
    {"writes_to_definitions",
     .plan = writes_to_definitions}, /* After inlining, so that it sees what each write reads. */
    {"simplify_graph", .plan = simplify_graph},
    {"write_back_results", .plan = write_back_results},
    {"inline_producers", .plan = inline_producers},
    {"simplify_graph", .plan = simplify_graph},
    {"delay_writes", .plan = delay_writes},
    {"assign_phases", .plan = assign_phases},
    {"recompute_large", .plan = recompute_large},
    {"insert_copies", .plan = insert_copies},
    {"graph_to_stages", .plan = graph_to_stages, .ends_graph = true},
    {"use_operators", .plan = use_operators},
    {"fuse_stages", .plan = fuse_stages},
    {"split_concats", .plan = split_concats},
    {"fuse_stages", .plan = fuse_stages},
    {"split_divmod", .plan = split_divmod},
    {"fold_scales", .plan = fold_scales},
    {"apply_winograd", .plan = apply_winograd},
    {"choose_layouts", .plan = choose_layouts}, /* After merging, so that a conversion is part of an epilogue. */
    {"split_reductions", .plan = split_reductions},
    {"tile_and_fuse", .plan = tile_and_fuse},
    {"assign_devices", .plan = assign_devices},
    {"plan_storage", .plan = plan_storage},
    {"schedule_kernels", .program = schedule_kernels},
    {"emit_kernels", .program = emit_kernels},
};

static const char *source_with_names(const Program *program, const Target *target) {
    lower_repeated_kernels(program, target);
    return emit_source(program, target);
}

const char *pipeline_source(const Program *program, const Target *target) {
    if (!target->offload)
        return source_with_names(program, target);
    Text text = {.arena = program->graph->builder->arena};
    for (Side side = 0; side < SIDE_COUNT; side++) {
        const Program *part = generated_on(text.arena, program, side);
        if (part->kernels.count && text.length)
            text_format(&text, "\n/* The code above is for the CPU, and that below for %s. */\n\n", target->device);
        if (part->kernels.count)
            text_add(&text, source_with_names(part, side_target(target, side)));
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
        text_add(&text, pipeline_source(plan->program, plan->target));
    else
        print_program(&text, plan->program);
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
    bool is_graph = true, verifies = is_verifying();
    for (const Pass *pass = passes; pass < passes + COUNT_OF(passes); pass++) {
        clock_t start = dump_folder ? clock() : 0;
        if (pass->plan)
            pass->plan(&plan);
        else if (pass->graph)
            pass->graph(graph);
        else
            run_on_kernels(pass, plan.program, target);
        is_graph &= !pass->ends_graph;
        if (dump_folder)
            dump(&plan, dump_folder, pass, is_graph, (double)(clock() - start) / CLOCKS_PER_SEC);
        const char *fault = verifies && is_graph ? verify_graph(graph) : NULL;
        if (fault)
            fail(graph->builder->context, NOWHERE, "internal error: after the pass \"%s\", %s", pass->name, fault);
    }
    return plan.program;
}
