#include "report/roofs.h"

#include "program/sides.h"

#include <stdlib.h>
#include <string.h>

static void add_roof(Arena *arena, Roofs *roofs, Roof roof) {
    FOR_EACH (known, *roofs) {
        if (known->operations != roof.operations)
            continue;
        if (!strstr(known->name, roof.name))
            known->name = format_string(arena, "%s, %s", known->name, roof.name);
        known->is_used |= roof.is_used;
        return;
    }
    PUSH(arena, roofs, roof);
}

static Roof roof_of(Arena *arena, const Target *target, const Instruction *instruction, bool is_used) {
    const char *name =
        format_string(arena, "%s (%s)", dtype_name(instruction->operands[ROLE_WEIGHT].dtype), instruction->name);
    return (Roof){name, peak_with(target, instruction), is_used};
}

static int highest_first(const void *left, const void *right) {
    double a = ((const Roof *)left)->operations, b = ((const Roof *)right)->operations;
    return (a < b) - (a > b);
}

Roofs find_roofs(const Facts *all) {
    Arena *arena = &all->explanation->context->arena;
    Roofs roofs = {0};
    FOR_EACH (facts, all->kernels) {
        const Kernel *kernel = facts->kernel;
        const Target *target = side_target(all->explanation->target, kernel->on_device);
        if (kernel->kind != KERNEL_GENERATED || facts->work.phase == PHASE_PREPARE || !facts->own.operations)
            continue;
        const Instruction *instruction = kernel->instructions.items[kernel->busiest];
        DType dtype = working_dtype(kernel->stages.items[kernel->busiest]);
        if (dtype_bytes(dtype) < 4) /* Narrow dtypes are computed in lanes of 32 bits. */
            dtype = dtype_is_float(dtype) ? DTYPE_F32 : DTYPE_I32;
        add_roof(arena, &roofs,
                 instruction ? roof_of(arena, target, instruction, true)
                             : (Roof){dtype_name(dtype), peak_operations(target, dtype), true});
        if (facts->usage.unused)
            add_roof(arena, &roofs, roof_of(arena, target, facts->usage.unused, false));
    }
    if (!roofs.count)
        add_roof(arena, &roofs, (Roof){"f32", peak_operations(all->explanation->target, DTYPE_F32), true});
    qsort(roofs.items, (size_t)roofs.count, sizeof(Roof), highest_first);
    return roofs;
}
