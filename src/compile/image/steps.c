/* Turns commands into steps. This is the one place that decides who runs each command, and where they wait.
 *   commands: a (threaded);  b (waits);  c (waits);  d (threaded)
 *   steps:    launch a;  wait;  alone { launch b;  launch c };  wait;  launch d */
#include "compile/image/writer.h"

typedef LIST(ImageStep) Block;
typedef Rows BlockWriter(ImageWriter *writer, Commands commands);

static const ImageStep wait = {.kind = STEP_WAIT};

/* Questions about a command, with all of its body. */

static bool is_queued(const Command *command) {
    return command->kernel && (command->kernel->on_device || command->kernel->kind == KERNEL_TRANSFER);
}

static bool is_threaded(const Command *command) {
    return command->kernel && command->kernel->threaded && !is_queued(command);
}

static bool is_loop(const Command *command) {
    return command->kind == COMMAND_LOOP;
}

static bool needs_caller(const Command *command) {
    return is_loop(command) || (command->kind == COMMAND_CHECK && command->node->prints);
}

/* A check of integers alone need not wait for a device, nor interrupt a run of launches. */
static bool touches_memory(const Command *command) {
    if (command->kind != COMMAND_CHECK || command->node->value->has_load)
        return true;
    FOR_EACH (shown, command->node->shown)
        if ((*shown)->has_load)
            return true;
    return false;
}

static bool any_command(Commands commands, bool (*question)(const Command *command)) {
    FOR_EACH (command, commands)
        if (question(command) || any_command(command->body, question))
            return true;
    return false;
}

static Commands run_of(const Command *first, int count) {
    return (Commands){(Command *)first, count, count};
}

static bool is_shared(const Command *command) {
    return any_command(run_of(command, 1), is_threaded);
}

static bool uses_device(const Command *command) {
    return any_command(run_of(command, 1), is_queued);
}

static bool counts_from_memory(const Command *command) {
    return is_loop(command) && command->node->counter->extent->has_load;
}

/* Blocks. */

static ImageStep step_for(ImageWriter *writer, const Command *command, BlockWriter *write_body) {
    if (command->kind == COMMAND_LAUNCH)
        return (ImageStep){STEP_LAUNCH, .item = write_kernel(writer, command)};
    if (command->kind == COMMAND_CHECK)
        return (ImageStep){STEP_CHECK, .item = write_check(writer, command->node)};
    ImageStep loop = {STEP_LOOP, .item = command->node->counter->slot, .has_barrier = counts_from_memory(command)};
    loop.trips = write_loaded_formula(writer, command->node->counter->extent);
    if (command->node->proceeds)
        loop.proceeds = write_loaded_formula(writer, command->node->proceeds);
    loop.body = write_body(writer, command->body);
    writer->routine->has_loops = true;
    return loop;
}

static Rows one_threads_block(ImageWriter *writer, Commands commands) {
    Block block = {0};
    FOR_EACH (command, commands)
        PUSH(writer->arena, &block, step_for(writer, command, one_threads_block));
    return APPEND_ROWS(writer, steps, block.items, block.count);
}

/* Only launches overlap one another. */
static bool must_wait(const Command *command) {
    return command->waits || command->kind != COMMAND_LAUNCH;
}

/* How many unshared commands from `first` on one member takes as one step. It does them in order, so they can wait for
 * one another, but not for what else is still open. `is_fenced` says whether the next command must wait for them. */
static int count_unshared(Commands commands, int first, bool others_are_open, bool *is_fenced) {
    *is_fenced = commands.items[first].kind != COMMAND_LAUNCH;
    int end = first + 1;
    for (; end < commands.count && !is_shared(&commands.items[end]); end++) {
        if (must_wait(&commands.items[end]) && others_are_open)
            break;
        *is_fenced |= must_wait(&commands.items[end]);
    }
    return end - first;
}

static Rows team_trip(ImageWriter *writer, Commands commands);

static Block team_steps(ImageWriter *writer, Commands commands) {
    Block block = {0};
    int open = 0;
    bool is_fenced = false;
    for (int n = 0, taken; n < commands.count; n += taken) {
        const Command *command = &commands.items[n];
        if (open && (must_wait(command) || is_fenced || open == MOST_STEPS_BETWEEN_WAITS)) {
            PUSH(writer->arena, &block, wait);
            open = 0;
        }
        if (is_shared(command)) {
            PUSH(writer->arena, &block, step_for(writer, command, team_trip));
            open += !is_loop(command);
            is_fenced = false;
            taken = 1;
            continue;
        }
        taken = count_unshared(commands, n, open > 0, &is_fenced);
        Commands run = run_of(command, taken);
        PUSH(writer->arena, &block,
             (ImageStep){STEP_ALONE, .body = one_threads_block(writer, run),
                         .needs_caller = any_command(run, needs_caller)});
        open++;
    }
    return block;
}

/* A trip ends with a wait, so that what is open at each step is the same in every trip. */
static Rows team_trip(ImageWriter *writer, Commands commands) {
    Block block = team_steps(writer, commands);
    PUSH(writer->arena, &block, wait);
    return APPEND_ROWS(writer, steps, block.items, block.count);
}

static Rows host_block(ImageWriter *writer, Commands commands) {
    if (!any_command(commands, is_threaded))
        return one_threads_block(writer, commands);
    writer->routine->is_threaded = true;
    Block block = team_steps(writer, commands);
    return APPEND_ROWS(writer, steps, block.items, block.count);
}

static Rows device_block(ImageWriter *writer, Commands commands);
static Rows device_trip_before_a_test(ImageWriter *writer, Commands commands);

/* A stream keeps a device's work in order, so only the host waits, and only before it touches memory. */
static Block device_steps(ImageWriter *writer, Commands commands) {
    Block block = {0};
    for (int n = 0, end; n < commands.count; n = end) {
        const Command *command = &commands.items[n];
        end = n + 1;
        if (uses_device(command)) {
            bool tests = is_loop(command) && command->node->proceeds;
            if (tests || counts_from_memory(command))
                PUSH(writer->arena, &block, wait);
            PUSH(writer->arena, &block, step_for(writer, command, tests ? device_trip_before_a_test : device_block));
            continue;
        }
        while (end < commands.count && !uses_device(&commands.items[end]))
            end++;
        Commands run = run_of(command, end - n);
        if (any_command(run, touches_memory))
            PUSH(writer->arena, &block, wait);
        PUSH(writer->arena, &block,
             (ImageStep){STEP_HOST, .body = host_block(writer, run), .is_shared = any_command(run, is_threaded)});
    }
    return block;
}

static Rows device_block(ImageWriter *writer, Commands commands) {
    Block block = device_steps(writer, commands);
    return APPEND_ROWS(writer, steps, block.items, block.count);
}

static Rows device_trip_before_a_test(ImageWriter *writer, Commands commands) {
    Block block = device_steps(writer, commands);
    PUSH(writer->arena, &block, wait);
    return APPEND_ROWS(writer, steps, block.items, block.count);
}

void write_steps(ImageWriter *writer, Commands commands) {
    ImageRoutine *routine = writer->routine;
    routine->uses_device = any_command(commands, is_queued);
    routine->steps = routine->uses_device ? device_block(writer, commands) : host_block(writer, commands);
}
