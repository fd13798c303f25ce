/* Branches and loops, and the values that leave them. */
#include "vector/build.h"

static Block *inner_block(const VectorBuilder *code) {
    Block *block = NEW(code->arena, Block);
    *block = (Block){.parent = code->block, .depth = code->block->depth + 1, .loop_depth = code->block->loop_depth};
    return block;
}

static void enter(VectorBuilder *code, Block *block) {
    block->is_open = true;
    code->block = block;
}

static void leave(VectorBuilder *code) {
    code->block->is_open = false;
    code->block = code->block->parent;
}

/* Branches. */

Value *open_if(VectorBuilder *code, Value *condition, bool is_rare) {
    Value *branch = build_value(
        code, (Value){V_IF, OPERANDS(condition), .body = inner_block(code), .otherwise = inner_block(code)});
    branch->body->is_rare = is_rare;
    enter(code, branch->body);
    return branch;
}

void open_otherwise(VectorBuilder *code, Value *branch) {
    leave(code);
    enter(code, branch->otherwise);
}

void close_if(VectorBuilder *code, Value *branch) {
    leave(code);
    PUSH(code->arena, &code->block->values, branch);
}

Value *build_merge(VectorBuilder *code, Value *branch, Value *chosen, Value *otherwise) {
    if (chosen == otherwise)
        return chosen;
    if (is_wide(code, chosen->type)) {
        Value *low = build_merge(code, branch, build_half(code, chosen, 0), build_half(code, otherwise, 0));
        return build_join(code, low,
                          build_merge(code, branch, build_half(code, chosen, 1), build_half(code, otherwise, 1)));
    }
    Value *merge = build_value(code, (Value){V_MERGE, chosen->type, OPERANDS(chosen, otherwise), .owner = branch});
    PUSH(code->arena, &branch->phis, merge);
    return merge;
}

/* Loops. */

Value *open_loop(VectorBuilder *code, Value *first, Value *end, const Values *written) {
    Block *body = inner_block(code);
    body->is_loop = true;
    body->loop_depth++;
    body->writes_all = !written;
    if (written)
        body->written = *written;
    /* A load in the loop may follow an earlier trip's write, so no load from before the loop can stand for it. */
    FOR_EACH (array, body->written)
        (*array)->version = ++code->last_version;
    if (body->writes_all)
        code->intrinsic_version = ++code->last_version;
    Value *loop = build_value(code, (Value){V_LOOP, OPERANDS(end), .body = body});
    enter(code, body);
    build_carry(code, loop, first);
    return loop;
}

Value *build_carry(VectorBuilder *code, Value *loop, Value *initial) {
    if (is_wide(code, initial->type)) {
        Value *low = build_carry(code, loop, build_half(code, initial, 0));
        return build_join(code, low, build_carry(code, loop, build_half(code, initial, 1)));
    }
    Value *carry = build_value(
        code, (Value){V_CARRY, initial->type, OPERANDS(initial, NULL), .array = initial->array, .owner = loop});
    PUSH(code->arena, &loop->phis, carry);
    return carry;
}

void carry_on(VectorBuilder *code, Value *carry, Value *next) {
    if (carry->op == V_CARRY)
        carry->operands.items[1] = next;
    else
        for (int half = 0; half < 2; half++)
            carry_on(code, carry->operands.items[half], build_half(code, next, half));
}

void close_loop(VectorBuilder *code, Value *loop) {
    Value *counter = loop->phis.items[0];
    if (!counter->operands.items[1]) {
        if (code->steps_addresses)
            step_addresses(code, loop);
        carry_on(code, counter, build_exact(code, V_ADD, counter, build_integer(code, counter->type, 1)));
    }
    leave(code);
    PUSH(code->arena, &code->block->values, loop);
}

Value *build_exit(VectorBuilder *code, Value *carry) {
    if (carry->op == V_CARRY)
        return build_value(code, (Value){V_EXIT, carry->type, OPERANDS(carry), .name = carry->name});
    Value *low = build_exit(code, carry->operands.items[0]);
    return build_join(code, low, build_exit(code, carry->operands.items[1]));
}
