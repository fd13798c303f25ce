/* Prints loads and stores. A vector whose lanes are apart in memory still moves as whole vectors where it can:
 * interleaved columns by shuffles, and a square of rows and lanes by a transposition in registers. */
#include "codegen/c/printer.h"

#include "cost/lanes.h"
#include "ir/index.h"
#include "ir/rewrite.h"

typedef struct {
    const NestArray *array;
    const char *name, *type; /* Of the array, and of a vector of its elements. */
    const Expr *load, *lane;
    const Expr *first; /* The address of lane 0. */
    LanePattern pattern;
    bool is_proven, is_full;
} Access;

static const Expr *address_at(Builder *builder, const Expr *load, const Expr *lane, int64_t n) {
    return expr_substitute_one(builder, load->operands.items[0], lane, index_constant(builder, n));
}

static Access describe(Printer *printer, const Expr *load, const Expr *lane) {
    Access access = {.array = map_get(&printer->nest->array_of, load->tensor), .load = load, .lane = lane};
    access.name = c_name(printer, access.array, load->tensor->name);
    access.type = memory_type(printer, load->dtype, lane);
    access.is_proven = load->tensor == access.array->proven;
    access.first = lane ? address_at(printer->builder, load, lane, 0) : load->operands.items[0];
    if (lane) {
        access.pattern = lane_pattern(printer->builder, load->operands.items[0], lane);
        access.is_full = expr_is(lane->extent, printer->lanes);
        access.pattern.stride += lane->max == 0 && !access.pattern.stride;
    }
    return access;
}

/* How far each lane of `other` is past the same lane of the access, or INT64_MAX if that is no constant. */
static int64_t distance_to(Printer *printer, const Access *access, const Expr *other) {
    if (other->tensor != access->load->tensor || !expr_uses(other, access->lane))
        return INT64_MAX;
    const Expr *distance = index_subtract(printer->builder, other->operands.items[0], access->load->operands.items[0]);
    return expr_is_constant(distance) ? distance->value.integer : INT64_MAX;
}

static int find_at_distance(Printer *printer, const Access *access, Exprs others, int64_t distance) {
    for (int n = 0; n < others.count; n++)
        if (others.items[n] && distance_to(printer, access, others.items[n]) == distance)
            return n;
    return -1;
}

/* Shuffles. */

static const char *pick_alternate(Printer *printer, const char *type, const char *first, const char *second,
                                  int start) {
    int picks[MAX_LANES];
    for (int n = 0; n < printer->lanes; n++)
        picks[n] = start + 2 * n;
    return print_shuffle(printer, type, first, second, printer->lanes, picks);
}

static const char *zip(Printer *printer, const char *type, const char *first, const char *second, int half) {
    int picks[MAX_LANES];
    for (int n = 0; n < printer->lanes; n++)
        picks[n] = (half * printer->lanes + n) / 2 + n % 2 * printer->lanes;
    return print_shuffle(printer, type, first, second, printer->lanes, picks);
}

/* Lane n of the result is element places[n] of three vectors side by side. */
static const char *pick_from_three(Printer *printer, const char *type, const char *const *vectors, const int *places) {
    int lanes = printer->lanes, early[MAX_LANES], late[MAX_LANES];
    for (int n = 0; n < lanes; n++) {
        early[n] = places[n] < 2 * lanes ? places[n] : n;
        late[n] = places[n] < 2 * lanes ? n : places[n] - lanes;
    }
    return print_shuffle(printer, type, print_shuffle(printer, type, vectors[0], vectors[1], lanes, early), vectors[2],
                         lanes, late);
}

/* Elements start, start + stride, ... of `stride` vectors side by side. */
static const char *deinterleave(Printer *printer, const char *type, const char *const *vectors, int stride, int start) {
    if (stride == 3) {
        int places[MAX_LANES];
        for (int n = 0; n < printer->lanes; n++)
            places[n] = start + 3 * n;
        return pick_from_three(printer, type, vectors, places);
    }
    const char *low = pick_alternate(printer, type, vectors[0], vectors[1], start % 2);
    return stride == 2 ? low
                       : pick_alternate(printer, type, low,
                                        pick_alternate(printer, type, vectors[2], vectors[3], start % 2), start / 2);
}

