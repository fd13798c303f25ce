#include "api/pipeline.h"

#include "base/file.h"
#include "emit/emit.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "plan/command.h"
#include "plan/contract.h"
#include "plan/crop.h"
#include "plan/hoist.h"
#include "plan/place.h"
#include "plan/plan.h"
#include "plan/sink.h"
#include "plan/vendor.h"
#include "schedule/kernels.h"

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
    {"list", .plan = list_writes},
    {"simplify", .plan = simplify_graph},
    {"contract", .plan = order_contractions},
    {"inline", .plan = inline_producers},
    {"simplify", .plan = simplify_graph},
    {"crop", .graph = crop_definitions},
    {"contract", .plan = order_inlined_contractions},
    {"sink", .graph = sink_accumulations}, /* First, so that no term of a running sum is batched. */
    {"hoist", .graph = hoist_from_loops},
    {"sink", .graph = sink_accumulations},
    {"absorb", .plan = absorb_updates}, /* After inlining, so that it sees what each write reads. */
    {"simplify", .plan = simplify_graph},
    {"close", .plan = close_writes},
    {"inline", .plan = inline_producers},
    {"simplify", .plan = simplify_graph},
    {"phases", .plan = cut_phases},
    {"recompute", .plan = recompute_large},
    {"writes", .plan = place_writes},
    {"stages", .plan = form_stages, .ends_graph = true},
    {"vendor", .plan = use_operators},
    {"merge", .plan = merge_stages},
    {"pieces", .plan = cut_pieces},
    {"merge", .plan = merge_stages},
    {"digits", .plan = split_digits},
    {"fold", .plan = fold_scales},
    {"winograd", .plan = apply_winograd},
    {"layout", .plan = choose_layouts}, /* After merging, so that a conversion is part of an epilogue. */
    {"partial", .plan = split_reductions},
    {"group", .plan = group_stages},
    {"place", .plan = place_kernels},
    {"storage", .plan = plan_storage},
    {"schedule", .program = schedule_kernels},
    {"emit", .program = emit_kernels},
};

const char *pipeline_source(const Program *program, const Target *target) {
    if (!target->offload)
        return emit_source(program, target);
    Text text = {.arena = program->graph->builder->arena};
    for (Side side = 0; side < SIDE_COUNT; side++) {
        const Program *part = generated_on(text.arena, program, side);
        if (part->kernels.count && text.length)
            text_format(&text, "\n/* The code above is for the CPU, and that below for %s. */\n\n", target->device);
        if (part->kernels.count)
            text_add(&text, emit_source(part, side_target(target, side)));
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
    bool is_graph = true;
    for (const Pass *pass = passes; pass < passes + COUNT_OF(passes); pass++) {
        clock_t start = clock();
        if (pass->plan)
            pass->plan(&plan);
        else if (pass->graph)
            pass->graph(graph);
        else
            run_on_kernels(pass, plan.program, target);
        is_graph &= !pass->ends_graph;
        if (dump_folder)
            dump(&plan, dump_folder, pass, is_graph, (double)(clock() - start) / CLOCKS_PER_SEC);
        const char *fault = is_graph ? verify_graph(graph) : NULL;
        if (fault)
            fail(graph->builder->context, NOWHERE, "internal error: after the pass \"%s\", %s", pass->name, fault);
    }
    return plan.program;
}
