/* A file is the header's length in 8 bytes, the header and then the elements. The header is JSON:
 *     {"bias": {"dtype": "F32", "shape": [64], "data_offsets": [0, 256]}} */
#include "formats/safetensors.h"

#include "base/diagnostic.h"

#include <jansson.h>
#include <string.h>

#define METADATA "__metadata__"

/* The limit is the format's own. */
enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 };

#define X(NAME, name, bytes, class) #NAME,
static const char *const dtype_spellings[] = {DTYPES(X)};
#undef X

typedef struct {
    const char *path, *wanted;
    json_t *header;
    uint64_t data_at;
    Arrays arrays;
} File;

/* Releases the header whether or not the work succeeds. */
static void with_header(Context *context, void (*work)(Context *context, void *data), File *file) {
    bool succeeded = attempt(context, work, file);
    json_decref(file->header);
    if (!succeeded)
        fail_again(context);
}

static Array read_tensor(Context *context, const File *file, const char *name, json_t *entry) {
    Array array = {.name = arena_string(&context->arena, name, strlen(name))};
    const char *origin = format_string(&context->arena, "%s:%s", file->path, name), *dtype;
    json_t *shape;
    json_int_t start, end;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets", &start, &end) !=
            0 ||
        !json_is_array(shape) || start < 0 || end < start)
        fail(context, NOWHERE, "%s has a damaged entry: expected dtype, shape and data_offsets", origin);
    while (array.dtype < DTYPE_INDEX && strcmp(dtype_spellings[array.dtype], dtype) != 0)
        array.dtype++;
    if (array.dtype == DTYPE_INDEX)
        fail(context, NOWHERE, "%s has a dtype that is not supported: %.40s", origin, dtype);
    if (json_array_size(shape) > MAX_RANK)
        fail(context, NOWHERE, "%s has more than %d axes", origin, MAX_RANK);
    for (const json_t *extent; (extent = json_array_get(shape, (size_t)array.rank));)
        array.shape[array.rank++] = json_is_integer(extent) ? json_integer_value(extent) : -1;
    size_t bytes = array_lay_out(context, &array, ROW_MAJOR, origin);
    if (bytes != (uint64_t)(end - start))
        fail(context, NOWHERE, "%s has %lld bytes, but its dtype and shape need %zu", origin, end - start, bytes);
    array_read(context, &array, file->path, file->data_at + (uint64_t)start, ROW_MAJOR, false);
    return array;
}

static void read_tensors(Context *context, void *data) {
    File *file = data;
    Spelling spelling = {.name = file->wanted};
    const char *name;
    json_t *entry;
    json_object_foreach(file->header, name, entry) {
        if (strcmp(name, METADATA) == 0)
            continue;
        if (!file->wanted || strcmp(name, file->wanted) == 0)
            PUSH(&context->arena, &file->arrays, read_tensor(context, file, name, entry));
        else
            spelling_consider(&spelling, name);
    }
    if (file->wanted && !file->arrays.count)
        fail_with_help(context, NOWHERE, spelling_help(&context->arena, &spelling), "%s has no tensor `%s`", file->path,
                       file->wanted);
}

Arrays safetensors_read(Context *context, const char *path, const char *name) {
    const char *start = read_range(context, path, 0, LENGTH_BYTES + 1);
    uint64_t length = little_endian_number(start, LENGTH_BYTES);
    if (length > LONGEST_HEADER || start[LENGTH_BYTES] != '{')
        fail(context, NOWHERE, "%s is not a safetensors file", path);
    json_error_t error;
    File file = {.path = path, .wanted = name, .data_at = LENGTH_BYTES + length};
    file.header = json_loadb(read_range(context, path, LENGTH_BYTES, length), length, JSON_REJECT_DUPLICATES, &error);
    if (!file.header)
        fail(context, NOWHERE, "%s has a damaged header: %s", path, error.text);
    with_header(context, read_tensors, &file);
    return file.arrays;
}

static json_t *entry_for(const Array *array, json_int_t start, json_int_t end) {
    json_t *shape = json_array();
    for (int axis = 0; axis < array->rank; axis++)
        json_array_append_new(shape, json_integer(array->shape[axis]));
    return json_pack("{s:s, s:o, s:[II]}", "dtype", dtype_spellings[array->dtype], "shape", shape, "data_offsets",
                     start, end);
}

/* Wider elements are stored first, so that every tensor is aligned. The header keeps the caller's order. */
static void write_tensors(Context *context, void *data) {
    File *file = data;
    Arena *arena = &context->arena;
    FOR_EACH (array, file->arrays)
        if (json_object_get(file->header, array->name) || json_object_set(file->header, array->name, json_null()) != 0)
            fail(context, NOWHERE, "cannot write %s: the name `%s` is used twice or is not UTF-8", file->path,
                 array->name);
    Arrays stored = {0};
    json_int_t offset = 0;
    for (int width = 8; width > 0; width /= 2) {
        FOR_EACH (array, file->arrays) {
            if (dtype_bytes(array->dtype) != width)
                continue;
            json_int_t start = offset;
            offset += array_size(array) * width;
            json_object_set_new(file->header, array->name, entry_for(array, start, offset));
            PUSH(arena, &stored, *array);
        }
    }
    size_t length = json_dumpb(file->header, NULL, 0, JSON_COMPACT);
    uint64_t padded = length + -length % LENGTH_BYTES;
    Text header = {.arena = arena};
    text_append(&header, (const char *)&padded, LENGTH_BYTES);
    text_format(&header, "%*s", (int)padded, "");
    json_dumpb(file->header, header.bytes + LENGTH_BYTES, length, JSON_COMPACT);
    arrays_write(context, file->path, &header, stored);
}

void safetensors_write(Context *context, const char *path, Arrays arrays) {
    with_header(context, write_tensors, &(File){.path = path, .header = json_object(), .arrays = arrays});
}
