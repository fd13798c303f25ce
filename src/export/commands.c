/* Prints the host program's forward phase as C that every thread of one parallel region runs:
 *
 *     kernel0((void *[]){buffers[0], buffers[1]}, 0, scratch, thread, threads);
 *     meet(threads);
 *     if (thread == 0) {
 *         kernel1((void *[]){buffers[1], buffers[2]}, 0, scratch, 0, 1);
 *     }
 *
 * A run of commands with no threaded kernel belongs to thread 0, between two meetings. Checks are among those, so only
 * that thread reports an error, and the others look for one after the second meeting. */
#include "export/commands.h"

#include "ir/index.h"
#include "ir/rewrite.h"
#include "plan/command.h"

#include <string.h>

static void number_kernel(Exporter *exporter, Kernel *kernel) {
    int number = 0;
    while (number < exporter->forward.kernels.count &&
           strcmp(exporter->forward.kernels.items[number]->code, kernel->code) != 0)
        number++;
    if (number == exporter->forward.kernels.count)
        PUSH(exporter->arena, &exporter->forward.kernels, kernel);
    map_put(&exporter->kernel_numbers, kernel, arena_copy(exporter->arena, &number, sizeof number));
}

void survey_forward(Exporter *exporter) {
    const Program *program = exporter->export->program;
    Builder *builder = program->graph->builder;
    exporter->forward = (Program){.graph = program->graph, .phases[PHASE_FORWARD] = program->phases[PHASE_FORWARD]};
    exporter->kernel_numbers.arena = exporter->arena;
    exporter->tensor_in = NEW_ARRAY(exporter->arena, Tensor *, program->buffers.count);
    exporter->scratch_bytes = index_constant(builder, 0);
    CommandList commands = all_commands(exporter->arena, &exporter->forward);
    FOR_EACH (command, commands) {
        Kernel *kernel = (*command)->kind == COMMAND_LAUNCH ? (*command)->kernel : NULL;
        Tensors tensors =
            kernel ? kernel->parameters : effects_tensors(exporter->arena, command_effects(exporter->arena, *command));
        FOR_EACH (tensor, tensors)
            exporter->tensor_in[(*tensor)->buffer] = *tensor;
        if (!kernel)
            continue;
        number_kernel(exporter, kernel);
        exporter->is_threaded |= kernel->threaded;
        if (kernel->scratch_bytes)
            exporter->scratch_bytes = index_max(builder, exporter->scratch_bytes, kernel->scratch_bytes);
    }
}

static const char *quoted(Arena *arena, const char *text, size_t length) {
    Text literal = {.arena = arena};
    text_add(&literal, "\"");
    for (const char *at = text; at < text + length; at++)
        text_format(&literal, *at < ' ' || *at > '~' || strchr("\"\\?", *at) ? "\\%03o" : "%c", (unsigned char)*at);
    text_add(&literal, "\"");
    return literal.bytes;
}

const char *print_host_value(Printer *printer, const Expr *x) {
    Mark mark = mark_scope(printer);
    Exprs loads = {0};
    expr_collect_loads(printer->builder->arena, x, &loads);
    FOR_EACH (load, loads)
        map_put(&printer->values, *load,
                FORMAT(printer, "AT(%s, buffers[%d])", memory_type(printer, (*load)->dtype, false),
                       (*load)->tensor->buffer));
    const char *operand = print_value(printer, x);
    leave_scope(printer, mark);
    return operand;
}

const char *print_integers(Printer *printer, Exprs integers) {
    Text array = {.arena = printer->builder->arena};
    FOR_EACH (integer, integers)
        text_format(&array, "%s%s", array.length ? ", " : "(i64[]){", print_host_value(printer, *integer));
    text_add(&array, array.length ? "}" : "0");
    return array.bytes;
}

typedef struct {
    const Exporter *exporter;
    Printer *printer;
    int label_count;
    const char *exit; /* Where thread 0 goes when a check fails. */
    bool have_met;    /* No work was done since the threads last met. */
} Walk;

static bool is_shared(const Command *command) {
    FOR_EACH (inner, command->body)
        if (is_shared(inner))
            return true;
    return command->kind == COMMAND_LAUNCH && command->kernel->threaded;
}

