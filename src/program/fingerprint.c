#include "program/fingerprint.h"

#include <string.h>
#include <xxhash.h>

typedef struct Entry {
    XXH128_hash_t hash;
    void *value;
    struct Entry *next;
} Entry;

Fingerprint fingerprint_new(Arena *arena) {
    return (Fingerprint){.numbers.arena = arena};
}

void fingerprint_integer(Fingerprint *fingerprint, int64_t value) {
    PUSH(fingerprint->numbers.arena, &fingerprint->words, value);
}

/* Adds the number of what has been met before. For anything else it adds -1, and the caller describes it. */
static bool is_new(Fingerprint *fingerprint, const void *item) {
    const int *known = map_get(&fingerprint->numbers, item);
    fingerprint_integer(fingerprint, known ? *known : -1);
    if (known)
        return false;
    int *number = NEW(fingerprint->numbers.arena, int);
    *number = (int)fingerprint->numbers.count;
    map_put(&fingerprint->numbers, item, number);
    return true;
}

static void fingerprint_expr(Fingerprint *fingerprint, const Expr *x) {
    if (!is_new(fingerprint, x))
        return;
    PUSH(fingerprint->numbers.arena, &fingerprint->parts, x);
    fingerprint_integer(fingerprint, (int64_t)x->op * DTYPE_COUNT + x->dtype);
    if (x->op == OP_VARIABLE) {
        fingerprint_integer(fingerprint, x->slot < 0 ? -1 : x->id);
        fingerprint_integer(fingerprint, (int64_t)XXH3_64bits(x->name, strlen(x->name)));
        if (x->extent)
            fingerprint_expr(fingerprint, x->extent);
        return;
    }
    if (x->op == OP_CONSTANT || x->op == OP_AFFINE)
        fingerprint_integer(fingerprint, x->value.integer);
    if (x->tensor)
        fingerprint_tensor(fingerprint, x->tensor);
    fingerprint_exprs(fingerprint, x->operands);
    for (int n = 0; x->coefficients && n < x->operands.count; n++)
        fingerprint_integer(fingerprint, x->coefficients[n]);
}

void fingerprint_exprs(Fingerprint *fingerprint, Exprs list) {
    fingerprint_integer(fingerprint, list.count);
    FOR_EACH (x, list)
        fingerprint_expr(fingerprint, *x);
}

void fingerprint_tensor(Fingerprint *fingerprint, const Tensor *tensor) {
    if (!is_new(fingerprint, tensor))
        return;
    fingerprint_integer(fingerprint, tensor->dtype);
    fingerprint_integer(fingerprint, tensor->scope);
    fingerprint_integer(fingerprint, tensor->is_cold);
    /* Unrolling can turn a literal's elements into constants of the code. */
    fingerprint_integer(fingerprint, (int64_t)(intptr_t)tensor->data);
    fingerprint_exprs(fingerprint, tensor->shape);
    fingerprint_exprs(fingerprint, tensor->strides);
}

void fingerprint_stage(Fingerprint *fingerprint, const Stage *stage) {
    fingerprint_exprs(fingerprint, stage->axes);
    fingerprint_exprs(fingerprint, stage->reduced);
    fingerprint_integer(fingerprint, stage->collides);
    fingerprint_integer(fingerprint, stage->reductions.count);
    FOR_EACH (reduction, stage->reductions) {
        fingerprint_integer(fingerprint, reduction->reducer);
        fingerprint_expr(fingerprint, reduction->value);
        fingerprint_expr(fingerprint, reduction->total);
        fingerprint_expr(fingerprint, reduction->is_real ? reduction->is_real : reduction->total);
    }
    fingerprint_integer(fingerprint, stage->stores.count);
    FOR_EACH (store, stage->stores) {
        fingerprint_integer(fingerprint, store->reducer);
        fingerprint_expr(fingerprint, store->target);
        fingerprint_expr(fingerprint, store->value);
        fingerprint_expr(fingerprint, store->guard);
    }
}

/* The terms of an address are sorted by age, so the order of the variables shows in the code. */
static void fingerprint_ages(Fingerprint *fingerprint) {
    Exprs variables = {0};
    FOR_EACH (part, fingerprint->parts)
        if ((*part)->op == OP_VARIABLE)
            PUSH(fingerprint->numbers.arena, &variables, *part);
    FOR_EACH (variable, variables) {
        int older = 0;
        FOR_EACH (other, variables)
            older += (*other)->id < (*variable)->id;
        fingerprint_integer(fingerprint, older);
    }
}

void **fingerprint_look_up(Fingerprint *fingerprint, Map *table) {
    fingerprint_ages(fingerprint);
    XXH128_hash_t hash = XXH3_128bits(fingerprint->words.items, sizeof(int64_t) * (size_t)fingerprint->words.count);
    Entry *first = map_get(table, hash_key(hash.low64));
    for (Entry *entry = first; entry; entry = entry->next)
        if (XXH128_isEqual(entry->hash, hash))
            return &entry->value;
    Entry *entry = arena_copy(table->arena, &(Entry){.hash = hash, .next = first}, sizeof *entry);
    map_put(table, hash_key(hash.low64), entry);
    return &entry->value;
}
