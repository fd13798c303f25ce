/* Prints and saves what a call returns and writes. */
#include "cli/values.h"

#include "base/os/file.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "scalar/scalar.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

enum { ELEMENTS_SHOWN = 8 };

static Array array_of(const char *name, const EinloomTensor *tensor) {
    Array array = {.name = name, .dtype = (DType)tensor->dtype, .rank = tensor->rank, .data = tensor->data};
    int64_t dense = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        array.shape[axis] = tensor->shape[axis];
        array.strides[axis] = tensor->strides ? tensor->strides[axis] : dense;
        dense *= tensor->shape[axis];
    }
    return array;
}

static void collect_arrays(Arena *arena, EinloomValue *value, Arrays *arrays) {
    const char *name = format_string(arena, "%d", arrays->count);
    switch (value->kind) {
    case EINLOOM_TENSOR:
        PUSH(arena, arrays, array_of(name, &value->tensor));
        break;
    case EINLOOM_BOOLEAN:
        PUSH(arena, arrays, (Array){.name = name, .dtype = DTYPE_BOOL, .data = &value->boolean});
        break;
    case EINLOOM_INTEGER:
        PUSH(arena, arrays, (Array){.name = name, .dtype = DTYPE_I64, .data = &value->integer});
        break;
    case EINLOOM_REAL:
        PUSH(arena, arrays, (Array){.name = name, .dtype = DTYPE_F64, .data = &value->real});
        break;
    case EINLOOM_TUPLE:
    case EINLOOM_LIST:
    case EINLOOM_DICT:
        for (int n = 0; n < value->collection.count; n++)
            collect_arrays(arena, &value->collection.items[n], arrays);
        break;
    default:
        break;
    }
}

Arrays result_arrays(Session *session) {
    Arrays arrays = {0};
    collect_arrays(&session->context.arena, einloom_result(session->call), &arrays);
    return arrays;
}

Arrays written_arrays(Session *session) {
    Arrays arrays = {0};
    EinloomOperands operands = einloom_operands(session->call);
    for (int n = 0; n < operands.argument_count; n++)
        if (operands.items[n].is_written)
            PUSH(&session->context.arena, &arrays, array_of(operands.items[n].name, operands.items[n].tensor));
    return arrays;
}

static void say_element(const Session *session, const Array *array, int64_t ordinal) {
    Scalar value = scalar_read(array->data, array_position(array, ordinal), array->dtype);
    DTypeClass class = dtype_class(array->dtype);
    if (class == CLASS_FLOAT)
        say(session, " %.6g", value.real);
    else if (class == CLASS_BOOL)
        say(session, value.integer ? " True" : " False");
    else
        say(session, class == CLASS_SIGNED ? " %" PRId64 : " %" PRIu64, value.integer);
}

void describe_arrays(Session *session, const char *key, const char *label, Arrays arrays, bool has_elements) {
    json_t *list = record(session->report, key, json_array());
    FOR_EACH (array, arrays) {
        json_t *shape = json_array();
        say(session, "%s %s: %s[", label, array->name, dtype_name(array->dtype));
        for (int axis = 0; axis < array->rank; axis++) {
            say(session, "%s%" PRId64, axis ? ", " : "", array->shape[axis]);
            json_array_append_new(shape, json_integer(array->shape[axis]));
        }
        json_array_append_new(list, json_pack("{s:o, s:s, s:o}", "name", json_text(array->name), "dtype",
                                              dtype_name(array->dtype), "shape", shape));
        int64_t size = has_elements ? array_size(array) : 0;
        say(session, size ? "] =" : "]");
        for (int64_t ordinal = 0; ordinal < size && ordinal < ELEMENTS_SHOWN; ordinal++)
            say_element(session, array, ordinal);
        say(session, size > ELEMENTS_SHOWN ? " ...\n" : "\n");
    }
}

/* `weights['bias'][0]` becomes `weights.bias.0`. A key is the user's text, so it must not lead out of the folder. */
static const char *stored_name(Arena *arena, const char *name) {
    Text stored = {.arena = arena};
    for (const char *at = name; *at; at++) {
        if (*at == '/' || *at == '%')
            text_format(&stored, "%%%02X", *at);
        else if (*at != ']' && *at != '\'')
            text_append(&stored, *at == '[' ? "." : at, 1);
    }
    return text_string(&stored);
}

void make_folder(Context *context, const char *path) {
    make_folders_above(&context->arena, path, 0777);
    if (mkdir(path, 0777) != 0 && errno != EEXIST)
        fail(context, NOWHERE, "cannot create the folder %s: %s", path, strerror(errno));
}

void save_arrays(Session *session, const char *destination, Arrays arrays) {
    Context *context = &session->context;
    FOR_EACH (array, arrays) {
        array->name = stored_name(&context->arena, array->name);
        for (const Array *earlier = arrays.items; earlier < array; earlier++)
            if (strcmp(earlier->name, array->name) == 0)
                fail(context, NOWHERE, "two written arguments would both be saved as `%s`", array->name);
    }
    json_t *files = record(session->report, "files", json_array());
    if (ends_with(destination, ".safetensors")) {
        safetensors_write(context, destination, arrays);
        json_array_append_new(files, json_text(destination));
    } else {
        make_folder(context, destination);
        FOR_EACH (array, arrays) {
            const char *path = format_string(&context->arena, "%s/%s.npy", destination, array->name);
            npy_write(context, path, array);
            json_array_append_new(files, json_text(path));
        }
    }
    say(session, "saved in %s\n", destination);
}
