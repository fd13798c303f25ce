/* Prints a kernel: its function, and the statements of its nest. */
#include "codegen/c/emit.h"

#include "base/embedded.h"
#include "codegen/c/printer.h"
#include "cost/cycles.h"
#include "ir/index.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

/* Blocks. */

static void survey(Printer *printer, const Expr *x) {
    if (!x || !x->has_load)
        return;
    map_count(&printer->uses, x);
    if (map_tally(&printer->uses, x) > 1)
        return;
    if (x->op == OP_LOAD)
        PUSH(printer->builder->arena, &printer->loads, x);
    FOR_EACH (operand, x->operands)
        survey(printer, *operand);
}

static void begin_statement(Printer *printer, const Statement *statement) {
    Arena *arena = printer->builder->arena;
    printer->lanes = statement->lanes;
    printer->lane_variables.count = printer->loads.count = printer->known.count = printer->temporaries.count = 0;
    printer->uses = printer->values = (Map){.arena = arena};
    FOR_EACH (assignment, statement->assignments) {
        if (assignment->lane && exprs_find(printer->lane_variables, assignment->lane) < 0)
            PUSH(arena, &printer->lane_variables, assignment->lane);
        survey(printer, assignment->value);
        survey(printer, assignment->guard);
    }
}

/* Combines halves until lane 0 holds them all. */
static const char *fold_lanes(Printer *printer, const Assignment *assignment) {
    Builder *builder = printer->builder;
    DType dtype = assignment->value->dtype;
    const Expr *folded = assignment->value;
    for (int half = printer->lanes / 2; half >= 1; half /= 2) {
        int picks[MAX_LANES];
        for (int n = 0; n < printer->lanes; n++)
            picks[n] = n ^ half;
        const char *vector = print_vector(printer, folded);
        Tensor *swapped =
            tensor_new(builder, "swapped", dtype, (Exprs){(const Expr *[]){assignment->lane->extent}, 1, 1});
        swapped->scope = SCOPE_REGISTER;
        map_put(&printer->names, swapped,
                print_shuffle(printer, value_type(printer, dtype, true), vector, vector, printer->lanes, picks));
        folded = expr_binary(builder, assignment->reducer, folded, expr_load(builder, swapped, &assignment->lane));
    }
    return FORMAT(printer, dtype == DTYPE_BOOL ? "%s[0] != 0" : "%s[0]", print_vector(printer, folded));
}

static const char *operand_for(Printer *printer, const Assignment *assignment, const Expr *x) {
    return assignment->lane ? print_vector(printer, x) : print_value(printer, x);
}

static const char *accumulated(Printer *printer, const Assignment *assignment) {
    Builder *builder = printer->builder;
    const Expr *value = assignment->value, *lane = assignment->lane;
    if (assignment->keeps_idle_lanes && !expr_is(lane->extent, printer->lanes)) {
        /* The lanes past the end take in the identity. */
        const Expr *every = index_variable(builder, "lane", index_constant(builder, printer->lanes));
        PUSH(builder->arena, &printer->lane_variables, every);
        const Expr *identity = expr_identity(builder, assignment->reducer, value->dtype);
        value = expr_select(builder, index_less(builder, every, lane->extent), value, identity);
    }
    const Expr *product = value->op == OP_NEGATE ? value->operands.items[0] : value;
    if (assignment->reducer != OP_ADD || product->op != OP_MULTIPLY || !dtype_is_float(value->dtype))
        return operand_for(printer, assignment, expr_binary(builder, assignment->reducer, assignment->target, value));
    const char *operands[3];
    for (int n = 0; n < 3; n++)
        operands[n] = operand_for(printer, assignment, n < 2 ? product->operands.items[n] : assignment->target);
    if (product != value)
        operands[0] = FORMAT(printer, "(-%s)", operands[0]);
    return print_call(printer, "fma", value->dtype, lane, 3, operands);
}

static void assign_register(Printer *printer, const Assignment *assignment) {
    const Tensor *target = assignment->target->tensor;
    const char *name = c_name(printer, target, target->name), *value;
    if (assignment->reducer == OP_NONE)
        value = operand_for(printer, assignment, assignment->value);
    else if (assignment->lane && !target->shape.count)
        value = fold_lanes(printer, assignment);
    else
        value = accumulated(printer, assignment);
    print_line(printer, "%s = %s;", name, value);

    /* What was computed from the register is stale now. */
    int kept = 0;
    FOR_EACH (known, printer->temporaries)
        if (!strstr(known->code, name))
            printer->temporaries.items[kept++] = *known;
    printer->temporaries.count = kept;
    FOR_EACH (x, printer->known)
        if (!map_tally(&printer->uses, *x) && (*x)->has_load)
            map_put(&printer->values, *x, NULL);
}

