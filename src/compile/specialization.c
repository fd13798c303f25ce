#include "compile/specialization.h"

#include "compile/cache/images.h"
#include "compile/cache/outline.h"
#include "compile/call/call.h"
#include "compile/call/dispatch.h"
#include "compile/error.h"
#include "compile/executable.h"
#include "compile/generalize.h"
#include "compile/history.h"
#include "compile/image/writer.h"
#include "compile/overlap.h"
#include "compile/pipeline.h"
#include "compile/seeds.h"
#include "compile/value.h"
#include "target/offload.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Specialization *specialization;
    const EinloomValue *const *ordered;
    Occasion occasion;
    LIST(void *) addresses; /* Of each argument port. */
    Draft *draft;
    Result result;
    Likeness likeness; /* Of the outline to look for. */
    bool is_found;
    Image outline;
    const char *warning;
} Specializer;

/* Describing the arguments. These steps allocate in the specialisation's own context. */

static void describe_tensor(Arena *arena, Argument *argument, const EinloomTensor *tensor, int order) {
    int64_t *strides = NEW_ARRAY(arena, int64_t, tensor->rank);
    tensor_normal_strides(tensor, strides);
    argument->dtype = (DType)tensor->dtype;
    argument->rank = tensor->rank;
    argument->shape = arena_copy(arena, tensor->shape, sizeof(int64_t) * (size_t)tensor->rank);
    argument->strides = strides;
    argument->on_device = tensor->on_device;
    argument->is_read_only = tensor->read_only;
    argument->differentiated = tensor->gradients & ((1U << order) - 1);
    argument->wants_gradient = tensor->gradients >> order & 1;
}

/* The argument comes with its key, and with what its parameter implies: is_runtime and is_frozen. */
static void describe(Specializer *specializer, Argument *argument, const EinloomValue *value, const char *name) {
    Specialization *specialization = specializer->specialization;
    Arena *arena = &specialization->context.arena;
    Argument item = {.is_runtime = argument->is_runtime, .is_frozen = argument->is_frozen};
    argument->kind = datum_kind(value->kind);
    argument->is_runtime &= value->kind >= EINLOOM_BOOLEAN && value->kind <= EINLOOM_REAL;
    switch (value->kind) {
    case EINLOOM_NONE:
        break;
    case EINLOOM_BOOLEAN:
        argument->value.integer = value->boolean;
        break;
    case EINLOOM_INTEGER:
    case EINLOOM_REAL:
        memcpy(&argument->value, &value->integer, sizeof argument->value);
        break;
    case EINLOOM_STRING:
        argument->string = format_string(arena, "%s", value->string);
        break;
    case EINLOOM_DTYPE:
        argument->dtype = (DType)value->dtype;
        break;
    case EINLOOM_TENSOR:
        describe_tensor(arena, argument, &value->tensor, specialization->function->order);
        PUSH(arena, &specialization->ports,
             (Port){.argument = argument,
                    .name = name,
                    .view_of = -1,
                    .frozen_elements = argument->is_frozen && !argument->on_device ? value->tensor.data : NULL});
        PUSH(arena, &specializer->addresses, value->tensor.data);
        break;
    default:
        argument->items.count = value->collection.count;
        argument->items.items = NEW_ARRAY(arena, Argument, value->collection.count);
        for (int n = 0; n < value->collection.count; n++) {
            const EinloomValue *from = &value->collection.items[n];
            item.key = value->kind == EINLOOM_DICT ? format_string(arena, "%s", from->name) : NULL;
            argument->items.items[n] = item;
            describe(specializer, &argument->items.items[n], from, item_name(arena, name, item.key, n));
        }
    }
}

static void describe_arguments(Context *context, void *data) {
    Specializer *specializer = data;
    Specialization *specialization = specializer->specialization;
    const EinloomFunction *function = specialization->function;
    specialization->arguments = NEW_ARRAY(&context->arena, Argument, function->parameters.count);
    for (int n = 0; n < function->parameters.count; n++) {
        const Parameter *parameter = &function->parameters.items[n];
        if (!specializer->ordered[n] && !parameter->has_default)
            fail(context, parameter->span, "`%s` was given no value for `%s`", einloom_function_name(function),
                 parameter->name);
        if (!specializer->ordered[n])
            continue;
        value_check(context, specializer->ordered[n], parameter->name);
        specialization->arguments[n] =
            (Argument){.is_runtime = !parameter->is_constant, .is_frozen = function->frozen[n]};
        describe(specializer, &specialization->arguments[n], specializer->ordered[n], parameter->name);
    }
    specialization->argument_count = specialization->ports.count;
    const Offload *offload = function->target ? function->target->offload : NULL;
    FOR_EACH (port, specialization->ports) {
        if (port->argument->on_device && !(offload && offload->has_memory))
            fail_with_help(context, NOWHERE,
                           "choose that device as the target, or pass the tensor in the host's memory",
                           "`%s` is on a device, but the target `%s` has no memory of its own", port->name,
                           function->target ? function->target->name : function->target_name);
        specialization->results_on_device |= port->argument->on_device;
    }
    specialization->function_key = function_key(&context->arena, function, &specialization->sources);
}

