/* Prints schedules as functions of the schedule language. */
#include "schedule/scripting.h"

#include <inttypes.h>

static void print_step(Text *text, const Step *step, bool is_open) {
    Words loops = step->loops;
    bool is_unit = step->kind == STEP_MERGE && loops.count == 1;
    text_add(text, "    ");
    if (is_unit || step->kind == STEP_SPLIT)
        text_format(text, "%s = ", loops.items[--loops.count]);
    text_format(text, "%s(", step_builtins[step->kind].name);
    if (step->kind == STEP_USE)
        text_format(text, "\"%s\", ", step->name);
    if (step->kind == STEP_STAGE || step->kind == STEP_COMPUTE || step->kind == STEP_PREFETCH)
        text_format(text, "%" PRId64 ", before=", step->number);
    for (int n = 0; n < loops.count; n++)
        text_format(text, "%s%s", n ? ", " : "", loops.items[n]);
    if (is_open)
        text_format(text, ", choice(\"%s\", [%" PRId64 ", %" PRId64 ", %" PRId64 "])", step->loops.items[1],
                    step->number, (step->number + 1) / 2, 2 * step->number);
    else if (step->kind == STEP_SPLIT || (step->kind == STEP_BIND && step->number))
        text_format(text, ", %s%" PRId64, step->kind == STEP_BIND ? "level=" : "", step->number);
    if (step->kind == STEP_SPREAD && step->number > 1)
        text_format(text, ", grain=%" PRId64, step->number);
    if (step->kind == STEP_DOUBLE_BUFFER && step->number != 2)
        text_format(text, ", buffers=%" PRId64, step->number);
    if (is_unit && step->number)
        text_add(text, "reduced=True");
    if (step->name && step->kind != STEP_USE)
        text_format(text, ", memory=\"%s\"", step->name);
    text_add(text, ")\n");
}

void print_schedule(Text *text, const ScheduleContext *schedule_context, const Schedule *schedule) {
    if (schedule_context->is_alone)
        text_format(text, "def kernel_%d():\n    require(kernel.number == %d)\n    ", schedule_context->kernel,
                    schedule_context->kernel);
    else
        text_format(text, "def kernel_%d_%d():\n    require(kernel.number == %d and kernel.stage == %d)\n    ",
                    schedule_context->kernel, schedule_context->position, schedule_context->kernel,
                    schedule_context->position);
    print_match(text, schedule);
    FOR_EACH (step, schedule->steps)
        print_step(text, step, false);
}

const char *print_starting_schedule(const Schedule *schedule, int number) {
    Text text = {.arena = schedule->builder->arena};
    text_format(&text, "# version = %d\n\ndef group_%d():\n    ", SCHEDULE_VERSION, number);
    print_match(&text, schedule);
    FOR_EACH (step, schedule->steps) {
        const Loop *inner = step->kind == STEP_SPLIT ? schedule_find(schedule, step->loops.items[1]) : NULL;
        print_step(&text, step, inner && inner->kind <= LOOP_UNROLLED);
    }
    return text.bytes;
}

const char *print_schedules(Arena *arena, const Program *program) {
    Text text = {.arena = arena};
    text_format(&text, "# version = %d\n", SCHEDULE_VERSION);
    FOR_EACH (kernel, program->kernels) {
        if (!(*kernel)->schedule)
            continue;
        text_add(&text, "\n");
        FOR_EACH (span, (*kernel)->spans)
            if (span->source)
                text_format(&text, "# %s\n", span_text(arena, *span));
        text_add(&text, (*kernel)->schedule);
    }
    return text.bytes;
}
