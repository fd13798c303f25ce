#include "schedule/nest.h"

#include "ir/index.h"
#include "target/cost.h"

Nest *nest_new(Builder *builder) {
    Nest *nest = NEW(builder->arena, Nest);
    *nest = (Nest){.array_of.arena = builder->arena, .scratch_bytes = index_constant(builder, 0)};
    return nest;
}

static Tensor *flat_name(Builder *builder, Nest *nest, Array *array) {
    Tensor *flat = tensor_new(builder, array->tensor->name, array->tensor->dtype, (Exprs){&array->end, 1, 1});
    map_put(&nest->array_of, flat, array);
    return flat;
}

Array *nest_array(Builder *builder, Nest *nest, const Tensor *tensor) {
    Array *array = map_get(&nest->array_of, tensor);
    if (array)
        return array;
    array = NEW(builder->arena, Array);
    *array = (Array){.tensor = tensor, .begin = index_constant(builder, 0), .end = index_constant(builder, 1)};
    for (int axis = 0; axis < tensor->shape.count; axis++) {
        const Expr *stride = tensor->strides.items[axis];
        const Expr *last = index_multiply(builder, index_offset(builder, tensor->shape.items[axis], -1), stride);
        const Expr **side = stride->max < 0 ? &array->begin : &array->end;
        *side = index_add(builder, *side, last);
    }
    if (expr_is(tensor_size(builder, tensor), 0))
        array->begin = array->end = index_constant(builder, 0);
    if (tensor->scope != SCOPE_GLOBAL) {
        array->has_slack = true;
        array->offset = nest->scratch_bytes;
        nest->scratch_bytes = index_add(builder, nest->scratch_bytes, aligned_bytes(builder, tensor));
    }
    array->proven = flat_name(builder, nest, array);
    array->unproven = flat_name(builder, nest, array);
    map_put(&nest->array_of, tensor, array);
    PUSH(builder->arena, &nest->arrays, array);
    return array;
}

Statements *add_task_loop(Builder *builder, Nest *nest, Statements *statements, Exprs variables, bool is_parallel) {
    if (!variables.count)
        return statements;
    nest->is_threaded |= is_parallel;
    const Expr *count = index_constant(builder, 1);
    FOR_EACH (variable, variables)
        count = index_multiply(builder, count, index_max(builder, (*variable)->extent, index_constant(builder, 0)));
    const Expr *task = variables.count == 1 ? variables.items[0] : index_variable(builder, "task", count);
    PUSH(builder->arena, statements, (Statement){.kind = STATEMENT_LOOP, .variable = task, .is_parallel = is_parallel});
    Statements *body = &statements->items[statements->count - 1].body;
    Exprs values = unflatten(builder, task, variables);
    for (int n = 0; n < variables.count && variables.count > 1; n++)
        PUSH(builder->arena, body,
             (Statement){.kind = STATEMENT_LET, .variable = variables.items[n], .value = values.items[n]});
    return body;
}

static void measure(Arena *arena, Kernel *kernel) {
    double tiles = typical_points(kernel->shared), bytes = 0, most_bytes = 0;
    kernel->operations = 0;
    FOR_EACH (stage, kernel->stages) {
        kernel->operations += tiles * stage_operations(arena, *stage);
        bytes += tiles * stage_bytes(arena, *stage);
    }
    FOR_EACH (parameter, kernel->parameters)
        most_bytes += typical_bytes(*parameter);
    kernel->bytes = bytes < most_bytes ? bytes : most_bytes;
}

static void schedule_kernel(const Program *program, const Target *target, Kernel *kernel) {
    Builder *builder = program->graph->builder;
    Nest *nest = nest_new(builder);
    FOR_EACH (parameter, kernel->parameters)
        nest_array(builder, nest, *parameter)->has_slack =
            program->buffers.items[(*parameter)->buffer].area >= AREA_PREPARED;
    measure(builder->arena, kernel);

    double cycles = kernel->operations / vector_lanes(target, DTYPE_F32) / target->arithmetic_per_cycle +
                    streaming_cycles(target, kernel->bytes);
    Statements *body = add_task_loop(builder, nest, &nest->body, kernel->shared, is_worth_threads(target, cycles));
    bool is_alone = kernel->stages.count == 1 && !kernel->shared.count;
    Text text = {.arena = builder->arena};
    for (int n = 0; n < kernel->stages.count; n++) {
        kernel->stages.items[n]->knobs = kernel->knobs;
        if (kernel->knobs)
            kernel->knobs->scope = kernel->stages.count > 1 ? format_string(builder->arena, "%d", n + 1) : NULL;
        const Schedule *schedule =
            default_schedule(builder, target, kernel->stages.items[n], is_alone ? target->threads : 1);
        if (kernel->stages.count > 1)
            text_format(&text, "# stage %d\n", n + 1);
        print_steps(&text, schedule->steps);
        lower_schedule(schedule, nest, body);
    }
    kernel->nest = nest;
    kernel->schedule = text_string(&text);
    kernel->threaded = nest->is_threaded;
    kernel->scratch_bytes = nest->scratch_bytes;
}

typedef struct {
    const Program *program;
    const Target *target;
    Kernel *kernel;
} Scheduling;

static void try_settings(Context *context, void *data) {
    const Scheduling *scheduling = data;
    (void)context;
    schedule_kernel(scheduling->program, scheduling->target, scheduling->kernel);
}

/* Settings that lead to an illegal step are ignored. */
void schedule_kernels(Program *program, const Target *target) {
    Context *context = program->graph->builder->context;
    FOR_EACH (item, program->kernels) {
        Kernel *kernel = *item;
        int errors = context->errors.count;
        kernel->knobs =
            knobs_at(program->advisor, &context->arena, "schedule", kernel->stages.items, kernel->stages.count);
        if (kernel->knobs && attempt(context, try_settings, &(Scheduling){program, target, kernel}))
            continue;
        context->errors.count = errors;
        kernel->knobs = NULL;
        schedule_kernel(program, target, kernel);
    }
}