static void print_block(Printer *printer, const Statement *block) {
    if (block->assignments.items[0].target->tensor->scope != SCOPE_REGISTER) {
        print_stores(printer, block->assignments);
        return;
    }
    FOR_EACH (assignment, block->assignments) {
        const Tensor *target = assignment->target->tensor;
        if (!map_get(&printer->names, target))
            print_line(printer, "%s %s;", value_type(printer, target->dtype, target->shape.count),
                       c_name(printer, target, target->name));
        assign_register(printer, assignment);
    }
}

/* Statements. */

/* Each trip takes the largest rectangle that starts at the part's next task. */
static void open_runs(Printer *printer, const Statement *loop) {
    const Run *along = &loop->runs.items[loop->runs.count - 1], *across = loop->runs.count > 1 ? along - 1 : NULL;
    const char *tasks = print_value(printer, loop->value), *width = print_value(printer, along->first->extent);
    const char *height = across ? print_value(printer, across->first->extent) : "1";
    const char *first = c_name(printer, along->first, "first"), *others = c_name(printer, along->others, "others");
    OPEN(printer, "for (i64 task = (i64)%s * part / parts, end = (i64)%s * (part + 1) / parts; task < end;) {", tasks,
         tasks);
    print_line(printer, "i64 %s = task / %s / %s, %s = task %% %s;",
               c_name(printer, loop->variable, loop->variable->name), width, height, first, width);
    print_line(printer, "i64 %s = (end - task < %s - %s ? end - task : %s - %s) - 1;", others, width, first, width,
               first);
    if (across) {
        const char *top = c_name(printer, across->first, "first"), *below = c_name(printer, across->others, "others");
        print_line(printer, "i64 %s = task / %s %% %s, rows = %s + 1 < %s ? 1 : (end - task) / %s;", top, width, height,
                   others, width, width);
        print_line(printer, "i64 %s = (rows < %s - %s ? rows : %s - %s) - 1;", below, height, top, height, top);
        print_line(printer, "task += %s * %s;", below, width);
    }
    print_line(printer, "task += %s + 1;", others);
}

static void open_loop(Printer *printer, const Statement *loop) {
    const char *name = c_name(printer, loop->variable, loop->variable->name),
               *trips = print_value(printer, loop->variable->extent);
    if (loop->is_parallel)
        OPEN(printer, "for (i64 %s = (i64)%s * part / parts, end = (i64)%s * (part + 1) / parts; %s < end; %s++) {",
             name, trips, trips, name, name);
    else
        OPEN(printer, "%sfor (%s %s = 0; %s < %s; %s++) {",
             loop->unrolls && is_grid(printer->target) ? FORMAT(printer, "UNROLL(%d) ", loop->unrolls) : "",
             index_type(printer, loop->variable->extent), name, name, trips, name);
}

static const char *print_filling(Printer *printer, const Filling *filling) {
    const Expr *x = filling->value;
    if (!filling->is_address)
        return print_value(printer, x);
    if (x->tensor->scope == SCOPE_REGISTER)
        return c_name(printer, x->tensor, x->tensor->name);
    const char *name = c_name(printer, map_get(&printer->nest->array_of, x->tensor), x->tensor->name);
    return FORMAT(printer, "(%s + %s)", name, print_value(printer, x->operands.items[0]));
}

static void print_intrinsic(Printer *printer, const Statement *statement) {
    Text line = {.arena = printer->builder->arena};
    const char *rest = statement->spelling;
    for (const char *mark; (mark = strchr(rest, '$'));) {
        size_t length = strspn(mark + 1, PLACEHOLDER_LETTERS);
        text_append(&line, rest, (size_t)(mark - rest));
        FOR_EACH (filling, statement->fillings)
            if (strlen(filling->placeholder) == length && strncmp(filling->placeholder, mark + 1, length) == 0)
                text_add(&line, print_filling(printer, filling));
        rest = mark + 1 + length;
    }
    print_line(printer, "%s%s", text_string(&line), rest);
}

