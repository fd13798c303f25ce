/* Loads and stores, in the forms that the machine has. */
#include "vector/build.h"

/* x86 holds an offset of 32 bits, in bytes, and a wide vector's second half is a little further on. */
enum { LARGEST_OFFSET = 1 << 27 };

Value *build_offset(VectorBuilder *code, Value *pointer, Value *distance) {
    if (!distance || is_constant_of(distance, 0))
        return pointer;
    return build_value(code, (Value){V_OFFSET, pointer->type, OPERANDS(pointer, distance), .name = pointer->name});
}

bool can_mask(const VectorBuilder *code, const Value *pointer) {
    return code->can.least_masked_bytes && dtype_bytes(pointer->type.dtype) >= code->can.least_masked_bytes;
}

static bool is_scattered(Address address) {
    return address.index && address.index->type.lanes > 1;
}

static DType stored_at(Address address) {
    return address.moves_words ? DTYPE_I32 : address.pointer->type.dtype;
}

static Value *add_access(VectorBuilder *code, Value access, Address address, Value *mask, Value *value) {
    if (!code->can.is_grid && (address.offset > LARGEST_OFFSET || address.offset < -LARGEST_OFFSET)) {
        address.pointer =
            build_offset(code, address.pointer, build_integer(code, scalar_type(DTYPE_I64), address.offset));
        address.offset = 0;
    }
    access.operands = (Values){(Value *[]){address.pointer, address.index, mask, value}, value ? 4 : 3, 0};
    access.number = address.offset;
    access.alignment = address.alignment;
    access.stored = stored_at(address);
    if (value && !access.lane_count)
        access.lane_count = value->type.lanes;
    return build_value(code, access);
}

/* Parts of an access. */

static Address half_address(VectorBuilder *code, Address address, int lanes, int half) {
    if (is_scattered(address))
        address.index = build_half(code, address.index, half);
    else
        address.offset += half * lanes / 2;
    return address;
}

static Address lane_address(VectorBuilder *code, Address address, int lane) {
    if (is_scattered(address))
        address.index = build_convert(code, build_extract(code, address.index, lane), DTYPE_I64);
    else
        address.offset += lane;
    return address;
}

static Value *half_mask(VectorBuilder *code, Value *mask, int half) {
    return mask ? build_half(code, mask, half) : NULL;
}

static Value *lane_mask(VectorBuilder *code, Value *mask, int lane) {
    return mask ? build_extract(code, mask, lane) : NULL;
}

static bool needs_halves(const VectorBuilder *code, Address address, Type type) {
    return is_wide(code, type) || (is_scattered(address) && is_wide(code, address.index->type));
}

/* Loads. */

Value *build_load(VectorBuilder *code, Address address, int lanes, Value *mask) {
    DType stored = stored_at(address);
    Type type = {register_dtype(stored), lanes, false};
    if (mask && is_constant_of(mask, false))
        return build_integer(code, type, 0);
    if (mask && is_constant_of(mask, true))
        mask = NULL;
    bool is_native = is_scattered(address) ? code->can.gathers && dtype_bytes(stored) >= 4
                                           : !mask || lanes == 1 || can_mask(code, address.pointer);
    if (!is_native) {
        Value *scalars[MOST_LANES];
        for (int lane = 0; lane < lanes; lane++) {
            Address element = lane_address(code, address, lane);
            scalars[lane] = build_load(code, element, 1, lane_mask(code, mask, lane));
        }
        return build_pack(code, lanes, scalars);
    }
    if (!needs_halves(code, address, type))
        return add_access(code, (Value){.op = is_scattered(address) ? V_GATHER : V_LOAD, .type = type}, address, mask,
                          NULL);
    Value *halves[2];
    for (int half = 0; half < 2; half++) {
        Address part = half_address(code, address, lanes, half);
        halves[half] = build_load(code, part, lanes / 2, half_mask(code, mask, half));
    }
    return build_join(code, halves[0], halves[1]);
}

/* Stores. */

void build_partial_store(VectorBuilder *code, Address address, Value *value, int first, int count) {
    int lanes = value->type.lanes;
    if (count == lanes)
        build_store(code, address, value, NULL);
    else if (is_wide(code, value->type))
        build_partial_store(code, address, build_half(code, value, 2 * first / lanes), first % (lanes / 2), count);
    else
        add_access(code, (Value){V_STORE, .first_lane = first, .lane_count = count}, address, NULL, value);
}

/* Stores each aligned run of the lanes in a constant mask at once. */
static void store_runs(VectorBuilder *code, Address address, Value *value, const Value *mask, int first, int count) {
    int chosen = 0;
    for (int lane = first; lane < first + count; lane++)
        chosen += (int)mask->numbers[lane];
    if (chosen == count) {
        build_partial_store(code, lane_address(code, address, first), value, first, count);
    } else if (chosen) {
        store_runs(code, address, value, mask, first, count / 2);
        store_runs(code, address, value, mask, first + count / 2, count / 2);
    }
}

static void store_lane(VectorBuilder *code, Address address, Value *value, int lane, Value *condition) {
    if (condition && is_constant_of(condition, false))
        return;
    Value *branch = condition && !is_constant_of(condition, true) ? open_if(code, condition, false) : NULL;
    build_partial_store(code, lane_address(code, address, lane), value, lane, 1);
    if (branch)
        close_if(code, branch);
}

void build_store(VectorBuilder *code, Address address, Value *value, Value *mask) {
    int lanes = value->type.lanes;
    if (mask && is_constant_of(mask, false))
        return;
    if (mask && is_constant_of(mask, true))
        mask = NULL;
    bool is_native = is_scattered(address) ? code->can.scatters && dtype_bytes(address.pointer->type.dtype) >= 4
                                           : !mask || (lanes > 1 && can_mask(code, address.pointer));
    if (mask && mask->op == V_CONSTANT && !is_scattered(address) && !code->can.has_cheap_masks) {
        store_runs(code, address, value, mask, 0, lanes);
    } else if (!is_native) {
        Value *conditions[MOST_LANES];
        for (int lane = 0; lane < lanes; lane++)
            conditions[lane] = lane_mask(code, mask, lane);
        for (int lane = 0; lane < lanes; lane++)
            store_lane(code, address, value, lane, conditions[lane]);
    } else if (needs_halves(code, address, value->type)) {
        for (int half = 0; half < 2; half++) {
            Address part = half_address(code, address, lanes, half);
            Value *part_mask = half_mask(code, mask, half);
            build_store(code, part, build_half(code, value, half), part_mask);
        }
    } else {
        add_access(code, (Value){.op = is_scattered(address) ? V_SCATTER : V_STORE}, address, mask, value);
    }
}

void build_access(VectorBuilder *code, VectorOp op, Address address, Value *value) {
    add_access(code, (Value){.op = op}, address, NULL, value);
}
