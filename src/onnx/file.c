#include "onnx/file.h"

#include "onnx/names.h"
#include "onnx/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Unpacking. */

/* protobuf-c recurses once for each nested message, without a limit, but it also allocates for each. So the allocator
 * refuses when the stack has grown by this much, which is enough for about 60 levels of subgraphs. */
enum { MOST_STACK_BYTES = 256 * 1024 };
/* An allocation of this size may be a tensor's elements. */
enum { ALIGNED_FROM_BYTES = 256 };

typedef struct {
    Context *context;
    const char *path;
    ModelFile file;
    uintptr_t stack_start;
    const Onnx__ModelProto *model;
} Unpacking;

static void *allocate_part(void *data, size_t bytes) {
    Unpacking *unpacking = data;
    Arena *arena = &unpacking->context->arena;
    if (unpacking->stack_start - (uintptr_t)__builtin_frame_address(0) > MOST_STACK_BYTES)
        fail(unpacking->context, NOWHERE, "%s is nested too deeply", unpacking->path);
    return bytes >= ALIGNED_FROM_BYTES ? allocate_elements(arena, bytes) : arena_allocate(arena, bytes);
}

static void keep_part(void *data, void *part) {
    (void)data;
    (void)part;
}

static void unpack_bytes(Context *context, void *data) {
    Unpacking *unpacking = data;
    unpacking->stack_start = (uintptr_t)__builtin_frame_address(0);
    ProtobufCAllocator allocator = {allocate_part, keep_part, unpacking};
    unpacking->model = onnx__model_proto__unpack(&allocator, unpacking->file.length, unpacking->file.message);
    if (!unpacking->model || !unpacking->model->graph)
        fail(context, NOWHERE, "%s is not an ONNX model, or is damaged", unpacking->path);
    const Onnx__GraphProto *graph = unpacking->model->graph;
    for (int n = 0; n < unpacking->file.raw_data.count && (size_t)n < graph->n_initializer; n++) {
        RawData data = unpacking->file.raw_data.items[n];
        graph->initializer[n]->raw_data = (ProtobufCBinaryData){data.length, data.bytes};
    }
}

const Onnx__ModelProto *onnx_unpack(Context *context, const char *path) {
    Unpacking unpacking = {.context = context, .path = path, .file = onnx_stream(context, path)};
    bool succeeded = attempt(context, unpack_bytes, &unpacking);
    free(unpacking.file.message);
    if (!succeeded)
        fail_again(context);
    return unpacking.model;
}

