/* Prints a block of the vector IR: its accesses, its loops and branches, and a declaration for each other value. */
#include "codegen/c/printer.h"

#include <inttypes.h>
#include <string.h>

/* A longer expression gets a line of its own. */
enum { LONGEST_OPERAND = 60 };

static bool is_on_grid(const Printer *printer) {
    return printer->kernel->block_threads;
}

static void declare(Printer *printer, const Value *value, const char *code) {
    const char *type = c_type(printer, value->type);
    print_line(printer, "%s%s%s%s%s;", type, value->type.is_pointer ? "" : " ", c_name(printer, value),
               code ? " = " : "", code ? code : "");
}

/* Accesses. */

static const char *subscript_of(Printer *printer, const Value *access) {
    const Value *index = operand_of(access, ACCESS_INDEX);
    if (!index || index->type.lanes > 1)
        return FORMAT(printer, "%" PRId64, access->number);
    if (!access->number)
        return c_value(printer, index);
    uint64_t distance = access->number < 0 ? -(uint64_t)access->number : (uint64_t)access->number;
    return FORMAT(printer, "%s %c %" PRIu64, c_operand(printer, index), access->number < 0 ? '-' : '+', distance);
}

static const char *element_of(Printer *printer, const Value *access) {
    return FORMAT(printer, "%s[%s]", c_operand(printer, operand_of(access, ACCESS_POINTER)),
                  subscript_of(printer, access));
}

static const char *address_of(Printer *printer, const Value *access) {
    return FORMAT(printer, "&%s", element_of(printer, access));
}

/* The arguments that READ_RUN and WRITE_RUN start with. */
static const char *run_of(Printer *printer, const Value *access, int lanes) {
    const char *address = address_of(printer, access), *is_aligned = "1";
    if (access->alignment != ALIGNED)
        is_aligned = FORMAT(printer, "IS_ALIGNED(%s, %d)",
                            access->alignment == ALIGNED_IF_ARRAY_IS ? c_value(printer, access->array) : address,
                            lanes * dtype_bytes(access->stored));
    return FORMAT(printer, "%s, %d, %s, %s", dtype_name(access->stored), lanes, address, is_aligned);
}

/* The arguments that the macros for a masked access start with. */
static const char *masked_access(Printer *printer, const Value *access, Type type) {
    const Value *index = operand_of(access, ACCESS_INDEX);
    const char *start = FORMAT(printer, "%s, %s, %s", dtype_name(access->stored), address_of(printer, access),
                               c_mask(printer, operand_of(access, ACCESS_MASK), type));
    if (access->op == V_LOAD || access->op == V_STORE)
        return start;
    return FORMAT(printer, "%s, %s, %s", start, dtype_name(index->type.dtype), c_value(printer, index));
}

static void print_load(Printer *printer, const Value *load) {
    const Value *mask = operand_of(load, ACCESS_MASK);
    const char *type = c_type(printer, load->type), *code;
    int lanes = load->type.lanes;
    if (lanes > 1 && is_on_grid(printer)) {
        print_line(printer, "RUN(%s, %d) %s = READ_RUN(%s);", dtype_name(load->stored), lanes, c_name(printer, load),
                   run_of(printer, load, lanes));
        return;
    }
    if (lanes > 1 && !mask && dtype_bytes(load->stored) < 4) {
        declare_narrow(
            printer, load,
            FORMAT(printer, "AT(%s, %s)", stored_type(printer, load->stored, lanes), address_of(printer, load)));
        return;
    }
    if (lanes == 1)
        code = mask ? FORMAT(printer, "%s ? %s : 0", c_operand(printer, mask), element_of(printer, load))
                    : element_of(printer, load);
    else if (mask || load->op == V_GATHER)
        code = FORMAT(printer, "%s(%s, %s)", load->op == V_GATHER ? "GATHER" : "LOAD_WHERE", type,
                      masked_access(printer, load, load->type));
    else
        code = FORMAT(printer, "AT(%s, %s)", type, address_of(printer, load));
    declare(printer, load, code);
}

static void print_run_store(Printer *printer, const Value *store, const Value *pack) {
    Text parts = {.arena = printer->arena};
    FOR_EACH (part, pack->operands)
        text_format(&parts, "%s(%s)%s", parts.length ? ", " : "", dtype_name(store->stored), c_operand(printer, *part));
    print_line(printer, "WRITE_RUN(%s, (%s));", run_of(printer, store, pack->type.lanes), parts.bytes);
}

