#include "lower/nest.h"

#include "ir/index.h"

Nest *nest_new(Builder *builder, const Target *target) {
    Nest *nest = NEW(builder->arena, Nest);
    *nest = (Nest){.array_of.arena = builder->arena,
                   .placement_of.arena = builder->arena,
                   .scratch_bytes = index_constant(builder, 0)};
    if (is_grid(target))
        nest->thread = index_variable(builder, "thread", index_constant(builder, target->block_threads));
    return nest;
}

static Tensor *flat_name(Builder *builder, Nest *nest, NestArray *array) {
    Tensor *flat = tensor_new(builder, array->tensor->name, array->tensor->dtype, (Exprs){&array->end, 1, 1});
    map_put(&nest->array_of, flat, array);
    return flat;
}

static void find_ends(Builder *builder, NestArray *array) {
    const Tensor *tensor = array->tensor;
    const Expr *zero = index_constant(builder, 0), *size = tensor_size(builder, tensor);
    const Expr *begin = zero, *end = index_constant(builder, 1);
    for (int axis = 0; axis < tensor->shape.count; axis++) {
        const Expr *stride = tensor->strides.items[axis];
        const Expr *last = index_multiply(builder, index_offset(builder, tensor->shape.items[axis], -1), stride);
        const Expr **side = stride->min < 0 && stride->max <= 0 ? &begin : &end;
        *side = index_add(builder, *side, last);
    }
    const Expr *has_elements = index_less(builder, zero, size);
    array->begin = expr_select(builder, has_elements, begin, zero);
    bool is_dense = expr_is(index_equal(builder, end, size), true);
    array->end = is_dense ? size : expr_select(builder, has_elements, end, zero);
}

NestArray *nest_array(Builder *builder, Nest *nest, const Tensor *tensor) {
    NestArray *array = map_get(&nest->array_of, tensor);
    if (array)
        return array;
    array = NEW(builder->arena, NestArray);
    *array = (NestArray){.tensor = tensor};
    find_ends(builder, array);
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

void note_total_bytes(Nest *nest, int64_t bytes) {
    nest->total_bytes = bytes > nest->total_bytes ? bytes : nest->total_bytes;
}

bool is_aligned_array(const NestArray *array) {
    return array->has_slack;
}

const Expr *scalar_register(Builder *builder, const char *name, DType dtype) {
    Tensor *tensor = tensor_new(builder, name, dtype, (Exprs){0});
    tensor->scope = SCOPE_REGISTER;
    return expr_load(builder, tensor, NULL);
}

static const Expr *count_points(Builder *builder, Exprs variables) {
    const Expr *count = index_constant(builder, 1);
    FOR_EACH (variable, variables)
        count = index_multiply(builder, count, index_max(builder, (*variable)->extent, index_constant(builder, 0)));
    return count;
}

static void name_point(Builder *builder, const Expr *flat, Exprs variables, Statements *statements) {
    Exprs values = unflatten(builder, flat, variables);
    for (int n = 0; n < variables.count; n++)
        if (variables.items[n] != flat)
            PUSH(builder->arena, statements,
                 (Statement){.kind = STATEMENT_LET, .variable = variables.items[n], .value = values.items[n]});
}

Statements *add_task_loop(Builder *builder, Nest *nest, Statements *statements, Exprs variables, bool is_parallel) {
    if (!variables.count)
        return statements;
    nest->is_threaded |= is_parallel;
    const Expr *count = count_points(builder, variables);
    if (is_parallel)
        nest->tasks = nest->blocks = count;
    const Expr *task = variables.count == 1 ? variables.items[0] : index_variable(builder, "task", count);
    Statements *body = statements;
    if (nest->thread && is_parallel) {
        nest->block = task;
    } else {
        PUSH(builder->arena, body, (Statement){.kind = STATEMENT_LOOP, .variable = task, .is_parallel = is_parallel});
        body = &body->items[body->count - 1].body;
    }
    name_point(builder, task, variables, body);
    return body;
}

Statements *add_run_loop(Builder *builder, Nest *nest, Statements *statements, Exprs variables, Runs runs) {
    nest->is_threaded = true;
    nest->tasks = nest->blocks = count_points(builder, variables);
    FOR_EACH (run, runs)
        nest->tasks = index_multiply(builder, nest->tasks, count_points(builder, (Exprs){&run->first, 1, 1}));
    const Expr *block = variables.count == 1 ? variables.items[0] : index_variable(builder, "block", nest->blocks);
    PUSH(builder->arena, statements,
         (Statement){
             .kind = STATEMENT_LOOP, .variable = block, .value = nest->tasks, .is_parallel = true, .runs = runs});
    Statements *body = &statements->items[statements->count - 1].body;
    if (variables.count)
        name_point(builder, block, variables, body);
    return body;
}

Statements *add_rolled_loop(Arena *arena, Statements *statements, const Expr *variable) {
    if (!statements)
        return NULL;
    PUSH(arena, statements, (Statement){.kind = STATEMENT_LOOP, .variable = variable, .unrolls = 1});
    return &statements->items[statements->count - 1].body;
}

void add_assignments(Arena *arena, Statements *statements, Assignments assignments) {
    if (statements && assignments.count)
        PUSH(arena, statements, (Statement){.kind = STATEMENT_BLOCK, .assignments = assignments, .lanes = 1});
}

void add_assignment(Arena *arena, Statements *statements, const Expr *target, const Expr *value) {
    Assignments assignments = {0};
    PUSH(arena, &assignments, (Assignment){.target = target, .value = value});
    add_assignments(arena, statements, assignments);
}

Statements *add_branch(Arena *arena, Statements *statements, const Expr *condition) {
    if (!statements)
        return NULL;
    if (expr_is_constant(condition))
        return condition->value.integer ? statements : NULL;
    PUSH(arena, statements, (Statement){.kind = STATEMENT_IF, .value = condition});
    return &statements->items[statements->count - 1].body;
}

void add_barrier(Arena *arena, const Nest *nest, Statements *statements) {
    static const char barrier[] = "BARRIER();";
    if (nest->thread && statements &&
        !(statements->count && statements->items[statements->count - 1].spelling == barrier))
        add_intrinsic(arena, statements, barrier, NULL, 0);
}

void add_intrinsic(Arena *arena, Statements *statements, const char *spelling, const Filling *fillings, int count) {
    if (!statements || !spelling)
        return;
    Statement statement = {.kind = STATEMENT_INTRINSIC, .spelling = spelling};
    for (int n = 0; n < count; n++)
        if (fillings[n].placeholder)
            PUSH(arena, &statement.fillings, fillings[n]);
    PUSH(arena, statements, statement);
}
