#include "compile/overlap.h"

#include "compile/value.h"

/* The bytes between neighbours along an axis. */
static uintptr_t step_along(const EinloomTensor *tensor, int axis) {
    uintptr_t stride = (uintptr_t)tensor->strides[axis];
    return (tensor->strides[axis] < 0 ? -stride : stride) * (uintptr_t)dtype_bytes((DType)tensor->dtype);
}

/* The bytes from its lowest address to its highest, without the axes whose steps are multiples of `period`, if any. */
static uintptr_t width(const EinloomTensor *tensor, uintptr_t period) {
    uintptr_t bytes = (uintptr_t)dtype_bytes((DType)tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (!period || step_along(tensor, axis) % period != 0)
            bytes += step_along(tensor, axis) * (uintptr_t)(tensor->shape[axis] - 1);
    return bytes;
}

static void measure(Footprint *footprint) {
    const EinloomTensor *tensor = footprint->tensor;
    footprint->start = footprint->end = 0;
    if (tensor_is_empty(tensor) || !tensor->data)
        return;
    footprint->start = (uintptr_t)tensor->data;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->strides[axis] < 0)
            footprint->start -= step_along(tensor, axis) * (uintptr_t)(tensor->shape[axis] - 1);
    footprint->end = footprint->start + width(tensor, 0);
}

static void sort_by_start(Footprint *footprints, int count) {
    for (int n = 1; n < count; n++) {
        Footprint moving = footprints[n];
        int place = n;
        for (; place > 0 && footprints[place - 1].start > moving.start; place--)
            footprints[place] = footprints[place - 1];
        footprints[place] = moving;
    }
}

/* Whether the two keep to different parts of each period, for some step of `periodic` as the period. That proves
 * apart the columns of a matrix, or its even and odd elements. */
static bool take_turns(const Footprint *lower, const Footprint *higher, const EinloomTensor *periodic) {
    for (int axis = 0; axis < periodic->rank; axis++) {
        uintptr_t period = step_along(periodic, axis);
        uintptr_t phase = period ? (higher->start - lower->start) % period : 0;
        if (phase && width(lower->tensor, period) <= phase && phase + width(higher->tensor, period) <= period)
            return true;
    }
    return false;
}

/* The footprints are sorted. */
static bool any_conflict(const Footprint *footprints, int count) {
    for (const Footprint *lower = footprints, *end = footprints + count; lower < end; lower++)
        for (const Footprint *higher = lower + 1; higher < end && higher->start < lower->end; higher++)
            if ((lower->is_written || higher->is_written) && !take_turns(lower, higher, lower->tensor) &&
                !take_turns(lower, higher, higher->tensor))
                return true;
    return false;
}

bool group_overlaps(Footprint *footprints, int count) {
    for (int n = 0; n < count; n++)
        measure(&footprints[n]);
    sort_by_start(footprints, count);
    bool any = false;
    for (int first = 0, after; first < count; first = after) {
        uintptr_t start = footprints[first].start, end = footprints[first].end;
        int port = footprints[first].port;
        for (after = first + 1; after < count && footprints[after].start < end; after++) {
            end = footprints[after].end > end ? footprints[after].end : end;
            port = footprints[after].port < port ? footprints[after].port : port;
        }
        bool is_group = any_conflict(footprints + first, after - first);
        for (int n = first; n < after; n++) {
            footprints[n].group = is_group ? port + 1 : 0;
            footprints[n].offset = is_group ? (int64_t)((uintptr_t)footprints[n].tensor->data - start) : 0;
        }
        any |= is_group;
    }
    return any;
}
