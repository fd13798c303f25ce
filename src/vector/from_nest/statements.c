/* Translates a kernel's parameters, loops and branches. */
#include "vector/from_nest/translator.h"

#include "ir/index.h"

static void translate_statements(Translator *translator, Statements statements);

/* What a loop changes. */

typedef struct {
    Map registers;
    Values arrays;
    bool writes_any_array;
} Changes;

static void note_write(const Translator *translator, const Expr *target, Changes *changes) {
    if (target->tensor->scope == SCOPE_REGISTER) {
        map_add(&changes->registers, target->tensor);
        return;
    }
    Value *array = map_get(&translator->bound, map_get(&translator->nest->array_of, target->tensor));
    if (map_add(&changes->registers, array))
        PUSH(translator->arena, &changes->arrays, array);
}

static void find_changes(const Translator *translator, Statements statements, Changes *changes) {
    FOR_EACH (statement, statements) {
        FOR_EACH (assignment, statement->assignments)
            note_write(translator, assignment->target, changes);
        FOR_EACH (filling, statement->fillings)
            if (filling->value->op == OP_LOAD && filling->value->tensor->scope == SCOPE_REGISTER)
                note_write(translator, filling->value, changes);
        changes->writes_any_array |= statement->kind == STATEMENT_INTRINSIC;
        find_changes(translator, statement->body, changes);
    }
}

/* Branches. */

typedef struct {
    Value *branch;
    Values before; /* What each register in scope held. */
} Branching;

/* Opens no branch if the condition always holds. */
static Branching start_branch(Translator *translator, Value *condition) {
    Branching branching = {0};
    if (is_constant_of(condition, true))
        return branching;
    FOR_EACH (tensor, translator->registers)
        PUSH(translator->arena, &branching.before, map_get(&translator->bound, *tensor));
    branching.branch = open_if(translator->code, condition, false);
    return branching;
}

static void finish_branch(Translator *translator, Branching branching) {
    if (!branching.branch)
        return;
    close_if(translator->code, branching.branch);
    for (int n = 0; n < branching.before.count; n++) {
        const Tensor *tensor = translator->registers.items[n];
        Value *changed = map_get(&translator->bound, tensor);
        Value *merged = build_merge(translator->code, branching.branch, changed, branching.before.items[n]);
        if (merged != changed)
            merged->name = tensor->name;
        map_put(&translator->bound, tensor, merged);
    }
}

/* Loops. */

/* Where a part of the kernel starts, among so many tasks. */
static Value *start_of_part(Translator *translator, Value *tasks, int later) {
    VectorBuilder *code = translator->code;
    Value *part = build_with_integer(code, V_ADD, translator->part, later);
    return build_binary(code, V_QUOTIENT, build_binary(code, V_MULTIPLY, tasks, part), translator->parts);
}

static void bind(Translator *translator, const Expr *variable, Value *value) {
    if (!value->name && value->op != V_CONSTANT)
        value->name = variable->name;
    map_put(&translator->bound, variable, value);
}

static Value *divide(VectorBuilder *code, Op op, Value *left, Value *right) {
    return divide_naturals(code, op, left, INT64_MAX, right);
}

/* Binds a run to at most `wanted` places from `first`, and returns how many follow its first. */
static Value *bind_run(Translator *translator, const Run *run, Value *first, Value *wanted) {
    VectorBuilder *code = translator->code;
    Value *room = build_binary(code, V_SUBTRACT, translate(translator, run->first->extent), first);
    Value *others = build_with_integer(code, V_SUBTRACT, build_binary(code, V_SMALLER, wanted, room), 1);
    bind(translator, run->first, first);
    bind(translator, run->others, others);
    return others;
}

