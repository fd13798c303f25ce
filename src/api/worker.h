/* Carries a call to a tuning worker: its sources and the kind of each argument, but no element of any tensor. */
#pragma once

#include "api/call.h"
#include "tune/wire.h"

Wire describe_for_worker(Context *context, const EinloomCall *call);
/* The whole of a worker's life, on the socket that is its standard input. Returns false after a failure. */
bool serve_as_worker(void);
