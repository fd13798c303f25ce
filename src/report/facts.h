/* The facts about a call that every form of explanation shows. */
#pragma once

#include "report/explain.h"
#include "report/largest.h"
#include "report/usage.h"
#include "vector/census.h"

typedef struct {
    const char *file, *text;
    Position position;
} Place;

/* Without a measurement, a time is its floor for the lanes and the threads that the kernel uses. */
typedef struct {
    double launches, operations, bytes; /* In one call. */
    double seconds, floor, arithmetic_floor, memory_floor;
} Totals;

typedef struct {
    const Kernel *kernel;
    Work work;
    Totals own;
    LIST(Place) statements;
    /* `where` names the device. `title` describes a transfer or a vendor's operator, and is otherwise NULL. */
    const char *where, *title;
    const char *label; /* Its kind of work and its operators, as in "i8 convolution: Conv, Relu". */
    const char *expression, *loops;
    Usage usage;
    const char *tuning; /* "tuned", "borrowed" or NULL. */
    int group;          /* Or -1. */
    int first_alike;    /* The first kernel with the same code and phase. */
    Totals alike;       /* In that first kernel: the totals of all that are like it. */
    Census census;      /* Only the JSON has it. */
} KernelFacts;

/* Kernels that one schedule would serve. */
typedef struct {
    uint64_t structure;
    LIST(int) kernels;
    int heaviest;
    Totals totals;
    const char *name, *limit, *schedule;
} Group;

typedef struct {
    const WriteReport *write;
    Place statement, reader;
} WriteFacts;

/* A symbol's range, a guard, or a size that had to be a constant. */
typedef struct {
    const char *kind, *text;
    Place statement;
} SizeFacts;

typedef struct {
    const Explanation *explanation;
    bool is_measured;
    double hertz;
    int64_t workspace_bytes, saved_bytes, prepared_bytes;
    LargestTensor largest;
    LIST(KernelFacts) kernels;
    LIST(int) by_time;  /* The first of each set of like kernels: the slowest first, and the prepare phase last. */
    LIST(Group) groups; /* Those with the most to gain first. */
    LIST(WriteFacts) writes;
    LIST(SizeFacts) sizes;
    Totals totals, on_device, transfers; /* Without the prepare phase. */
    double busy_share;                   /* The share of the device's time in which it works. */
    LineMark last_line;
} Facts;

extern const char *const phase_names[PHASE_COUNT];

Facts gather_facts(const Explanation *explanation);
/* `part` over `whole`, or 0. */
double share_of(double part, double whole);
/* Where the schedule came from, in a few words. */
const char *schedule_origin(Arena *arena, const KernelFacts *facts);
Place statement_place(Facts *all, Span span);
/* Sentences on the whole call, its time, its largest tensor and its device. The last two may be NULL. */
const char *describe_call(Arena *arena, const Facts *facts);
const char *describe_time(Arena *arena, const Facts *facts);
const char *describe_largest(Arena *arena, const Facts *facts);
const char *describe_device(Arena *arena, const Facts *facts);
