/* Interleaving and transposing, in the shuffles that processors do with one instruction where there are such. */
#include "vector/build.h"

#include <assert.h>

/* Most shuffles work on each 16 bytes of a register apart. */
enum { GROUP_BYTES = 16 };

/* Takes every other piece of `size` lanes from the two vectors side by side. */
static Value *alternate(VectorBuilder *code, Value *first, Value *second, int size, int start) {
    int picks[MOST_LANES] = {0};
    for (int n = 0; n < first->type.lanes; n++)
        picks[n] = (start + n / size * 2) * size + n % size;
    return build_shuffle(code, first, second, picks);
}

/* In each group of lanes, takes pieces of `size` lanes in turn from one half of both vectors. */
static Value *zip(VectorBuilder *code, Value *first, Value *second, int group, int size, int half) {
    int lanes = first->type.lanes, picks[MOST_LANES] = {0};
    for (int n = 0; n < lanes; n++) {
        int piece = n % group / size;
        picks[n] = piece % 2 * lanes + n / group * group + half * group / 2 + piece / 2 * size + n % size;
    }
    return build_shuffle(code, first, second, picks);
}

/* Lane n of the result is element places[n] of three vectors side by side. */
static Value *pick_from_three(VectorBuilder *code, Value *const *vectors, const int *places) {
    int lanes = vectors[0]->type.lanes, early[MOST_LANES] = {0}, late[MOST_LANES] = {0};
    for (int n = 0; n < lanes; n++) {
        early[n] = places[n] < 2 * lanes ? places[n] : n;
        late[n] = places[n] < 2 * lanes ? n : places[n] - lanes;
    }
    return build_shuffle(code, build_shuffle(code, vectors[0], vectors[1], early), vectors[2], late);
}

Value *deinterleave(VectorBuilder *code, Value *const *vectors, int stride, int start) {
    if (stride == 3) {
        int places[MOST_LANES] = {0};
        for (int n = 0; n < vectors[0]->type.lanes; n++)
            places[n] = start + 3 * n;
        return pick_from_three(code, vectors, places);
    }
    Value *low = alternate(code, vectors[0], vectors[1], 1, start % 2);
    if (stride == 2)
        return low;
    return alternate(code, low, alternate(code, vectors[2], vectors[3], 1, start % 2), 1, start / 2);
}

Value *interleave(VectorBuilder *code, Value *const *columns, int stride, int part) {
    int lanes = columns[0]->type.lanes;
    if (stride == 3) {
        int places[MOST_LANES] = {0};
        for (int n = 0, element = part * lanes; n < lanes; n++, element++)
            places[n] = element % 3 * lanes + element / 3;
        return pick_from_three(code, columns, places);
    }
    if (stride == 2)
        return zip(code, columns[0], columns[1], lanes, 1, part);
    Value *even = zip(code, columns[0], columns[2], lanes, 1, part / 2);
    return zip(code, even, zip(code, columns[1], columns[3], lanes, 1, part / 2), lanes, 1, part % 2);
}

/* Transposes the square in each group of lanes of `group` vectors. */
static void transpose_groups(VectorBuilder *code, Value **rows, int group) {
    Value *low = zip(code, rows[0], rows[1], group, 1, 0), *high = zip(code, rows[0], rows[1], group, 1, 1);
    if (group == 2) {
        rows[0] = low;
        rows[1] = high;
        return;
    }
    assert(rows[2] && rows[3]);
    Value *later_low = zip(code, rows[2], rows[3], group, 1, 0), *later_high = zip(code, rows[2], rows[3], group, 1, 1);
    for (int half = 0; half < 2; half++) {
        rows[half] = zip(code, low, later_low, group, 2, half);
        rows[2 + half] = zip(code, high, later_high, group, 2, half);
    }
}

/* Transposes the square of whole groups in every `group`th vector. */
static void transpose_across_groups(VectorBuilder *code, Value **rows, int group, int count) {
    for (int round = 1; round < count; round *= 2) {
        Value *next[MOST_LANES] = {0};
        for (int n = 0; n < count; n++) {
            int pair = n % (count / 2) * 2;
            next[n] = alternate(code, rows[pair * group], rows[(pair + 1) * group], group, 2 * n / count);
        }
        for (int n = 0; n < count; n++)
            rows[n * group] = next[n];
    }
}

/* Transposes each quarter of a square of wide vectors, and swaps the two that are off the diagonal. */
static void transpose_quarters(VectorBuilder *code, Value **vectors) {
    int half = vectors[0]->type.lanes / 2;
    assert(half > 1);
    Value *quarters[2][2][MOST_LANES / 2] = {0};
    for (int down = 0; down < 2; down++)
        for (int across = 0; across < 2; across++) {
            for (int n = 0; n < half; n++)
                quarters[down][across][n] = build_half(code, vectors[down * half + n], across);
            transpose_vectors(code, quarters[down][across]);
        }
    for (int n = 0; n < 2 * half; n++)
        vectors[n] = build_join(code, quarters[0][n / half][n % half], quarters[1][n / half][n % half]);
}

void transpose_vectors(VectorBuilder *code, Value **vectors) {
    Type type = vectors[0]->type;
    if (is_wide(code, type)) {
        transpose_quarters(code, vectors);
        return;
    }
    int group = GROUP_BYTES / dtype_bytes(type.dtype) < type.lanes ? GROUP_BYTES / dtype_bytes(type.dtype) : type.lanes;
    for (int row = 0; row < type.lanes; row += group)
        transpose_groups(code, vectors + row, group);
    for (int row = 0; row < group; row++)
        transpose_across_groups(code, vectors + row, group, type.lanes / group);
}
