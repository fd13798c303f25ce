#include "onnx/stream.h"

#include "formats/array.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Protobuf's wire types. */
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_SIZED = 2, WIRE_32_BITS = 5 };

/* The way to the elements: ModelProto.graph, GraphProto.initializer, TensorProto.raw_data. */
static const uint64_t path_to_data[] = {7, 5, 9};
enum { IN_MODEL, IN_GRAPH, IN_INITIALIZER };

/* The length of a message that has shrunk is written afterwards, in this many bytes. */
enum { LENGTH_BYTES = 5, LONGEST_VARINT = 10 };

typedef struct {
    Context *context;
    const char *path;
    FILE *file;
    uint64_t position, length;
    ModelFile model;
    size_t capacity; /* Of its message. */
} Stream;

static _Noreturn void refuse(const Stream *stream) {
    if (ferror(stream->file))
        fail(stream->context, NOWHERE, "cannot read %s: %s", stream->path, strerror(errno));
    fail(stream->context, NOWHERE, "%s is not an ONNX model, or is damaged", stream->path);
}

static void read_bytes(Stream *stream, void *to, size_t length) {
    if (fread_unlocked(to, 1, length, stream->file) != length)
        refuse(stream);
    stream->position += length;
}

static uint8_t *extend(Stream *stream, size_t length) {
    ModelFile *model = &stream->model;
    if (model->length + length >= stream->capacity) {
        stream->capacity = 2 * model->length + length + 1;
        uint8_t *larger = realloc(model->message, stream->capacity);
        if (!larger)
            fail(stream->context, NOWHERE, "cannot read %s: out of memory", stream->path);
        model->message = larger;
    }
    model->length += length;
    return model->message + model->length - length;
}

static const uint8_t *copy_bytes(Stream *stream, size_t length) {
    uint8_t *copy = extend(stream, length);
    read_bytes(stream, copy, length);
    return copy;
}

static uint64_t copy_varint(Stream *stream) {
    uint64_t value = 0;
    for (int n = 0; n < LONGEST_VARINT; n++) {
        uint8_t byte = *copy_bytes(stream, 1);
        value |= (uint64_t)(byte & 0x7f) << 7 * n;
        if (!(byte & 0x80))
            return value;
    }
    refuse(stream);
}

static void copy_message(Stream *stream, int depth, uint64_t end);

static void copy_inner_message(Stream *stream, int depth, uint64_t end) {
    ModelFile *model = &stream->model;
    size_t start = model->length;
    extend(stream, LENGTH_BYTES);
    if (depth == IN_INITIALIZER)
        PUSH(&stream->context->arena, &stream->model.raw_data, (RawData){0});
    copy_message(stream, depth, end);
    uint64_t length = model->length - start - LENGTH_BYTES;
    if (length > INT32_MAX)
        refuse(stream);
    for (int n = 0; n < LENGTH_BYTES; n++)
        model->message[start + (size_t)n] = (uint8_t)((length >> 7 * n & 0x7f) | (n + 1 < LENGTH_BYTES ? 0x80 : 0));
}

static void copy_sized_field(Stream *stream, int depth, uint64_t number, size_t field_start, uint64_t end) {
    ModelFile *model = &stream->model;
    size_t length_start = model->length;
    uint64_t length = copy_varint(stream);
    if (stream->position > end || length > end - stream->position)
        refuse(stream);
    if (number != path_to_data[depth]) {
        copy_bytes(stream, length);
    } else if (depth != IN_INITIALIZER) {
        model->length = length_start;
        copy_inner_message(stream, depth + 1, stream->position + length);
    } else {
        model->length = field_start;
        RawData *data = &stream->model.raw_data.items[stream->model.raw_data.count - 1];
        *data = (RawData){allocate_elements(&stream->context->arena, length), length};
        read_bytes(stream, data->bytes, length);
    }
}

static void copy_message(Stream *stream, int depth, uint64_t end) {
    while (stream->position < end) {
        size_t field_start = stream->model.length;
        uint64_t key = copy_varint(stream), type = key & 7;
        if (type == WIRE_VARINT)
            copy_varint(stream);
        else if (type == WIRE_64_BITS || type == WIRE_32_BITS)
            copy_bytes(stream, type == WIRE_64_BITS ? 8 : 4);
        else if (type == WIRE_SIZED)
            copy_sized_field(stream, depth, key >> 3, field_start, end);
        else
            refuse(stream);
    }
    if (stream->position != end)
        refuse(stream);
}

static void copy_model(Context *context, void *data) {
    enum { LARGE_FILE = 8 << 20 };
    Stream *stream = data;
    if (stream->length >= LARGE_FILE)
        arena_expect_much(&context->arena);
    copy_message(stream, IN_MODEL, stream->length);
}

ModelFile onnx_stream(Context *context, const char *path) {
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        fail(context, NOWHERE, "cannot read %s: it is not an ordinary file", path);
    Stream stream = {context, path, fopen(path, "rbe"), .position = 0};
    if (!stream.file)
        fail(context, NOWHERE, "cannot read %s: %s", path, strerror(errno));
    stream.length = fstat(fileno(stream.file), &status) == 0 ? (uint64_t)status.st_size : 0;
    bool succeeded = attempt(context, copy_model, &stream);
    (void)fclose(stream.file);
    if (succeeded)
        return stream.model;
    free(stream.model.message);
    fail_again(context);
}