const char *path_beside(Arena *arena, const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return format_string(arena, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

/* Types. */

#define TYPE(NAME) ONNX__TENSOR_PROTO__DATA_TYPE__##NAME

static const int data_types[DTYPE_INDEX] = {
    [DTYPE_BOOL] = TYPE(BOOL),  [DTYPE_I8] = TYPE(INT8),     [DTYPE_I16] = TYPE(INT16),     [DTYPE_I32] = TYPE(INT32),
    [DTYPE_I64] = TYPE(INT64),  [DTYPE_U8] = TYPE(UINT8),    [DTYPE_U16] = TYPE(UINT16),    [DTYPE_U32] = TYPE(UINT32),
    [DTYPE_U64] = TYPE(UINT64), [DTYPE_F16] = TYPE(FLOAT16), [DTYPE_BF16] = TYPE(BFLOAT16), [DTYPE_F32] = TYPE(FLOAT),
    [DTYPE_F64] = TYPE(DOUBLE),
};

bool onnx_dtype(int64_t data_type, DType *dtype) {
    for (*dtype = 0; *dtype < DTYPE_INDEX; ++*dtype)
        if (data_types[*dtype] == data_type)
            return true;
    return false;
}

static const char *schema_name(int64_t data_type) {
    const ProtobufCEnumValue *known =
        protobuf_c_enum_descriptor_get_value(&onnx__tensor_proto__data_type__descriptor, (int)data_type);
    return known && known->value == data_type ? known->name : NULL;
}

int onnx_narrow_bits(int64_t data_type) {
    static const struct {
        const char *name; /* The schema that this is built with may be too old to have it. */
        int bits;
    } types[] = {{"FLOAT8E4M3FN", 8}, {"FLOAT8E4M3FNUZ", 8}, {"FLOAT8E5M2", 8}, {"FLOAT8E5M2FNUZ", 8},
                 {"FLOAT8E8M0", 8},   {"FLOAT4E2M1", 4},     {"INT4", 4},       {"UINT4", 4},
                 {"INT2", 2},         {"UINT2", 2}};
    for (int n = 0; n < COUNT_OF(types) && schema_name(data_type); n++)
        if (strcmp(types[n].name, schema_name(data_type)) == 0)
            return types[n].bits;
    return 0;
}

const char *onnx_type_name(Arena *arena, int64_t data_type) {
    const char *known = schema_name(data_type);
    if (!known)
        return format_string(arena, "number %" PRId64, data_type);
    char *name = arena_string(arena, known, strlen(known));
    for (char *letter = name; *letter; letter++)
        *letter = *letter >= 'A' && *letter <= 'Z' ? *letter - 'A' + 'a' : *letter;
    return name;
}

/* Tensors. */

static const char *external_entry(const Onnx__TensorProto *tensor, const char *key) {
    for (size_t n = 0; n < tensor->n_external_data; n++)
        if (strcmp(or_empty(tensor->external_data[n]->key), key) == 0)
            return tensor->external_data[n]->value;
    return NULL;
}

static uint64_t external_number(Context *context, const Onnx__TensorProto *tensor, const char *key, uint64_t fallback,
                                const char *origin) {
    const char *digits = external_entry(tensor, key);
    if (digits && (!*digits || digits[strspn(digits, "0123456789")]))
        fail(context, NOWHERE, "%s: the %s of its external data is not a number", origin, key);
    return digits ? strtoull(digits, NULL, 10) : fallback;
}

static const char *resolved_path(Context *context, const char *path, const char *origin) {
    char resolved[PATH_MAX];
    if (!realpath(path, resolved))
        fail(context, NOWHERE, "%s: cannot read %s: %s", origin, printable_name(&context->arena, path),
             strerror(errno));
    return arena_string(&context->arena, resolved, strlen(resolved));
}

/* Whether a resolved file is in the folder of the path, or below. */
static bool is_beside(Context *context, const char *file, const char *path, const char *origin) {
    const char *folder = resolved_path(context, path_beside(&context->arena, path, "."), origin);
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(file, folder, length) == 0 && file[length] == '/';
}

/* The file must be under the model's folder or, if the model is a link, under the folder of what that leads to: in
 * Hugging Face's cache, the model and its data are both links into one folder of blobs. Links are followed before the
 * comparison, so that neither they nor `..` lead anywhere else. */
static const char *external_path(Context *context, const char *path, const char *location, const char *origin) {
    Arena *arena = &context->arena;
    const char *real_model = resolved_path(context, path, origin), *named = path_beside(arena, path, location);
    if (access(named, F_OK) != 0 && access(path_beside(arena, real_model, location), F_OK) == 0)
        named = path_beside(arena, real_model, location);
    const char *file = *location == '/' ? NULL : resolved_path(context, named, origin);
    if (!file || !(is_beside(context, file, path, origin) || is_beside(context, file, real_model, origin)))
        fail_with_help(context, NOWHERE, "copy the data into that folder; a link is not enough",
                       "%s: its external data, %s, is outside the model's folder", origin,
                       printable_name(arena, location));
    return file;
}

typedef struct {
    void *items;
    size_t count;
    int width; /* An element is in the low bytes of an item. */
} Field;

static Field field_for(const Onnx__TensorProto *tensor, DType dtype) {
    switch (dtype) {
    case DTYPE_F32:
        return (Field){tensor->float_data, tensor->n_float_data, 4};
    case DTYPE_F64:
        return (Field){tensor->double_data, tensor->n_double_data, 8};
    case DTYPE_I64:
        return (Field){tensor->int64_data, tensor->n_int64_data, 8};
    case DTYPE_U32:
    case DTYPE_U64:
        return (Field){tensor->uint64_data, tensor->n_uint64_data, 8};
    default:
        return (Field){tensor->int32_data, tensor->n_int32_data, 4};
    }
}

static void *narrowed_items(Arena *arena, Field field, int width) {
    if (field.width == width && field.count)
        return field.items;
    char *elements = allocate_elements(arena, field.count * (size_t)width);
    for (size_t n = 0; n < field.count; n++)
        memcpy(elements + n * (size_t)width, (char *)field.items + n * (size_t)field.width, (size_t)width);
    return elements;
}

static void require_length(Context *context, uint64_t length, size_t needed, const char *origin) {
    if (length != needed)
        fail(context, NOWHERE, "%s has %" PRIu64 " bytes, but its type and shape need %zu", origin, length, needed);
}

const Array *onnx_tensor(Context *context, const char *path, const Onnx__TensorProto *tensor) {
    Arena *arena = &context->arena;
    const char *origin =
        format_string(arena, "%s: the tensor `%s`", path, printable_name(arena, or_empty(tensor->name)));
    Array *array = NEW(arena, Array);
    int64_t narrow_bits = onnx_narrow_bits(tensor->data_type);
    onnx_dtype(narrow_bits ? TYPE(UINT8) : tensor->data_type, &array->dtype);
    if (tensor->n_dims > MAX_RANK)
        fail(context, NOWHERE, "%s has more than %d axes", origin, MAX_RANK);
    for (; array->rank < (int)tensor->n_dims; array->rank++)
        array->shape[array->rank] = tensor->dims[array->rank];
    size_t bytes = array_lay_out(context, array, ROW_MAJOR, origin);
    if (narrow_bits) {
        *array = (Array){.dtype = DTYPE_U8, .rank = 1, .shape = {((int64_t)bytes * narrow_bits + 7) / 8}};
        bytes = array_lay_out(context, array, ROW_MAJOR, origin);
    }

    if (tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        require_length(context, external_number(context, tensor, "length", bytes, origin), bytes, origin);
        const char *file = external_path(context, path, or_empty(external_entry(tensor, "location")), origin);
        array->data = read_range(context, file, external_number(context, tensor, "offset", 0, origin), bytes);
    } else if (tensor->raw_data.len) {
        require_length(context, tensor->raw_data.len, bytes, origin);
        array->data = tensor->raw_data.data;
    } else {
        Field field = field_for(tensor, array->dtype);
        require_length(context, field.count * (size_t)dtype_bytes(array->dtype), bytes, origin);
        array->data = narrowed_items(arena, field, dtype_bytes(array->dtype));
    }
    for (unsigned char *truth = array->data; array->dtype == DTYPE_BOOL && bytes > 0; bytes--, truth++)
        *truth = *truth != 0;
    return array;
}
