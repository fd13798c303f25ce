#include "tune/supervisor.h"

#include "base/os/host.h"
#include "base/os/installation.h"
#include "compile/records/advice.h"
#include "compile/records/database.h"
#include "runtime/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { POLL_MILLISECONDS = 50, FIRST_PATIENCE = 120, SECONDS_TO_LEAVE = 3 };

typedef struct {
    Supervisor *supervisor;
    Context *context;
    Order order;
    pid_t process;
    int socket;
    Records suspects;
    double silent_until;
    enum { WORKER_RUNS, WORKER_IS_LOST, WORKER_IS_DONE } state;
} Watch;

/* The worker gets its own process group, so that Ctrl-C reaches only the caller, and its compilers stop with it. */
static void spawn_worker(Watch *watch) {
    const char *command = command_path(&watch->context->arena);
    if (!command)
        fail_with_help(watch->context, NOWHERE, "install it beside the library, as `make install` and pip do",
                       "tuning needs the `einloom` command, which was not found");
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        fail(watch->context, NOWHERE, "cannot start a tuning worker: %s", strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    char *const words[] = {(char *)command, WORKER_COMMAND, NULL};
    int error = host_spawn(&watch->process, &actions, &attributes, words);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(sockets[1]);
    watch->socket = sockets[0];
    if (!error)
        return;
    close(sockets[0]);
    fail(watch->context, NOWHERE, "cannot start the tuning worker %s: %s", command, strerror(error));
}

/* A worker that finds its socket closed tidies up and leaves. */
static void end_worker(const Watch *watch) {
    close(watch->socket);
    double end = monotonic_seconds() + (watch->state == WORKER_IS_LOST ? 0 : SECONDS_TO_LEAVE);
    siginfo_t child = {0};
    while (waitid(P_PID, (id_t)watch->process, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && !child.si_pid &&
           monotonic_seconds() < end)
        (void)poll(NULL, 0, 1);
    (void)kill(-watch->process, SIGKILL);
    while (waitpid(watch->process, NULL, 0) < 0 && errno == EINTR)
        continue;
    watch->supervisor->pause(watch->supervisor, false);
}

static void take_message(Context *context, void *data) {
    Watch *watch = data;
    Supervisor *supervisor = watch->supervisor;
    Wire wire;
    Message message;
    if (!wire_receive(context, watch->socket, &wire)) {
        watch->state = WORKER_IS_LOST;
        return;
    }
    wire_message(&wire, &message);
    switch (message.kind) {
    case MESSAGE_WATCH:
        watch->suspects = records_copy(&watch->context->arena, message.suspects);
        watch->silent_until = monotonic_seconds() + message.patience;
        return;
    case MESSAGE_QUIET:
        supervisor->pause(supervisor, true);
        wire = wire_for_writing(context);
        wire_send(&wire, watch->socket);
        break;
    case MESSAGE_RESUME:
        supervisor->pause(supervisor, false);
        break;
    case MESSAGE_PROGRESS:
        watch->order.score = message.score;
        supervisor->show_progress(supervisor, &message);
        break;
    case MESSAGE_FAILED:
        fail(context, NOWHERE, "tuning failed: %s", message.error);
    case MESSAGE_DONE:
        watch->state = WORKER_IS_DONE;
    }
    watch->suspects.count = 0;
    watch->silent_until = monotonic_seconds() + FIRST_PATIENCE;
}

static void watch_worker(Context *context, void *data) {
    Watch *watch = data;
    Wire order = wire_for_writing(context);
    WIRE(&order, watch->order);
    bool is_told = wire_send(&order, watch->socket) && wire_send(&watch->supervisor->call, watch->socket);
    watch->state = is_told ? WORKER_RUNS : WORKER_IS_LOST;
    watch->suspects.count = 0;
    watch->silent_until = monotonic_seconds() + FIRST_PATIENCE;
    while (watch->state == WORKER_RUNS && !watch->supervisor->must_stop) {
        if (poll(&(struct pollfd){watch->socket, POLLIN, 0}, 1, POLL_MILLISECONDS) > 0) {
            Context brief = {0};
            attempt_within(context, &brief, take_message, watch);
            arena_free(&brief.arena);
        } else if (monotonic_seconds() > watch->silent_until) {
            watch->state = WORKER_IS_LOST;
        }
    }
}

/* Records the suspects as failed trials, so that the next worker does not try them again. */
static void blame_suspects(Watch *watch) {
    if (!watch->suspects.count)
        fail_with_help(watch->context, NOWHERE,
                       "the records so far are kept; check that there is memory for a second copy of the call",
                       "the tuning worker crashed or hung, and no candidate was to blame");
    FOR_EACH (suspect, watch->suspects) {
        suspect->seconds = suspect->speedup = 0;
        suspect->date = time(NULL);
    }
    database_write(watch->context, database_required_path(watch->context), TABLE_TRIALS, watch->suspects, WRITE_ALWAYS);
    watch->order.score.trials += watch->suspects.count;
    watch->order.score.dropped += watch->suspects.count;
}

void supervise(Context *context, Supervisor *supervisor) {
    /* This finds out at once whether the database can be written. */
    database_write(context, database_required_path(context), TABLE_TRIALS, (Records){0}, WRITE_ALWAYS);
    Watch watch = {.supervisor = supervisor, .context = context};
    watch.order = (Order){EINLOOM_VERSION, supervisor->options, monotonic_seconds() + supervisor->options.seconds, {0}};
    while (watch.state != WORKER_IS_DONE && !supervisor->must_stop) {
        spawn_worker(&watch);
        bool succeeded = attempt(context, watch_worker, &watch);
        end_worker(&watch);
        if (!succeeded)
            fail_again(context);
        if (watch.state == WORKER_IS_LOST)
            blame_suspects(&watch);
    }
}
