/* Reads a model's file in one pass. protobuf-c copies every field that it unpacks, and nearly all of a file is the
 * elements of initializers, so those are read straight to where they stay and are left out of the message. */
#pragma once

#include "base/context.h"

typedef struct {
    uint8_t *bytes; /* NULL if the initializer has no `raw_data`. */
    size_t length;
} RawData;

typedef struct {
    uint8_t *message; /* A ModelProto, for the caller to free. It can be large, if the weights are elsewhere in it. */
    size_t length;
    LIST(RawData) raw_data; /* For each initializer of its main graph. */
} ModelFile;

/* The raw data is in the context's arena. */
ModelFile onnx_stream(Context *context, const char *path);
