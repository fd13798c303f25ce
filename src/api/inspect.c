/* Reports on a call, and on the process. A specialisation keeps no graph, so a report plans it afresh. */
#include "compile/build.h"
#include "compile/call/call.h"
#include "compile/call/execute.h"
#include "compile/error.h"
#include "compile/pipeline.h"
#include "device/device.h"
#include "report/explain.h"
#include "schedule/script.h"

#include <jansson.h>
#include <stdatomic.h>

typedef const char *Writer(const Explanation *explanation);

typedef struct {
    const EinloomCall *call;
    const Build *build; /* What the plan must repeat, or NULL. */
    Graph *graph;       /* The one that binding made, if nothing has planned it yet. */
    Writer *writer;
    const char *text;
} Inspection;

static void plan_and_write(Context *context, void *data) {
    Inspection *inspection = data;
    const Specialization *specialization = inspection->call->specialization;
    Advice *advice = inspection->build ? advice_new(&context->arena, inspection->build->records)
                                       : advice_from_database(context, specialization->function->target);
    Graph *graph = inspection->graph;
    if (!graph)
        graph = variant_elaborate(context, specialization, inspection->call->variant);
    double start = monotonic_seconds();
    Program *program = specialization_plan(specialization, graph, advice);
    double planning_seconds = monotonic_seconds() - start;
    inspection->text = inspection->writer(&(Explanation){.context = context,
                                                         .program = program,
                                                         .target = specialization->function->target,
                                                         .slots = inspection->call->frame.slots,
                                                         .seconds = inspection->call->seconds,
                                                         .timeline = &inspection->call->timeline,
                                                         .churn = function_churn(context, specialization->function),
                                                         .planning_seconds = planning_seconds});
}

static char *inspect(const EinloomCall *call, Writer *writer, EinloomError **error) {
    if (!require(call, "call", error) || !require_kernels(call->specialization, error))
        return NULL;
    Draft *draft = atomic_exchange(&call->variant->draft, NULL);
    if (!draft && !(draft = draft_new(error)))
        return NULL;
    Build *build = call->seconds ? build_retain(call->build) : build_current(call->variant);
    Inspection inspection = {.call = call, .build = build, .graph = draft->graph, .writer = writer};
    bool succeeded = attempt_or_report(&draft->context, plan_and_write, &inspection, error);
    char *text = succeeded ? export_text(inspection.text, error) : NULL;
    build_release(build);
    draft_free(draft);
    return text;
}

static const char *write_source(const Explanation *explanation) {
    return pipeline_listing(explanation->program, explanation->target, LISTING_SOURCE);
}

static const char *write_vector_ir(const Explanation *explanation) {
    return pipeline_listing(explanation->program, explanation->target, LISTING_VECTOR_IR);
}

static const char *write_disassembly(const Explanation *explanation) {
    return pipeline_listing(explanation->program, explanation->target, LISTING_DISASSEMBLY);
}

char *einloom_explain(const EinloomCall *call, EinloomFormat format, EinloomError **error) {
    static Writer *const writers[] = {explain_as_table, explain_as_json, explain_as_page,
                                      explain_as_trace, write_vector_ir, write_disassembly};
    if ((unsigned)format < COUNT_OF(writers))
        return inspect(call, writers[format], error);
    report_error(error, "error: there is no format %d", (int)format);
    return NULL;
}

char *einloom_source(const EinloomCall *call, EinloomError **error) {
    return inspect(call, write_source, error);
}

static const char *write_schedules(const Explanation *explanation) {
    return print_schedules(&explanation->context->arena, explanation->program);
}

char *einloom_schedule(const EinloomCall *call, EinloomError **error) {
    return inspect(call, write_schedules, error);
}

const char *einloom_version(void) {
    return EINLOOM_VERSION;
}

static void add_devices(Context *context, void *stats) {
    json_t *devices = json_object_get(stats, "devices");
    for (Device *device = opened_devices(); device; device = device->next) {
        const char *name = device->table->name;
        Counters counters = device_counters(&context->arena, device);
        name = device->index ? format_string(&context->arena, "%s:%d", name, device->index) : name;
        json_t *values = json_object();
        FOR_EACH (counter, counters)
            json_object_set_new(values, counter->name, json_integer(counter->value));
        if (json_object_get(devices, name)) /* Of two adapters with one name, the later is shown. */
            json_decref(values);
        else
            json_object_set_new(devices, name, values);
    }
}

char *einloom_stats(EinloomError **error) {
    json_t *stats =
        json_pack("{s:I, s:I, s:I, s:{}}", "kernels_compiled", (json_int_t)runtime_kernels_compiled(), "plans_made",
                  (json_int_t)builds_planned(), "prepared_bytes", (json_int_t)prepared_bytes_held(), "devices");
    Context context = {0};
    char *text = attempt(&context, add_devices, stats) ? json_dumps(stats, 0) : NULL;
    arena_free(&context.arena);
    json_decref(stats);
    if (!text)
        report_no_memory(error);
    return text;
}