static void print_statements(Printer *printer, Statements statements) {
    FOR_EACH (statement, statements) {
        begin_statement(printer, statement);
        switch (statement->kind) {
        case STATEMENT_BLOCK:
            print_block(printer, statement);
            continue;
        case STATEMENT_INTRINSIC:
            print_intrinsic(printer, statement);
            continue;
        case STATEMENT_LET:
            print_line(printer, "%s %s = %s;", index_type(printer, statement->variable),
                       c_name(printer, statement->variable, statement->variable->name),
                       print_value(printer, statement->value));
            continue;
        case STATEMENT_LOOP:
            if (statement->runs.count)
                open_runs(printer, statement);
            else
                open_loop(printer, statement);
            break;
        case STATEMENT_IF:
            OPEN(printer, "if (%s) {", print_value(printer, statement->value));
            break;
        }
        print_statements(printer, statement->body);
        close_brace(printer);
    }
}

static bool kernel_writes(const Kernel *kernel, const Tensor *tensor) {
    FOR_EACH (stage, kernel->stages)
        if (stage_writes(*stage, tensor))
            return true;
    return false;
}

static void print_grid_kernel(Printer *printer, const Kernel *kernel) {
    const Nest *nest = kernel->nest;
    Text parameters = {.arena = printer->builder->arena};
    FOR_EACH (item, nest->arrays)
        if (!(*item)->offset)
            text_format(&parameters, ", %sBUFFER(%s, %s)", kernel_writes(kernel, (*item)->tensor) ? "" : "CONSTANT_",
                        memory_type(printer, (*item)->tensor->dtype, false),
                        c_name(printer, *item, (*item)->tensor->name));
    FOR_EACH (integer, kernel->integers)
        text_format(&parameters, ", i64 %s", c_name(printer, *integer, (*integer)->name));
    /* Two blocks share a unit's registers, unless the totals would take more than half of what that leaves. */
    int blocks = nest->total_bytes > printer->target->vector_registers ? 1 : 2;
    OPEN(printer, "ENTRY(%d, %d) KERNEL(%s) {", kernel->block_threads, blocks,
         parameters.length ? parameters.bytes + 2 : "void");
    begin_statement(printer, &(Statement){0});
    if (kernel->shared_bytes)
        print_line(printer, "SHARED_MEMORY(%d);", kernel->shared_bytes);
    FOR_EACH (item, nest->arrays) {
        const char *type = memory_type(printer, (*item)->tensor->dtype, false);
        const char *name = c_name(printer, *item, (*item)->tensor->name);
        if ((*item)->offset)
            print_line(printer, "OPEN_SHARED(%s, %s, %s);", type, name, print_value(printer, (*item)->offset));
        else
            print_line(printer, "OPEN_BUFFER(%s, %s);", type, name);
    }
    print_line(printer, "i32 %s = THREAD(%d);", print_value(printer, nest->thread), kernel->block_threads);
    if (nest->block)
        print_line(printer, "%s %s = BLOCK();", index_type(printer, nest->block), print_value(printer, nest->block));
    print_statements(printer, nest->body);
    close_brace(printer);
}

/* In C, the work is in a function of its own because compilers heed `restrict` only on parameters. */
static void print_kernel(Text *text, const Program *program, const Target *target, const Kernel *kernel,
                         bool keeps_names) {
    Builder *builder = program->graph->builder;
    Printer printer = {builder, target, kernel->nest, text, .keeps_names = keeps_names, .names.arena = builder->arena};
    if (is_grid(target)) {
        print_grid_kernel(&printer, kernel);
        return;
    }
    Text parameters = {.arena = builder->arena}, arguments = {.arena = builder->arena};
    FOR_EACH (item, kernel->nest->arrays)
        text_format(&parameters, "%s *restrict %s, ", memory_type(&printer, (*item)->tensor->dtype, false),
                    c_name(&printer, *item, (*item)->tensor->name));
    FOR_EACH (integer, kernel->integers)
        text_format(&parameters, "i64 %s, ", c_name(&printer, *integer, (*integer)->name));
    OPEN(&printer, "static __attribute__((noinline)) void BODY_OF(KERNEL)(%sint part, int parts) {",
         text_string(&parameters));
    print_statements(&printer, kernel->nest->body);
    close_brace(&printer);

    OPEN(&printer, "void KERNEL(void *const *buffers, const i64 *integers, char *scratch, int part, int parts) {");
    begin_statement(&printer, &(Statement){0});
    for (int n = 0; n < kernel->integers.count; n++)
        print_line(&printer, "i64 %s = integers[%d];", print_value(&printer, kernel->integers.items[n]), n);
    for (int n = 0; n < kernel->nest->arrays.count; n++) {
        const Expr *offset = kernel->nest->arrays.items[n]->offset;
        text_add(&arguments, offset ? FORMAT(&printer, "(void *)(scratch + %s), ", print_value(&printer, offset))
                                    : FORMAT(&printer, "buffers[%d], ", n));
    }
    FOR_EACH (integer, kernel->integers)
        text_format(&arguments, "%s, ", print_value(&printer, *integer));
    print_line(&printer, "BODY_OF(KERNEL)(%spart, parts);", text_string(&arguments));
    close_brace(&printer);
}

