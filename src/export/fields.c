/* Lists the members of the call's struct. Their prefixes keep users' names apart from keywords and macros. */
#include "export/exporter.h"

#include "compile/value.h"

#include <string.h>

const char *c_type_name(DType dtype) {
    static const char *const names[DTYPE_COUNT] = {
        [DTYPE_BOOL] = "bool",    [DTYPE_I8] = "int8_t",     [DTYPE_I16] = "int16_t",   [DTYPE_I32] = "int32_t",
        [DTYPE_I64] = "int64_t",  [DTYPE_U8] = "uint8_t",    [DTYPE_U16] = "uint16_t",  [DTYPE_U32] = "uint32_t",
        [DTYPE_U64] = "uint64_t", [DTYPE_F16] = "uint16_t",  [DTYPE_BF16] = "uint16_t", [DTYPE_F32] = "float",
        [DTYPE_F64] = "double",   [DTYPE_INDEX] = "int64_t",
    };
    return names[dtype];
}

int64_t argument_size(const Argument *argument) {
    int64_t size = 1;
    for (int axis = 0; axis < argument->rank; axis++)
        size *= argument->shape[axis];
    return size;
}

static bool is_taken(const Exporter *exporter, const char *name) {
    FOR_EACH (field, exporter->fields)
        if (strcmp(field->name, name) == 0)
            return true;
    FOR_EACH (stored, exporter->stored)
        if (strcasecmp(stored->name, name) == 0)
            return true;
    return false;
}

const char *distinct_name(const Exporter *exporter, const char *prefix, const char *name) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    Text wanted = {.arena = exporter->arena};
    text_add(&wanted, prefix);
    while (*(name += strcspn(name, letters))) {
        size_t length = strspn(name, letters);
        text_format(&wanted, "_%.*s", (int)length, name);
        name += length;
    }
    const char *distinct = wanted.bytes;
    for (int number = 2; is_taken(exporter, distinct); number++)
        distinct = format_string(exporter->arena, "%s_%d", wanted.bytes, number);
    return distinct;
}

static void add_field(Exporter *exporter, const char *prefix, const char *name, Field field) {
    field.name = distinct_name(exporter, prefix, name);
    PUSH(exporter->arena, &exporter->fields, field);
}

const Field *field_at_slot(const Exporter *exporter, int64_t slot) {
    FOR_EACH (field, exporter->fields)
        if (field->kind == FIELD_SIZE ? field->size->slot == slot
                                      : field->kind == FIELD_NUMBER && field->argument->slot == slot)
            return field;
    return NULL;
}

const Field *length_field(const Exporter *exporter, const Argument *tensor, int axis) {
    int slot = tensor->axes ? tensor->axes[axis].length.slot : -1;
    return slot < 0 ? NULL : field_at_slot(exporter, slot);
}

static DType number_dtype(EinloomKind kind) {
    return kind == EINLOOM_BOOLEAN ? DTYPE_BOOL : kind == EINLOOM_INTEGER ? DTYPE_I64 : DTYPE_F64;
}

/* A size without a name takes that of the first tensor that has it, and then the axis unless that is the leading one.
 */
static void add_sizes(Exporter *exporter, const ExportedArgument *exported) {
    const Argument *tensor = exported->argument;
    for (int axis = 0; tensor->axes && axis < tensor->rank; axis++) {
        const Size *size = &tensor->axes[axis].length;
        if (size->slot < 0 || field_at_slot(exporter, size->slot))
            continue;
        const char *unnamed = axis ? format_string(exporter->arena, "%s %d", exported->name, axis) : exported->name;
        add_field(exporter, "size", *size->name ? size->name : unnamed,
                  (Field){FIELD_SIZE, .type = "int64_t ", .size = size});
    }
}

static void add_argument(Exporter *exporter, const ExportedArgument *exported) {
    const Argument *argument = exported->argument;
    if (argument->kind != DATUM_TENSOR) {
        const char *type = format_string(exporter->arena, "%s ", c_type_name(number_dtype(value_kind(argument->kind))));
        add_field(exporter, "in", exported->name, (Field){FIELD_NUMBER, .type = type, .argument = argument});
        return;
    }
    add_sizes(exporter, exported);
    const char *type =
        format_string(exporter->arena, "%s%s *", argument->is_written ? "" : "const ", c_type_name(argument->dtype));
    add_field(exporter, argument->is_written ? "inout" : "in", exported->name,
              (Field){FIELD_TENSOR, .type = type, .argument = argument});
}

/* Results are numbered as `einloom run` numbers them. */
static void add_results(Exporter *exporter, const ImageResult *result, int *count) {
    FOR_ROWS (item, exporter->image->results, result->items)
        add_results(exporter, item, count);
    bool is_number = result->kind >= EINLOOM_BOOLEAN && result->kind <= EINLOOM_REAL;
    if (!is_number && result->kind != EINLOOM_TENSOR)
        return;
    if (result->lengths >= 0)
        fail_with_help(exporter->context, NOWHERE, "pad it to a fixed shape, and return its length too",
                       "result %d cannot be exported, since its length comes from data", *count);
    DType dtype = is_number && result->output < 0 ? number_dtype(result->kind) : result->dtype;
    const char *type = format_string(exporter->arena, "%s *", c_type_name(dtype));
    add_field(exporter, "out", format_string(exporter->arena, "%d", (*count)++),
              (Field){FIELD_RESULT, .type = type, .result = result});
}

void list_fields(Exporter *exporter) {
    FOR_EACH (exported, exporter->export->arguments)
        if (!exported->is_stored)
            add_argument(exporter, exported);
    add_results(exporter, exporter->image->results.items, &(int){0});
}
