#include "base/file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    FILE *file;
    char *bytes;
    size_t length;
    int error;
} Reading;

/* The size that a file states is only a first guess: pipes and the kernel's files state none. */
static void read_to_end(Context *context, void *data) {
    Reading *reading = data;
    struct stat status;
    size_t capacity = 256 + (fstat(fileno(reading->file), &status) == 0 ? (size_t)status.st_size : 0);
    for (;; capacity *= 2) {
        char *larger = arena_allocate(&context->arena, capacity);
        reading->bytes = reading->length ? memcpy(larger, reading->bytes, reading->length) : larger;
        reading->length += fread(larger + reading->length, 1, capacity - reading->length, reading->file);
        if (reading->length < capacity)
            break;
    }
    reading->error = ferror(reading->file) ? errno : 0;
}

char *file_read(Context *context, const char *path, size_t *length) {
    Reading reading = {.file = fopen(path, "rbe")};
    if (!reading.file)
        return NULL;
    bool had_memory = attempt(context, read_to_end, &reading);
    (void)fclose(reading.file);
    if (!had_memory)
        fail_again(context);
    if (length)
        *length = reading.length;
    errno = reading.error;
    return reading.error ? NULL : reading.bytes;
}

bool file_write(const char *path, const void *bytes, size_t length) {
    FILE *file = fopen(path, "wbe");
    if (!file)
        return false;
    bool written = fwrite(bytes, 1, length, file) == length;
    return fclose(file) == 0 && written;
}
