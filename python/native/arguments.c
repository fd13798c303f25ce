/* Converts Python arguments to EinloomValues. A few of them need no memory beyond the Arguments itself. */
#include "native.h"

struct Chunk {
    Chunk *previous;
    int64_t words[];
};

enum { CHUNK_BYTES = 16 * 1024, MAX_NESTING = 64 };

void *arguments_allocate(Arguments *arguments, size_t bytes) {
    if (bytes > (size_t)(arguments->end - arguments->next)) {
        Chunk *chunk = PyMem_Malloc(sizeof *chunk + bytes + CHUNK_BYTES);
        if (!chunk)
            return PyErr_NoMemory();
        chunk->previous = arguments->chunks;
        arguments->chunks = chunk;
        arguments->next = (char *)chunk->words;
        arguments->end = arguments->next + bytes + CHUNK_BYTES;
    }
    arguments->next += bytes;
    return arguments->next - bytes;
}

void arguments_release(Arguments *arguments) {
    while (arguments->chunks) {
        Chunk *previous = arguments->chunks->previous;
        PyMem_Free(arguments->chunks);
        arguments->chunks = previous;
    }
    Py_CLEAR(arguments->held);
}

/* Takes a new reference, or NULL, and lends it until the arguments are released. */
static PyObject *hold(Arguments *arguments, PyObject *object) {
    if (!object)
        return NULL;
    if (!arguments->held)
        arguments->held = PyList_New(0);
    bool is_held = arguments->held && PyList_Append(arguments->held, object) == 0;
    Py_DECREF(object);
    return is_held ? object : NULL;
}

static const char *read_string(Arguments *arguments, PyObject *object) {
    if (!PyUnicode_Check(object)) {
        PyErr_Format(arguments->state->Error, "error: a dict's keys must be strings, not %R", object);
        return NULL;
    }
    Py_ssize_t length = 0;
    const char *string = PyUnicode_AsUTF8AndSize(object, &length);
    if (string && strlen(string) == (size_t)length)
        return string;
    PyErr_Format(arguments->state->Error, "error: the string %R holds a zero or a lone surrogate", object);
    return NULL;
}

static bool read_value(Arguments *arguments, PyObject *object, EinloomValue *value, int depth);

/* Reads the items of a tuple and then those of a dict. Either may be NULL, and neither may change meanwhile. */
static bool read_items(Arguments *arguments, PyObject *tuple, PyObject *dict, EinloomCollection *collection,
                       int depth) {
    Py_ssize_t unnamed = tuple ? Py_SIZE(tuple) : 0, count = unnamed + (dict ? PyDict_Size(dict) : 0);
    if (depth > MAX_NESTING || count > INT_MAX) {
        PyErr_SetString(arguments->state->Error,
                        "error: an argument is too large or too deeply nested, or holds itself");
        return false;
    }
    EinloomValue *item = arguments_allocate(arguments, sizeof *item * (size_t)count);
    if (!item)
        return false;
    *collection = (EinloomCollection){item, (int)count};
    for (Py_ssize_t n = 0; n < unnamed; n++, item++) {
        item->name = NULL;
        if (!read_value(arguments, PyTuple_GetItem(tuple, n), item, depth))
            return false;
    }
    PyObject *key, *object;
    for (Py_ssize_t position = 0; dict && PyDict_Next(dict, &position, &key, &object); item++) {
        item->name = read_string(arguments, key);
        if (!item->name || !read_value(arguments, object, item, depth))
            return false;
    }
    return true;
}

/* Lists and dicts are copied, because another thread may change them while the call runs. */
static Reading read_collection(Arguments *arguments, PyObject *object, EinloomValue *value, int depth) {
    PyObject *tuple = NULL, *dict = NULL;
    if (PyTuple_Check(object)) {
        value->kind = EINLOOM_TUPLE;
        tuple = object;
    } else if (PyList_Check(object)) {
        value->kind = EINLOOM_LIST;
        tuple = hold(arguments, PyList_AsTuple(object));
    } else if (PyDict_CheckExact(object)) {
        value->kind = EINLOOM_DICT;
        dict = hold(arguments, PyDict_Copy(object));
    } else {
        return READ_DECLINED;
    }
    return (tuple || dict) && read_items(arguments, tuple, dict, &value->collection, depth + 1) ? READ_DONE
                                                                                                : READ_FAILED;
}

static Reading read_scalar(Arguments *arguments, PyObject *object, EinloomValue *value) {
    int overflow = 0;
    if (PyFloat_CheckExact(object)) {
        value->kind = EINLOOM_REAL;
        value->real = PyFloat_AsDouble(object);
    } else if (PyBool_Check(object)) {
        value->kind = EINLOOM_BOOLEAN;
        value->boolean = object == Py_True;
    } else if (PyLong_CheckExact(object)) {
        value->kind = EINLOOM_INTEGER;
        value->integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    } else if (object == Py_None) {
        value->kind = EINLOOM_NONE;
    } else if (PyUnicode_CheckExact(object)) {
        value->kind = EINLOOM_STRING;
        value->string = read_string(arguments, object);
        return value->string ? READ_DONE : READ_FAILED;
    } else {
        return READ_DECLINED;
    }
    return overflow ? READ_DECLINED : READ_DONE;
}

static Reading read_as_it_is(Arguments *arguments, PyObject *object, EinloomValue *value, int depth) {
    Reading reading = read_scalar(arguments, object, value);
    if (reading == READ_DECLINED)
        reading = numpy_read(arguments, object, value);
    if (reading == READ_DECLINED)
        reading = torch_read(arguments, object, value);
    if (reading == READ_DECLINED)
        reading = device_array_read(arguments, object, value);
    return reading == READ_DECLINED ? read_collection(arguments, object, value, depth) : reading;
}

static bool read_copy(Arguments *arguments, PyObject *object, EinloomValue *value, int depth) {
    arguments->needs_copies = !arguments->may_copy;
    unsigned gradients = value->tensor.gradients;
    PyObject *copy = arguments->may_copy ? hold(arguments, call_python("plain_copy", object)) : NULL;
    if (!copy || !read_value(arguments, copy, value, depth))
        return false;
    value->tensor.gradients = gradients;
    return true;
}

static bool read_value(Arguments *arguments, PyObject *object, EinloomValue *value, int depth) {
    Reading reading = read_as_it_is(arguments, object, value, depth);
    if (reading == READ_NEEDS_COPY)
        return read_copy(arguments, object, value, depth);
    if (reading != READ_DECLINED)
        return reading == READ_DONE;
    if (!arguments->state->exchange) {
        if (!torch_load(arguments->state))
            return false;
        if (arguments->state->exchange)
            return read_value(arguments, object, value, depth);
    }
    PyObject *adapted = hold(arguments, call_python("adapt", object));
    return adapted && read_value(arguments, adapted, value, depth);
}

static void begin(Arguments *arguments, State *state) {
    memset(arguments, 0, offsetof(Arguments, first_chunk));
    arguments->state = state;
    arguments->next = (char *)arguments->first_chunk;
    arguments->end = arguments->next + sizeof arguments->first_chunk;
}

bool arguments_read(Arguments *arguments, State *state, PyObject *positional, PyObject *named, PyObject *gradients) {
    begin(arguments, state);
    arguments->may_copy = true;
    arguments->gradients = gradients;
    return read_items(arguments, positional, named, &arguments->values, 0);
}

bool arguments_read_in_place(Arguments *arguments, State *state, PyObject *positional, PyObject *named) {
    begin(arguments, state);
    return read_items(arguments, positional, named, &arguments->values, 0);
}
