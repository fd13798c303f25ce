/* What the parts of instruction selection share. A scalar float is the low lane of a vector register, and a scalar
 * condition is 0 or 1. A mask is in a mask register with AVX-512, where its other bits are 0. With AVX2 it fills a
 * vector register, with lanes of 0 and -1. */
#pragma once

#include "base/map.h"
#include "codegen/x86/machine.h"

typedef struct {
    Bank bank;
    int bytes;
} Shape;

enum { REMEMBERED_OPERATIONS = 8 };

typedef struct {
    Machine *machine;
    Arena *arena;
    bool has_avx512;
    Operations *operations;
    Virtual **virtuals; /* By a value's id. NULL until it is selected. */
    bool *is_deferred;  /* By id: its only user will select it, and may take it in as an operand. */
    Operand parameters[5];
    LIST(Virtual *) constants;
    Operation remembered[REMEMBERED_OPERATIONS];
    int remembered_count;
    Map mnemonics; /* From the words of the target's instructions. */
} Selector;

/* The mnemonic for a type of floats, as VADDPS is from VADD, or for a vector of integers, as VPADDD is from VPADD. */
#define PACKED_FORM(type, NAME) (dtype_bytes((type).dtype) == 4 ? M(NAME##PS) : M(NAME##PD))
#define SCALAR_FORM(type, NAME) (dtype_bytes((type).dtype) == 4 ? M(NAME##SS) : M(NAME##SD))
#define FLOAT_FORM(type, NAME) ((type).lanes > 1 ? PACKED_FORM(type, NAME) : SCALAR_FORM(type, NAME))
#define INTEGER_FORM(type, NAME) (dtype_bytes((type).dtype) == 4 ? M(NAME##D) : M(NAME##Q))

/* Operands (operands.c). */

Shape register_shape(const Selector *selector, Type type);

static inline Shape vector_shape(int bytes) {
    return (Shape){BANK_VECTOR, bytes};
}

static inline Shape shape_like(Operand operand) {
    return (Shape){operand.base->bank, operand.bytes};
}

static inline Operand view(Operand operand, int bytes) {
    operand.bytes = bytes;
    return operand;
}

static inline Operand or_memory(Operand operand) {
    operand.may_be_memory = operand.kind == OPERAND_REGISTER;
    return operand;
}

void append(Selector *selector, Operation operation);
/* Puts a new register before the operation's operands, and returns it. */
Operand define(Selector *selector, Shape shape, Operation operation);
/* The same, unless one of the block's last few such operations is equal. It has no memory operand. */
Operand define_once(Selector *selector, Shape shape, Operation operation);
#define APPEND(selector, name, ...) append(selector, (Operation){OPERATION(name, __VA_ARGS__)})
#define DEFINE(selector, shape, name, ...) define(selector, shape, (Operation){OPERATION(name, __VA_ARGS__)})
#define DEFINE_ONCE(selector, shape, name, ...) define_once(selector, shape, (Operation){OPERATION(name, __VA_ARGS__)})
/* For an instruction that overwrites its first operand. */
#define UPDATE(selector, first, name, ...) update(selector, first, (Operation){OPERATION(name, __VA_ARGS__)})
Operand update(Selector *selector, Operand first, Operation operation);
/* Takes a bit for each general register. 0 ends the last reservation. */
void reserve_general(Selector *selector, uint32_t registers);

Operand constant_bytes(Selector *selector, Shape shape, const void *bytes);
/* A register with the same number in each element of that size. */
Operand constant_of(Selector *selector, Shape shape, int element_bytes, int64_t number);

/* A value in a register; in a register or in memory; or either of those or an immediate. */
Operand register_for(Selector *selector, const Value *value);
Operand source_for(Selector *selector, const Value *value);
Operand source_or_immediate(Selector *selector, const Value *value);
/* Whether the value is an operation of that kind which its user may take in. */
bool is_pending(const Selector *selector, const Value *value, VectorOp op);
/* Whether source_for would give memory. */
bool is_in_memory(const Selector *selector, const Value *value);
Operand memory_for(Selector *selector, const Value *access, int bytes);

/* Values. Each function returns the register that holds the result. */

Operand select_value(Selector *selector, const Value *value);

/* arithmetic.c */
Operand select_arithmetic(Selector *selector, const Value *value);
Operand select_fma(Selector *selector, const Value *value);
Operand select_dot(Selector *selector, const Value *value);
Operand select_call(Selector *selector, const Value *value);

/* conversions.c */
Operand select_conversion(Selector *selector, const Value *value);
/* The low half of each 8-byte lane. */
Operand low_words(Selector *selector, Operand vector);
/* A vector of i32 as adjacent elements of 1 or 2 bytes. */
Operand narrowed_lanes(Selector *selector, const Value *value, int element_bytes);

/* conditions.c */
Condition set_flags(Selector *selector, const Value *condition);
Operand select_comparison(Selector *selector, const Value *value);
Operand select_choice(Selector *selector, const Value *value);
Operand select_on_masks(Selector *selector, const Value *value);
/* With AVX2, its lanes are as wide as those of `type`. NULL stands for all lanes. */
Operand mask_for(Selector *selector, const Value *mask, Type type);

/* accesses.c */
Operand select_load(Selector *selector, const Value *load);
Operand select_gather(Selector *selector, const Value *gather);
void select_store(Selector *selector, const Value *store);
void select_scatter(Selector *selector, const Value *scatter);

/* lanes.c and shuffles.c */
Operand select_across_lanes(Selector *selector, const Value *value);
/* Piece `number` of so many bytes, which are 16 or 32. */
Operand piece_of(Selector *selector, Operand vector, int bytes, int number);
Operand select_shuffle(Selector *selector, const Value *value);
Operand select_lookup(Selector *selector, const Value *lookup);
