#include "base/os/file.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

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

/* Writing. */

typedef void Writer(FILE *file, const void *data);

static bool write_to(FILE *file, Writer *write, const void *data) {
    if (!file)
        return false;
    write(file, data);
    bool is_whole = !ferror(file);
    return fclose(file) == 0 && is_whole;
}

/* Writes a new file and renames it over the old one, so that a failure loses nothing. A pipe or a device, such as
 * /dev/stdout, must not be replaced, and is written directly. */
static bool replace(const char *path, Writer *write, const void *data) {
    struct stat status;
    char target[PATH_MAX], unfinished[PATH_MAX + sizeof ".4294967295"];
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode))
        return write_to(fopen(path, "wbe"), write, data);
    if (exists && (access(path, W_OK) != 0 || !(path = realpath(path, target))))
        return false;
    (void)snprintf(unfinished, sizeof unfinished, "%s.%ld", path, syscall(SYS_gettid));
    FILE *file = fopen(unfinished, "wbxe");
    if (file && exists)
        (void)fchmod(fileno(file), status.st_mode);
    if (write_to(file, write, data) && rename(unfinished, path) == 0)
        return true;
    int error = errno;
    if (file)
        (void)unlink(unfinished);
    errno = error;
    return false;
}

static void write_bytes(FILE *file, const void *data) {
    const struct iovec *bytes = data;
    (void)fwrite(bytes->iov_base, 1, bytes->iov_len, file);
}

bool file_write(const char *path, const void *bytes, size_t length) {
    return replace(path, write_bytes, &(struct iovec){(void *)bytes, length});
}

void file_save_with(Context *context, const char *path, Writer *write, const void *data) {
    if (!replace(path, write, data))
        fail(context, NOWHERE, "cannot write %s: %s", path, strerror(errno));
}

void file_save(Context *context, const char *path, const void *bytes, size_t length) {
    file_save_with(context, path, write_bytes, &(struct iovec){(void *)bytes, length});
}

/* Paths. */

void make_folders_above(Arena *arena, const char *path, mode_t mode) {
    for (const char *slash = strchr(path + 1, '/'); slash && access(path, F_OK) != 0; slash = strchr(slash + 1, '/'))
        (void)mkdir(arena_string(arena, path, (size_t)(slash - path)), mode);
}

const char *path_from_environment(Arena *arena, const PathChoice *choices, int count) {
    for (const PathChoice *choice = choices; choice < choices + count; choice++) {
        const char *value = getenv(choice->variable);
        if (value && *value)
            return format_string(arena, "%s%s", value, choice->below);
    }
    return NULL;
}
