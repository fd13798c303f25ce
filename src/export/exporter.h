/* What the parts of export share. They print an image: fields.c lists the members of the call's struct, weights.c makes
 * the weights file, header.c prints the .h, and source.c the .c, around what steps.c and formulas.c print. */
#pragma once

#include "compile/image/writer.h"
#include "export/export.h"
#include "image/formula.h"

/* The weights file starts with 8 bytes of WEIGHTS_MAGIC, then the version and the fingerprint as little-endian u64. */
#define WEIGHTS_MAGIC "EINLOOMW"
enum { WEIGHTS_VERSION = 1, WEIGHTS_HEADER_BYTES = BUFFER_ALIGNMENT };

typedef enum { FIELD_TENSOR, FIELD_NUMBER, FIELD_SIZE, FIELD_RESULT } FieldKind;

/* A member of the struct that the user fills in. */
typedef struct {
    FieldKind kind;
    const char *name, *type; /* In C. The type ends in a space or a star. */
    const Argument *argument;
    const Size *size;
    const ImageResult *result;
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
    const Image *image;
    const ImageRoutine *forward;
    TensorArguments tensors;
    const char *capitals; /* The name, for macros. */
    const char *flags;
    LIST(Field) fields;

    LIST(StoredTensor) stored;
    int64_t *prepared_at; /* For each prepared buffer that the forward phase uses: its place in the weights file. */
    int64_t weights_bytes;
    bool has_weights, writes_weights;

    const char *kernels; /* The source of the forward phase's distinct kernels, */
    int *kernel_numbers; /* and for each of the image's codes, its number there. */
    int kernel_count;
} Exporter;

const char *c_type_name(DType dtype);
void list_fields(Exporter *exporter);
/* The tensor's name as the end of a C identifier, distinct from those of the fields and stored tensors so far. */
const char *distinct_name(const Exporter *exporter, const char *prefix, const char *name);
/* The field that holds a symbol, or NULL if the slot is a counter's. */
const Field *field_at_slot(const Exporter *exporter, int64_t slot);
/* The field that holds the length of an axis, or NULL if that is a constant. */
const Field *length_field(const Exporter *exporter, const Argument *tensor, int axis);
int64_t argument_size(const Argument *argument);

void lay_out_weights(Exporter *exporter);
const void *make_weights(const Exporter *exporter, uint64_t fingerprint);

const char *print_header(const Exporter *exporter);
/* Everything but the definition of the macro FINGERPRINT, which must come first. */
const char *print_source(const Exporter *exporter);

/* Lines of C, in functions that have the struct as `call` and buffer n at `buffers[n]`. */
typedef struct {
    const Exporter *exporter;
    Text *text;
    int depth, temporaries;
} HostPrinter;

#define HOST_FORMAT(printer, ...) format_string((printer)->exporter->arena, __VA_ARGS__)

/* A line that ends in "{" indents those after it, until one that is "}". */
void host_line(HostPrinter *printer, const char *format, ...) PRINTF_LIKE(2);
/* Declares the image's `sizes`, which the formulas of a phase need. */
void print_sizes(HostPrinter *printer);
/* These print what is needed first, and return a C operand: for one value, or for an array of integers. */
const char *print_formula(HostPrinter *printer, Formula formula);
const char *print_formulas(HostPrinter *printer, Rows formulas);
/* For people, in terms of the fields, as in "(size_x + 1) // 2". */
const char *describe_formula(const Exporter *exporter, Formula formula);
/* Prints a block of steps as every thread runs it. */
void print_steps(HostPrinter *printer, Rows block, bool is_teams);

/* A workspace holds a stand-in for empty tensors, the shared tensors, and each thread's scratch memory. The last two
 * are rounded up and have BUFFER_ALIGNMENT bytes of slack, and as much again lets the whole start anywhere. */
enum { WORKSPACE_STAND_IN_BYTES = 256 };