static void print_vector_store(Printer *printer, const Value *store, const Value *value) {
    bool is_narrow = dtype_bytes(store->stored) < 4;
    const char *lanes = is_narrow ? c_narrowed(printer, value, store->stored) : c_value(printer, value);
    if (store->lane_count == value->type.lanes) {
        print_line(printer, "AT(%s, %s) = %s;",
                   stored_type(printer, is_narrow ? store->stored : value->type.dtype, value->type.lanes),
                   address_of(printer, store), lanes);
        return;
    }
    Text picks = {.arena = printer->arena};
    for (int n = 0; n < store->lane_count; n++)
        text_format(&picks, ", %d", store->first_lane + n);
    print_line(printer, "STORE_LANES(%s, %s%s);", address_of(printer, store), lanes, picks.bytes);
}

static void print_store(Printer *printer, const Value *store) {
    const Value *value = operand_of(store, ACCESS_VALUE);
    if (value->type.lanes == 1)
        print_line(printer, "%s = %s;", element_of(printer, store), c_value(printer, value));
    else if (is_on_grid(printer))
        print_run_store(printer, store, value);
    else if (operand_of(store, ACCESS_MASK) || store->op == V_SCATTER)
        print_line(printer, "%s(%s, %s);", store->op == V_SCATTER ? "SCATTER" : "STORE_WHERE",
                   masked_access(printer, store, value->type), c_value(printer, value));
    else if (store->lane_count == 1)
        print_line(printer, "%s = %s[%d];", element_of(printer, store), c_operand(printer, value), store->first_lane);
    else
        print_vector_store(printer, store, value);
}

/* Branches and loops. */

static void print_side(Printer *printer, const Value *branch, int side) {
    print_block(printer, side ? branch->otherwise : branch->body);
    FOR_EACH (merge, branch->phis)
        print_line(printer, "%s = %s;", c_value(printer, *merge), c_value(printer, (*merge)->operands.items[side]));
}

static void print_branch(Printer *printer, const Value *branch) {
    FOR_EACH (merge, branch->phis)
        declare(printer, *merge, NULL);
    OPEN(printer, branch->body->is_rare ? "if (RARELY(%s)) {" : "if (%s) {",
         c_value(printer, branch->operands.items[0]));
    print_side(printer, branch, 0);
    if (branch->phis.count || branch->otherwise->values.count) {
        printer->indent--;
        OPEN(printer, "} else {");
        print_side(printer, branch, 1);
    }
    close_brace(printer);
}

static void print_loop(Printer *printer, const Value *loop) {
    const Value *counter = loop->phis.items[0], *next = counter->operands.items[1];
    Values carries = {loop->phis.items + 1, loop->phis.count - 1, 0};
    FOR_EACH (carry, carries) {
        declare(printer, *carry, c_value(printer, (*carry)->operands.items[0]));
        printer->needs_own_line[(*carry)->operands.items[1]->id] =
            true; /* It must not read a carry that has moved on. */
    }
    bool counts = next->op == V_ADD && next->operands.items[0] == counter && is_constant_of(next->operands.items[1], 1);
    const char *name = c_name(printer, counter);
    OPEN(printer, "%sfor (%s %s = %s; %s < %s;%s) {",
         loop->unrolls && is_on_grid(printer) ? FORMAT(printer, "UNROLL(%d) ", loop->unrolls) : "",
         c_type(printer, counter->type), name, c_number(printer, counter->operands.items[0]), name,
         c_number(printer, loop->operands.items[0]), counts ? FORMAT(printer, " %s++", name) : "");
    print_block(printer, loop->body);
    FOR_EACH (carry, carries) {
        const Value *source = (*carry)->operands.items[1];
        if (source->owner == loop)
            print_line(printer, "%s next%d = %s;", c_type(printer, source->type), (*carry)->id,
                       c_value(printer, source));
    }
    FOR_EACH (carry, carries) {
        const Value *source = (*carry)->operands.items[1];
        print_line(printer, "%s = %s;", c_value(printer, *carry),
                   source->owner == loop ? FORMAT(printer, "next%d", (*carry)->id) : c_value(printer, source));
    }
    if (!counts)
        print_line(printer, "%s = %s;", name, c_value(printer, next));
    close_brace(printer);
}

/* The rest. */

