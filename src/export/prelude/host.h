/* What an exported call needs around its kernels. `Call` is its struct. */

HELPER int threads_of(const Call *call) {
    return call->threads > 1 ? call->threads : 1;
}

#ifdef HAS_TEAM

static void run_share(Call *call, Team *team, int thread, int threads);

static void run_in_team(Call *call) {
    int size = team_size(threads_of(call));
    Seat seats[size];
    Team team;
    team_start(&team, seats, size);
#pragma omp parallel num_threads(size)
    run_share(call, &team, omp_get_thread_num(), omp_get_num_threads());
    team_end(&team);
}

static __attribute__((noinline)) void launch(Member *member, TeamKernel *kernel, void *const *buffers,
                                             const int64_t *integers, Division division) {
    team_launch(member, (Launch){.kernel = kernel, .buffers = buffers, .integers = integers}, division);
}

#define WAIT(function)                                                                                                 \
    if (!function(member))                                                                                             \
    return

#else /* The calling thread does everything, and needs nothing of the system. */

typedef void Team;
typedef char *Member; /* Its scratch memory. */
typedef struct {
    int64_t tasks, blocks;
    int width, parts;
} Division;

static void run_share(Call *call, Team *team, int thread, int threads);

HELPER void launch(Member *member, void (*kernel)(void *const *, const int64_t *, char *, int, int),
                   void *const *buffers, const int64_t *integers, Division division) {
    kernel(buffers, integers, *member, 0, 1);
}

#define run_in_team(call) run_share(call, 0, 0, 1)
#define team_join(member, team, thread, threads, scratch) (*(member) = (scratch))
#define team_leave(member) (void)0
#define team_cancel(team) (void)0
#define team_start_alone(member, may_pass) true
#define team_finish_alone(member) (void)0
#define WAIT(function) (void)0

#endif

/* Rounded up, and with room for a vector that overhangs. A size that overflowed stays beyond any memory. */
HELPER uint64_t padded(int64_t bytes) {
    const uint64_t beyond = (uint64_t)1 << 48;
    return (((uint64_t)bytes < beyond ? (uint64_t)bytes : beyond) + 127) / 64 * 64;
}

HELPER uint64_t largest_padded(const int64_t *sizes, int count) {
    uint64_t largest = padded(0);
    for (int n = 0; n < count; n++)
        largest = padded(sizes[n]) > largest ? padded(sizes[n]) : largest;
    return largest;
}

/* Both add to the call's error, and return false. */
HELPER bool say(Call *call, const char *words) {
    size_t length = 0;
    while (call->error[length])
        length++;
    while (*words && length < sizeof call->error - 1)
        call->error[length++] = *words++;
    call->error[length] = 0;
    return false;
}

HELPER bool say_number(Call *call, int64_t number) {
    char digits[24], *start = digits + sizeof digits;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    *--start = 0;
    do
        *--start = (char)('0' + rest % 10);
    while (rest /= 10);
    say(call, number < 0 ? "-" : "");
    return say(call, start);
}

HELPER bool weights_fit(Call *call, size_t bytes) {
    const char *file = (const char *)call->weights;
    if (!file || call->weights_bytes < 24 || bits_at(file, 8) != bits_at(WEIGHTS_MAGIC, 8))
        return say(call, "`weights` and `weights_bytes` do not hold a weights file");
    if (bits_at(file + 8, 8) != WEIGHTS_VERSION || bits_at(file + 16, 8) != FINGERPRINT)
        return say(call, "the weights were exported with other code");
    if (call->weights_bytes < bytes)
        return say(call, "the weights are cut short");
    return (uintptr_t)file % 8 == 0 || say(call, "the weights' address is not a multiple of 8");
}

HELPER bool workspace_fits(Call *call, size_t bytes) {
    if (call->workspace && call->workspace_bytes >= bytes)
        return true;
    say(call, "the workspace needs ");
    say_number(call, (int64_t)bytes);
    return say(call, " bytes");
}

/* Copies a view into row-major order, and returns the end of the copy. */
HELPER char *gather(char *to, const char *from, int64_t bytes, int rank, const int64_t *shape, const int64_t *strides) {
    for (int64_t n = 0; rank == 0 && n < bytes; n++)
        *to++ = from[n];
    for (int64_t n = 0; rank > 0 && n < shape[0]; n++)
        to = gather(to, from + n * strides[0] * bytes, bytes, rank - 1, shape + 1, strides + 1);
    return to;
}
