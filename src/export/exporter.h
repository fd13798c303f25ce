/* What the parts of export share: fields.c lists the members of the call's struct, weights.c makes the weights file,
 * header.c prints the .h, and source.c the .c around what commands.c prints. */
#pragma once

#include "export/export.h"

/* The weights file starts with 8 bytes of WEIGHTS_MAGIC, then the version and the fingerprint as little-endian u64. */
#define WEIGHTS_MAGIC "EINLOOMW"
enum { WEIGHTS_VERSION = 1, WEIGHTS_HEADER_BYTES = BUFFER_ALIGNMENT };

typedef enum { FIELD_TENSOR, FIELD_NUMBER, FIELD_SIZE, FIELD_RESULT } FieldKind;

/* A member of the struct that the user fills in. */
typedef struct {
    FieldKind kind;
    const char *name, *type; /* In C. The type ends in a space or a star. */
    const Argument *argument;
    const Result *result;
} Field;

/* An argument that the forward phase finds in the weights file. */
typedef struct {
    const ExportedArgument *exported;
    const char *name; /* As a field's. */
    int64_t offset, bytes;
} StoredTensor;

typedef struct {
    Context *context;
    Arena *arena;
    const Export *export;
    const char *capitals; /* The name, for macros. */
    const char *flags;
    LIST(Field) fields;
    LIST(StoredTensor) stored;
    int64_t prepared_at, weights_bytes;
    bool writes_weights;

    /* The forward phase. */
    Program forward;           /* With only its distinct kernels. */
    Map kernel_numbers;        /* From any of its kernels to the place in that list of an equal one. */
    Tensor **tensor_in;        /* For each buffer that it uses: a tensor. */
    const Expr *scratch_bytes; /* The most that one of its kernels needs for a thread. */
    bool is_threaded;
} Exporter;

void list_fields(Exporter *exporter);
/* The tensor's name as the end of a C identifier, distinct from those of the fields and stored tensors so far. */
const char *distinct_name(const Exporter *exporter, const char *prefix, const char *name);
/* The field that holds a symbol. */
const Field *field_of_symbol(const Exporter *exporter, const Expr *symbol);
int64_t argument_size(const Argument *argument);

void lay_out_weights(Exporter *exporter);
const void *make_weights(const Exporter *exporter, uint64_t fingerprint);

const char *print_header(const Exporter *exporter);

/* Fills in what the exporter knows about the forward phase. */
void survey_forward(Exporter *exporter);
/* Everything but the definition of the macro FINGERPRINT, which must come first. */
const char *print_source(const Exporter *exporter);

/* A workspace holds a stand-in for empty tensors, the shared tensors, and each thread's scratch memory. The last two
 * are rounded up and have BUFFER_ALIGNMENT bytes of slack, and as much again lets the whole start anywhere. */
enum { WORKSPACE_STAND_IN_BYTES = 256 };
