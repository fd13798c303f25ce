/* Einloom: compile functions of tensors, written as index expressions, and call them.
 *
 *     EinloomError *error = NULL;
 *     EinloomModule *module = einloom_compile("def twice(x): return 2 * x", NULL, &error);
 *     EinloomFunction *twice = einloom_function(module, "twice", NULL, &error);
 *     EinloomValue x = einloom_tensor((float[]){1, 2, 3}, EINLOOM_F32, 1, (int64_t[]){3});
 *     EinloomCall *call = einloom_call(twice, &x, 1, &error);
 *     if (call)
 *         printf("%g\n", ((float *)einloom_result(call)->tensor.data)[2]);
 *     else
 *         puts(einloom_error_message(error));
 *
 * A function that takes `error` fails by returning NULL or false, and then sets *error, unless `error` is NULL or
 * *error is already set. Given a NULL handle it fails too, so a sequence needs one check, at its end. Every function
 * that frees accepts NULL. The library never prints and never exits.
 *
 * Modules and functions may be used from any number of threads at once, and a call from one at a time. */
#ifndef EINLOOM_H
#define EINLOOM_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct EinloomError EinloomError;
typedef struct EinloomModule EinloomModule;
typedef struct EinloomFunction EinloomFunction;
typedef struct EinloomCall EinloomCall;
typedef struct EinloomTuning EinloomTuning;

/* Errors and text. */

/* The place, the values and a remedy, for a person to read. It may hold several errors, and has no final newline. */
const char *einloom_error_message(const EinloomError *error);
void einloom_error_free(EinloomError *error);
/* Frees a `char *` that this library returned. */
void einloom_text_free(char *text);

const char *einloom_version(void);
/* This process's counters as a JSON object, such as {"kernels_compiled": 3, "devices": {"simulator": {"cycles": 9}}}.
 */
char *einloom_stats(EinloomError **error);

/* Values. */

typedef enum {
    EINLOOM_BOOL,
    EINLOOM_I8,
    EINLOOM_I16,
    EINLOOM_I32,
    EINLOOM_I64,
    EINLOOM_U8,
    EINLOOM_U16,
    EINLOOM_U32,
    EINLOOM_U64,
    EINLOOM_F16,
    EINLOOM_BF16,
    EINLOOM_F32,
    EINLOOM_F64,
} EinloomDType;

/* NULL and 0 for a number that is no dtype. */
const char *einloom_dtype_name(EinloomDType dtype);
int einloom_dtype_bytes(EinloomDType dtype);

enum { EINLOOM_MAX_RANK = 32 };

typedef struct {
    void *data; /* The address of element [0, 0, ...], aligned for one element. */
    EinloomDType dtype;
    int rank;
    const int64_t *shape;
    const int64_t *strides; /* In elements, and of any sign. In an argument, NULL means row-major. */
    bool read_only;
    bool on_device; /* `data` is in the own memory of the function's device. If any argument is, so are the results. */
    unsigned gradients; /* 1 if einloom_backward should give its gradient. For other bits, see einloom_derivative. */
    void *owner;        /* For the caller's own use. A result that is a view has its argument's. */
} EinloomTensor;

typedef enum {
    EINLOOM_NONE,
    EINLOOM_BOOLEAN,
    EINLOOM_INTEGER,
    EINLOOM_REAL,
    EINLOOM_STRING,
    EINLOOM_DTYPE,
    EINLOOM_TENSOR,
    EINLOOM_TUPLE,
    EINLOOM_LIST,
    EINLOOM_DICT,
} EinloomKind;

typedef struct EinloomValue EinloomValue;

typedef struct {
    EinloomValue *items;
    int count;
} EinloomCollection;

struct EinloomValue {
    EinloomKind kind;
    const char *name; /* The parameter of an argument passed by name, or the key of a dict's item. Else NULL. */
    union {
        EinloomTensor tensor;
        bool boolean;
        int64_t integer;
        double real;
        const char *string;
        EinloomDType dtype;
        EinloomCollection collection; /* TUPLE, LIST, DICT */
    };
};

