/* Prints the host program's forward phase as C that every member of a team runs:
 *
 *     launch(member, kernel0, (void *[]){buffers[0], buffers[1]}, 0, (Division){64, 1, 12, 8});
 *     WAIT(team_wait);
 *     if (team_start_alone(member, true)) {
 *         kernel1((void *[]){buffers[1], buffers[2]}, 0, scratch, 0, 1);
 *         team_finish_alone(member);
 *     }
 *
 * A run of commands with no threaded kernel belongs to one member of the team, between two waits. Checks are among
 * those, so only that member reports an error, and it then cancels the team. */
#include "export/commands.h"

#include "ir/index.h"
#include "ir/rewrite.h"
#include "program/command.h"

#include <inttypes.h>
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
    bool has_waited; /* Nothing was launched since the last wait. */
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
    int number = *(int *)map_get(&walk->exporter->kernel_numbers, kernel);
    const char *integers = print_integers(printer, kernel->integers);
    const Sharing *sharing = &kernel->sharing;
    if (kernel->threaded)
        print_line(printer, "launch(member, kernel%d, %s, %s, (Division){%s, %" PRId64 ", %d, %d});", number,
                   buffers.bytes, integers, print_host_value(printer, sharing->tasks), sharing->blocks, sharing->width,
                   sharing->parts);
    else
        print_line(printer, "kernel%d(%s, %s, scratch, 0, 1);", number, buffers.bytes, integers);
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
    print_line(printer, "team_cancel(team);");
    print_line(printer, "return;");
    close_brace(printer);
}

static const char *print_trips(Printer *printer, const Expr *counter) {
    return declare_variable(printer, "i64", print_host_value(printer, counter->extent));
}

static void open_loop(Printer *printer, const Expr *counter, const char *trips) {
    const char *name = c_name(printer, counter, counter->name);
    OPEN(printer, "for (i64 %s = 0; %s < %s; %s++) {", name, name, trips, name);
}

static void print_alone(Walk *walk, const Command *command) {
    if (command->kind == COMMAND_LAUNCH) {
        print_launch(walk, command->kernel);
    } else if (command->kind == COMMAND_CHECK) {
        print_check(walk, command->node);
    } else {
        open_loop(walk->printer, command->node->counter, print_trips(walk->printer, command->node->counter));
        FOR_EACH (inner, command->body)
            print_alone(walk, inner);
        close_brace(walk->printer);
    }
}

static void print_wait(Walk *walk) {
    if (!walk->has_waited)
        print_line(walk->printer, "WAIT(team_wait);");
    walk->has_waited = true;
}

/* Returns the first command after the run. */
static const Command *print_run(Walk *walk, const Command *command, const Command *end) {
    print_wait(walk);
    OPEN(walk->printer, "if (team_start_alone(member, true)) {");
    for (; command < end && !is_shared(command); command++)
        print_alone(walk, command);
    print_line(walk->printer, "team_finish_alone(member);");
    close_brace(walk->printer);
    walk->has_waited = false;
    print_wait(walk);
    return command;
}

static void print_together(Walk *walk, Commands commands);

/* A count that comes from memory may soon be overwritten, so no member starts until all have read it. A trip ends with
 * a wait, since its launches' arguments end there. */
static void print_shared_loop(Walk *walk, const Command *loop) {
    const Expr *counter = loop->node->counter;
    print_wait(walk);
    const char *trips = print_trips(walk->printer, counter);
    if (counter->extent->has_load)
        print_line(walk->printer, "WAIT(team_barrier);");
    open_loop(walk->printer, counter, trips);
    print_together(walk, loop->body);
    print_wait(walk);
    close_brace(walk->printer);
}

static void print_together(Walk *walk, Commands commands) {
    const Command *command = commands.items, *end = command ? command + commands.count : NULL;
    while (command != end) {
        if (!is_shared(command)) {
            command = print_run(walk, command, end);
        } else if (command->kind == COMMAND_LOOP) {
            print_shared_loop(walk, command++);
        } else {
            if (command->waits)
                print_wait(walk);
            print_launch(walk, (command++)->kernel);
            walk->has_waited = false;
        }
    }
}

void print_commands(const Exporter *exporter, Printer *printer) {
    print_together(&(Walk){exporter, printer, .has_waited = true}, exporter->forward.phases[PHASE_FORWARD]);
}