const char *emit_prelude(Arena *arena, const Target *target) {
    Text text = {.arena = arena};
    static const char *const files[][5] = {[DIALECT_C] = {"types.h", "math.h", "scalar.h", "memory.h"},
                                           [DIALECT_CUDA] = {"cuda.h", "ptx.h", "scalar.h", "grid.h", "tensor_cores.h"},
                                           [DIALECT_OPENCL] = {"opencl.h", "scalar.h", "grid.h"}};
    text_format(&text, "#define VECTOR_BYTES %d\n", target->vector_bytes);
    for (int n = 0; n < COUNT_OF(*files) && files[target->dialect][n]; n++)
        text_add(&text,
                 embedded_file(format_string(arena, "src/codegen/c/prelude/%s", files[target->dialect][n]))->text);
    for (int lanes = vector_lanes(target, DTYPE_F64); lanes <= vector_lanes(target, DTYPE_F32) && !is_grid(target);
         lanes *= 2)
        for (DType dtype = DTYPE_I8; dtype < DTYPE_INDEX; dtype++)
            text_format(&text, "typedef %s %sx%d __attribute__((vector_size(%d)));\n", dtype_name(dtype),
                        dtype_name(dtype), lanes, lanes * dtype_bytes(dtype));
    if (target->scratchpads.count) {
        text_add(&text, "#define SCRATCHPAD_BYTES");
        FOR_EACH (memory, target->scratchpads)
            text_format(&text, "%s %" PRId64, memory > target->scratchpads.items ? "," : "", memory->bytes);
        text_add(&text, "\n");
    }
    FOR_EACH (line, target->prelude)
        text_format(&text, "%s\n", *line);
    return text.bytes;
}

void emit_kernels(Program *program, const Target *target) {
    FOR_EACH (kernel, program->kernels) {
        if ((*kernel)->original) {
            (*kernel)->code = (*kernel)->original->code;
            (*kernel)->hash = (*kernel)->original->hash;
            continue;
        }
        Text text = {.arena = program->graph->builder->arena};
        print_kernel(&text, program, target, *kernel, false);
        (*kernel)->code = text.bytes;
        (*kernel)->hash = XXH3_64bits(text.bytes, text.length);
    }
}

/* Quotes the line that a span starts on. Nothing in it can end the comment or join the next line to it. */
static void print_quotation(Text *text, Span span) {
    const char *start = span.source->text + span.start;
    while (start > span.source->text && start[-1] != '\n' && start[-1] != '\r')
        start--;
    text_add(text, "/* ");
    for (const char *next = start + strspn(start, " \t");
         next < span.source->text + span.source->length && *next != '\n' && *next != '\r'; next++) {
        bool is_half_of_mark = next > start && ((*next == '/' && next[-1] == '*') || (*next == '*' && next[-1] == '/'));
        text_format(text, "%s%c", is_half_of_mark ? " " : "", *next ? *next : ' ');
    }
    text_add(text, " */\n");
}

const char *emit_source(const Program *program, const Target *target) {
    Text text = {.arena = program->graph->builder->arena};
    text_add(&text, emit_prelude(text.arena, target));
    for (int n = 0; n < program->kernels.count; n++) {
        text_add(&text, "\n");
        FOR_EACH (span, program->kernels.items[n]->spans)
            print_quotation(&text, *span);
        text_format(&text, "#define KERNEL kernel%d\n", n);
        print_kernel(&text, program, target, program->kernels.items[n], true);
        text_add(&text, "#undef KERNEL\n");
    }
    return text.bytes;
}
