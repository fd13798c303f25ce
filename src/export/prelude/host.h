/* What an exported call needs around its kernels. `Call` is its struct. */

#define HELPER static __attribute__((unused))

HELPER void meet(int threads) {
#ifdef _OPENMP
    if (threads > 1) {
#pragma omp barrier
    }
#endif
}

HELPER int threads_of(const Call *call) {
    return call->threads > 1 ? call->threads : 1;
}

/* Rounded up, and with room for a vector that overhangs. A size that overflowed stays beyond any memory. */
HELPER u64 padded(i64 bytes) {
    const u64 beyond = (u64)1 << 48;
    return (((u64)bytes < beyond ? (u64)bytes : beyond) + 127) / 64 * 64;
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

HELPER bool say_number(Call *call, i64 number) {
    char digits[24], *start = digits + sizeof digits;
    u64 rest = number < 0 ? -(u64)number : (u64)number;
    *--start = 0;
    do
        *--start = (char)('0' + rest % 10);
    while (rest /= 10);
    say(call, number < 0 ? "-" : "");
    return say(call, start);
}

HELPER bool weights_fit(Call *call, size_t bytes) {
    const char *file = (const char *)call->weights;
    if (!file || call->weights_bytes < 24 || AT(u64, file) != AT(u64, WEIGHTS_MAGIC))
        return say(call, "`weights` and `weights_bytes` do not hold a weights file");
    if (AT(u64, file + 8) != WEIGHTS_VERSION || AT(u64, file + 16) != FINGERPRINT)
        return say(call, "the weights were exported with other code");
    if (call->weights_bytes < bytes)
        return say(call, "the weights are cut short");
    return (uintptr_t)file % 8 == 0 || say(call, "the weights' address is not a multiple of 8");
}

HELPER bool workspace_fits(Call *call, size_t bytes) {
    if (call->workspace && call->workspace_bytes >= bytes)
        return true;
    say(call, "the workspace needs ");
    say_number(call, (i64)bytes);
    return say(call, " bytes");
}

/* Copies a view into row-major order, and returns the end of the copy. */
HELPER char *gather(char *to, const char *from, i64 bytes, int rank, const i64 *shape, const i64 *strides) {
    for (i64 n = 0; rank == 0 && n < bytes; n++)
        *to++ = from[n];
    for (i64 n = 0; rank > 0 && n < shape[0]; n++)
        to = gather(to, from + n * strides[0] * bytes, bytes, rank - 1, shape + 1, strides + 1);
    return to;
}
