/* Carries a call to a tuning worker: its sources and the kind of each argument, but no element of any tensor. */
#pragma once

#include "compile/call/call.h"
#include "tune/wire.h"

typedef struct {
    const char *text, *path;
} File;

typedef struct {
    int caller, callee; /* Among the modules. */
    const char *name, *function;
} LinkRequest;

typedef struct {
    LIST(File) modules, schedules; /* The function is in the first module. */
    LIST(LinkRequest) links;
    const char *function, *target, *nvrtc;
    int order, threads;
    bool fast_math, deterministic;
    LIST(Argument) arguments;
    Integers slots;
} Request;

void wire_request(Wire *wire, Request *request);
Wire describe_for_worker(Context *context, const EinloomCall *call);