static void print_launch(Walk *walk, const Kernel *kernel) {
    Printer *printer = walk->printer;
    Text buffers = {.arena = printer->builder->arena};
    FOR_EACH (tensor, kernel->parameters)
        text_format(&buffers, "%sbuffers[%d]", buffers.length ? ", " : "(void *[]){", (*tensor)->buffer);
    text_add(&buffers, buffers.length ? "}" : "0");
    print_line(printer, "kernel%d(%s, %s, scratch, %s);", *(int *)map_get(&walk->exporter->kernel_numbers, kernel),
               buffers.bytes, print_integers(printer, kernel->integers), kernel->threaded ? "thread, threads" : "0, 1");
}

static void print_check(Walk *walk, const Node *check) {
    Printer *printer = walk->printer;
    Arena *arena = printer->builder->arena;
    OPEN(printer, "if (!%s) {", print_host_value(printer, check->value));
    const char *rest = check->message;
    FOR_EACH (shown, check->shown) {
        const char *hole = strstr(rest, "{}");
        if (!hole)
            break;
        print_line(printer, "say(call, %s);", quoted(arena, rest, (size_t)(hole - rest)));
        print_line(printer, "say_number(call, %s);", print_host_value(printer, *shown));
        rest = hole + 2;
    }
    print_line(printer, "say(call, %s);", quoted(arena, rest, strlen(rest)));
    print_line(printer, "goto %s;", walk->exit);
    close_brace(printer);
}

static void open_loop(Printer *printer, const Expr *counter) {
    const char *trips = declare_variable(printer, "i64", print_host_value(printer, counter->extent));
    const char *name = c_name(printer, counter, counter->name);
    OPEN(printer, "for (i64 %s = 0; %s < %s; %s++) {", name, name, trips, name);
}

static void print_alone(Walk *walk, const Command *command) {
    if (command->kind == COMMAND_LAUNCH) {
        print_launch(walk, command->kernel);
    } else if (command->kind == COMMAND_CHECK) {
        walk->exit = walk->exit ? walk->exit : FORMAT(walk->printer, "checked%d", walk->label_count++);
        print_check(walk, command->node);
    } else {
        open_loop(walk->printer, command->node->counter);
        FOR_EACH (inner, command->body)
            print_alone(walk, inner);
        close_brace(walk->printer);
    }
}

static void print_meeting(Walk *walk) {
    if (!walk->have_met)
        print_line(walk->printer, "meet(threads);");
    walk->have_met = true;
}

/* Returns the first command after the run. A shared command, and so a meeting, lies between any two runs: no thread is
 * still looking for one's error when the next reports its own. */
static const Command *print_run(Walk *walk, const Command *command, const Command *end) {
    Printer *printer = walk->printer;
    print_meeting(walk);
    OPEN(printer, "if (thread == 0) {");
    walk->exit = NULL;
    for (; command < end && !is_shared(command); command++)
        print_alone(walk, command);
    close_brace(printer);
    if (walk->exit)
        print_line(printer, "%s:", walk->exit);
    walk->have_met = false;
    print_meeting(walk);
    if (walk->exit) {
        print_line(printer, "if (call->error[0])");
        print_line(printer, "    return;");
    }
    return command;
}

static void print_together(Walk *walk, Commands commands) {
    const Command *command = commands.items, *end = command ? command + commands.count : NULL;
    while (command != end) {
        if (!is_shared(command)) {
            command = print_run(walk, command, end);
            continue;
        }
        if (command->waits)
            print_meeting(walk);
        walk->have_met = false;
        if (command->kind == COMMAND_LAUNCH) {
            print_launch(walk, command->kernel);
        } else {
            open_loop(walk->printer, command->node->counter);
            print_together(walk, command->body);
            close_brace(walk->printer);
            walk->have_met = false;
        }
        command++;
    }
}

void print_commands(const Exporter *exporter, Printer *printer) {
    print_together(&(Walk){exporter, printer, .have_met = true}, exporter->forward.phases[PHASE_FORWARD]);
}