/* Shorthands. They copy nothing that a pointer leads to. */
EinloomValue einloom_tensor(void *data, EinloomDType dtype, int rank, const int64_t *shape);
EinloomValue einloom_integer(int64_t integer);
EinloomValue einloom_real(double real);
EinloomValue einloom_named(const char *name, EinloomValue value);

/* Modules. */

/* A path that ends in ".onnx" is imported. Its function is `main`, with the weights frozen, and binding it reads the
 * elements of any argument that decides a shape. */
EinloomModule *einloom_load(const char *path, EinloomError **error);
/* The same for an ONNX model under any name. `fed` names `count` inputs that have initializers, which then are
 * parameters of `main` and not weights. If a size depends on the data, the signature has "parts" to call in turn. */
EinloomModule *einloom_load_onnx(const char *path, const char *const *fed, int count, EinloomError **error);
/* Errors name `path`, and imports are read from beside it. It need not exist, and may be NULL. */
EinloomModule *einloom_compile(const char *text, const char *path, EinloomError **error);

typedef struct {
    const char *path, *text;
} EinloomFile;

/* The module's own text, then that of each file that it imports, and then one whose path is NULL. */
EinloomFile einloom_module_file(const EinloomModule *module, int position);
/* Makes the module of the first file. An import is read from the disk only if it is none of the others. */
EinloomModule *einloom_compile_files(const EinloomFile *files, int count, EinloomError **error);
/* Its functions stay usable. */
void einloom_module_free(EinloomModule *module);

/* The name of each function that the module defines, counting from 0, and then NULL. */
const char *einloom_defined_name(const EinloomModule *module, int position);
/* The same for the names that it calls without defining them, built-ins included. */
const char *einloom_called_name(const EinloomModule *module, int position);
/* For an ONNX model, the inputs and outputs of `main` in order, as JSON; otherwise NULL:
 * {"inputs": [{"name": "x", "type": "tensor(float)", "shape": ["N", 3, null]}], "outputs": [...]}
 * It also has the "initializers" that could be fed, the model's "metadata", and whether it "is_random". */
const char *einloom_model_signature(const EinloomModule *module);
/* Lets `module` call `function` by `name`, as an import would. Link before any of the module's functions is called. */
bool einloom_link(EinloomModule *module, const char *name, const EinloomFunction *function, EinloomError **error);

/* Functions. Each keeps the code that it has compiled: a specialisation for each of the last 64 kinds of call. */

/* `name` may be NULL if the module defines one function, or one named `main`. `target` is the name or the path of a
 * target file or an adapter, "reference" for the interpreter, or NULL for this machine. */
EinloomFunction *einloom_function(EinloomModule *module, const char *name, const char *target, EinloomError **error);
/* The same function for another target. */
EinloomFunction *einloom_on(const EinloomFunction *function, const char *target, EinloomError **error);
/* The same function, whose kernels take the first schedule of this file that applies to them. Those that none does keep
 * the schedules that they had. With NULL for `text`, `path` is read, or is a built-in schedule's name. */
EinloomFunction *einloom_with_schedule(const EinloomFunction *function, const char *text, const char *path,
                                       EinloomError **error);
/* The same function, with or without the rewrites that change more than the rounding of an output's own terms, such
 * as Winograd's convolution. A function starts without them. The choice covers all that it calls. */
EinloomFunction *einloom_with_fast_math(const EinloomFunction *function, bool fast_math, EinloomError **error);
/* The same function, which does or does not give the same bits in every run. A function starts without that promise,
 * and only a GPU's atomic additions make use of the freedom. */
EinloomFunction *einloom_with_determinism(const EinloomFunction *function, bool deterministic, EinloomError **error);
/* The same function, which does or does not fail at the first statement that gives a NaN or an infinity, forward or
 * backward. A function starts without those checks, unless the environment has EINLOOM_CHECK_FINITE=1. */
EinloomFunction *einloom_with_finite_checks(const EinloomFunction *function, bool checks, EinloomError **error);
/* A length, or an integer whose parameter is annotated, that will change from call to call. */
typedef struct {
    const char *argument; /* As an operand is named: `x`, or `cache[0]['key']`. */
    int axis;             /* It may count from the end. An integer has none. */
    const char *name;     /* Or NULL. Sizes of one name are expected to be equal. */
} EinloomDynamic;

