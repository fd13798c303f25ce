/* Steps on tensors: a product's schedule in terms that every machine shares. They say which levels of the machine get a
 * tile, and which operands are kept near the arithmetic. The target supplies the sizes, and the default scheduler turns
 * them into steps on loops. */
#pragma once

#include "schedule/schedule.h"

typedef enum { WISH_NONE, WISH_INSTRUCTION, WISH_NO_INSTRUCTION } InstructionWish;

/* From the inside out. A core has no use for TILE_THREADS, which are the threads of a grid's block. */
typedef enum { TILE_REGISTERS, TILE_THREADS, TILE_MEMORY, TILE_CORES, TILE_LEVEL_COUNT } TileLevel;

typedef struct {
    bool has_innermost; /* A vector or a tensor instruction computes the innermost tile, and not scalar code. */
    InstructionWish wish;
    bool tiles[TILE_LEVEL_COUNT];
    /* The most innermost tiles that the registers hold along each side, and the most register tiles that the memory
     * holds along each dimension. Zero leaves a size to the target. */
    int in_registers[2], in_memory[DIMENSION_COUNT];
    bool keeps[ROLE_COUNT];
    bool overlaps; /* The next block is fetched while this one is used. */
    Span span;     /* For errors. */
} TensorSteps;

/* Returns NULL if the stage is no product. Only with `threads` above 1 are loops made parallel. */
Schedule *schedule_product(Builder *builder, const Target *target, const Stage *stage, int threads,
                           const TensorSteps *steps);
