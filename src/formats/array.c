#include "formats/array.h"

#include "base/os/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are read and written as they lie in memory");

enum { CACHE_LINE_BYTES = 64 };

int64_t array_size(const Array *array) {
    int64_t size = 1;
    for (int axis = 0; axis < array->rank; axis++)
        size *= array->shape[axis];
    return size;
}

int64_t array_position(const Array *array, int64_t ordinal) {
    int64_t position = 0;
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        position += ordinal % array->shape[axis] * array->strides[axis];
        ordinal /= array->shape[axis];
    }
    return position;
}

size_t array_lay_out(Context *context, Array *array, ElementOrder order, const char *origin) {
    int64_t stride = 1, most = INDEX_UNBOUNDED / 8;
    for (int n = 0; n < array->rank; n++) {
        int axis = order == COLUMN_MAJOR ? n : array->rank - 1 - n;
        int64_t extent = array->shape[axis] ? array->shape[axis] : 1;
        if (extent < 0 || extent > most / stride)
            fail(context, NOWHERE, "%s: the shape is impossible, with %" PRId64 " along axis %d", origin, extent, axis);
        array->strides[axis] = stride;
        stride *= extent;
    }
    return (size_t)(array_size(array) * dtype_bytes(array->dtype));
}

void *allocate_elements(Arena *arena, size_t bytes) {
    char *memory = arena_allocate(arena, bytes + CACHE_LINE_BYTES);
    return memory + (-(uintptr_t)memory & (CACHE_LINE_BYTES - 1));
}

void *read_range(Context *context, const char *path, uint64_t offset, uint64_t length) {
    struct stat status;
    if (stat(path, &status) != 0)
        fail(context, NOWHERE, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        fail(context, NOWHERE, "cannot read %s: it is not an ordinary file", path);
    uint64_t size = (uint64_t)status.st_size;
    if (offset > size || length > size - offset)
        fail(context, NOWHERE,
             "%s is cut short: it has %" PRIu64 " bytes, and should have %" PRIu64 " from byte %" PRIu64, path, size,
             length, offset);
    void *bytes = allocate_elements(&context->arena, length);
    errno = EIO;
    FILE *file = fopen(path, "rbe");
    bool is_whole = file && fseeko(file, (off_t)offset, SEEK_SET) == 0 && fread(bytes, 1, length, file) == length;
    int error = errno;
    if (file)
        (void)fclose(file);
    if (!is_whole)
        fail(context, NOWHERE, "cannot read %s: %s", path, strerror(error));
    return bytes;
}

uint64_t little_endian_number(const void *bytes, int count) {
    uint64_t number = 0;
    memcpy(&number, bytes, (size_t)count);
    return number;
}

void array_read(Context *context, Array *array, const char *path, uint64_t offset, ElementOrder order,
                bool big_endian) {
    size_t length = array_lay_out(context, array, order, path);
    unsigned char *bytes = array->data = read_range(context, path, offset, length);
    int width = dtype_bytes(array->dtype);
    for (size_t at = 0; big_endian && at < length; at += (size_t)width) {
        uint64_t swapped = __builtin_bswap64(little_endian_number(bytes + at, width)) >> (64 - 8 * width);
        memcpy(bytes + at, &swapped, (size_t)width);
    }
    for (size_t at = 0; array->dtype == DTYPE_BOOL && at < length; at++)
        bytes[at] = bytes[at] != 0; /* Kernels take a bool to be 0 or 1. */
}

/* How many elements in a row lie next to each other in memory: the product of the last axes that are dense. */
static int64_t run_length(const Array *array) {
    int64_t length = 1;
    for (int axis = array->rank - 1; axis >= 0 && (array->strides[axis] == length || array->shape[axis] == 1); axis--)
        length *= array->shape[axis];
    return length;
}

static void write_elements(FILE *file, const Array *array) {
    int width = dtype_bytes(array->dtype);
    int64_t size = array_size(array), run = run_length(array);
    for (int64_t ordinal = 0; ordinal < size && !ferror(file); ordinal += run)
        (void)fwrite((char *)array->data + array_position(array, ordinal) * width, (size_t)width, (size_t)run, file);
}

typedef struct {
    const Text *header;
    Arrays arrays;
} Contents;

static void write_contents(FILE *file, const void *data) {
    const Contents *contents = data;
    (void)fwrite(contents->header->bytes, 1, contents->header->length, file);
    FOR_EACH (array, contents->arrays)
        write_elements(file, array);
}

void arrays_write(Context *context, const char *path, const Text *header, Arrays arrays) {
    file_save_with(context, path, write_contents, &(Contents){header, arrays});
}
