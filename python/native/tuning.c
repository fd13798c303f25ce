/* The base of einloom.Tuning. */
#include "native.h"

typedef struct {
    PyObject_HEAD State *state;
    EinloomTuning *handle;
    PyObject *call; /* It keeps the function alive. */
} TuningObject;

PyObject *tuning_start(State *state, PyObject *owner, const EinloomCall *call, PyObject *options) {
    Arguments arguments;
    bool is_read = arguments_read(&arguments, state, NULL, options, NULL);
    TuningObject *self = is_read ? (TuningObject *)PyType_GenericAlloc((PyTypeObject *)state->Tuning, 0) : NULL;
    EinloomError *error = NULL;
    if (self) {
        self->state = state;
        self->call = Py_NewRef(owner);
        self->handle = einloom_tune(call, arguments.values.items, arguments.values.count, &error);
    }
    arguments_release(&arguments);
    if (!self || self->handle)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(state, error);
}

static void tuning_dealloc(TuningObject *self) {
    PyThreadState *thread = PyEval_SaveThread();
    einloom_tuning_free(self->handle);
    PyEval_RestoreThread(thread);
    Py_XDECREF(self->call);
    free_instance((PyObject *)self);
}

static PyObject *tuning_wait(TuningObject *self, PyObject *given) {
    double seconds;
    if (!PyArg_ParseTuple(given, "d", &seconds))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool is_finished = einloom_tuning_wait(self->handle, seconds);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(is_finished);
}

static PyObject *tuning_report(TuningObject *self, PyObject *form) {
    EinloomError *error = NULL;
    char *text = einloom_tuning_report(self->handle, format_named(form), &error);
    return take_text(self->state, text, error);
}

static PyMethodDef methods[] = {
    {"wait", (PyCFunction)tuning_wait, METH_VARARGS, NULL},
    {"report", (PyCFunction)tuning_report, METH_O, NULL},
    {0},
};

PyType_Spec tuning_spec = {
    .name = "einloom._native.Tuning",
    .basicsize = sizeof(TuningObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, tuning_dealloc}, {Py_tp_methods, methods}, {0}},
};
