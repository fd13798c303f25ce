/* A stand-in for NVRTC, which compiles with the host's g++. HEADERS is the folder of this file, and DRIVER is the
 * stand-in driver, which kernels call. */
#include "image.h"

#include <fcntl.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define KERNEL_MARK "\n#define KERNEL "

struct _nvrtcProgram {
    char *source, *log;
    Image *image;
};

static const int architectures[] = {75, 80, 86, 89, 90};
enum { ARCHITECTURES = sizeof architectures / sizeof *architectures };

static int version(void) {
    const char *text = getenv("EMULATOR_NVRTC_VERSION");
    return text ? atoi(text) : 13000;
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = version() / 1000;
    *minor = version() % 1000 / 10;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
    *count = ARCHITECTURES;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supported) {
    memcpy(supported, architectures, sizeof architectures);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int header_count,
                               const char *const *headers, const char *const *header_names) {
    *program = calloc(1, sizeof **program);
    (*program)->source = strdup(source);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    free((*program)->source);
    free((*program)->log);
    free((*program)->image);
    free(*program);
    return NVRTC_SUCCESS;
}

/* Compiling. */

static bool read_architecture(int count, const char *const *options, Image *image) {
    for (int n = 0; n < count; n++) {
        char kind[16], suffix = '\0';
        if (sscanf(options[n], "--gpu-architecture=%15[a-z]_%d%c", kind, &image->architecture, &suffix) < 2)
            continue;
        image->is_ptx = strcmp(kind, "compute") == 0;
        image->is_specific = suffix == 'a';
    }
    for (int n = 0; n < ARCHITECTURES; n++)
        if (architectures[n] == image->architecture)
            return !image->is_specific || image->architecture >= 90;
    return false;
}

static void write_source(const char *path, const char *source, const Image *image) {
    FILE *file = fopen(path, "we");
    fprintf(file, "#define __CUDA_ARCH__ %d0\n", image->architecture);
    if (image->is_specific)
        fprintf(file, "#define __CUDA_ARCH_FEAT_SM%d_ALL 1\n", image->architecture);
    fprintf(file, "#include \"kernel.h\"\n%s\n", source);
    for (const char *name = source; (name = strstr(name, KERNEL_MARK));) {
        name += strlen(KERNEL_MARK);
        fprintf(file, "EXPORT_KERNEL(%.*s)\n", (int)strcspn(name, "\n"), name);
    }
    fclose(file);
}

/* Without optimisation the compiler takes a third of the time, and accesses.c sees every load and store as written. */
static bool run_compiler(const char *source, const char *library, const char *log) {
    bool is_checked = !getenv("EMULATOR_UNCHECKED");
    const char *command[] = {"g++",
                             is_checked ? "-O0" : "-O1",
                             is_checked ? "-fsanitize=thread" : "-fno-thread-jumps",
                             "--param=tsan-instrument-func-entry-exit=0",
                             "-std=c++17",
                             "-w",
                             "-fmax-errors=3",
                             "-ffp-contract=off",
                             "-fno-strict-aliasing",
                             "-fno-exceptions",
                             "-fno-asynchronous-unwind-tables",
                             "-fPIC",
                             "-shared",
                             "-nostdlib",
                             "-nostdinc",
                             "-fno-use-linker-plugin",
                             "-pipe",
                             "-I" HEADERS,
                             source,
                             DRIVER,
                             "-o",
                             library,
                             NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0600);
    char path[4096]; /* The compiler gets no other variable, since a preloaded sanitizer would slow it. */
    snprintf(path, sizeof path, "PATH=%s", getenv("PATH") ?: "/usr/bin");
    pid_t process;
    int status = -1;
    if (posix_spawnp(&process, command[0], &actions, NULL, (char **)command, (char *[]){path, NULL}) == 0)
        waitpid(process, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

/* Reads a file into new memory, after `offset` bytes and before a zero, and removes it. */
static void *take_file(const char *path, size_t offset, size_t *length) {
    struct stat status = {0};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    fstat(file, &status);
    char *bytes = calloc(1, offset + (size_t)status.st_size + 1);
    ssize_t count = read(file, bytes + offset, (size_t)status.st_size);
    *length = count > 0 ? (size_t)count : 0;
    close(file);
    unlink(path);
    return bytes;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    Image image = {IMAGE_MAGIC, .version = version()};
    if (!read_architecture(count, options, &image))
        return NVRTC_ERROR_INVALID_OPTION;
    char folder[] = P_tmpdir "/einloom-nvrtc-XXXXXX", source[100], library[100], log[100];
    if (!mkdtemp(folder))
        return NVRTC_ERROR_INTERNAL_ERROR;
    snprintf(source, sizeof source, "%s/kernels.cpp", folder);
    snprintf(library, sizeof library, "%s/kernels.so", folder);
    snprintf(log, sizeof log, "%s/log", folder);
    write_source(source, program->source, &image);
    bool succeeded = run_compiler(source, library, log);
    program->log = take_file(log, 0, &(size_t){0});
    program->image = take_file(library, sizeof image, &image.length);
    *program->image = image;
    unlink(source);
    rmdir(folder);
    return succeeded ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

/* Results. */

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *length) {
    *length = program->log ? strlen(program->log) + 1 : 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    strcpy(log, program->log ?: "");
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *length) {
    *length = sizeof(Image) + program->image->length;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *code) {
    Image *image = memcpy(code, program->image, sizeof(Image) + program->image->length);
    image->is_ptx = true;
    return NVRTC_SUCCESS;
}

/* A virtual architecture has no machine code. */
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *length) {
    *length = program->image->is_ptx ? 0 : sizeof(Image) + program->image->length;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *code) {
    if (!program->image->is_ptx)
        memcpy(code, program->image, sizeof(Image) + program->image->length);
    return NVRTC_SUCCESS;
}
