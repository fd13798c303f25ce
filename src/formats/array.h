/* Tensors as files hold them, and what the readers and writers of those files share. */
#pragma once

#include "ir/graph.h"

typedef struct {
    const char *name; /* Its key in a file that holds several, or NULL. */
    DType dtype;
    int rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK]; /* In elements. */
    void *data;                /* In this machine's byte order. */
} Array;

typedef LIST(Array) Arrays;

typedef enum { ROW_MAJOR, COLUMN_MAJOR } ElementOrder;

int64_t array_size(const Array *array);
/* Where the element that comes at `ordinal` in row-major order lies, in elements from `data`. */
int64_t array_position(const Array *array, int64_t ordinal);
/* Sets the strides from the shape, and returns the bytes needed. Errors name `origin`. */
size_t array_lay_out(Context *context, Array *array, ElementOrder order, const char *origin);
/* Zeroed memory that starts a cache line. */
void *allocate_elements(Arena *arena, size_t bytes);

/* Reads part of a file, and fails before allocating anything if the file ends too soon. */
void *read_range(Context *context, const char *path, uint64_t offset, uint64_t length);
uint64_t little_endian_number(const void *bytes, int count);
/* Reads the elements of an array whose dtype and shape are set. */
void array_read(Context *context, Array *array, const char *path, uint64_t offset, ElementOrder order, bool big_endian);
/* Writes `header`, and then each array's elements, row-major and little-endian. */
void arrays_write(Context *context, const char *path, const Text *header, Arrays arrays);
