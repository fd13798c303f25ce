#include "ir/intern.h"

#include "ir/estimate.h"
#include "ir/graph.h"
#include "ir/index.h"

/* Bounds. */

__extension__ typedef __int128 Wide;

/* Stands for an unknown bound. It is so large that adding finite terms cannot make it look finite. */
static const Wide infinite = (Wide)1 << 100;

static Wide saturate(Wide x, Wide limit) {
    return x > limit ? limit : x < -limit ? -limit : x;
}

static bool is_unbounded(int64_t bound) {
    return bound >= INDEX_UNBOUNDED || bound <= -INDEX_UNBOUNDED;
}

static Wide times(int64_t a, int64_t b) {
    Wide product = (Wide)a * b;
    if (product && (is_unbounded(a) || is_unbounded(b)))
        return product > 0 ? infinite : -infinite;
    return saturate(product, infinite);
}

static Wide lesser(Wide a, Wide b) {
    return a < b ? a : b;
}

static Wide greater(Wide a, Wide b) {
    return a > b ? a : b;
}

typedef struct {
    Wide min, max;
} Interval;

static Interval affine_bounds(const Expr *x) {
    Interval sum = {x->value.integer, x->value.integer};
    for (int n = 0; n < x->operands.count; n++) {
        Wide low = times(x->operands.items[n]->min, x->coefficients[n]);
        Wide high = times(x->operands.items[n]->max, x->coefficients[n]);
        sum.min += lesser(low, high);
        sum.max += greater(low, high);
    }
    return sum;
}

static Interval cast_bounds(DType from) {
    int bits = 8 * dtype_bytes(from);
    if (from == DTYPE_BOOL)
        return (Interval){0, 1};
    if (bits == 64 || dtype_is_float(from))
        return (Interval){-infinite, infinite};
    if (dtype_class(from) == CLASS_UNSIGNED)
        return (Interval){0, ((Wide)1 << bits) - 1};
    return (Interval){-((Wide)1 << (bits - 1)), ((Wide)1 << (bits - 1)) - 1};
}

static Wide quotient_bound(int64_t bound, int64_t divisor) {
    return is_unbounded(bound) ? bound : floor_divide(bound, divisor);
}

static Interval binary_bounds(Op op, const Expr *a, const Expr *b) {
    switch (op) {
    case OP_MULTIPLY: {
        Wide corners[] = {times(a->min, b->min), times(a->min, b->max), times(a->max, b->min), times(a->max, b->max)};
        return (Interval){lesser(lesser(corners[0], corners[1]), lesser(corners[2], corners[3])),
                          greater(greater(corners[0], corners[1]), greater(corners[2], corners[3]))};
    }
    case OP_FLOOR_DIVIDE:
        if (b->min == 0 && a->min >= 0)
            return (Interval){0, a->max};
        if (b->min < 1)
            break;
        return (Interval){quotient_bound(a->min, a->min < 0 ? b->min : b->max),
                          quotient_bound(a->max, a->max < 0 ? b->max : b->min)};
    case OP_MODULO:
        if (b->min < 0)
            break;
        return (Interval){0, is_unbounded(b->max) ? infinite : greater(b->max - 1, 0)};
    case OP_MINIMUM:
        return (Interval){lesser(a->min, b->min), lesser(a->max, b->max)};
    case OP_MAXIMUM:
        return (Interval){greater(a->min, b->min), greater(a->max, b->max)};
    default:
        break;
    }
    return (Interval){-infinite, infinite};
}

static Interval bounds(const Expr *x) {
    const Expr **operands = x->operands.items;
    if (x->op == OP_CONSTANT)
        return (Interval){x->value.integer, x->value.integer};
    if (x->op == OP_AFFINE)
        return affine_bounds(x);
    if (x->op == OP_CAST)
        return cast_bounds(operands[0]->dtype);
    if (x->op == OP_SELECT)
        return (Interval){lesser(operands[1]->min, operands[2]->min), greater(operands[1]->max, operands[2]->max)};
    if (op_info[x->op].arity == 2)
        return binary_bounds(x->op, operands[0], operands[1]);
    return (Interval){-infinite, infinite};
}

