/* What the parts of the register allocator share. It walks the code once, and when it needs a register it takes the one
 * whose value is next used latest. Each loop and branch fixes where values are at its join, and the other ways there
 * move them to match. A live value that is in no register is in its slot, or is a constant. */
#pragma once

#include "codegen/x86/machine.h"

typedef struct {
    Virtual *holders[BANK_COUNT][MOST_REGISTERS];
    uint32_t is_stored[BANK_COUNT]; /* A bit for each register whose value needs no store if it is dropped. */
} Holdings;

typedef struct {
    Machine *machine;
    Arena *arena;
    Holdings now;
    int counts[BANK_COUNT];                 /* Of the registers that it may use, */
    int orders[BANK_COUNT][MOST_REGISTERS]; /* which it takes in this order. */
    uint32_t reserved[BANK_COUNT];
    uint32_t locked[BANK_COUNT]; /* By the operation in hand. */
    int position, loop_finish;
    Operations *out;
    Operations rare; /* They go after all the others. */
    LIST(Slot *) slots;
    int *pressures; /* Room for a number at each position. */
} Allocator;

/* Values (allocate.c). */

/* The register that holds it, or -1. */
int register_in(const Holdings *holdings, const Virtual *virtual);
void hold(Holdings *holdings, Virtual *virtual, int number, bool is_stored);
int next_use(const Allocator *allocator, const Virtual *virtual);
/* A slot serves its value from `start`, which is before the value's own start for the result of a branch. */
void give_slot(Allocator *allocator, Virtual *virtual, int start);
/* Its slot, or its place among the constants. */
Operand home_of(Allocator *allocator, Virtual *virtual, int bytes);
/* Where it is now: in a register, or at home. */
Operand place_of(Allocator *allocator, Virtual *virtual, int bytes);
/* Empties the registers whose values end no later than the position. */
void drop_dead(Holdings *holdings, int position);
void allocate_operations(Allocator *allocator, Operations operations);

/* Moves (moves.c). They leave the flags alone. */

void add_real(Allocator *allocator, Operation operation);
/* The two are not both in memory. */
void move_between(Allocator *allocator, Bank bank, Operand to, Operand from);
void load_into(Allocator *allocator, int number, Virtual *virtual, int bytes);

/* The result of a phi, and the value that it takes on one way to the join. */
typedef struct {
    Virtual *result, *source;
} Handover;

/* Moves values so that the registers hold what `wanted` says. A result that is in none of them goes to its slot, and so
 * does any other value that lasts past `position` and was made before `region_start`. */
void reconcile(Allocator *allocator, const Holdings *wanted, const Handover *handovers, int count, int region_start,
               int position);

/* Joins (joins.c). */

void allocate_branch(Allocator *allocator, const Operation *operation);
void allocate_loop(Allocator *allocator, const Operation *operation);
