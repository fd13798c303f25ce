#include "program/sides.h"

Side memory_side(const Program *program, const Kernel *kernel) {
    return kernel && kernel->on_device && program->has_device_memory ? SIDE_DEVICE : SIDE_HOST;
}

const Target *side_target(const Target *target, Side side) {
    return side == SIDE_HOST && target->offload ? target->offload->host : target;
}
