/* A segment tree over time. A life is cut into the largest periods of the tree that it covers. */
#include "stage_passes/occupancy.h"

#include <string.h>

typedef struct {
    int64_t start, end;
} Range;

/* Sorted, and no two touch. */
typedef LIST(Range) Ranges;

typedef struct {
    Ranges throughout; /* Taken by the lives that have this period as one of their pieces. */
    Ranges sometimes;  /* Taken by those, and by the lives with a piece inside this period. */
} Period;

struct Occupancy {
    Arena *arena;
    Period *periods; /* The halves of period n are 2n and 2n + 1, and period 1 is all of time. */
    int times;       /* A power of two. */
};

typedef LIST(Ranges *) RangeSets;

/* The sets that hold what one life must avoid, and the sets that it must be added to. */
typedef struct {
    Arena *arena;
    Period *periods;
    int start, end;
    RangeSets avoided, joined;
} Search;

Occupancy *occupancy_new(Arena *arena, int last_time) {
    Occupancy *occupancy = NEW(arena, Occupancy);
    *occupancy = (Occupancy){.arena = arena, .times = 1};
    while (occupancy->times <= last_time)
        occupancy->times *= 2;
    occupancy->periods = NEW_ARRAY(arena, Period, 2 * occupancy->times);
    return occupancy;
}

static void visit(Search *search, size_t number, int first, int count) {
    if (first > search->end || first + count <= search->start)
        return;
    Period *period = &search->periods[number];
    PUSH(search->arena, &search->joined, &period->sometimes);
    if (search->start <= first && first + count - 1 <= search->end) {
        PUSH(search->arena, &search->avoided, &period->sometimes);
        PUSH(search->arena, &search->joined, &period->throughout);
        return;
    }
    if (period->throughout.count)
        PUSH(search->arena, &search->avoided, &period->throughout);
    visit(search, 2 * number, first, count / 2);
    visit(search, 2 * number + 1, first + count / 2, count / 2);
}

/* The position of the first range that ends after `offset`, or the count. */
static int first_past(const Ranges *ranges, int64_t offset) {
    int low = 0, high = ranges->count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (ranges->items[middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void add_range(Arena *arena, Ranges *ranges, Range range) {
    int first = first_past(ranges, range.start - 1), after = first;
    for (; after < ranges->count && ranges->items[after].start <= range.end; after++) {
        range.start = ranges->items[after].start < range.start ? ranges->items[after].start : range.start;
        range.end = ranges->items[after].end > range.end ? ranges->items[after].end : range.end;
    }
    int later = ranges->count - after;
    if (after == first)
        PUSH(arena, ranges, range);
    memmove(&ranges->items[first + 1], &ranges->items[after], sizeof range * (size_t)later);
    ranges->items[first] = range;
    ranges->count = first + 1 + later;
}

int64_t occupancy_take(Occupancy *occupancy, int start, int end, int64_t bytes) {
    if (!bytes)
        return 0;
    LOCAL_ARENA(scratch, occupancy->arena);
    Search search = {.arena = scratch, .periods = occupancy->periods, .start = start, .end = end};
    visit(&search, 1, 0, occupancy->times);
    int64_t offset = 0;
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        FOR_EACH (set, search.avoided)
            for (int n = first_past(*set, offset); n < (*set)->count && (*set)->items[n].start < offset + bytes; n++) {
                offset = (*set)->items[n].end;
                has_moved = true;
            }
    }
    FOR_EACH (set, search.joined)
        add_range(occupancy->arena, *set, (Range){offset, offset + bytes});
    return offset;
}