/* Variables. */

static Exprs union_by_id(Arena *arena, Exprs a, Exprs b) {
    if (!a.count || !b.count || a.items == b.items)
        return a.count ? a : b;
    const Expr *merged[a.count + b.count];
    int count = 0;
    for (int i = 0, j = 0; i < a.count || j < b.count;) {
        bool from_a = j == b.count || (i < a.count && a.items[i]->id <= b.items[j]->id);
        const Expr *next = from_a ? a.items[i++] : b.items[j++];
        if (!count || merged[count - 1] != next)
            merged[count++] = next;
    }
    if (count == a.count || count == b.count)
        return count == a.count ? a : b;
    return exprs_copy(arena, (Exprs){merged, count, count});
}

static Expr *new_variable(Builder *builder, const char *name, int64_t min, int64_t max) {
    Expr *x = NEW(builder->arena, Expr);
    *x = (Expr){.op = OP_VARIABLE, .dtype = DTYPE_INDEX, .id = builder->expr_count++, .name = name, .slot = -1};
    x->itself = x;
    x->tree_size = 1;
    x->min = (int64_t)saturate(min, INDEX_UNBOUNDED);
    x->max = (int64_t)saturate(max, INDEX_UNBOUNDED);
    x->variables = (Exprs){&x->itself, 1, 1};
    return x;
}

static Expr *new_counting_variable(Builder *builder, const char *name, const Expr *extent) {
    Expr *x = new_variable(builder, name, 0, extent->max < 1 ? 0 : extent->max - !is_unbounded(extent->max));
    x->extent = extent;
    return x;
}

const Expr *index_variable(Builder *builder, const char *name, const Expr *extent) {
    return new_counting_variable(builder, name, extent);
}

const Expr *index_size(Builder *builder, const char *name, int64_t min, int64_t max, int64_t typical) {
    Expr *x = new_variable(builder, name, min, max);
    x->slot = builder->slot_count++;
    x->typical = typical;
    return x;
}

const Expr *index_symbol(Builder *builder, const char *name, int64_t min, int64_t max) {
    return index_size(builder, name, min, max, TYPICAL_UNKNOWN);
}

const Expr *index_counter(Builder *builder, const char *name, const Expr *trips) {
    Expr *x = new_counting_variable(builder, name, trips);
    x->slot = builder->slot_count++;
    return x;
}

/* The table. */

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
    return hash ^ (hash >> 29);
}

/* The operands of a sum or of a commuting operation are sorted by id, which renaming changes, so their order must not
 * affect the pattern. */
static uint32_t pattern_of(const Expr *x) {
    bool is_sorted = x->op == OP_AFFINE || op_info[x->op].flags & OP_COMMUTES;
    uint64_t sum = mix(mix(x->op, (uint64_t)x->value.integer), x->tensor ? (uint64_t)x->tensor->id : 0);
    for (int n = 0; n < x->operands.count; n++)
        sum += mix(x->operands.items[n]->pattern, is_sorted ? 0 : (uint64_t)n << 32);
    return (uint32_t)mix(sum, x->dtype);
}

static uint64_t hash_of(const Expr *x) {
    uint64_t hash = mix(mix((uint64_t)x->op * DTYPE_COUNT + x->dtype, 0), (uint64_t)x->value.integer);
    hash = mix(hash, x->tensor ? (uint64_t)x->tensor->id : 0);
    for (int n = 0; n < x->operands.count; n++)
        hash = mix(mix(hash, (uint64_t)x->operands.items[n]->id), x->coefficients ? (uint64_t)x->coefficients[n] : 0);
    return hash;
}

static bool same(const Expr *a, const Expr *b) {
    if (a->hash != b->hash || a->op != b->op || a->dtype != b->dtype || a->value.integer != b->value.integer ||
        a->tensor != b->tensor || a->operands.count != b->operands.count)
        return false;
    for (int n = 0; n < a->operands.count; n++)
        if (a->operands.items[n] != b->operands.items[n] ||
            (a->coefficients && b->coefficients && a->coefficients[n] != b->coefficients[n]))
            return false;
    return true;
}