/* One vector of the columns' elements, taken in turn. */
static const char *interleave(Printer *printer, const char *type, const char *const *columns, int stride, int part) {
    if (stride == 3) {
        int places[MAX_LANES];
        for (int n = 0, element = part * printer->lanes; n < printer->lanes; n++, element++)
            places[n] = element % 3 * printer->lanes + element / 3;
        return pick_from_three(printer, type, columns, places);
    }
    if (stride == 2)
        return zip(printer, type, columns[0], columns[1], part);
    const char *even = zip(printer, type, columns[0], columns[2], part / 2);
    return zip(printer, type, even, zip(printer, type, columns[1], columns[3], part / 2), part % 2);
}

/* Swaps the off-diagonal blocks of each size in turn. */
static void transpose(Printer *printer, const char *type, const char **vectors) {
    int lanes = printer->lanes;
    for (int size = lanes / 2; size >= 1; size /= 2) {
        int upper[MAX_LANES], lower[MAX_LANES];
        for (int n = 0; n < lanes; n++) {
            upper[n] = n & size ? n - size + lanes : n;
            lower[n] = upper[n] + size;
        }
        for (int row = 0; row < lanes; row++) {
            if (row & size)
                continue;
            const char *first = vectors[row], *second = vectors[row + size];
            vectors[row] = print_shuffle(printer, type, first, second, lanes, upper);
            vectors[row + size] = print_shuffle(printer, type, first, second, lanes, lower);
        }
    }
}

/* Loads. */

static bool is_inside(Builder *builder, const NestArray *array, const Expr *address, int count) {
    const Expr *end = index_offset(builder, array->end, array->has_slack ? count - 1 : 0);
    return expr_is(index_nonnegative(builder, index_subtract(builder, address, array->begin)), true) &&
           expr_is(index_less(builder, index_offset(builder, address, count - 1), end), true);
}

static const char *read_element(Printer *printer, const Access *access, const Expr *address) {
    const NestArray *array = access->array;
    const char *at = print_value(printer, address);
    if (access->is_proven || is_inside(printer->builder, array, address, 1))
        return FORMAT(printer, "%s[%s]", access->name, at);
    const char *begin = print_value(printer, array->begin);
    return FORMAT(printer, "READ_WITHIN(%s, %s, %s, %s)", access->name, at, begin, print_value(printer, array->end));
}

static const char *read_vector(Printer *printer, const Access *access, int64_t offset, bool is_safe) {
    const NestArray *array = access->array;
    const Expr *address = index_offset(printer->builder, access->first, offset);
    const char *at = print_value(printer, address);
    if (is_safe || is_inside(printer->builder, array, address, printer->lanes))
        return declare_constant(printer, access->type,
                                FORMAT(printer, "AT(%s, %s + %s)", access->type, access->name, at));
    const char *begin = print_value(printer, array->begin), *end = print_value(printer, array->end);
    return declare_constant(
        printer, access->type,
        FORMAT(printer, "READ_VECTOR_WITHIN(%s, %s, %s, %s, %s)", access->type, access->name, at, begin, end));
}

/* Runs what follows for each active lane, with the lane variable as a scalar. */
static Printer open_lane_loop(Printer *printer, const Expr *lane) {
    const char *count = print_value(printer, lane->extent), *name = c_name(printer, lane, lane->name);
    OPEN(printer, "for (i64 %s = 0; %s < %s; %s++) {", name, name, count, name);
    Printer outside = *printer;
    printer->lane_variables = printer->known = (Exprs){0};
    printer->values = (Map){.arena = printer->builder->arena};
    FOR_EACH (x, outside.known)
        if (!lane_in(&outside, *x))
            map_put(&printer->values, *x, map_get(&outside.values, *x));
    return outside;
}

static void close_lane_loop(Printer *printer, const Printer *outside) {
    printer->lane_variables = outside->lane_variables;
    printer->known = outside->known;
    printer->values = outside->values;
    printer->temporaries.count = outside->temporaries.count;
    close_brace(printer);
}

