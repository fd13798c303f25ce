/* The schedule language: functions in the syntax of programs, whose built-ins take steps and ask about the kernel.
 *
 *     def rows():
 *         i, k = match("i k -> i")
 *         lane = vectorize(split(k, target.lanes))
 *         bind(i) */
#pragma once

#include "elaborate/elaborate.h"
#include "schedule/schedule.h"

/* What a schedule is asked to schedule. */
typedef struct {
    Builder *builder;
    const Target *target;
    const Stage *stage;
    int kernel, position; /* The kernel's number in its program, and the stage's in the kernel. */
    bool is_alone;        /* No parallel loop is around it already. */
} ScheduleContext;

/* With NULL for `text`, `path` is a built-in schedule's name or a file to read. */
const Module *load_schedules(Context *context, const char *text, const char *path);
/* The same file, in another context. */
const Module *copy_schedules(Context *context, const Module *file);
/* Runs the functions of these files in turn, and returns the checked schedule of the first that applies, or NULL. */
Schedule *run_schedules(const ScheduleContext *schedule_context, ScheduleFiles files);

/* Appends a function that takes the same steps on the same stage of the same kernel, and applies to no other. */
void print_schedule(Text *text, const ScheduleContext *schedule_context, const Schedule *schedule);
/* A file with these steps for any kernel of the same structure, in which the sizes of blocks are left open. */
const char *print_starting_schedule(const Schedule *schedule, int number);
/* The schedules of a program's kernels, as a file. */
const char *print_schedules(Arena *arena, const Program *program);

/* Whether a variable of this name would be a keyword, or would hide something that a schedule needs. */
bool is_script_word(const char *name);
