/* Prints a thread's accesses to adjacent elements as one, of up to 16 bytes. */
#include "codegen/c/printer.h"

#include "cost/grid.h"
#include "ir/index.h"

enum { WIDEST_ACCESS = 16, NARROWEST_ACCESS = 4 };

/* The position among `others` of the access that is so many elements past this one, or -1. */
static int find_neighbour(Printer *printer, const Expr *access, Exprs others, int distance) {
    const Expr *address = index_offset(printer->builder, access->operands.items[0], distance);
    for (int n = 0; n < others.count; n++)
        if (others.items[n] && others.items[n]->tensor == access->tensor &&
            others.items[n]->operands.items[0] == address)
            return n;
    return -1;
}

/* Returns the length of the access's run, or 0. Runs are counted from the lowest of the adjacent accesses. */
static int find_run(Printer *printer, const Expr *access, Exprs others, int *place) {
    const NestArray *array = map_get(&printer->nest->array_of, access->tensor);
    if (!is_grid(printer->target) || access->tensor != array->proven || access->operands.items[0]->has_load)
        return 0;
    int before = 0, after = 0, bytes = dtype_bytes(access->dtype);
    while (find_neighbour(printer, access, others, -before - 1) >= 0)
        before++;
    while (find_neighbour(printer, access, others, after + 1) >= 0)
        after++;
    int length = WIDEST_ACCESS / bytes < LONGEST_RUN ? WIDEST_ACCESS / bytes : LONGEST_RUN;
    while (length > before + 1 + after)
        length /= 2;
    *place = before % length;
    return length > 1 && length * bytes >= NARROWEST_ACCESS && *place + after + 1 >= length ? length : 0;
}

/* The run's address, and whether that is aligned. The test is of the array alone where it can be, and so is made once.
 */
static const char *start_of_run(Printer *printer, const Expr *access, int place, int length) {
    const NestArray *array = map_get(&printer->nest->array_of, access->tensor);
    const Expr *first = index_offset(printer->builder, access->operands.items[0], -place);
    const char *name = c_name(printer, array, access->tensor->name);
    const char *address = FORMAT(printer, "%s + %s", name, print_value(printer, first));
    bool is_multiple = expr_is(index_modulo(printer->builder, first, length), 0);
    if (is_multiple && is_aligned_array(array))
        return FORMAT(printer, "%s, 1", address);
    return FORMAT(printer, "%s, IS_ALIGNED(%s, %d)", address, is_multiple ? name : address,
                  length * dtype_bytes(access->dtype));
}

const char *read_in_run(Printer *printer, const Expr *load) {
    int place, length = find_run(printer, load, printer->loads, &place);
    if (!length)
        return NULL;
    const char *type = memory_type(printer, load->dtype, false);
    const char *run = declare_constant(
        printer, FORMAT(printer, "RUN(%s, %d)", type, length),
        FORMAT(printer, "READ_RUN(%s, %d, %s)", type, length, start_of_run(printer, load, place, length)));
    return FORMAT(printer, "PART(%s, %d)", run, place);
}

const bool *write_in_runs(Printer *printer, Exprs targets, Words values) {
    bool *is_written = NEW_ARRAY(printer->builder->arena, bool, targets.count);
    for (int n = 0; n < targets.count; n++) {
        const Expr *target = targets.items[n];
        int place, length = target ? find_run(printer, target, targets, &place) : 0;
        if (!length || place || find_neighbour(printer, target, targets, 0) != n)
            continue;
        const char *type = memory_type(printer, target->dtype, false);
        Text parts = {.arena = printer->builder->arena};
        for (int part = 0; part < length; part++) {
            int member = find_neighbour(printer, target, targets, part);
            text_format(&parts, "%s(%s)%s", part ? ", " : "", type, values.items[member]);
            is_written[member] = true;
        }
        print_line(printer, "WRITE_RUN(%s, %d, %s, (%s));", type, length, start_of_run(printer, target, 0, length),
                   parts.bytes);
    }
    return is_written;
}