/* The same function, whose first compile already serves every value of these sizes. Any other length becomes a
 * run-time size when it first changes. */
EinloomFunction *einloom_with_dynamic(const EinloomFunction *function, const EinloomDynamic *sizes, int count,
                                      EinloomError **error);
/* The same function without the parameters that these named arguments fill. Work on their tensors alone is done once
 * for each layout that is needed, so the elements must stay in place and unchanged while the new function, or any made
 * from it, lives. All else is copied. */
EinloomFunction *einloom_freeze(const EinloomFunction *function, const EinloomValue *arguments, int count,
                                EinloomError **error);
/* Free its calls first. */
void einloom_function_free(EinloomFunction *function);

const char *einloom_function_name(const EinloomFunction *function);
/* NULL if it has none. */
const char *einloom_docstring(const EinloomFunction *function);
/* The name of each parameter that is not frozen, counting from 0, and then NULL. */
const char *einloom_parameter_name(const EinloomFunction *function, int position);
/* Whether that parameter's annotation makes its numbers constants. */
bool einloom_parameter_is_constant(const EinloomFunction *function, int position);

/* Calls. */

/* Checks the arguments, and finds the results' shapes and what is written. Compiles no kernel and reads no element.
 * Positional arguments come before named ones. The elements must stay in place; all else is copied. */
EinloomCall *einloom_bind(EinloomFunction *function, const EinloomValue *arguments, int count, EinloomError **error);
/* Compiles what is not cached, and runs. It may be repeated, on whatever the arguments' elements then are. */
bool einloom_run(EinloomCall *call, EinloomError **error);
/* Both in one. */
EinloomCall *einloom_call(EinloomFunction *function, const EinloomValue *arguments, int count, EinloomError **error);
/* From now on the call, and its backward pass, queue a device's work on this stream of the caller's. They return
 * without waiting for it, once whatever is for the host's memory has arrived. */
void einloom_set_stream(EinloomCall *call, void *stream);
/* From now on the thread that runs the call, or its backward pass, asks this between the trips of long loops, a few
 * dozen times a second. If it returns true, the run fails, and written arguments may be partly written. */
void einloom_set_stop(EinloomCall *call, bool (*should_stop)(void *data), void *data);
/* From now on the thread that runs the call, or its backward pass, gives this what the function's `print` statements
 * show, a piece at a time. Without it they show nothing. */
void einloom_set_print(EinloomCall *call, void (*print)(const char *text, void *data), void *data);
/* From now on a run that has to compile names each step to this before taking it. At the end, even after an error, it
 * gives NULL for the step. Other calls of the function may be waiting meanwhile, so this must not make one. */
void einloom_set_progress(EinloomCall *call, void (*report)(const char *step, int done, int total, void *data),
                          void *data);
/* From now on the call, and its backward pass, use at most that many threads. 0 lifts the limit. */
void einloom_set_threads(EinloomCall *call, int most);
/* Also frees the results that the library allocated. */
void einloom_call_free(EinloomCall *call);

/* What the function returns. Structure, dtypes and shapes are there after binding; elements and numbers after running.
 * A tensor that is no view is row-major. To have it in your own memory, which must overlap no other operand, set its
 * `data` before running.
 *
 * A tensor whose length comes from data, as that of x[mask] does, has the largest possible shape after binding. Running
 * shortens that shape and keeps the strides. The tensor's operand stays whole, and so must its seed be. */
EinloomValue *einloom_result(EinloomCall *call);
/* Something that the user should be told about this call, or NULL. No warning comes twice. */
const char *einloom_warning(const EinloomCall *call);

/* What a call does with one tensor. */
typedef struct {
    EinloomTensor *tensor;
    const char *name;         /* An argument's, such as `x` or `weights['bias']`. NULL for a result. */
    int view_of;              /* The operand whose memory this result shares, or -1. */
    bool is_written;          /* An argument that the call changes. */
    bool has_gradient;        /* An argument whose gradient was wanted, and that some result depends on. */
    bool takes_seed;          /* A result, or a written argument's new value, that depends on such an argument. */
    bool is_read_by_backward; /* Known after running. */
} EinloomOperand;

/* Every tensor of a call: those of the arguments, in the order of the parameters, and then those of the result.
 * Collections are taken depth first. */
