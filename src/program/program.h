/* The host program: what planning ends in, and what an image is written from. */
#pragma once

#include "image/kinds.h"
#include "ir/graph.h"

typedef struct Stage Stage;
typedef struct Knobs Knobs;
typedef struct Advisor Advisor;

typedef struct {
    Area area;
    Side side;          /* Whose memory it is in. */
    int index;          /* Of the graph's input or output. */
    const void *data;   /* A literal's elements. */
    const Expr *offset; /* In bytes from the start of its area, for the last three. Made of symbols. */
    const Expr *bytes;  /* The room that it takes there. */
    const Expr *origin; /* NULL, or with negative strides how much of that room comes before `offset`. */
} Buffer;

/* What a launch needs in order to choose its threads and its parts. */
typedef struct {
    const Expr *tasks; /* The most parts that it can use. Made of symbols and counters. */
    int64_t blocks;    /* Equal runs of tasks. A cut between runs is free, and one within a run repeats work. */
    int width, parts;  /* The most threads that it has work for, and the most parts that add little to that work. */
} Sharing;

/* A strided view of a tensor, in elements. */
typedef struct {
    Tensor *tensor;
    const Expr *offset; /* Made of symbols and counters. */
    Integers shape, strides;
    int64_t repeat_stride;
    bool is_fixed; /* Its elements are the same in every call. */
} VendorOperand;

/* A use of one of the device's operators. It runs `repeats` times, each one a `repeat_stride` further on. */
typedef struct {
    int number;
    const char *name;
    LIST(VendorOperand) operands; /* The result first. */
    Integers attributes;
    int64_t repeats;
    double cycles; /* Of all the repeats, as the device states them, or 0. */
} VendorCall;

/* A check that a kernel makes. Only if it fails, the kernel writes 1 to `alarm`, and to `report` it writes 1 and then
 * the values that the message shows. The runtime chooses where those two are. */
typedef struct {
    const Node *node; /* For the message. */
    Tensor *alarm, *report;
} DeviceCheck;

/* Source is a function named by the macro KERNEL, to follow the prelude. Neither kind has the user's names. */
typedef struct {
    const char *bytes;
    size_t length;
    bool is_machine_code;
} KernelCode;

/* A loop inside a kernel, around its stages from `first` up to `end`. */
typedef struct {
    const Expr *index;
    int first, end;
} KernelLoop;

typedef struct Kernel {
    /* From planning. */
    KernelKind kind;
    int number; /* Its place in the whole program's list. */
    Phase phase;
    bool on_device;
    const char *reason;       /* Why the CPU runs it although the target has a device, or why no operator does. */
    const VendorCall *vendor; /* OPERATOR */
    DeviceCheck *check;       /* A check that the kernel makes in place of the host, or NULL. */
    LIST(Stage *) stages;
    Exprs shared;             /* Indices of the loops around all the stages. */
    LIST(KernelLoop) loops;   /* Within those, and run in order. Each comes before the loops inside it. */
    Tensors parameters;       /* The tensor behind each of `buffers`. */
    Exprs integers;           /* The symbol or counter behind each of `integers`. */
    uint64_t hash;            /* A hash of its structure, without names. */
    LIST(Span) spans;         /* The statements that it computes. */
    double operations, bytes; /* Arithmetic and memory traffic; run-time sizes count as typical ones. */

    /* From scheduling. */
    /* An earlier kernel that does the same on other tensors, or NULL. This one then has that one's schedules and
     * code. */
    struct Kernel *original;
    LIST(const struct Schedule *) schedules;       /* One for each stage. */
    LIST(const struct Instruction *) instructions; /* The tensor instruction of each stage, or NULL. */
    int busiest;                                   /* The stage with the most arithmetic. */
    const char *schedule;                          /* The schedules, as functions of the schedule language. */
    const char *origin;                            /* The user's schedule function that made it, or NULL. */
    Knobs *knobs;                                  /* What its schedules were told and asked for, or NULL. */
    bool has_streams;                              /* The busiest stage prefetches for the others. */

    /* From lowering and emitting. */
    const struct Nest *nest; /* Usually NULL, since emit_kernels frees each nest once it has the code. */
    bool threaded;
    Sharing sharing;           /* If it is threaded, and not on a grid. */
    const Expr *scratch_bytes; /* For each thread. Made of symbols. */
    const Expr *blocks;        /* On a grid, and otherwise NULL. Made of symbols and counters. */
    int block_threads, shared_bytes;
    KernelCode code;
} Kernel;

typedef enum { COMMAND_LAUNCH, COMMAND_LOOP, COMMAND_CHECK } CommandKind;

typedef struct Command Command;
typedef LIST(Command) Commands;

struct Command {
    CommandKind kind;
    /* The command must not start until every earlier one has finished, those of earlier iterations too. Otherwise it
     * may overlap the commands back to, and including, the last one that waited. */
    bool waits;
    Kernel *kernel; /* LAUNCH. Its parameters' `buffer` fields index the program's buffers. */
    const Node
        *node; /* LOOP: its counter and `proceeds`. CHECK: its condition and message. What they load has a buffer. */
    Commands body;
};

/* What `explain` says about a write. */
typedef struct {
    Span span;
    const char *name;
    bool in_place;
    Span reader; /* If it is not in place: the statement that still needs the old values. */
} WriteReport;

/* An input of rank 0 on the host, whose bits a grid's kernels take as one of their integers. */
typedef struct {
    int input, slot;
    bool is_read_in[PHASE_COUNT];
} PassedScalar;

typedef LIST(const struct Module *) ScheduleFiles;

typedef struct {
    const Expr *prepared, *saved, *workspace[PHASE_COUNT];
} AreaSizes;

typedef struct {
    const Graph *graph;
    ScheduleFiles schedule_files;
    Advisor *advisor; /* NULL if nothing is tuned. */
    LIST(Buffer) buffers;
    LIST(Kernel *) kernels; /* One for each launch command, in order. */
    Commands phases[PHASE_COUNT];
    const Expr *prepared_bytes, *saved_bytes, *workspace_bytes[PHASE_COUNT];
    bool relies_on_values;  /* A pass has asked about the elements of a frozen argument. */
    bool has_device_memory; /* Kernels on the device work on buffers of their own. */
    AreaSizes device_bytes;
    LIST(PassedScalar) scalars;
    bool *backward_reads_input, *backward_reads_output;
    LIST(WriteReport) writes;
} Program;