/* Each trip takes the largest rectangle that starts at the part's next task. Returns the task after that. */
static Value *take_rectangle(Translator *translator, const Statement *loop, Value *task, Value *end) {
    VectorBuilder *code = translator->code;
    const Run *along = &loop->runs.items[loop->runs.count - 1], *across = loop->runs.count > 1 ? along - 1 : NULL;
    Value *width = translate(translator, along->first->extent), *left = build_binary(code, V_SUBTRACT, end, task);
    Value *row = divide(code, OP_FLOOR_DIVIDE, task, width);
    Value *length =
        build_with_integer(code, V_ADD, bind_run(translator, along, divide(code, OP_MODULO, task, width), left), 1);
    Value *next = build_binary(code, V_ADD, task, length);
    if (!across) {
        bind(translator, loop->variable, row);
        return next;
    }
    Value *height = translate(translator, across->first->extent),
          *whole_rows = divide(code, OP_FLOOR_DIVIDE, left, width);
    bind(translator, loop->variable, divide(code, OP_FLOOR_DIVIDE, row, height));
    Value *rows =
        build_select(code, build_binary(code, V_LESS, length, width), build_integer(code, task->type, 1), whole_rows);
    Value *below = bind_run(translator, across, divide(code, OP_MODULO, row, height), rows);
    return build_binary(code, V_ADD, next, build_binary(code, V_MULTIPLY, below, width));
}

static void translate_trips(Translator *translator, const Statement *statement, Value *first, Value *end) {
    VectorBuilder *code = translator->code;
    Changes changes = {.registers.arena = translator->arena};
    find_changes(translator, statement->body, &changes);
    Value *loop = open_loop(code, first, end, changes.writes_any_array ? NULL : &changes.arrays);
    Value *counter = loop->phis.items[0],
          **carries = NEW_ARRAY(translator->arena, Value *, translator->registers.count);
    loop->unrolls = statement->unrolls;
    loop->name = statement->variable->name;
    for (int n = 0; n < translator->registers.count; n++) {
        const Tensor *tensor = translator->registers.items[n];
        if (!map_get(&changes.registers, tensor))
            continue;
        map_put(&translator->bound, tensor, carries[n] = build_carry(code, loop, map_get(&translator->bound, tensor)));
        carries[n]->name = tensor->name;
    }
    if (statement->runs.count) {
        counter->name = "task";
        carry_on(code, counter, take_rectangle(translator, statement, counter, end));
    } else {
        bind(translator, statement->variable, counter);
    }
    translate_statements(translator, statement->body);
    for (int n = 0; n < translator->registers.count; n++)
        if (carries[n])
            carry_on(code, carries[n], map_get(&translator->bound, translator->registers.items[n]));
    close_loop(code, loop);
    for (int n = 0; n < translator->registers.count; n++)
        if (carries[n])
            map_put(&translator->bound, translator->registers.items[n], build_exit(code, carries[n]));
}

static void translate_loop(Translator *translator, const Statement *loop) {
    VectorBuilder *code = translator->code;
    const Expr *trips = loop->runs.count ? loop->value : loop->variable->extent;
    Value *end = build_convert(code, translate(translator, trips), index_dtype(translator, trips));
    Value *first = build_integer(code, end->type, 0);
    if (loop->is_parallel) {
        first = start_of_part(translator, end, 0);
        end = start_of_part(translator, end, 1);
    }
    bool always_runs = !loop->is_parallel && trips->min > 0;
    Branching guard = always_runs ? (Branching){0} : start_branch(translator, build_binary(code, V_LESS, first, end));
    translate_trips(translator, loop, first, end);
    finish_branch(translator, guard);
}

/* Statements. */

static void translate_statement(Translator *translator, const Statement *statement) {
    switch (statement->kind) {
    case STATEMENT_BLOCK:
        if (statement->assignments.items[0].target->tensor->scope != SCOPE_REGISTER)
            translate_stores(translator, statement->assignments);
        else
            FOR_EACH (assignment, statement->assignments)
                assign_register(translator, assignment);
        return;
    case STATEMENT_INTRINSIC:
        translate_intrinsic(translator, statement);
        return;
    case STATEMENT_PREFETCH: {
        const NestArray *array = map_get(&translator->nest->array_of, statement->value->tensor);
        build_access(translator->code, V_PREFETCH,
                     locate_element(translator, array, statement->value->operands.items[0]), NULL);
        return;
    }
    case STATEMENT_LET:
        bind(translator, statement->variable, translate(translator, statement->value));
        return;
    case STATEMENT_LOOP:
        translate_loop(translator, statement);
        return;
    case STATEMENT_IF: {
        Branching branching = start_branch(translator, translate(translator, statement->value));
        translate_statements(translator, statement->body);
        finish_branch(translator, branching);
    }
    }
}

