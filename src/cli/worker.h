/* The tuning worker. What it makes lasts until its process ends. */
#pragma once

#include <stdbool.h>

/* The whole of a worker's life, on the socket that is its standard input. Returns false after a failure. */
bool serve_as_worker(void);
