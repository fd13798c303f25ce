/* An explanation for programs: the JSON of docs/python.md, and a trace. */
#include "codegen/emit.h"
#include "report/facts.h"
#include "report/format.h"
#include "report/suggestions.h"
#include "stage_passes/assign_devices.h"

#include <inttypes.h>
#include <math.h>

enum { JSON_VERSION = 1 };

static json_t *measured(const Facts *all, double value) {
    return all->is_measured ? json_real(value) : json_null();
}

static json_t *place_json(Place place) {
    if (!place.file)
        return json_null();
    return json_pack("{s:s, s:i, s:i, s:s}", "file", place.file, "line", place.position.line, "column",
                     place.position.column, "text", place.text);
}

static json_t *names_json(Words names) {
    json_t *list = json_array();
    FOR_EACH (name, names)
        json_array_append_new(list, json_string(*name));
    return list;
}

static json_t *code_json(const KernelFacts *facts) {
    if (facts->kernel->kind != KERNEL_GENERATED)
        return json_null();
    json_t *instructions = json_array();
    FOR_EACH (counted, facts->census.counts)
        json_array_append_new(
            instructions,
            json_pack("{s:s, s:s?, s:i, s:b, s:i}", "name", vector_op_info[counted->op].name, "dtype",
                      counted->type.lanes && !counted->type.is_pointer ? dtype_name(counted->type.dtype) : NULL,
                      "lanes", counted->type.lanes, "masked", counted->is_masked, "occurrences", counted->count));
    return json_pack("{s:b, s:o, s:o, s:o}", "is_machine_code", facts->kernel->code.is_machine_code, "instructions",
                     instructions, "functions", names_json(facts->census.functions), "prefetched",
                     names_json(facts->census.prefetched));
}

static json_t *kernel_json(const Facts *all, const KernelFacts *facts) {
    static const char *const kinds[] = {"generated", "operator", "transfer"};
    const Kernel *kernel = facts->kernel;
    json_t *statements = json_array();
    FOR_EACH (statement, facts->statements)
        json_array_append_new(statements, place_json(*statement));
    json_t *json = json_pack("{s:s, s:i, s:f, s:o, s:s, s:s, s:f, s:f}", "phase", phase_names[facts->work.phase],
                             "loop_depth", facts->work.loop_depth, "launches", facts->work.launches, "statements",
                             statements, "expression", facts->expression, "loops", facts->loops, "operations",
                             facts->work.operations, "bytes", facts->work.bytes);
    json_object_update_new(json, json_pack("{s:o, s:b, s:s, s:s?, s:s?, s:o}", "hash",
                                           json_sprintf("%016" PRIx64, kernel->hash), "threaded", kernel->threaded,
                                           "schedule", kernel->schedule ? kernel->schedule : "", "origin",
                                           kernel->origin, "tuning", facts->tuning, "group",
                                           facts->group < 0 ? json_null() : json_integer(facts->group)));
    json_object_update_new(json, json_pack("{s:s, s:s?, s:s, s:s?, s:o, s:o}", "kind", kinds[kernel->kind], "name",
                                           facts->title, "device", facts->where, "reason", kernel->reason, "seconds",
                                           measured(all, facts->own.seconds), "floor_seconds",
                                           measured(all, facts->own.floor)));
    json_object_update_new(json, json_pack("{s:s, s:o}", "label", facts->label, "code", code_json(facts)));
    return json;
}

static json_t *group_json(const Facts *all, const Group *group) {
    json_t *kernels = json_array();
    FOR_EACH (number, group->kernels)
        json_array_append_new(kernels, json_integer(*number));
    return json_pack("{s:s, s:o, s:f, s:o, s:o, s:s, s:s}", "name", group->name, "kernels", kernels, "share",
                     share_of(group->totals.seconds, all->totals.seconds), "seconds",
                     measured(all, group->totals.seconds), "floor_seconds", measured(all, group->totals.floor), "limit",
                     group->limit, "schedule", group->schedule);
}

static json_t *device_json(const Facts *all) {
    const Target *target = all->explanation->target;
    if (!target->offload)
        return json_null();
    return json_pack("{s:s, s:f, s:f, s:o, s:o, s:o}", "name", target->device, "arithmetic_share",
                     share_of(all->on_device.operations, all->totals.operations), "transfer_bytes",
                     all->transfers.bytes, "seconds", measured(all, all->on_device.seconds), "transfer_seconds",
                     measured(all, all->transfers.seconds), "busy_share", measured(all, all->busy_share));
}

static json_t *kernel_number(const Kernel *kernel) {
    return kernel ? json_integer(kernel->number) : json_null();
}

static json_t *largest_json(const Facts *all) {
    const LargestTensor *largest = &all->largest;
    if (!largest->tensor)
        return json_null();
    json_t *shape = json_array();
    FOR_EACH (extent, largest->tensor->shape)
        json_array_append_new(shape, json_integer((json_int_t)size_at(*extent, all->explanation->slots)));
    return json_pack("{s:s, s:s, s:o, s:I, s:s, s:o, s:o}", "name", largest->tensor->name, "dtype",
                     dtype_name(largest->tensor->dtype), "shape", shape, "bytes", (json_int_t)largest->bytes, "reason",
                     largest->reason, "writer", kernel_number(largest->writer), "reader",
                     kernel_number(largest->reader));
}

