/* Reads an instruction's meaning with the language's own parser, as the function
 *     def meaning(a: bf16[2], b: bf16[16, 2], c: f32[16]):
 *         c[j] += a[k] * b[j, k] */
#include "target/instruction.h"

#include "base/diagnostic.h"
#include "syntax/syntax.h"

#include <string.h>

enum { LONGEST_AXIS = 256, MOST_ELEMENTS = 1 << 16 };

const char *const role_names[ROLE_COUNT] = {"input", "weight", "accumulator"};
const char *const dimension_names[DIMENSION_COUNT] = {"rows", "columns", "depth"};

typedef struct {
    Context *context;
    Instruction *instruction;
    Module module;
    const Syntax *accesses[ROLE_COUNT];
    int64_t *extents; /* For each of the function's names that is an index. */
} Reader;

static _Noreturn void refuse_meaning(const Reader *reader, const char *why) {
    fail_with_help(reader->context, reader->instruction->meaning, "write it as in c[i, j] += a[i, k] * b[k, j]", "%s",
                   why);
}

static _Noreturn void refuse_shapes(const Reader *reader, const char *why) {
    fail_with_help(reader->context, reader->instruction->shapes,
                   "write them as in a: i8[4, 8], b: i8[8, 16], c: i32[4, 16]", "%s", why);
}

static void parse_function(Context *context, void *data) {
    Reader *reader = data;
    Arena *arena = &context->arena;
    Source *source = NEW(arena, Source);
    source->text = format_string(arena, "def meaning(%s):\n    %s\n", span_text(arena, reader->instruction->shapes),
                                 span_text(arena, reader->instruction->meaning));
    source->length = strlen(source->text);
    parse_source(context, source, &reader->module);
}

static void find_accesses(Reader *reader) {
    Context *context = reader->context;
    int earlier = context->errors.count;
    if (!attempt(context, parse_function, reader)) {
        if (context->out_of_memory)
            fail_again(context);
        Diagnostic error = context->errors.items[context->errors.count = earlier];
        (span_position(error.span).line == 1 ? refuse_shapes : refuse_meaning)(reader, error.message);
    }
    const Syntax *body = reader->module.functions.items[0]->body, *sum = body->parts.count == 1 ? part(body, 0) : body;
    if (sum->kind != SYNTAX_ASSIGN || !sum->operator_used || sum->operator_used->op != OP_ADD ||
        part(sum, 1)->kind != SYNTAX_BINARY || strcmp(part(sum, 1)->operator_used->text, "*") != 0)
        refuse_meaning(reader, "an instruction adds a product of two operands to a third");
    const Syntax *accesses[ROLE_COUNT] = {part(part(sum, 1), 0), part(part(sum, 1), 1), part(sum, 0)};
    for (Role role = 0; role < ROLE_COUNT; role++) {
        bool is_plain = accesses[role]->kind == SYNTAX_SUBSCRIPT;
        FOR_EACH (name, accesses[role]->parts)
            is_plain &= *name && (*name)->kind == SYNTAX_NAME;
        if (!is_plain)
            refuse_meaning(reader, "each operand is a name, and each of its subscripts is an index");
        reader->accesses[role] = accesses[role];
    }
}

static const Syntax *shape_of_operand(const Reader *reader, const Syntax *access) {
    FOR_EACH (parameter, reader->module.functions.items[0]->parameters) {
        const Syntax *shape = parameter->annotation;
        if (parameter->name->slot == part(access, 0)->slot && shape && shape->kind == SYNTAX_SUBSCRIPT &&
            shape->parts.count == access->parts.count && part(shape, 0)->kind == SYNTAX_NAME)
            return shape;
    }
    refuse_shapes(reader, format_string(&reader->context->arena, "`%s` needs a dtype, and a size for each subscript",
                                        part(access, 0)->text));
}

static void read_shape(Reader *reader, Role role) {
    const Syntax *access = reader->accesses[role], *shape = shape_of_operand(reader, access);
    DType *dtype = &reader->instruction->operands[role].dtype;
    for (*dtype = DTYPE_I8; strcmp(dtype_name(*dtype), part(shape, 0)->text) != 0;)
        if (++*dtype == DTYPE_INDEX)
            refuse_shapes(reader, "an operand's dtype is an integer or a float, such as i8 or bf16");
    int64_t elements = 1;
    for (int n = 1; n < shape->parts.count; n++) {
        const Syntax *size = part(shape, n);
        int64_t *extent = &reader->extents[part(access, n)->slot];
        if (!size || size->kind != SYNTAX_NUMBER || size->dtype != DTYPE_I64 || size->value.integer < 1 ||
            size->value.integer > LONGEST_AXIS || (elements *= size->value.integer) > MOST_ELEMENTS)
            refuse_shapes(reader, "a size is a number from 1 to 256, and an operand has at most 65536 elements");
        if (*extent && *extent != size->value.integer)
            refuse_shapes(reader, format_string(&reader->context->arena, "the index %s is given two sizes",
                                                part(access, n)->text));
        *extent = size->value.integer;
    }
}