/* Elaborating. These steps allocate in the graph's context. */

static Call call_of(const EinloomFunction *function, Argument *arguments) {
    /* A core adds in two levels of blocks at any length. A grid cuts a sum only if it expects a long one. */
    enum { SAFE_TERMS_ON_CORES = 1 << 20, SAFE_TERMS_ON_GRID = 1 << 12 };
    const Target *target = function->target;
    return (Call){.function = function->definition,
                  .arguments = arguments,
                  .order = function->order,
                  .safe_terms = !target                 ? 0
                                : target->block_threads ? SAFE_TERMS_ON_GRID
                                                        : SAFE_TERMS_ON_CORES};
}

static void elaborate_once(Context *context, Specializer *specializer) {
    Specialization *specialization = specializer->specialization;
    Elaboration elaboration = elaborate(context, call_of(specialization->function, specialization->arguments));
    specializer->draft->graph = elaboration.graph;
    specializer->result = elaboration.result;
}

/* Needs to know which arguments are written. Returns whether any overlaps another. */
static bool mark_overlaps(Arena *arena, const Specializer *specializer) {
    const Specialization *specialization = specializer->specialization;
    int count = specialization->argument_count;
    Footprint *footprints = NEW_ARRAY(arena, Footprint, count);
    for (int n = 0; n < count; n++) {
        const Argument *argument = specialization->ports.items[n].argument;
        EinloomTensor *tensor = NEW(arena, EinloomTensor);
        *tensor = einloom_tensor(specializer->addresses.items[n], (EinloomDType)argument->dtype, argument->rank,
                                 argument->shape)
                      .tensor;
        tensor->strides = argument->strides;
        footprints[n] = (Footprint){.tensor = tensor, .port = n, .is_written = argument->is_written};
    }
    bool any = group_overlaps(footprints, count);
    for (int n = 0; n < count; n++) {
        Argument *argument = specialization->ports.items[footprints[n].port].argument;
        argument->overlap_group = footprints[n].group;
        argument->offset = footprints[n].offset;
    }
    return any;
}

static void plan_on_trial(Context *context, void *data) {
    const Specialization *specialization = data;
    specialization_plan(specialization, specialization_elaborate(context, specialization),
                        advice_from_database(context, specialization->function->target));
}

/* A user's schedule or an accelerator's small memory may suit the call's own sizes, and not all that it might have. */
static bool needs_exact_sizes(const Specializer *specializer) {
    const EinloomFunction *function = specializer->specialization->function;
    const Target *target = function->target;
    if (!target || !specializer->draft->graph->symbols.count ||
        !(function->schedules.count || (target->scratchpads.count && !target->block_threads)))
        return false;
    Context trial = {0};
    bool can_plan = attempt(&trial, plan_on_trial, specializer->specialization);
    arena_free(&trial.arena);
    return !can_plan;
}

static void choose_sizes(Context *context, void *data) {
    Specializer *specializer = data;
    Specialization *specialization = specializer->specialization;
    const Target *target = specialization->function->target;
    specialization->context.arena.escape = context->arena.escape;        /* The choices go in its own arena. */
    if (!target || !target->offload || !target->offload->operator_count) /* Those are prepared for fixed sizes. */
        choose_runtime_sizes(context, specialization, specializer->occasion);
    specialization->context.arena.escape = NULL;
}

static void note_churn(Context *context, Specializer *specializer) {
    if (specializer->occasion == OCCASION_UNSERVED)
        specializer->warning = churn_warning(context, specializer->specialization);
}

static void build_graph(Context *context, void *data) {
    Specializer *specializer = data;
    Specialization *specialization = specializer->specialization;
    specialization_measure(context, specialization);
    elaborate_once(context, specializer);
    /* Arguments that overlap would do so in other ways at other sizes. */
    if (mark_overlaps(&context->arena, specializer) || needs_exact_sizes(specializer)) {
        drop_runtime_sizes(specialization);
        elaborate_once(context, specializer);
    }
    note_churn(context, specializer);
}