typedef struct {
    const EinloomOperand *items;
    int count, argument_count;
} EinloomOperands;

EinloomOperands einloom_operands(const EinloomCall *call);
/* Whether that operand's `data` need not be aligned. So it is for an argument that machine code for x86-64 only reads.
 */
bool einloom_may_be_misaligned(const EinloomCall *call, int operand);

/* Gradients. */

/* The backward pass's memory for one operand. Seeds and gradients are row-major, with the operand's shape, dtype and
 * `on_device`. */
typedef struct {
    const void *seed; /* If it `takes_seed`: the gradient with respect to it. NULL means zeros. */
    void *gradient;   /* If it `has_gradient`: where to store that. NULL discards it. */
    void *data;       /* If it `is_read_by_backward` and has moved: where it is now, with the same strides. */
} EinloomAdjoint;

/* Says, before a run, which operands its backward pass will be given seeds for: `seeded` has a flag for each operand.
 * That pass then does no work for the others, and only the arguments that the seeded ones depend on keep
 * `has_gradient`. This is better than seeds of zero, which an infinite derivative turns into NaN. */
bool einloom_expect_seeds(EinloomCall *call, const bool *seeded, EinloomError **error);
/* Whether the gradients could differ if the call were run again after that argument's elements had changed. */
bool einloom_gradients_depend_on(const EinloomCall *call, int operand);

/* Takes one adjoint for each operand of a call that has run. Those read by backward must be as the run left them.
 * It may be repeated, even from several threads at once. */
bool einloom_backward(const EinloomCall *call, const EinloomAdjoint *adjoints, EinloomError **error);

/* The backward pass as a function of its own, which can be differentiated again. It writes no argument.
 *
 * Derivative k has one more parameter than derivative k - 1, named "seeds.k": a tuple with a tensor or None for each
 * tensor of that function's result that is no view, and then for each argument that it writes. It returns a tuple with
 * a gradient or None for each of that function's argument tensors that has bit k - 1 of `gradients`. Bit k asks
 * einloom_backward for a gradient of derivative k itself.
 *
 * For forward mode, pass a dict as "seeds.k", with the tuple as its item "tangents". The two tuples then change roles:
 * the one passed has a tangent or None for each tensor with bit k - 1, and the one returned for each result and write.
 */
EinloomFunction *einloom_derivative(const EinloomFunction *function, EinloomError **error);

/* Reports on a bound call. The first three plan it, but compile no kernel. */

/* A trace, for Perfetto, needs einloom_profile first. The last two list each kernel's code, for people to read. */
typedef enum {
    EINLOOM_TABLE,
    EINLOOM_JSON,
    EINLOOM_HTML,
    EINLOOM_TRACE,
    EINLOOM_VECTOR_IR,
    EINLOOM_DISASSEMBLY
} EinloomFormat;

/* The kernels, the memory, and whether each write is in place. */
char *einloom_explain(const EinloomCall *call, EinloomFormat format, EinloomError **error);
/* The generated code. */
char *einloom_source(const EinloomCall *call, EinloomError **error);
/* Every kernel's schedule, as a file for einloom_with_schedule. */
char *einloom_schedule(const EinloomCall *call, EinloomError **error);
/* Runs the call, and its backward pass if any, `runs` times. einloom_explain then shows each kernel's mean time. */
bool einloom_profile(EinloomCall *call, int runs, EinloomError **error);

/* Tuning. */

/* Starts a search for faster kernels for calls like this one, and returns at once. The search runs in another process,
 * on data of its own. Its winners go to the tuning database, and calls take them up as they are found. Options are
 * named values, such as einloom_named("seconds", einloom_real(30)); docs/tuning.md lists them. */
EinloomTuning *einloom_tune(const EinloomCall *call, const EinloomValue *options, int count, EinloomError **error);
/* Waits for at most that long, and returns whether the search has ended. */
bool einloom_tuning_wait(EinloomTuning *tuning, double seconds);
/* What it has found so far, as a table or JSON. Fails if the search did. */
char *einloom_tuning_report(EinloomTuning *tuning, EinloomFormat format, EinloomError **error);
/* Stops the search. Free it before its function. */
void einloom_tuning_free(EinloomTuning *tuning);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