static void translate_statements(Translator *translator, Statements statements) {
    int outer_registers = translator->registers.count;
    FOR_EACH (statement, statements) {
        begin_statement(translator, statement);
        translate_statement(translator, statement);
    }
    while (translator->registers.count > outer_registers)
        map_put(&translator->bound, translator->registers.items[--translator->registers.count], NULL);
}

/* Parameters. */

static bool kernel_writes(const Kernel *kernel, const Tensor *tensor) {
    FOR_EACH (stage, kernel->stages)
        if (stage_writes(*stage, tensor))
            return true;
    return false;
}

static void bind_array(Translator *translator, const NestArray *array, Value description) {
    DType dtype = array->tensor->dtype;
    description.type = (Type){dtype == DTYPE_BOOL ? DTYPE_U8 : dtype, 1, true};
    description.name = array->tensor->name;
    Value *pointer = build_value(translator->code, description);
    pointer->array = pointer;
    map_put(&translator->bound, array, pointer);
    if (pointer->op == V_BUFFER)
        PUSH(translator->arena, &translator->code->kernel->parameters, pointer);
}

static void bind_parameters(Translator *translator, const Kernel *kernel) {
    VectorBuilder *code = translator->code;
    const Nest *nest = translator->nest;
    Type index = scalar_type(DTYPE_I64);
    for (int n = 0; n < nest->arrays.count; n++)
        if (!nest->arrays.items[n]->offset)
            bind_array(
                translator, nest->arrays.items[n],
                (Value){V_BUFFER, .number = n, .is_written = kernel_writes(kernel, nest->arrays.items[n]->tensor)});
    for (int n = 0; n < kernel->integers.count; n++) {
        Value *integer = build_value(code, (Value){V_INTEGER, index, .number = n});
        bind(translator, kernel->integers.items[n], integer);
        PUSH(translator->arena, &code->kernel->parameters, integer);
    }
    FOR_EACH (array, nest->arrays)
        if ((*array)->offset)
            bind_array(translator, *array, (Value){V_SCRATCH, OPERANDS(translate(translator, (*array)->offset))});
    if (nest->thread)
        bind(translator, nest->thread, build_value(code, (Value){.op = V_THREAD, .type = scalar_type(DTYPE_I32)}));
    if (nest->block)
        bind(translator, nest->block,
             build_value(code, (Value){.op = V_BLOCK, .type = scalar_type(index_dtype(translator, nest->block))}));
    translator->part = build_value(code, (Value){V_PART, index, .name = "part"});
    translator->parts = build_value(code, (Value){V_PARTS, index, .name = "parts"});
}

bool is_prepared_elsewhere(const Target *target, const Kernel *kernel) {
    return kernel->phase == PHASE_PREPARE && target->dialect == DIALECT_C && target_missing_feature(target);
}

VectorKernel *nest_to_vectors(Arena *arena, Builder *builder, const Target *target, const Kernel *kernel,
                              VectorUse use) {
    Abilities can = is_prepared_elsewhere(target, kernel) ? portable_abilities(target) : abilities_of(target);
    VectorBuilder code = start_vector_kernel(arena, can);
    code.steps_addresses = use == FOR_MACHINE_CODE;
    Translator translator = {&code, arena, builder, kernel->nest, use, .bound.arena = arena};
    begin_statement(&translator, &(Statement){0});
    bind_parameters(&translator, kernel);
    translate_statements(&translator, kernel->nest->body);
    if (code.can.is_grid) {
        code.kernel->block_threads = kernel->block_threads;
        code.kernel->shared_bytes = kernel->shared_bytes;
        /* Two blocks share a unit's registers, unless the totals would take more than half of what that leaves. */
        code.kernel->blocks_per_unit = kernel->nest->total_bytes > target->vector_registers ? 1 : 2;
    }
    prune_vector_kernel(arena, code.kernel);
    return code.kernel;
}