/* Keeping the results, in the specialisation's own context again. */

static void add_result_ports(Arena *arena, Specialization *specialization, const ImageResult *result) {
    if (result->kind == EINLOOM_TENSOR) {
        Argument *viewed = result->view_of >= 0 ? specialization->ports.items[result->view_of].argument : NULL;
        PUSH(arena, &specialization->ports, (Port){.argument = viewed, .result = result, .view_of = result->view_of});
    }
    FOR_ROWS (item, specialization->outline.results, result->items)
        add_result_ports(arena, specialization, item);
}

/* This one step is in the graph's context. */
static void write_outline(Context *context, void *data) {
    Specializer *specializer = data;
    const Graph *graph = specializer->draft->graph;
    ImageWriter writer = image_writer(&context->arena);
    ImageHeader *header = &writer.image.header;
    header->input_count = graph->inputs.count;
    header->output_count = graph->outputs.count;
    header->slot_count = graph->builder->slot_count;
    TensorArguments tensors = {0};
    FOR_EACH (port, specializer->specialization->ports) {
        PUSH(&context->arena, &tensors, port->argument);
        /* Room for the zeros that a rounded result sends. */
        header->output_count += port->argument->wants_gradient && port->argument->gradient < 0;
    }
    write_guards(&writer, graph);
    write_results(&writer, &specializer->result, tensors);
    specializer->outline = writer.image;
}

static void keep_outline(Context *context, void *data) {
    Specializer *specializer = data;
    Specialization *specialization = specializer->specialization;
    specialization->outline = *image_finish(&context->arena, &specializer->outline);
    FOR_EACH (port, specialization->ports)
        specialization->writes |= port->argument->is_written;
    list_runtime_sizes(&context->arena, specialization);
    add_result_ports(&context->arena, specialization, specialization->outline.results.items);
    if (specializer->warning)
        specialization->warning = format_string(&context->arena, "%s", specializer->warning);
}

static void find_seeds(Context *context, void *data) {
    (void)context;
    const Specializer *specializer = data;
    find_seeded_ports(specializer->specialization, specializer->draft->graph);
}

/* The two ways to a specialisation. */

static void abandon(Specializer *specializer) {
    draft_free(specializer->draft);
    if (specializer->specialization)
        specialization_free(specializer->specialization);
    *specializer = (Specializer){.ordered = specializer->ordered, .occasion = specializer->occasion};
}

static bool begin(Specializer *specializer, EinloomFunction *function, EinloomError **error) {
    Specialization *specialization = specializer->specialization = calloc(1, sizeof *specialization);
    if (!specialization)
        return report_no_memory(error);
    specialization->function = function;
    specializer->draft = draft_new(error);
    return specializer->draft && attempt_or_report(&specialization->context, describe_arguments, specializer, error) &&
           attempt_or_report(&specializer->draft->context, choose_sizes, specializer, error);
}

static bool finish_by_elaborating(Specializer *specializer, EinloomError **error) {
    Specialization *specialization = specializer->specialization;
    Draft *draft = specializer->draft;
    if (!attempt_or_report(&draft->context, build_graph, specializer, error) ||
        !attempt_or_report(&draft->context, write_outline, specializer, error) ||
        !attempt_or_report(&specialization->context, keep_outline, specializer, error) ||
        !attempt_or_report(&draft->context, find_seeds, specializer, error))
        return false;
    specializer->draft = NULL;
    return variant_add(specialization, draft, NULL, error);
}

static void find_outline(Context *context, void *data) {
    Specializer *specializer = data;
    Digest key = variant_key(&context->arena, specializer->specialization, specializer->likeness, NULL);
    specializer->is_found = image_find(context, key, &specializer->outline);
    if (specializer->is_found)
        note_churn(context, specializer);
}

/* An outline that was made for other sizes may have ranges or guards that this call fails. */
static bool finish_from_outline(Specializer *specializer) {
    Specialization *specialization = specializer->specialization;
    if (!outline_restore_arguments(&specializer->outline, specialization) ||
        !attempt_or_report(&specialization->context, keep_outline, specializer, NULL))
        return false;
    const BackwardRole *roles = specialization->outline.roles.items;
    for (int n = 0; n < specialization->ports.count; n++)
        specialization->ports.items[n].takes_seed = roles[n].takes_seed;
    return variant_add_cached(specialization, roles, NULL) &&
           specialization_serves(specialization, specializer->ordered);
}