static json_t *suggestion_json(const Facts *all, const Suggestion *suggestion) {
    json_t *kernels = json_array();
    FOR_EACH (number, suggestion->kernels)
        json_array_append_new(kernels, json_integer(*number));
    return json_pack("{s:s, s:s, s:o, s:o, s:s, s:s, s:f, s:f}", "cause", cause_names[suggestion->cause], "operator",
                     suggestion->subject, "statement", place_json(suggestion->statement), "kernels", kernels, "why",
                     suggestion->why, "change", suggestion->change, "saved_seconds", suggestion->seconds, "saved_share",
                     saved_share(all, suggestion));
}

typedef struct {
    const Facts *all;
    Suggestions suggestions;
} Report;

static json_t *call_json(const void *data) {
    const Report *report = data;
    const Facts *all = report->all;
    json_t *suggestions = json_array();
    FOR_EACH (suggestion, report->suggestions)
        json_array_append_new(suggestions, suggestion_json(all, suggestion));
    json_t *kernels = json_array(), *groups = json_array(), *writes = json_array();
    FOR_EACH (kernel, all->kernels)
        json_array_append_new(kernels, kernel_json(all, kernel));
    FOR_EACH (group, all->groups)
        json_array_append_new(groups, group_json(all, group));
    FOR_EACH (facts, all->writes)
        json_array_append_new(writes, json_pack("{s:s, s:o, s:b, s:o}", "name", facts->write->name, "statement",
                                                place_json(facts->statement), "in_place", facts->write->in_place,
                                                "reader", place_json(facts->reader)));
    json_t *sizes = json_array();
    FOR_EACH (size, all->sizes)
        json_array_append_new(sizes, json_pack("{s:s, s:s, s:o}", "kind", size->kind, "text", size->text, "statement",
                                               place_json(size->statement)));
    return json_pack("{s:i, s:s, s:s, s:f, s:b, s:o, s:I, s:I, s:I, s:o, s:o, s:o, s:o, s:o, s:o}", "version",
                     JSON_VERSION, "function", all->explanation->program->graph->name, "target",
                     all->explanation->target->name, "seconds", all->totals.seconds, "is_measured", all->is_measured,
                     "suggestions", suggestions, "workspace_bytes", (json_int_t)all->workspace_bytes, "saved_bytes",
                     (json_int_t)all->saved_bytes, "prepared_bytes", (json_int_t)all->prepared_bytes, "device",
                     device_json(all), "kernels", kernels, "groups", groups, "writes", writes, "sizes", sizes,
                     "largest", largest_json(all));
}

const char *explain_as_json(const Explanation *explanation) {
    Facts all = gather_facts(explanation);
    FOR_EACH (facts, all.kernels)
        if (facts->kernel->kind == KERNEL_GENERATED)
            facts->census = census_of_kernel(explanation->program,
                                             side_target(explanation->target, facts->kernel->on_device), facts->kernel);
    return json_in_arena(explanation->context, call_json, &(Report){&all, find_suggestions(&all)});
}

/* The trace has a track for the CPU, one for the device and one for transfers. Times are microseconds. */
static json_t *trace_json(const void *data) {
    const Facts *all = data;
    const char *tracks[] = {"cpu", all->explanation->target->device, "transfers"};
    json_t *events = json_array();
    for (int n = 0; n < (all->explanation->target->offload ? COUNT_OF(tracks) : 1); n++)
        json_array_append_new(events, json_pack("{s:s, s:s, s:i, s:i, s:{s:s}}", "ph", "M", "name", "thread_name",
                                                "pid", 1, "tid", n + 1, "args", "name", tracks[n]));
    double origin = INFINITY;
    FOR_EACH (interval, *all->explanation->timeline)
        origin = fmin(origin, interval->start);
    FOR_EACH (interval, *all->explanation->timeline) {
        const KernelFacts *facts = &all->kernels.items[interval->kernel];
        const char *name = facts->title              ? facts->title
                           : facts->statements.count ? facts->statements.items[0].text
                                                     : "kernel";
        int track = facts->kernel->kind == KERNEL_TRANSFER ? 2 : facts->kernel->on_device;
        json_array_append_new(events, json_pack("{s:s, s:s, s:s, s:i, s:i, s:f, s:f, s:{s:i}}", "ph", "X", "name", name,
                                                "cat", phase_names[facts->work.phase], "pid", 1, "tid", track + 1, "ts",
                                                1e6 * (interval->start - origin), "dur", 1e6 * interval->seconds,
                                                "args", "kernel", interval->kernel));
    }
    return json_pack("{s:o}", "traceEvents", events);
}

const char *explain_as_trace(const Explanation *explanation) {
    if (!explanation->seconds)
        fail_with_help(explanation->context, NOWHERE, "profile the call first", "a trace needs measured times");
    Facts all = gather_facts(explanation);
    return json_in_arena(explanation->context, trace_json, &all);
}