/* Narrow lanes that are adjacent in runs of four bytes are read as words. Returns NULL if they are not. */
static const char *gather_words(Printer *printer, const Access *access) {
    const int64_t *offsets = access->pattern.offsets;
    int run = 4 / dtype_bytes(access->load->dtype);
    bool is_words =
        run > 1 && access->pattern.is_regular && access->is_full && access->is_proven && printer->lanes > run;
    for (int n = 0; n < printer->lanes && is_words; n++)
        is_words = offsets[n] == offsets[n - n % run] + n % run;
    if (!is_words)
        return NULL;
    Text words = {.arena = printer->builder->arena};
    for (int n = 0; n < printer->lanes; n += run)
        text_format(&words, "%sAT(i32, %s + %s)", n ? ", " : "", access->name,
                    print_value(printer, index_offset(printer->builder, access->first, offsets[n])));
    return declare_constant(printer, access->type, FORMAT(printer, "FROM_WORDS(%s, %s)", access->type, words.bytes));
}

static const char *gather(Printer *printer, const Access *access) {
    const char *from_words = gather_words(printer, access);
    if (from_words)
        return from_words;
    if (access->pattern.is_regular && expr_is_constant(access->lane->extent)) {
        Text code = {.arena = printer->builder->arena};
        for (int n = 0; n <= access->lane->max; n++)
            text_format(&code, "%s%s", n ? ", " : "{",
                        read_element(printer, access,
                                     index_offset(printer->builder, access->first, access->pattern.offsets[n])));
        return declare_constant(printer, access->type, FORMAT(printer, "%s}", text_string(&code)));
    }
    const char *result = declare_variable(printer, access->type, "{0}");
    Printer outside = open_lane_loop(printer, access->lane);
    print_line(printer, "%s[%s] = %s;", result, print_value(printer, access->lane),
               read_element(printer, access, access->load->operands.items[0]));
    close_lane_loop(printer, &outside);
    return result;
}

/* Neighbouring columns start from the same address, so that they share their loads and shuffles. */
static const char *read_column(Printer *printer, const Access *access) {
    int stride = (int)access->pattern.stride, column = stride - 1;
    while (column > 0 && find_at_distance(printer, access, printer->loads, -column) < 0)
        column--;
    bool is_safe = access->is_proven && access->is_full;
    bool is_last_safe =
        access->array->has_slack || find_at_distance(printer, access, printer->loads, stride - 1 - column) >= 0;
    const char *vectors[SHUFFLED_STRIDE];
    for (int n = 0; n < stride; n++)
        vectors[n] = read_vector(printer, access, n * printer->lanes - column,
                                 is_safe && printer->lanes >= stride && (n < stride - 1 || is_last_safe));
    return deinterleave(printer, access->type, vectors, stride, column);
}

/* The access's place in a run of as many adjacent ones as there are lanes, or -1. */
static int place_in_square(Printer *printer, const Access *access, Exprs others) {
    int before = 0;
    while (find_at_distance(printer, access, others, -before - 1) >= 0)
        before++;
    int place = before % printer->lanes;
    for (int n = place + 1; n < printer->lanes; n++)
        if (find_at_distance(printer, access, others, n - place) < 0)
            return -1;
    return place;
}

static const char *read_lanes(Printer *printer, const Access *access) {
    const LanePattern *pattern = &access->pattern;
    int lanes = printer->lanes, picks[MAX_LANES];
    if (pattern->is_strided && pattern->stride == 1)
        return read_vector(printer, access, 0, access->is_proven && (access->is_full || access->array->has_slack));
    if (pattern->is_strided && pattern->stride == -1) {
        const char *backwards = read_vector(printer, access, 1 - lanes, access->is_proven && access->is_full);
        for (int n = 0; n < lanes; n++)
            picks[n] = lanes - 1 - n;
        return print_shuffle(printer, access->type, backwards, backwards, lanes, picks);
    }
    if (pattern->is_strided && pattern->stride > 1 && pattern->stride <= SHUFFLED_STRIDE &&
        expr_is_constant(access->lane->extent) && 2 * access->lane->max >= lanes)
        return read_column(printer, access);
    int place = pattern->is_regular && expr_is_constant(access->lane->extent)
                    ? place_in_square(printer, access, printer->loads)
                    : -1;
    if (place < 0)
        return gather(printer, access);
    const char *vectors[MAX_LANES] = {0};
    for (int n = 0; n < lanes; n++)
        vectors[n] = read_vector(printer, access, pattern->offsets[n] - place, access->is_proven);
    transpose(printer, access->type, vectors);
    for (int n = 0; n < lanes && access->load->dtype != DTYPE_BOOL; n++)
        if (n != place)
            remember_value(printer, printer->loads.items[find_at_distance(printer, access, printer->loads, n - place)],
                           vectors[n]);
    return vectors[place];
}

