/* Prints the vector IR for people, a value to a line. */
#include "vector/vector.h"

#include "base/math_calls.h"

#include <inttypes.h>

const char *type_text(Arena *arena, Type type) {
    if (type.lanes > 1)
        return format_string(arena, "%sx%d", dtype_name(type.dtype), type.lanes);
    return type.is_pointer ? format_string(arena, "*%s", dtype_name(type.dtype)) : dtype_name(type.dtype);
}

static void print_constant(Text *text, const Value *constant) {
    int count = is_uniform_constant(constant) ? 1 : constant->type.lanes;
    for (int lane = 0; lane < count; lane++) {
        text_add(text, lane ? " " : count > 1 ? "{" : "");
        if (dtype_is_float(constant->type.dtype))
            text_format(text, "%.*g", constant->type.dtype == DTYPE_F32 ? 9 : 17, constant_real(constant, lane));
        else
            text_format(text, "%" PRId64, constant->numbers[lane]);
    }
    text_add(text, count > 1 ? "}" : "");
}

static void print_operand(Text *text, const char *before, const Value *value) {
    text_add(text, before);
    if (value->op == V_CONSTANT)
        print_constant(text, value);
    else
        text_format(text, "%s%%%d", value->name ? value->name : "", value->id);
}

static void print_access(Text *text, const Value *access) {
    const Value *index = operand_of(access, ACCESS_INDEX), *mask = operand_of(access, ACCESS_MASK),
                *value = operand_of(access, ACCESS_VALUE);
    print_operand(text, " ", operand_of(access, ACCESS_POINTER));
    text_add(text, "[");
    if (index)
        print_operand(text, "", index);
    if (access->number || !index)
        text_format(text, "%s%" PRId64, index ? " + " : "", access->number);
    text_add(text, "]");
    if (value)
        print_operand(text, " = ", value);
    if (value && access->lane_count != value->type.lanes)
        text_format(text, " lanes %d:%d", access->first_lane, access->first_lane + access->lane_count);
    if (mask)
        print_operand(text, " where ", mask);
}

static void print_operands(Text *text, const Value *value) {
    if (value->op == V_CALL)
        text_format(text, " %s", math_call_names[value->number]);
    if (value->op == V_DOT)
        text_format(text, " %s", value->instruction->name);
    if (value->op == V_FROM_HALF || value->op == V_TO_HALF)
        text_format(text, " %s", dtype_name(value->stored));
    for (int n = 0; n < value->operands.count; n++)
        print_operand(text, n ? ", " : " ", value->operands.items[n]);
    if (value->op == V_BUFFER || value->op == V_INTEGER || value->op == V_EXTRACT || value->op == V_HALF)
        text_format(text, " #%" PRId64, value->number);
    for (int lane = 0; value->op == V_SHUFFLE && lane < value->type.lanes; lane++)
        text_format(text, " #%" PRId64, value->numbers[lane]);
}

static void print_line(Text *text, const Value *value, int depth) {
    text_format(text, "%*s", 4 * depth, "");
    if (value->type.lanes) {
        print_operand(text, "", value);
        text_format(text, ": %s = ", type_text(text->arena, value->type));
    }
    text_add(text, vector_op_info[value->op].name);
    if (has_flag(value, V_ACCESSES)) {
        print_access(text, value);
    } else if (value->op == V_INTRINSIC) {
        text_format(text, " %s", value->words.items[0]);
        for (int n = 0; n < value->operands.count; n++) {
            print_operand(text, "", value->operands.items[n]);
            text_add(text, value->words.items[n + 1]);
        }
    } else if (value->op == V_LOOP) {
        print_operand(text, " until ", value->phis.items[0]);
        print_operand(text, " is ", value->operands.items[0]);
    } else {
        print_operands(text, value);
    }
    text_add(text, !value->body ? "\n" : value->body->is_rare ? ", rarely:\n" : ":\n");
}

static void print_block(Text *text, const Block *block) {
    FOR_EACH (item, block->values) {
        const Value *value = *item;
        print_line(text, value, block->depth);
        if (value->op == V_LOOP)
            FOR_EACH (carry, value->phis)
                print_line(text, *carry, block->depth + 1);
        if (value->body)
            print_block(text, value->body);
        if (value->otherwise && value->otherwise->values.count) {
            text_format(text, "%*selse:\n", 4 * block->depth, "");
            print_block(text, value->otherwise);
        }
    }
}

void print_vector_kernel(Text *text, const VectorKernel *kernel) {
    print_block(text, kernel->body);
}
