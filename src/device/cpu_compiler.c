/* Runs the C compiler that $CC names, without a shell, in a temporary folder of its own. */
#include "base/os/file.h"
#include "base/os/host.h"
#include "device/cpu.h"
#include "device/device.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Kernels spell out their own vectors and multiply-adds, and rely on integers that wrap. */
const char *const cpu_code_flags[] = {
    "-O2",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fno-delete-null-pointer-checks", /* gcc 12 can base an address on 0, and then take the kernel for dead code. */
    "-fno-tree-vectorize",
    NULL,
};

static const char *const module_flags[] = {"-fno-stack-protector", "-fPIC", "-pipe", "-w", "-shared", "-nostdlib"};

/* The C library is left out, which saves time: the process that loads the module has it. */
static const char *const libraries[] = {"-lgcc", "-lm"};

typedef struct {
    const char *source;
    const char *const *flags;
    int flag_count;
    const char *folder, *source_path, *library_path, *log_path;
    EinloomDeviceBytes *result;
} Job;

static const char *setting(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && value[strspn(value, " \t")] ? value : otherwise;
}

static bool is_program(const char *path, struct stat *status) {
    return stat(path, status) == 0 && S_ISREG(status->st_mode) && access(path, X_OK) == 0;
}

/* Looks for a program as posix_spawnp does. */
static bool find_program(Arena *arena, const char *name, struct stat *status) {
    if (strchr(name, '/'))
        return is_program(name, status);
    const char *path = setting("PATH", "/bin:/usr/bin");
    for (char *rest = arena_string(arena, path, strlen(path)); rest;) {
        const char *folder = strsep(&rest, ":");
        if (is_program(format_string(arena, "%s/%s", *folder ? folder : ".", name), status))
            return true;
    }
    return false;
}

/* $CC is one program, whose path may have spaces, or else a program and its arguments. */
static Words compiler_command(Context *context) {
    Arena *arena = &context->arena;
    const char *compiler = setting("CC", "cc");
    struct stat status;
    const char *separators = is_program(compiler, &status) && strchr(compiler, '/') ? "" : " \t";
    Words command = {0};
    for (char *rest = arena_string(arena, compiler, strlen(compiler)); rest;) {
        const char *word = strsep(&rest, separators);
        if (*word)
            PUSH(arena, &command, word);
    }
    if (!command.count || !find_program(arena, command.items[0], &status))
        fail_with_help(context, NOWHERE, "install gcc or clang, or set CC to a C compiler",
                       "there is no C compiler: cannot find `%s`", compiler);
    return command;
}

static void add_words(Arena *arena, Words *words, const char *const *more, int count) {
    for (int n = 0; n < count; n++)
        PUSH(arena, words, more[n]);
}

static void hand_over(Context *context, Job *job, const void *bytes, size_t length) {
    void *copy = malloc(length + 1);
    if (!copy)
        fail(context, NOWHERE, "out of memory");
    *job->result = (EinloomDeviceBytes){memcpy(copy, bytes, length), length};
}

/* A compiler is known by its file's size and time, which takes no process to find out. Any word may be the compiler,
 * as in "ccache gcc". */
static void identify(Context *context, void *data) {
    Words command = compiler_command(context);
    Text identity = {.arena = &context->arena};
    FOR_EACH (word, command) {
        struct stat status;
        text_format(&identity, "%s\n", *word);
        if (find_program(&context->arena, *word, &status))
            text_format(&identity, "%lld %lld\n", (long long)status.st_size, (long long)status.st_mtime);
    }
    for (const char *const *flag = cpu_code_flags; *flag; flag++)
        text_format(&identity, "%s\n", *flag);
    for (int n = 0; n < COUNT_OF(module_flags); n++)
        text_format(&identity, "%s\n", module_flags[n]);
    hand_over(context, data, identity.bytes, identity.length);
}

/* Returns the wait status. A process that ignores SIGCHLD gets none, and the output then has to tell. */
static int run_program(Context *context, Words command, const char *log_path) {
    PUSH(&context->arena, &command, NULL);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_path, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t process;
    int error = host_spawn(&process, &actions, NULL, (char *const *)command.items);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        fail(context, NOWHERE, "cannot start the C compiler `%s`: %s", command.items[0], strerror(error));
    int status = 0;
    while (waitpid(process, &status, 0) < 0 && errno == EINTR)
        continue;
    return status;
}

static void write_source(Context *context, Job *job) {
    Arena *arena = &context->arena;
    const char *parent = setting("TMPDIR", "/tmp"), *pattern = format_string(arena, "%s/einloom-XXXXXX", parent);
    job->folder = mkdtemp(arena_string(arena, pattern, strlen(pattern)));
    if (job->folder) {
        job->source_path = format_string(arena, "%s/kernels.c", job->folder);
        job->library_path = format_string(arena, "%s/kernels.so", job->folder);
        job->log_path = format_string(arena, "%s/log", job->folder);
    }
    if (!job->folder || !file_write(job->source_path, job->source, strlen(job->source)))
        fail_with_help(context, NOWHERE, "set TMPDIR to a writable folder with free space",
                       "cannot write kernels for the C compiler in %s: %s", parent, strerror(errno));
}

static void compile(Context *context, void *data) {
    Job *job = data;
    Arena *arena = &context->arena;
    Words command = compiler_command(context);
    write_source(context, job);
    add_words(arena, &command, cpu_code_flags, COUNT_OF(cpu_code_flags) - 1);
    add_words(arena, &command, module_flags, COUNT_OF(module_flags));
    add_words(arena, &command, job->flags, job->flag_count);
    add_words(arena, &command, (const char *[]){job->source_path, "-o", job->library_path}, 3);
    add_words(arena, &command, libraries, COUNT_OF(libraries));

    int status = run_program(context, command, job->log_path);
    if (WIFSIGNALED(status))
        fail(context, NOWHERE, "the C compiler `%s` was stopped: %s", command.items[0], strsignal(WTERMSIG(status)));
    size_t length;
    const char *library = status == 0 ? file_read(context, job->library_path, &length) : NULL;
    if (!library) {
        const char *log = file_read(context, job->log_path, NULL);
        fail_with_help(context, NOWHERE, "CC must name a working gcc or clang, and TMPDIR a folder with free space",
                       "the C compiler `%s` failed%s%.1500s", command.items[0], log && *log ? ":\n" : "",
                       log ? log : "");
    }
    hand_over(context, job, library, length);
}

static void remove_files(const Job *job) {
    const char *paths[] = {job->source_path, job->library_path, job->log_path};
    for (int n = 0; n < COUNT_OF(paths); n++)
        if (paths[n])
            (void)unlink(paths[n]);
    if (job->folder)
        (void)rmdir(job->folder);
}

static bool perform(void (*work)(Context *context, void *data), Job *job, EinloomDeviceError *error) {
    Context context = {0};
    bool succeeded = attempt(&context, work, job);
    remove_files(job);
    if (!succeeded)
        device_failure_of(error, &context);
    arena_free(&context.arena);
    return succeeded;
}

bool cpu_identify(const EinloomDevice *device, EinloomDeviceBytes *identity, EinloomDeviceError *error) {
    (void)device;
    return perform(identify, &(Job){.result = identity}, error);
}

bool cpu_compile(const EinloomDevice *device, const char *source, const char *const *flags, int flag_count,
                 EinloomDeviceBytes *binary, EinloomDeviceError *error) {
    (void)device;
    return perform(compile, &(Job){.source = source, .flags = flags, .flag_count = flag_count, .result = binary},
                   error);
}
