#include "image/frame.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

void frame_print(const Frame *frame, const char *text, const int64_t *bits, DType dtype) {
    if (!frame->print)
        return;
    if (*text)
        frame->print(text, frame->print_data);
    if (!bits)
        return;
    char number[32];
    double real = (Scalar){.integer = *bits}.real;
    if (dtype == DTYPE_F64)
        (void)snprintf(number, sizeof number, "%g", isnan(real) ? NAN : real); /* A NaN's sign means nothing. */
    else
        (void)snprintf(number, sizeof number, dtype == DTYPE_U64 ? "%" PRIu64 : "%" PRId64, *bits);
    frame->print(number, frame->print_data);
}

bool is_time_to_ask(const Frame *frame, StopClock *asked_at) {
    enum { MILLISECONDS_BETWEEN = 40 }; /* Asking may mean waiting some milliseconds for Python's lock. */
    if (!frame->should_stop)
        return false;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
    if (!*asked_at)
        *asked_at = now;
    if (now - *asked_at < MILLISECONDS_BETWEEN)
        return false;
    *asked_at = now;
    return true;
}