const char *print_load(Printer *printer, const Expr *load) {
    const Expr *lane = lane_in(printer, load);
    if (load->tensor->scope == SCOPE_REGISTER) {
        const char *name = c_name(printer, load->tensor, load->tensor->name);
        if (lane || !load->operands.count)
            return name;
        const char *element = FORMAT(printer, "%s[%s]", name, print_value(printer, load->operands.items[0]));
        return load->dtype == DTYPE_BOOL ? FORMAT(printer, "(%s != 0)", element) : element;
    }
    Access access = describe(printer, load, lane);
    const char *stored = lane ? read_lanes(printer, &access) : read_in_run(printer, load);
    if (!stored)
        stored = declare_constant(printer, access.type, read_element(printer, &access, access.first));
    return load->dtype == DTYPE_BOOL ? convert_operand(printer, stored, DTYPE_U8, DTYPE_BOOL, lane) : stored;
}

/* Stores. */

typedef struct {
    Access access;
    const char *value, *guard;
    bool is_guard_vector, is_atomic;
} Pending;

static void write_vector(Printer *printer, const Access *access, int64_t offset, const char *value) {
    const char *at = print_value(printer, index_offset(printer->builder, access->first, offset));
    print_line(printer, "AT(%s, %s + %s) = %s;", access->type, access->name, at, value);
}

static void scatter(Printer *printer, const Pending *store) {
    const Access *access = &store->access;
    Printer outside = open_lane_loop(printer, access->lane);
    const char *lane = print_value(printer, access->lane), *at = print_value(printer, access->load->operands.items[0]);
    print_line(printer, "%s%s[%s] = %s[%s];",
               store->is_guard_vector ? FORMAT(printer, "if (%s[%s]) ", store->guard, lane) : "", access->name, at,
               store->value, lane);
    close_lane_loop(printer, &outside);
}

/* Stores each run of adjacent lanes at once. */
static void write_runs(Printer *printer, const Pending *store) {
    const Access *access = &store->access;
    const int64_t *offsets = access->pattern.offsets;
    int picks[MAX_LANES];
    for (int start = 0, count = 1; start <= access->lane->max; start += count) {
        for (count = printer->lanes; count > 1; count /= 2) {
            bool is_run = start % count == 0 && start + count <= access->lane->max + 1;
            for (int n = 0; n < count && is_run; n++)
                is_run = offsets[(picks[n] = start + n)] == offsets[start] + n;
            if (is_run)
                break;
        }
        const char *at = print_value(printer, index_offset(printer->builder, access->first, offsets[start]));
        if (count == 1) {
            print_line(printer, "%s[%s] = %s[%d];", access->name, at, store->value, start);
        } else if (count == printer->lanes) {
            write_vector(printer, access, 0, store->value);
        } else {
            const char *part = print_shuffle(printer, "__auto_type", store->value, store->value, count, picks);
            /* Not memcpy, which makes an integer of it: gcc 12.2 stores such a constant {c, c, c, 0} as four c. */
            print_line(printer, "AT(__typeof__(%s), %s + %s) = %s;", part, access->name, at, part);
        }
    }
}

static void write_alone(Printer *printer, const Pending *store) {
    const Access *access = &store->access;
    Mark mark = mark_scope(printer);
    bool branches = store->guard && !store->is_guard_vector;
    if (branches)
        OPEN(printer, "if (%s) {", store->guard);
    if (store->is_atomic)
        print_line(printer, "atomic_add_%s(%s + %s, %s);", access->type, access->name,
                   print_value(printer, access->first), store->value);
    else if (!access->lane)
        print_line(printer, "%s[%s] = %s;", access->name, print_value(printer, access->first), store->value);
    else if (store->is_guard_vector || !access->pattern.is_regular || !expr_is_constant(access->lane->extent))
        scatter(printer, store);
    else
        write_runs(printer, store);
    if (branches) {
        leave_scope(printer, mark);
        close_brace(printer);
    }
}

