#include "api/overlap.h"

#include "api/value.h"

void measure_footprint(Footprint *footprint, const EinloomTensor *tensor) {
    if (tensor_is_empty(tensor) || !tensor->data) {
        footprint->start = footprint->origin = footprint->end = 0;
        return;
    }
    uintptr_t bytes = (uintptr_t)dtype_bytes((DType)tensor->dtype);
    footprint->start = footprint->origin = (uintptr_t)tensor->data;
    footprint->end = footprint->origin + bytes;
    for (int axis = 0; axis < tensor->rank; axis++) {
        uintptr_t *moved = tensor->strides[axis] < 0 ? &footprint->start : &footprint->end;
        *moved += (uintptr_t)tensor->strides[axis] * (uintptr_t)(tensor->shape[axis] - 1) * bytes;
    }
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

bool group_overlaps(Footprint *footprints, int count) {
    sort_by_start(footprints, count);
    bool any = false;
    for (int first = 0, after; first < count; first = after) {
        uintptr_t end = footprints[first].end;
        bool is_written = footprints[first].is_written;
        int port = footprints[first].port;
        for (after = first + 1; after < count && footprints[after].start < end; after++) {
            const Footprint *joining = &footprints[after];
            end = joining->end > end ? joining->end : end;
            port = joining->port < port ? joining->port : port;
            is_written |= joining->is_written;
        }
        bool is_group = is_written && after - first > 1;
        for (int n = first; n < after; n++) {
            footprints[n].group = is_group ? port + 1 : 0;
            footprints[n].offset = is_group ? (int64_t)(footprints[n].origin - footprints[first].start) : 0;
        }
        any |= is_group;
    }
    return any;
}
