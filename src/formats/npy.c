/* A file is a signature, a version, a header's length, the header and then the elements. The header is a Python
 * literal:
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (8, 64), } */
#include "formats/npy.h"

#include "scalar/scalar.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SIGNATURE "\x93NUMPY"

enum { SIGNATURE_BYTES = 6, LENGTH_AT = 8, DATA_ALIGNMENT = 64 };

typedef struct {
    Context *context;
    const char *path;
    const char *next;
    Array array;
    ElementOrder order;
    bool big_endian;
} Reader;

static const char *type_code(Arena *arena, DType dtype) {
    static const char kinds[] = {[CLASS_BOOL] = 'b', [CLASS_SIGNED] = 'i', [CLASS_UNSIGNED] = 'u', [CLASS_FLOAT] = 'f'};
    return format_string(arena, "%c%d", kinds[dtype_class(dtype)], dtype_bytes(dtype));
}

static bool accept(Reader *reader, const char *token) {
    reader->next += strspn(reader->next, " \t\r\n");
    bool matches = strncmp(reader->next, token, strlen(token)) == 0;
    reader->next += matches ? strlen(token) : 0;
    return matches;
}

static void require(const Reader *reader, bool holds, const char *what) {
    if (!holds)
        fail(reader->context, NOWHERE, "%s has a damaged header: expected %s", reader->path, what);
}

static const char *read_string(Reader *reader) {
    require(reader, accept(reader, "'") || accept(reader, "\""), "a string");
    const char *start = reader->next, *end = strchr(start, start[-1]);
    require(reader, end, "a closing quote");
    reader->next = end + 1;
    return arena_string(&reader->context->arena, start, (size_t)(end - start));
}

static void read_dtype(Reader *reader) {
    const char *description = accept(reader, "[") ? "records" : read_string(reader);
    const char *code = description + strspn(description, "<>|=");
    reader->big_endian = *description == '>';
    for (reader->array.dtype = 0; reader->array.dtype < DTYPE_INDEX; reader->array.dtype++)
        if (reader->array.dtype != DTYPE_BF16 &&
            strcmp(code, type_code(&reader->context->arena, reader->array.dtype)) == 0)
            return;
    fail_with_help(reader->context, NOWHERE, "save an array of booleans, integers, or floats of 16 to 64 bits",
                   "%s holds a dtype that is not supported: %.40s", reader->path, description);
}

static void read_order(Reader *reader) {
    reader->order = accept(reader, "True") ? COLUMN_MAJOR : ROW_MAJOR;
    require(reader, reader->order == COLUMN_MAJOR || accept(reader, "False"), "True or False");
}

static void read_shape(Reader *reader) {
    require(reader, accept(reader, "("), "a shape");
    for (reader->array.rank = 0; !accept(reader, ")"); accept(reader, ",")) {
        if (reader->array.rank == MAX_RANK)
            fail(reader->context, NOWHERE, "%s has more than %d axes", reader->path, MAX_RANK);
        require(reader, isdigit((unsigned char)*reader->next), "a size");
        char *end;
        reader->array.shape[reader->array.rank++] = strtoll(reader->next, &end, 10);
        reader->next = end + (*end == 'L'); /* Python 2 wrote an L after a long integer. */
    }
}

static void read_header(Reader *reader) {
    static const struct {
        const char *key;
        void (*read)(Reader *reader);
    } fields[] = {{"descr", read_dtype}, {"fortran_order", read_order}, {"shape", read_shape}};
    unsigned seen = 0;
    require(reader, accept(reader, "{"), "`{`");
    for (; !accept(reader, "}"); accept(reader, ",")) {
        const char *key = read_string(reader);
        int n = 0;
        while (n < COUNT_OF(fields) && strcmp(fields[n].key, key) != 0)
            n++;
        require(reader, n < COUNT_OF(fields) && accept(reader, ":"), "descr, fortran_order or shape");
        fields[n].read(reader);
        seen |= 1U << n;
    }
    require(reader, seen == (1U << COUNT_OF(fields)) - 1, "descr, fortran_order and shape");
}

Array npy_read(Context *context, const char *path) {
    const unsigned char *start = read_range(context, path, 0, LENGTH_AT);
    if (memcmp(start, SIGNATURE, SIGNATURE_BYTES) != 0)
        fail_with_help(context, NOWHERE, "write one with numpy.save", "%s is not a .npy file%s", path,
                       memcmp(start, "PK", 2) == 0 ? " but an archive, such as .npz" : "");
    int version = start[SIGNATURE_BYTES], length_bytes = version == 1 ? 2 : 4;
    if (version < 1 || version > 3)
        fail(context, NOWHERE, "%s has version %d of the .npy format, and only 1 to 3 are known", path, version);
    uint64_t length = little_endian_number(read_range(context, path, LENGTH_AT, length_bytes), length_bytes);
    const char *header = read_range(context, path, LENGTH_AT + length_bytes, length);
    Reader reader = {.context = context, .path = path, .next = arena_string(&context->arena, header, length)};
    read_header(&reader);
    array_read(context, &reader.array, path, LENGTH_AT + length_bytes + length, reader.order, reader.big_endian);
    return reader.array;
}

static Array widened(Context *context, const Array *array, const char *path) {
    Array wide = *array;
    wide.dtype = DTYPE_F32;
    wide.data = allocate_elements(&context->arena, array_lay_out(context, &wide, ROW_MAJOR, path));
    for (int64_t n = 0, size = array_size(array); n < size; n++)
        scalar_write(wide.data, n, wide.dtype, scalar_read(array->data, array_position(array, n), array->dtype));
    return wide;
}

void npy_write(Context *context, const char *path, const Array *array) {
    Array stored = array->dtype == DTYPE_BF16 ? widened(context, array, path) : *array;
    Text header = {.arena = &context->arena};
    text_append(&header, SIGNATURE "\1\0\0\0", LENGTH_AT + 2);
    text_format(&header, "{'descr': '<%s', 'fortran_order': False, 'shape': (", type_code(header.arena, stored.dtype));
    for (int axis = 0; axis < stored.rank; axis++)
        text_format(&header, "%" PRId64 ",", stored.shape[axis]);
    text_add(&header, ")}");
    text_format(&header, "%*s\n", (int)(-(header.length + 1) % DATA_ALIGNMENT), "");
    uint16_t length = (uint16_t)(header.length - LENGTH_AT - 2);
    memcpy(header.bytes + LENGTH_AT, &length, sizeof length);
    arrays_write(context, path, &header, (Arrays){&stored, 1, 1});
}