/* Stores the `count` adjacent vectors that start with `first` together, if they are all still in `waiting`. */
static bool write_together(Printer *printer, const Pending *stores, Exprs waiting, int first, int count) {
    const Access *access = &stores[first].access;
    const char *vectors[MAX_LANES] = {0};
    int members[MAX_LANES];
    for (int n = 0; n < count; n++) {
        if ((members[n] = find_at_distance(printer, access, waiting, n)) < 0)
            return false;
        vectors[n] = stores[members[n]].value;
    }
    bool interleaves =
        access->pattern.is_strided && access->pattern.stride == count && count <= SHUFFLED_STRIDE && access->is_full;
    if (!interleaves && count != printer->lanes)
        return false;
    if (!interleaves)
        transpose(printer, access->type, vectors);
    for (int n = 0; n < count; n++) {
        waiting.items[members[n]] = NULL;
        if (interleaves)
            write_vector(printer, access, (int64_t)n * printer->lanes,
                         interleave(printer, access->type, vectors, count, n));
        else if (n <= access->lane->max)
            write_vector(printer, access, access->pattern.offsets[n], vectors[n]);
    }
    return true;
}

static Pending prepare_store(Printer *printer, const Assignment *assignment) {
    Builder *builder = printer->builder;
    const Expr *value = assignment->value, *target = assignment->target, *lane = assignment->lane;
    Pending store = {describe(printer, target, lane), .is_atomic = assignment->is_atomic};
    if (assignment->reducer != OP_NONE && !assignment->is_atomic) {
        const Expr *old =
            assignment->guard ? expr_load(builder, store.access.array->unproven, target->operands.items) : target;
        value = expr_binary(builder, assignment->reducer, old, value);
    }
    store.value = lane ? print_vector(printer, value) : print_value(printer, value);
    if (value->dtype == DTYPE_BOOL)
        store.value = convert_operand(printer, store.value, DTYPE_BOOL, DTYPE_U8, lane);
    if (assignment->guard) {
        store.guard = print_value(printer, assignment->guard);
        store.is_guard_vector = lane_in(printer, assignment->guard);
    }
    if (store.access.first->has_load)
        print_value(printer, store.access.first);
    return store;
}

void print_stores(Printer *printer, Assignments assignments) {
    Arena *arena = printer->builder->arena;
    Pending *stores = NEW_ARRAY(arena, Pending, assignments.count);
    Exprs waiting = {0};
    for (int n = 0; n < assignments.count; n++) {
        stores[n] = prepare_store(printer, &assignments.items[n]);
        const Access *access = &stores[n].access;
        bool is_apart = access->pattern.is_regular && !(access->pattern.is_strided && access->pattern.stride == 1);
        PUSH(arena, &waiting,
             is_apart && !stores[n].guard && expr_is_constant(access->lane->extent) ? access->load : NULL);
    }
    Exprs apart = exprs_copy(arena, waiting), plain = {0};
    Words values = {0};
    for (int n = 0; n < assignments.count; n++) {
        PUSH(arena, &plain, stores[n].guard || stores[n].is_atomic ? NULL : stores[n].access.load);
        PUSH(arena, &values, stores[n].value);
    }
    const bool *is_in_run = write_in_runs(printer, plain, values);
    for (int n = 0; n < assignments.count; n++) {
        int64_t stride = stores[n].access.pattern.stride;
        if (waiting.items[n] &&
            !(stride > 1 && stride <= SHUFFLED_STRIDE && write_together(printer, stores, waiting, n, (int)stride)))
            write_together(printer, stores, waiting, n, printer->lanes);
    }
    for (int n = 0; n < assignments.count; n++)
        if (waiting.items[n] == apart.items[n] && !is_in_run[n])
            write_alone(printer, &stores[n]);
}