static uint8_t tag_of(const Expr *x) {
    return (uint8_t)(x->hash >> 24 | 1);
}

/* The place of the expression that equals `x`, or else the free place for it. */
static size_t find_place(const Builder *builder, const Expr *x) {
    size_t mask = (size_t)builder->table_size - 1, place = x->hash & mask;
    while (builder->tags[place] && (builder->tags[place] != tag_of(x) || !same(builder->table[place], x)))
        place = (place + 1) & mask;
    return place;
}

static void grow_table(Builder *builder) {
    Builder old = *builder;
    builder->table_size = old.table_size ? 2 * old.table_size : 1024;
    builder->tags = arena_borrow(builder->arena, (size_t)builder->table_size);
    builder->table = arena_borrow(builder->arena, sizeof *builder->table * (size_t)builder->table_size);
    for (int n = 0; n < old.table_size; n++) {
        if (n + 16 < old.table_size)
            __builtin_prefetch(old.table[n + 16] ? &old.table[n + 16]->hash : NULL);
        if (!old.tags[n])
            continue;
        size_t place = find_place(builder, old.table[n]);
        builder->tags[place] = old.tags[n];
        builder->table[place] = old.table[n];
    }
    if (old.table_size)
        arena_give_back(builder->arena, old.table, sizeof *old.table * (size_t)old.table_size);
}

Builder *builder_within(Context *context, const Builder *outer) {
    Builder *builder = arena_copy(&context->arena, outer, sizeof *outer);
    builder->context = context;
    builder->arena = &context->arena;
    builder->outer = outer;
    builder->table_size = builder->table_count = 0;
    return builder;
}

const Expr *intern(Builder *builder, Expr model) {
    if (4 * (int64_t)builder->table_count >= 3 * (int64_t)builder->table_size)
        grow_table(builder);
    model.hash = (uint32_t)hash_of(&model);
    size_t place = find_place(builder, &model);
    if (builder->tags[place])
        return builder->table[place];
    int newest = -1;
    for (int n = 0; builder->outer && n < model.operands.count; n++)
        newest = model.operands.items[n]->id > newest ? model.operands.items[n]->id : newest;
    for (const Builder *outer = builder->outer; outer && newest < outer->expr_count; outer = outer->outer) {
        size_t there = outer->table_size ? find_place(outer, &model) : 0;
        if (outer->table_size && outer->tags[there])
            return outer->table[there];
    }

    Arena *arena = builder->arena;
    Expr *x = arena_copy(arena, &model, sizeof model);
    x->id = builder->expr_count++;
    x->itself = x;
    x->slot = -1;
    x->operands = exprs_copy(arena, model.operands);
    if (model.coefficients)
        x->coefficients = arena_copy(arena, model.coefficients, (size_t)model.operands.count * sizeof(int64_t));
    x->has_load = x->op == OP_LOAD;
    x->has_detach = x->op == OP_DETACH;
    x->pattern = pattern_of(x);
    int tree_size = 1;
    FOR_EACH (operand, x->operands) {
        x->has_detach |= (*operand)->has_detach;
        tree_size += (*operand)->tree_size;
        x->has_load |= (*operand)->has_load;
        x->variables = union_by_id(arena, x->variables, (*operand)->variables);
    }
    x->tree_size = (uint8_t)(tree_size < UINT8_MAX ? tree_size : UINT8_MAX);
    if (x->dtype == DTYPE_INDEX) {
        Interval interval = bounds(x);
        x->min = (int64_t)saturate(interval.min, INDEX_UNBOUNDED);
        x->max = (int64_t)saturate(interval.max, INDEX_UNBOUNDED);
    }
    builder->table_count++;
    builder->tags[place] = tag_of(x);
    return builder->table[place] = x;
}

const Expr *intern_operation(Builder *builder, Op op, DType dtype, int count, const Expr *const *operands) {
    return intern(builder, (Expr){.op = op, .dtype = dtype, .operands = {(const Expr **)operands, count, count}});
}