static void print_intrinsic(Printer *printer, const Value *intrinsic) {
    Text line = {.arena = printer->arena};
    for (int n = 0; n < intrinsic->operands.count; n++)
        text_format(&line, "%s%s", intrinsic->words.items[n], c_number(printer, intrinsic->operands.items[n]));
    print_line(printer, "%s%s", text_string(&line), intrinsic->words.items[intrinsic->operands.count]);
}

/* Index arithmetic and mere changes of type are written where they are used. So are a grid's pointers, whose types
 * would need address spaces, and the parts of its runs. */
static void print_expression(Printer *printer, const Value *value) {
    if (is_on_grid(printer) && value->op == V_PACK)
        return;
    Wording wording = word_expression(printer, value);
    if (value->op == V_TO_HALF && value->type.lanes > 1) {
        declare_narrow(printer, value, wording.text);
        return;
    }
    bool is_small = value->type.lanes == 1 ? !dtype_is_float(value->type.dtype) && !value->type.is_pointer
                                           : value->op == V_SPLAT || value->op == V_BITCAST;
    bool is_inline =
        is_small && value->uses == 1 && !printer->needs_own_line[value->id] && strlen(wording.text) <= LONGEST_OPERAND;
    if (is_inline || (is_on_grid(printer) && value->type.is_pointer))
        printer->wordings[value->id] = wording;
    else
        declare(printer, value, wording.text);
}

static void print_parameter(Printer *printer, const Value *value) {
    const VectorKernel *kernel = printer->kernel;
    const char *dtype = dtype_name(value->type.dtype);
    if (value->op == V_BUFFER && is_on_grid(printer))
        print_line(printer, "OPEN_BUFFER(%s, %s);", dtype, c_value(printer, value));
    else if (value->op == V_BUFFER || (value->op == V_INTEGER && !is_on_grid(printer)))
        declare(printer, value, FORMAT(printer, "%ss[%" PRId64 "]", vector_op_info[value->op].name, value->number));
    else if (value->op == V_SCRATCH && is_on_grid(printer))
        print_line(printer, "OPEN_SHARED(%s, %s, %s);", dtype, c_name(printer, value),
                   c_number(printer, value->operands.items[0]));
    else if (value->op == V_SCRATCH)
        declare(printer, value,
                FORMAT(printer, "(%s *)(scratch + %s)", dtype, c_number(printer, value->operands.items[0])));
    else if (value->op == V_THREAD)
        declare(printer, value, FORMAT(printer, "THREAD(%d)", kernel->block_threads));
    else if (value->op != V_INTEGER)
        declare(printer, value, value->op == V_BLOCK ? "BLOCK()" : vector_op_info[value->op].name);
}

static void print_value(Printer *printer, const Value *value) {
    const Value *first = operand_of(value, 0), *second = operand_of(value, 1);
    switch (value->op) {
    case V_BUFFER:
    case V_SCRATCH:
    case V_INTEGER:
    case V_PART:
    case V_PARTS:
    case V_THREAD:
    case V_BLOCK:
        print_parameter(printer, value);
        return;
    case V_LOAD:
    case V_GATHER:
        print_load(printer, value);
        return;
    case V_STORE:
    case V_SCATTER:
        print_store(printer, value);
        return;
    case V_ATOMIC_ADD:
        print_line(printer, "atomic_add_%s(%s, (%s)%s);", dtype_name(value->stored), address_of(printer, value),
                   dtype_name(value->stored), c_operand(printer, operand_of(value, ACCESS_VALUE)));
        return;
    case V_PREFETCH:
        print_line(printer, "__builtin_prefetch(%s, 0, 2);", address_of(printer, value));
        return;
    case V_INTRINSIC:
        print_intrinsic(printer, value);
        return;
    case V_CELL:
        declare(printer, value, c_value(printer, first));
        return;
    case V_READ:
        declare(printer, value,
                second ? FORMAT(printer, "%s[%s]", c_value(printer, first), c_number(printer, second))
                       : c_value(printer, first));
        return;
    case V_IF:
        print_branch(printer, value);
        return;
    case V_LOOP:
        print_loop(printer, value);
        return;
    case V_EXIT:
        printer->wordings[value->id] = printer->wordings[first->id];
        return;
    case V_MERGE:
        return;
    default:
        print_expression(printer, value);
    }
}

void print_block(Printer *printer, const Block *block) {
    FOR_EACH (value, block->values)
        print_value(printer, *value);
}
