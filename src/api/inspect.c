/* Reports on a call, and on the process. A specialisation keeps no graph, so a report plans it afresh. */
#include "api/build.h"
#include "api/call.h"
#include "api/error.h"
#include "api/execute.h"
#include "emit/emit.h"
#include "report/explain.h"

#include <jansson.h>

typedef const char *Writer(const Explanation *explanation);

typedef struct {
    const EinloomCall *call;
    const Build *build; /* What the plan must repeat, or NULL. */
    Writer *writer;
    const char *text;
} Inspection;

static void plan_and_write(Context *context, void *data) {
    Inspection *inspection = data;
    const Specialization *specialization = inspection->call->specialization;
    Advice *advice = inspection->build ? advice_repeating(&context->arena, inspection->build->records)
                                       : advice_from_database(context, specialization->function->target);
    Program *program = specialization_plan(specialization, specialization_elaborate(context, specialization), advice);
    inspection->text = inspection->writer(&(Explanation){.context = context,
                                                         .program = program,
                                                         .target = specialization->function->target,
                                                         .slots = inspection->call->frame.slots,
                                                         .seconds = inspection->call->seconds});
}

static char *inspect(const EinloomCall *call, Writer *writer, EinloomError **error) {
    if (!require(call, "call", error) || !require_kernels(call->specialization, error))
        return NULL;
    Context context = {0};
    Build *build = call->seconds ? build_retain(call->build) : build_current(call->specialization);
    Inspection inspection = {.call = call, .build = build, .writer = writer};
    bool succeeded = attempt_or_report(&context, plan_and_write, &inspection, error);
    char *text = succeeded ? export_text(inspection.text, error) : NULL;
    build_release(build);
    arena_free(&context.arena);
    return text;
}

char *einloom_explain(const EinloomCall *call, EinloomFormat format, EinloomError **error) {
    return inspect(call, format == EINLOOM_JSON ? explain_as_json : explain_as_table, error);
}

static const char *write_source(const Explanation *explanation) {
    return emit_source(explanation->program, explanation->target);
}

char *einloom_source(const EinloomCall *call, EinloomError **error) {
    return inspect(call, write_source, error);
}

const char *einloom_version(void) {
    return EINLOOM_VERSION;
}

char *einloom_stats(EinloomError **error) {
    json_t *stats = json_pack("{s:I}", "kernels_compiled", (json_int_t)runtime_kernels_compiled());
    char *text = json_dumps(stats, 0);
    json_decref(stats);
    if (!text)
        report_no_memory(error);
    return text;
}
