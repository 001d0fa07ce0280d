/* Runs the command, and gives it each signal exactly once: a second SIGINT makes mpirun abort
 * without ending its ranks in good order.
 *
 * The command stays in our process group, so that the terminal and job control work as ever. A
 * signal for that group, from the terminal, a shell or timeout(1), has thus reached it already, and
 * one for us alone has not. Nothing in a signal tells the two apart. So the group has a third
 * member, the witness, in which signals stay pending: what it has got was for the group. It is
 * cat(1) and no copy of us, which `pkill shardcoll` would hit too. */
#include "run/child.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "run/process.h"

/* For a signal to reach the whole group. timeout(1) sends one to us and then one to the group. */
#define SETTLE_NS (100 * SHC_MILLISECOND)

enum {
    MOST_ROUNDS = 8,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_BY_SIGNAL = 128
};

static const int passed_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};

static sigset_t passed_set(void)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < SHC_COUNT_OF(passed_signals); i++) {
        sigaddset(&set, passed_signals[i]);
    }
    return set;
}

/* As /proc shows a set of signals. */
static uint64_t bit_of(int number)
{
    return UINT64_C(1) << (number - 1);
}

/* ---- The witness ---- */

/* It inherits our mask, which blocks the signals. */
static witness start_witness(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return (witness){0};
    }
    witness started = {.input = ends[1]};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    char *const arguments[] = {"cat", NULL};
    char *const no_variables[] = {NULL};
    if (posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO) != 0 ||
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) != 0 ||
        posix_spawn(&started.pid, "/bin/cat", &actions, NULL, arguments, no_variables) != 0) {
        started = (witness){0};
        close(ends[1]);
    }
    close(ends[0]);
    posix_spawn_file_actions_destroy(&actions);
    return started;
}

static void end_witness(witness ending)
{
    if (ending.pid > 0) {
        kill(ending.pid, SIGKILL); /* it may be stopped */
        close(ending.input);
        waitpid(ending.pid, NULL, 0);
    }
}

static uint64_t ask_witness(witness asked)
{
    return process_number(asked.pid, "ShdPnd:", 16);
}

/* ---- Signals ---- */

typedef struct signals {
    uint64_t all;
    uint64_t for_group;
} signals;

static void note_signal(child *job, const siginfo_t *info, signals *got)
{
    int number = info->si_signo;
    got->all |= bit_of(number);
    /* Without a witness, only the terminal's keys are known to reach the group. */
    if (info->si_code == SI_KERNEL && number != SIGHUP) {
        got->for_group |= bit_of(number);
    }
    if (job->interruption == 0 && number != SIGUSR1 && number != SIGUSR2) {
        job->interruption = number;
    }
}

static void note_pending_signals(child *job, signals *got)
{
    const sigset_t set = passed_set();
    for (siginfo_t info; sigtimedwait(&set, &info, &(struct timespec){0}) > 0;) {
        note_signal(job, &info, got);
    }
}

/* A witness shows a signal for ever, so a fresh one takes over. The two overlap, so that no signal
 * goes unseen; but one that is dealt with here must not stay behind in the fresh one. */
static void sort_signals(child *job, signals *got)
{
    for (int round = 0; round < MOST_ROUNDS; round++) {
        witness earlier = job->witness;
        job->witness = start_witness();
        note_pending_signals(job, got);
        got->for_group |= ask_witness(earlier);
        end_witness(earlier);
        if ((ask_witness(job->witness) & got->all) == 0) {
            return;
        }
    }
}

static void pass_on(child *job, const siginfo_t *first)
{
    signals got = {0};
    note_signal(job, first, &got);
    const struct timespec settle = shc_timespec(SETTLE_NS);
    nanosleep(&settle, NULL);
    sort_signals(job, &got);
    uint64_t missed = getpgid(job->pid) == getpgrp() ? got.all & ~got.for_group : got.all;
    for (size_t i = 0; i < SHC_COUNT_OF(passed_signals); i++) {
        if ((missed & bit_of(passed_signals[i])) != 0) {
            kill(job->pid, passed_signals[i]);
        }
    }
}

/* ---- The command ---- */

_Noreturn static void become_command(char **command)
{
    execvp(command[0], command);
    int error = errno;
    bool is_path = strchr(command[0], '/') != NULL;
    const char *reason = strerror(error);
    if (error == ENOENT && !is_path) {
        reason = "there is no such command in PATH";
    } else if (error == ENOENT && access(command[0], F_OK) == 0) {
        reason = "its interpreter is missing";
    }
    shc_warn("cannot run \"%.200s\": %s", command[0], reason);
    _exit(error == ENOENT || error == ENOTDIR ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

shc_status child_start(child *job, char **command)
{
    *job = (child){0};
    sigset_t awaited = passed_set();
    sigaddset(&awaited, SIGCHLD);
    sigprocmask(SIG_BLOCK, &awaited, &job->mask);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL); /* if it is ignored, the status is lost */
    int gate[2];
    pid_t parent = getpid();
    if (pipe2(gate, O_CLOEXEC) != 0 || (job->pid = fork()) < 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot start a process: %s", strerror(errno));
    }
    if (job->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM); /* SIGKILL cannot be passed on, but it means the job */
        close(gate[1]);
        if (read(gate[0], &(char){0}, 1) != 0 || getppid() != parent) {
            _exit(EXIT_FAILURE);
        }
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &job->mask, NULL);
        become_command(command);
    }
    /* After the fork, it has no signal that the child has missed. Before the gate opens, it misses
     * none that the command could catch. */
    job->witness = start_witness();
    close(gate[0]);
    close(gate[1]);
    return SHC_OK;
}

bool child_wait(child *job, uint64_t patience_ns)
{
    sigset_t awaited = passed_set();
    sigaddset(&awaited, SIGCHLD);
    const struct timespec patience = shc_timespec(patience_ns);
    siginfo_t info;
    int number = sigtimedwait(&awaited, &info, &patience);
    if (number > 0 && number != SIGCHLD) {
        pass_on(job, &info);
    }
    if (waitpid(job->pid, &job->wait_status, WNOHANG) == 0) {
        return false;
    }
    end_witness(job->witness);
    note_pending_signals(job, &(signals){0}); /* the one that ended the job must not end us */
    signal(SIGPIPE, SIG_IGN);                 /* nor the loss of whoever read its output */
    sigprocmask(SIG_SETMASK, &job->mask, NULL);
    return true;
}

int child_end_alike(const child *job)
{
    if (!WIFSIGNALED(job->wait_status)) {
        return WEXITSTATUS(job->wait_status);
    }
    int number = WTERMSIG(job->wait_status);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    prctl(PR_SET_DUMPABLE, 0); /* our core would replace the command's */
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    raise(number);
    return EXIT_BY_SIGNAL + number; /* a container's first process outlives it */
}