static int mentions(const Syntax *access, const Syntax *index) {
    int count = 0;
    for (int n = 1; n < access->parts.count; n++)
        count += part(access, n)->slot == index->slot;
    return count;
}

static Dimension dimension_of(const Reader *reader, const Syntax *index) {
    int counts[ROLE_COUNT];
    for (Role role = 0; role < ROLE_COUNT; role++)
        counts[role] = mentions(reader->accesses[role], index);
    if (counts[0] + counts[1] + counts[2] != 2 || (counts[0] | counts[1] | counts[2]) != 1)
        refuse_meaning(reader, format_string(&reader->context->arena,
                                             "the index %s must appear once in each of two operands", index->text));
    return !counts[ROLE_WEIGHT] ? DIMENSION_ROWS : !counts[ROLE_INPUT] ? DIMENSION_COLUMNS : DIMENSION_DEPTH;
}

/* Several indices of one dimension are its digits, in the order that the input or the accumulator has them. */
static Digit digit_of(const Reader *reader, const Syntax *index) {
    Digit digit = {dimension_of(reader, index), reader->extents[index->slot], 1};
    const Syntax *order = reader->accesses[digit.dimension == DIMENSION_DEPTH ? ROLE_INPUT : ROLE_ACCUMULATOR];
    for (int n = order->parts.count - 1; part(order, n)->slot != index->slot; n--)
        if (dimension_of(reader, part(order, n)) == digit.dimension)
            digit.step *= reader->extents[part(order, n)->slot];
    return digit;
}

void read_meaning(Context *context, Instruction *instruction) {
    Reader reader = {.context = context, .instruction = instruction};
    find_accesses(&reader);
    reader.extents = NEW_ARRAY(&context->arena, int64_t, reader.module.functions.items[0]->names.count);
    for (Role role = 0; role < ROLE_COUNT; role++)
        read_shape(&reader, role);
    int64_t *sizes = instruction->sizes;
    sizes[DIMENSION_ROWS] = sizes[DIMENSION_COLUMNS] = sizes[DIMENSION_DEPTH] = 1;
    for (Role role = 0; role < ROLE_COUNT; role++) {
        InstructionOperand *operand = &instruction->operands[role];
        operand->layout.count = operand->layout.capacity = 0;
        for (int n = 1; n < reader.accesses[role]->parts.count; n++) {
            Digit digit = digit_of(&reader, part(reader.accesses[role], n));
            if (role == ROLE_ACCUMULATOR && n > 1 && digit.dimension < operand->layout.items[n - 2].dimension)
                refuse_meaning(&reader, "the result has the first operand's indices, and then the second's");
            PUSH(&context->arena, &operand->layout, digit);
            if (digit.size * digit.step > sizes[digit.dimension])
                sizes[digit.dimension] = digit.size * digit.step;
        }
    }
}

/* "c1 r0 / c0" says that thread t holds the totals [t // 2, 2 * (t % 2) + n], for n of 0 and 1. */
void read_totals(Context *context, Instruction *instruction) {
    const char *help = "list the bits of the row and the column that a thread's number gives, lowest first, and after "
                       "a slash those that number its totals, as in c1 c2 r0 r1 r2 / c0 r3";
    instruction->thread_bits = instruction->number_bits = (Digits){0};
    Digits *bits = &instruction->thread_bits;
    int64_t seen[2] = {0, 0};
    for (const char *next = span_text(&context->arena, instruction->totals); *next; next++) {
        if (*next == ' ' || *next == '\t')
            continue;
        if (*next == '/' && bits == &instruction->thread_bits) {
            bits = &instruction->number_bits;
            continue;
        }
        Dimension dimension = *next == 'r' ? DIMENSION_ROWS : DIMENSION_COLUMNS;
        if ((*next != 'r' && *next != 'c') || next[1] < '0' || next[1] > '9' || seen[dimension] >> (next[1] - '0') & 1)
            fail_with_help(context, instruction->totals, help, "a bit is `r` or `c` and a digit, and comes once");
        int64_t step = (int64_t)1 << (*++next - '0');
        seen[dimension] |= step;
        PUSH(&context->arena, bits, (Digit){dimension, 2, step});
    }
    for (Dimension dimension = DIMENSION_ROWS; dimension <= DIMENSION_COLUMNS; dimension++)
        if (seen[dimension] + 1 != instruction->sizes[dimension] || seen[dimension] & (seen[dimension] + 1))
            fail_with_help(context, instruction->totals, help, "these bits do not number all the totals");
}
