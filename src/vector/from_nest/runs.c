/* On a grid, makes a thread's accesses to adjacent elements one, of up to 16 bytes. */
#include "vector/from_nest/translator.h"

#include "cost/grid.h"
#include "ir/index.h"

enum { WIDEST_ACCESS = 16, NARROWEST_ACCESS = 4 };

/* Only a run-time size is worth a test of each address. With constants, some or all of the threads would fail it. */
static bool may_be_aligned(Builder *builder, const Expr *start, int length) {
    const Expr *rest = index_modulo(builder, start, length);
    FOR_EACH (variable, rest->variables)
        if ((*variable)->slot >= 0)
            return true;
    return expr_is(rest, 0);
}

/* Returns the length of the access's run, or 0. Runs are counted from the lowest of the adjacent accesses. */
static int find_run(Builder *builder, const Access *access, Exprs others, int *place) {
    if (!access->is_proven || access->first->has_load)
        return 0;
    int before = 0, after = 0, bytes = dtype_bytes(access->element->dtype);
    while (find_at_distance(access, others, -before - 1) >= 0)
        before++;
    while (find_at_distance(access, others, after + 1) >= 0)
        after++;
    int length = WIDEST_ACCESS / bytes < LONGEST_RUN ? WIDEST_ACCESS / bytes : LONGEST_RUN;
    while (length > before + 1 + after)
        length /= 2;
    *place = before % length;
    bool is_run = length > 1 && length * bytes >= NARROWEST_ACCESS && *place + after + 1 >= length;
    return is_run && may_be_aligned(builder, index_offset(builder, access->first, -*place), length) ? length : 0;
}

/* A test of the array alone is made only once. */
static Address start_of_run(Translator *translator, const Access *access, int place, int length) {
    const Expr *first = index_offset(translator->builder, access->first, -place);
    Address address = locate_element(translator, access->array, first);
    if (expr_is(index_modulo(translator->builder, first, length), 0))
        address.alignment = is_aligned_array(access->array) ? ALIGNED : ALIGNED_IF_ARRAY_IS;
    return address;
}

Value *read_in_run(Translator *translator, const Access *access) {
    int place,
        length = translator->code->can.is_grid ? find_run(translator->builder, access, translator->loads, &place) : 0;
    if (!length)
        return NULL;
    Value *run = build_load(translator->code, start_of_run(translator, access, place, length), length, NULL);
    return build_extract(translator->code, run, place);
}

void write_in_runs(Translator *translator, Exprs targets, Value *const *values) {
    Exprs all = exprs_copy(translator->arena, targets);
    for (int n = 0; n < all.count; n++) {
        if (!all.items[n])
            continue;
        Access access = describe_access(translator, all.items[n], NULL);
        int place, length = find_run(translator->builder, &access, all, &place);
        if (!length || place || find_at_distance(&access, all, 0) != n)
            continue;
        Value *parts[LONGEST_RUN];
        for (int part = 0; part < length; part++) {
            int member = find_at_distance(&access, all, part);
            parts[part] = values[member];
            targets.items[member] = NULL;
        }
        Address address = start_of_run(translator, &access, 0, length);
        build_store(translator->code, address, build_pack(translator->code, length, parts), NULL);
    }
}