/* A plan for sizes like this call's is as good as its own, but may round differently. One for any sizes is the last
 * resort of a machine that cannot compile. */
static bool may_look_for(const Specializer *specializer, Likeness likeness) {
    const Specialization *specialization = specializer->specialization;
    if (digest_is_zero(specialization->function_key))
        return false;
    if (likeness == LIKENESS_EXACT)
        return true;
    if (specialization->function->deterministic || !asks_for_runtime_sizes(specialization))
        return false;
    return likeness == LIKENESS_NEAR ||
           (specializer->occasion == OCCASION_UNSERVED && !can_make_code(specialization->function->target));
}

static bool find_or_elaborate(Specializer *specializer, EinloomFunction *function, EinloomError **error) {
    if (!begin(specializer, function, error))
        return false;
    for (Likeness likeness = 0; likeness < LIKENESS_COUNT && may_look_for(specializer, likeness); likeness++) {
        specializer->likeness = likeness;
        if (!attempt_or_report(&specializer->draft->context, find_outline, specializer, NULL) || !specializer->is_found)
            continue;
        if (finish_from_outline(specializer))
            return true;
        abandon(specializer);
        if (!begin(specializer, function, error))
            return false;
    }
    return (specializer->occasion == OCCASION_UNSERVED || can_make_code(function->target)) &&
           finish_by_elaborating(specializer, error);
}

Specialization *specialize(EinloomFunction *function, const EinloomValue *const *ordered, Occasion occasion,
                           EinloomError **error) {
    Specializer specializer = {.ordered = ordered, .occasion = occasion};
    if (!find_or_elaborate(&specializer, function, error)) {
        abandon(&specializer);
        return NULL;
    }
    draft_free(specializer.draft);
    keep_specialization(specializer.specialization);
    return specializer.specialization;
}

void specialization_free(Specialization *specialization) {
    call_destroy(specialization->spare);
    variants_free(specialization->variants);
    arena_free(&specialization->context.arena);
    free(specialization);
}

static Magnitudes *measure_frozen(const Specialization *specialization) {
    Magnitudes *all = calloc((size_t)specialization->argument_count + 1, sizeof *all), *next = all;
    for (int n = 0; all && n < specialization->argument_count; n++) {
        const Port *port = &specialization->ports.items[n];
        const Argument *tensor = port->argument;
        if (tensor->is_frozen)
            *next++ =
                measure_magnitudes(port->frozen_elements, tensor->dtype, tensor->rank, tensor->shape, tensor->strides);
    }
    return all;
}

/* All of a function's specialisations have the same frozen tensors, in the same order. */
void specialization_measure(Context *context, const Specialization *specialization) {
    EinloomFunction *function = specialization->function;
    if (!function->target)
        return;
    lock_take(&function->measuring);
    if (!function->magnitudes)
        function->magnitudes = measure_frozen(specialization);
    const Magnitudes *next = function->magnitudes;
    for (int n = 0; next && n < specialization->argument_count && !specialization->is_measured; n++)
        if (specialization->ports.items[n].argument->is_frozen)
            specialization->ports.items[n].argument->magnitudes = *next++;
    ((Specialization *)specialization)->is_measured = next;
    lock_release(&function->measuring);
    if (!next)
        fail(context, NOWHERE, "out of memory");
}

static Argument *copy_arguments(Arena *arena, const Argument *arguments, int count) {
    Argument *copies = arena_copy(arena, arguments, sizeof *arguments * (size_t)count);
    for (int n = 0; n < count; n++) {
        copies[n].items.items = copy_arguments(arena, arguments[n].items.items, arguments[n].items.count);
        if (arguments[n].axes)
            copies[n].axes = arena_copy(arena, arguments[n].axes, sizeof(Axis) * (size_t)arguments[n].rank);
    }
    return copies;
}

Graph *specialization_elaborate(Context *context, const Specialization *specialization) {
    const EinloomFunction *function = specialization->function;
    specialization_measure(context, specialization);
    Argument *arguments = copy_arguments(&context->arena, specialization->arguments, function->parameters.count);
    return elaborate(context, call_of(function, arguments)).graph;
}

const char *dump_folder(void) {
    const char *folder = getenv("EINLOOM_DUMP");
    return folder && *folder ? folder : NULL;
}

Program *specialization_plan(const Specialization *specialization, Graph *graph, Advice *advice) {
    graph->fast_math = specialization->function->fast_math;
    graph->deterministic = specialization->function->deterministic;
    return pipeline_compile(graph, specialization->function->target, specialization->function->schedules,
                            advisor_of(advice), dump_folder());
}
