/* An image: a compiled call as flat tables, with indices for pointers. The runtime runs it, export prints it, and the
 * disk cache stores its bytes. An outline is an image with only the tables that binding a call needs.
 *
 *     header -> routines -> steps -> kernels -> buffers, codes        sizes, offsets and conditions -> terms
 *     results, guards, arguments, roles */
#pragma once

#include "base/context.h"
#include "einloom.h"
#include "image/frame.h"
#include "image/kinds.h"
#include "scalar/dtype.h"
#include "scalar/op.h"

/* Adjacent rows of a table. A field of this type says which table. */
typedef struct {
    int32_t first, count;
} Rows;

/* Runs a statement with `item` pointing at each of the rows in turn. */
#define FOR_ROWS(item, table, rows)                                                                                    \
    for (const __typeof__(*(table).items) *item = (table).items + (rows).first, *item##_end = item + (rows).count;     \
         item < item##_end; item++)

/* Where a string starts in `bytes`. 0 stands for NULL. */
typedef int32_t ImageString;

typedef struct {
    uint64_t low, high;
} Digest;

/* Formulas. */

/* A scalar expression in postfix order, as rows of `terms`. Its value is that of its last term, or 0 if it has none.
 * A term names its operands by their places in the formula, so one that is used twice is computed once:
 *
 *     max(n, 1) * max(n, 1)      0: slot 0    1: constant 1    2: maximum 0 1    3: multiply 2 2 */
typedef Rows Formula;

typedef struct {
    Op op; /* AFFINE is operands[0] + value * operands[1]. */
    DType dtype, operand_dtype;
    int32_t operands[3];
    Scalar value; /* A CONSTANT's own, the slot of a VARIABLE, or the buffer whose one element a LOAD reads. */
} ImageTerm;

/* Memory. */

typedef struct {
    Area area;
    Side side;
    int32_t index;         /* Of an input or an output; or where a literal starts in `bytes`. */
    Rows doubtful_extents; /* In `formulas`: those that may be 0, which leaves the buffer without an address. */
    Formula offset;        /* Of element [0, 0, ...], in bytes from the start of a saved area or a workspace. */
    int64_t bytes, origin; /* The room that a literal or prepared buffer takes, and where element [0, 0, ...] is. */
    /* What the prepare phase makes it from, and how. Among one function's images, buffers with the same recipe hold
     * the same bytes. It is zero where that is not known. */
    Digest recipe;
} ImageBuffer;

/* A strided part of a buffer, in elements: an operator's operand, or what a transfer copies. */
typedef struct {
    DType dtype;
    Formula offset;
    Rows shape, strides; /* In `formulas`. */
    int64_t repeat_stride;
    unsigned is_fixed : 1; /* Its elements are the same in every call. */
} ImageView;

/* An input of rank 0 on the host, whose bits a grid's kernels take from a slot. */
typedef struct {
    int32_t input, slot;
    DType dtype; /* Of the bits. */
} ImageScalar;

/* Kernels. */

typedef enum {
    FORM_C_SOURCE,      /* A function named by the macro KERNEL. The kernel cache keeps what it compiles to. */
    FORM_DEVICE_SOURCE, /* The same, for the device's compiler. */
    FORM_MACHINE_CODE,  /* For the CPU. It starts at its first byte, and lacks only the address of call_on_lanes. */
    FORM_COUNT,
} CodeForm;

/* Equal kernels share one. */
typedef struct {
    CodeForm form;
    Rows bytes; /* A zero byte follows them. */
} ImageCode;

/* What a side's sources are compiled with. */
typedef struct {
    ImageString prelude;
    Rows flags; /* In `indices`, which hold strings. */
} ImageToolchain;

typedef struct {
    Formula condition;
    ImageString message, help; /* Each "{}" in the message stands for the next of `shown`. */
    Rows shown;                /* In `formulas`. */
    int32_t source;            /* Among those that the image is loaded with, or -1. */
    int32_t start, end;
    int32_t prints; /* It prints its message and goes on: see frame_print. */
    DType printed_dtype;
} ImageCheck;

/* One launch. Kernels are numbered as the host program's are. */
typedef struct {
    KernelKind kind;
    Phase phase;
    Side side;     /* That runs it, or that a transfer fills. */
    Rows buffers;  /* In `indices`. A transfer's are its destination and its source. */
    Rows written;  /* Likewise, those that it writes. Only the prepare phase lists them. */
    Rows integers; /* In `formulas`. */

    /* GENERATED */
    int32_t code;
    Formula tasks; /* With the next three, how threads share it: see Sharing in the compiler. */
    int64_t blocks;
    int32_t width, parts;
    Formula grid; /* How many blocks it has, or no terms if it runs on no grid. */
    int32_t block_threads, shared_bytes;
    int32_t check, alarm, report; /* A check that it makes in place of the host, or -1; and that check's buffers. */

    /* OPERATOR and TRANSFER */
    ImageString name;
    Rows views; /* One for each of an operator's buffers, and one in all for a transfer. */
    int32_t operator_number;
    Rows attributes; /* In `integers`. */
    int64_t repeats;
} ImageKernel;

/* Steps. A block of them is run by one thread, by a team of threads, or by the thread that drives a device. Every wait
 * is a step of its own, so whoever walks a block decides nothing. */

typedef enum {
    STEP_LAUNCH, /* In a team's block, the members share it, and go on before it has finished. */
    STEP_CHECK,  /* Only in one thread's block. */
    STEP_LOOP,   /* Its body is a block of the same kind. A team's ends with a wait. */
    STEP_WAIT,   /* Until all that the team has started is finished, or the device is done with the host's memory. */
    STEP_ALONE,  /* In a team's block: one member runs its body, while the others go on. */
    STEP_HOST,   /* In a device's block: the CPU runs its body. */
} ImageStepKind;

/* A team starts at most so many launches and ALONE steps between two waits. */
enum { MOST_STEPS_BETWEEN_WAITS = 4 };

typedef struct {
    ImageStepKind kind;
    int32_t item; /* A LAUNCH's kernel, a CHECK's check, or the slot of a LOOP's counter. */
    Rows body;    /* In `steps`, before this one. */
    Formula trips;
    Formula proceeds; /* LOOP: if it has terms, it is tested before each trip. A team then meets at a barrier. */
    unsigned has_barrier : 1;  /* LOOP: its count is in memory, so no member starts it until all have read that. */
    unsigned needs_caller : 1; /* ALONE: only the calling thread may be asked to stop, or print. */
    unsigned is_shared : 1;    /* HOST: its body is a team's block. */
} ImageStep;

/* What runs in one phase. */
typedef struct {
    Rows steps;   /* A device's block if it `uses_device`, or else a team's if it `is_threaded`. */
    Rows buffers; /* In `indices`: all that it uses. */
    Rows scalars;
    Formula workspace_bytes[SIDE_COUNT];
    Rows scratch_bytes[SIDE_COUNT]; /* In `formulas`. Each thread needs the largest. */
    unsigned is_threaded : 1, has_loops : 1, uses_device : 1;
} ImageRoutine;

/* The call. */

/* A node of the results' tree, whose root is the first. Its formulas use only the slots of symbols. */
typedef struct {
    EinloomKind kind;
    DType dtype;
    ImageString key, string;
    Rows items;      /* In `results`, after this one. */
    int32_t output;  /* Where a tensor or a number is stored, or -1. */
    int32_t seed;    /* The input that takes a tensor's gradient, as it was elaborated; or -1. */
    Formula number;  /* The value of a number that has no output. */
    Rows shape;      /* In `formulas`. */
    int32_t lengths; /* If that is only room for lengths from data: the first of an output for each axis. Or -1. */

    int32_t view_of; /* The tensor among the arguments whose memory it shares, or -1. */
    Rows strides;    /* In `formulas`. They and the offset are in elements of that argument. */
    Formula offset;
} ImageResult;

/* A length, a stride or an integer among the arguments: see Size and Axis in the compiler. */
typedef struct {
    int64_t example, typical, min, max;
    int32_t slot, inner;
    int64_t is_derived;
} ImageSize;

/* What elaboration found out about an argument: see Argument in the compiler. Collections are taken depth first. */
typedef struct {
    int32_t slot, input, gradient, seed;
    int64_t input_offset;
    Rows sizes; /* In `argument_sizes`: a constant integer's own, or each axis's length and stride if any varies. */
    unsigned is_written : 1;
} ImageArgument;

/* An operand's part in the backward pass. */
typedef struct {
    int32_t seed, gradient;  /* The input and the output, or -1. The seed of a rounded result is never read. */
    unsigned takes_seed : 1; /* It depends on an argument whose gradient is wanted, */
    unsigned is_seeded : 1;  /* and this backward pass expects its seed. */
    unsigned is_source : 1;  /* An argument that some gradient is computed from, if only by way of the forward pass. */
} BackwardRole;

/* What the backward phase reads: bits for each input, and then for each output. */
enum { READS_TENSOR = 1, READS_NEW_VALUE = 2 };

/* The whole. */

typedef struct {
    Digest key; /* What it is cached under. */
    int32_t input_count, output_count, slot_count;
    ImageRoutine routines[PHASE_COUNT];
    Formula saved_bytes[SIDE_COUNT];
    ImageToolchain toolchains[SIDE_COUNT];
    unsigned is_tuned : 1; /* Some tuning record changed the plan. */
    Rows guards;           /* Formulas that must hold for a call's sizes. */
} ImageHeader;

/* `sizes` is one formula, of all that steps and buffers compute from symbols alone. A phase evaluates it once, and the
 * value of its term n is then in slot `slot_count + n`. */
#define IMAGE_TABLES(X)                                                                                                \
    X(ImageTerm, terms)                                                                                                \
    X(ImageTerm, sizes)                                                                                                \
    X(Formula, formulas)                                                                                               \
    X(int32_t, indices)                                                                                                \
    X(int64_t, integers)                                                                                               \
    X(char, bytes)                                                                                                     \
    X(ImageBuffer, buffers)                                                                                            \
    X(ImageView, views)                                                                                                \
    X(ImageScalar, scalars)                                                                                            \
    X(ImageCode, codes)                                                                                                \
    X(ImageCheck, checks)                                                                                              \
    X(ImageKernel, kernels)                                                                                            \
    X(ImageStep, steps)                                                                                                \
    X(uint8_t, backward_reads)                                                                                         \
    X(ImageResult, results)                                                                                            \
    X(ImageArgument, arguments)                                                                                        \
    X(ImageSize, argument_sizes)                                                                                       \
    X(BackwardRole, roles)

#define X(Type, name) LIST(Type) name;
typedef struct {
    ImageHeader header;
    IMAGE_TABLES(X)
} Image;
#undef X

/* An image as one piece of memory, aligned for any type. */
typedef struct {
    const void *start;
    size_t length;
} PackedImage;

PackedImage image_pack(Arena *arena, const Image *image);
/* Points the tables into the packed bytes, which are aligned to 8. Returns false if those are not a valid image. */
bool image_open(PackedImage packed, Image *image);
/* Whether every index is inside its table, and every step is in a block that can run it. */
bool image_is_valid(const Image *image);

static inline const char *image_string(const Image *image, ImageString string) {
    return string ? image->bytes.items + string : NULL;
}

static inline bool digest_is_zero(Digest digest) {
    return !digest.low && !digest.high;
}
