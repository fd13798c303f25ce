/* Machine instructions, first on virtual registers in SSA with structured loops, and then on real ones in a flat list.
 */
#pragma once

#include "codegen/x86/x86.h"

#include <Zydis/Zydis.h>

#define M(NAME) ZYDIS_MNEMONIC_##NAME

typedef enum { BANK_GENERAL, BANK_VECTOR, BANK_MASK, BANK_COUNT } Bank;
enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15, MOST_REGISTERS = 32 };

/* The frame, in bytes from the stack pointer, which is a multiple of 64. */
enum {
    FRAME_CALL_OPERANDS = 0,
    FRAME_CYCLE_TEMPORARY = 128,
    FRAME_BORROWED_REGISTER = 192,
    FRAME_CALLERS_STACK = 256,
    FRAME_SLOTS = 320,
};

typedef struct {
    int offset, bytes;
    int busy_until;
} Slot;

typedef struct Virtual Virtual;

struct Virtual {
    Bank bank;
    int bytes;               /* That a spill keeps. */
    bool is_real;            /* It is register `number` itself. */
    int number;              /* Otherwise, the register that it was last given. */
    const uint8_t *constant; /* A constant is never defined or spilled: it is made wherever it is needed. */
    int pool_offset;         /* Of a constant, once some instruction reads it from memory. */

    /* From number_operations. */
    int start, end; /* A use in a loop that it comes from outside of lasts until that loop's end. */
    LIST(int) uses;

    /* The allocator's. */
    Slot *slot;
    int hint;         /* The register that it must reach in the end, or -1. */
    int wanted_until; /* The end of the innermost loop whose trips expect it in a register. */
    double weight;
    const void *weighed_for;
};

typedef enum {
    OPERAND_NONE,
    OPERAND_REGISTER,
    OPERAND_IMMEDIATE,
    OPERAND_MEMORY,
    OPERAND_POOL,
    OPERAND_LABEL
} OperandKind;

typedef struct {
    OperandKind kind;
    int bytes; /* Of the register or the memory that the instruction reads. A vector register has at least 16. */
    Virtual *base, *index;
    int64_t number; /* An immediate, a displacement, an offset in the code, or a label. */
    uint8_t scale, index_bytes;
    uint8_t broadcast_lanes; /* If not 0, one element in memory fills so many lanes. */
    bool may_be_memory;      /* A register that need not be loaded if it is spilled or constant. */
    const char *array;       /* The name of what is in the memory, for people. */
} Operand;

/* Each even one is followed by its opposite. */
typedef enum {
    IF_EQUAL,
    IF_NOT_EQUAL,
    IF_LESS,
    IF_GREATER_EQUAL,
    IF_LESS_EQUAL,
    IF_GREATER,
    IF_BELOW,
    IF_ABOVE_EQUAL,
    IF_ABOVE,
    IF_BELOW_EQUAL,
    IF_PARITY,
    IF_NO_PARITY,
    CONDITION_COUNT,
} Condition;

typedef struct {
    ZydisMnemonic jump, set, move;
} ConditionForms;

extern const ConditionForms condition_forms[CONDITION_COUNT];

typedef enum {
    OPERATION_PLAIN,
    OPERATION_IF, /* On the flags that the instruction before it set. */
    OPERATION_LOOP,
    OPERATION_RESERVE, /* Empties the `reserved` registers, and keeps them empty until the next RESERVE. */
    OPERATION_LABEL,   /* Only after allocation. Its second operand is the alignment. */
} OperationKind;

typedef struct Operation Operation;
typedef LIST(Operation) Operations;

/* An IF's `result` is `first` after its body, and `second` after its other side. A LOOP's is `first` in the first trip
 * and then the last trip's `second`, and after the loop `exit` is the last `second`. */
typedef struct {
    Virtual *result, *first, *second, *exit;
} Phi;

typedef struct {
    Condition condition;
    bool is_rare, holds_loop;
    Operations body, otherwise;
    LIST(Phi) phis;
    Operand end; /* A loop runs again until its first phi equals this. */
    /* The other side of an IF is numbered first, up to `middle`. So an old total that only passes through there is
     * dead once the body has added to it. */
    int start, middle, finish;
} Region;

enum { MOST_OPERANDS = 4 };

struct Operation {
    OperationKind kind;
    ZydisMnemonic mnemonic;
    Operand operands[MOST_OPERANDS];
    bool defines;  /* Its first operand is a new virtual register, */
    Virtual *tied; /* which starts as a copy of this, if it is not NULL. */
    Virtual *mask;
    bool zeroes;                    /* The lanes outside the mask. */
    bool commutes;                  /* Its two inputs can change places. */
    bool is_early;                  /* Its result must not share a register with an input. */
    const ZydisMnemonic *fma_forms; /* For a multiply-add, which is made in the last of them: 132, 213 and 231. */
    uint32_t reserved[BANK_COUNT];
    Region *region;
    const char *note;
    int position;
};

typedef struct {
    Context *context;
    Arena *arena;
    bool has_avx512;
    int registers; /* The vector registers that it may use. A target with few has fewer of the other banks too. */
    Operations operations;
    Operations rare_operations; /* After allocation: those that go out of line. */
    Virtual real[BANK_COUNT][MOST_REGISTERS];
    int position_count, label_count, frame_bytes;
    Text pool; /* The code's first bytes. */
} Machine;

static inline Operand in_register(Virtual *virtual, int bytes) {
    return (Operand){OPERAND_REGISTER, bytes, .base = virtual};
}

static inline Operand real_register(Machine *machine, Bank bank, int number, int bytes) {
    return in_register(&machine->real[bank][number], bytes);
}

static inline Operand immediate(int64_t number) {
    return (Operand){OPERAND_IMMEDIATE, .number = number};
}

static inline Operand in_frame(Machine *machine, int offset, int bytes) {
    return (Operand){OPERAND_MEMORY, bytes, .base = &machine->real[BANK_GENERAL][RSP], .number = offset};
}

#define OPERATION(name, ...) .mnemonic = (name), .operands = {__VA_ARGS__}

Virtual *new_virtual(Machine *machine, Bank bank, int bytes);
/* Where a constant is in memory. */
Operand in_pool(Machine *machine, Virtual *constant, int bytes);

enum { MOST_INPUTS = 2 * MOST_OPERANDS + 2 };
/* Lists the virtual registers that a plain operation reads, and returns their number. */
int list_inputs(const Operation *operation, Virtual **inputs);

/* The steps, in order. */
void select_instructions(Machine *machine, const VectorKernel *kernel);
void number_operations(Machine *machine);
void allocate_registers(Machine *machine);
MachineCode encode_operations(Machine *machine);
