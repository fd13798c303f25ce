#include "image/frame.h"

#include <time.h>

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
