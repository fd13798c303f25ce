/* Makes an innermost loop add to its addresses, where they are linear in its counter.
 *   before: loop until k is 64:  load w[k * 48], load w[k * 48 + 16]
 *   after:  loop until p is w + 3072:  load p[0], load p[16], p += 48 */
#include "vector/build.h"

enum {
    /* Intel's processors split an operation in two if its address has an index. So a pointer pays for its own addition
     * if it serves this many accesses. */
    ACCESSES_FOR_A_POINTER = 3,
    MOST_POINTERS = 6,
};

/* The accesses that have one pointer and one index. */
typedef struct {
    Value *pointer, *index, *step;
    Values accesses;
} Stream;

typedef LIST(Stream) Streams;

static bool is_invariant(const Value *loop, const Value *x) {
    return x->block->depth < loop->body->depth;
}

/* The value of a linear function of the counter, at `count`; or NULL if `x` is not one. */
static Value *at_count(VectorBuilder *code, const Value *loop, Value *x, Value *count) {
    if (x == loop->phis.items[0])
        return count;
    if (is_invariant(loop, x))
        return x;
    if (x->op != V_ADD && x->op != V_SUBTRACT && x->op != V_MULTIPLY)
        return NULL;
    Value *left = x->operands.items[0], *right = x->operands.items[1];
    if (x->op == V_MULTIPLY && !is_invariant(loop, left) && !is_invariant(loop, right))
        return NULL;
    if (!(left = at_count(code, loop, left, count)) || !(right = at_count(code, loop, right, count)))
        return NULL;
    return build_exact(code, x->op, left, right);
}

static Value *step_of(VectorBuilder *code, const Value *loop, Value *index) {
    Value *start = at_count(code, loop, index, build_integer(code, index->type, 0));
    if (!start)
        return NULL;
    return build_exact(code, V_SUBTRACT, at_count(code, loop, index, build_integer(code, index->type, 1)), start);
}

static void add_to_stream(Arena *arena, Streams *streams, Value *access) {
    Value *pointer = operand_of(access, ACCESS_POINTER), *index = operand_of(access, ACCESS_INDEX);
    int n = 0;
    while (n < streams->count && (streams->items[n].pointer != pointer || streams->items[n].index != index))
        n++;
    if (n == streams->count)
        PUSH(arena, streams, (Stream){.pointer = pointer, .index = index});
    PUSH(arena, &streams->items[n].accesses, access);
}

/* Returns false if the block holds a loop. */
static bool find_streams(Arena *arena, const Value *loop, const Block *block, Streams *streams) {
    FOR_EACH (item, block->values) {
        Value *value = *item, *index = has_flag(value, V_ACCESSES) ? operand_of(value, ACCESS_INDEX) : NULL;
        if (value->op == V_LOOP)
            return false;
        if (value->op == V_IF && !value->body->is_rare && !find_streams(arena, loop, value->body, streams))
            return false;
        if (value->op == V_IF && !find_streams(arena, loop, value->otherwise, streams))
            return false;
        if (index && index->type.lanes == 1 && !is_invariant(loop, index) &&
            is_invariant(loop, operand_of(value, ACCESS_POINTER)))
            add_to_stream(arena, streams, value);
    }
    return true;
}

static Value *moved(VectorBuilder *code, Value *base, Value *distance) {
    return base->type.is_pointer ? build_offset(code, base, distance) : build_exact(code, V_ADD, base, distance);
}

/* Carries `base` plus the stream's index. If `ends_loop`, the loop tests this carry in place of its counter. */
static Value *carry_stream(VectorBuilder *code, Value *loop, const Stream *stream, Value *base, bool ends_loop,
                           Value **end) {
    Value *first = loop->phis.items[0]->operands.items[0];
    Value *carry = build_carry(code, loop, moved(code, base, at_count(code, loop, stream->index, first)));
    carry->name = base->array ? base->array->name : NULL;
    carry_on(code, carry, moved(code, carry, stream->step));
    if (ends_loop)
        *end = moved(code, base, at_count(code, loop, stream->index, loop->operands.items[0]));
    return carry;
}

static int pointers_with_index(Streams streams, const Value *index) {
    int count = 0;
    FOR_EACH (stream, streams)
        count += stream->index == index;
    return count;
}

static bool deserves_pointer(const Value *loop, Streams streams, const Stream *stream) {
    int sharers = pointers_with_index(streams, stream->index);
    if (sharers == 1 && stream->index != loop->phis.items[0])
        return true;
    return stream->accesses.count >= ACCESSES_FOR_A_POINTER && streams.count <= MOST_POINTERS;
}

void step_addresses(VectorBuilder *code, Value *loop) {
    Streams streams = {0};
    if (!find_streams(code->arena, loop, loop->body, &streams))
        return;
    Value *counter = loop->phis.items[0], *tested = NULL, *end = NULL;
    Value **carries = NEW_ARRAY(code->arena, Value *, streams.count);
    bool needs_counter = false;
    for (int n = 0; n < streams.count; n++) {
        Stream *stream = &streams.items[n];
        bool has_pointer = deserves_pointer(loop, streams, stream);
        stream->step = step_of(code, loop, stream->index);
        if (!stream->step || (!has_pointer && stream->index == counter)) {
            needs_counter = true;
            continue;
        }
        for (int earlier = 0; earlier < n && !has_pointer; earlier++)
            if (streams.items[earlier].index == stream->index && carries[earlier] && !carries[earlier]->type.is_pointer)
                carries[n] = carries[earlier];
        if (!carries[n]) {
            bool ends_loop = !tested && stream->step->op == V_CONSTANT && !is_constant_of(stream->step, 0);
            Value *base = has_pointer ? stream->pointer : build_integer(code, counter->type, 0);
            carries[n] = carry_stream(code, loop, stream, base, ends_loop, &end);
            tested = ends_loop ? carries[n] : tested;
        }
        FOR_EACH (access, stream->accesses) {
            (*access)->operands.items[ACCESS_POINTER] = has_pointer ? carries[n] : stream->pointer;
            (*access)->operands.items[ACCESS_INDEX] = has_pointer ? NULL : carries[n];
        }
    }
    if (!tested || needs_counter)
        return;
    FOR_EACH (phi, loop->phis)
        *phi = *phi == tested ? counter : *phi;
    loop->phis.items[0] = tested;
    loop->operands.items[0] = end;
}
