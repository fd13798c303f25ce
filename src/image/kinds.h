/* What the host program and its image have in common: where buffers live, and what a kernel is. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
    AREA_INPUT,
    AREA_OUTPUT,
    AREA_LITERAL,
    AREA_PREPARED,  /* Written by the prepare phase, and kept with the function. */
    AREA_SAVED,     /* Written by the forward phase for the backward one, and kept with the call. */
    AREA_WORKSPACE, /* Lasts for one phase of one call. */
} Area;

/* The last three areas start at a multiple of this, and have this much readable slack after their end. */
enum { BUFFER_ALIGNMENT = 64 };

static inline size_t round_up_to_alignment(size_t bytes) {
    return (bytes + BUFFER_ALIGNMENT - 1) & ~(size_t)(BUFFER_ALIGNMENT - 1);
}

typedef enum { SIDE_HOST, SIDE_DEVICE, SIDE_COUNT } Side;

/* Only a generated kernel has stages and code. A transfer copies its one parameter to its own side. */
typedef enum { KERNEL_GENERATED, KERNEL_OPERATOR, KERNEL_TRANSFER } KernelKind;

enum { MOST_VENDOR_OPERANDS = 8 };

/* Generated code exports one function of this type for each kernel. It cuts the kernel's tasks into `parts` equal
 * ranges, and runs one of them. Parts may run at once, each with scratch memory of its own, and no result depends on
 * their number. A kernel that is not `threaded` has one part. */
typedef void KernelFunction(void *const *buffers, const int64_t *integers, char *scratch, int part, int parts);
