/* Ranks on this host are forked. Those on test hosts are started by mpirun, whether or not they go
 * on to use MPI. */
#include "faults/run.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "faults/keeper.h"

/* The build knows where the sources are. */
#ifndef TESTBED_PATH
#define TESTBED_PATH "test/testbed"
#endif

#define LAUNCH_NS (300 * SHC_SECOND)

typedef struct run {
    char folder[PATH_MAX / 2];
    board *board;
    pid_t children[PLAN_MOST_RANKS];
    int child_count;
    int findings;
    int early_errors; /* those of the findings that a slow machine could explain */
    outcome *outcome;
} run;

static void append(char *text, size_t capacity, const char *format, ...) SHC_PRINTF(3, 4);

static void append(char *text, size_t capacity, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + strlen(text), capacity - strlen(text), format, arguments);
    va_end(arguments);
}

#define CONDEMN(r, ...)                                                      \
    ((r)->findings++, (r)->outcome->result = RUN_BAD,                        \
     (r)->outcome->text[0] == '\0'                                           \
         ? append((r)->outcome->text, sizeof(r)->outcome->text, __VA_ARGS__) \
         : (void)0)

/* ---- Launching ---- */

static bool write_file(const char *path, const char *format, unsigned id)
{
    int fd = open(path, O_WRONLY);
    bool is_written = fd >= 0 && (id == UINT_MAX ? dprintf(fd, "%s", format)
                                                 : dprintf(fd, "%s %u 1", format, id)) > 0;
    close(fd);
    return is_written;
}

static bool become_root(void)
{
    unsigned user = geteuid();
    unsigned group = getegid();
    return user == 0 ||
           (unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny", UINT_MAX) &&
            write_file("/proc/self/uid_map", "0", user) &&
            write_file("/proc/self/gid_map", "0", group));
}

/* So that whatever shared memory is found at the end is this run's. */
static bool isolate(void)
{
    return become_root() && unshare(CLONE_NEWNS | CLONE_NEWIPC) == 0 &&
           mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("shm", "/dev/shm", "tmpfs", 0, NULL) == 0;
}

static void set_environment(const run *r, const plan *p)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%u", p->timeout_seconds);
    setenv("SHC_TIMEOUT", text, 1);
    snprintf(text, sizeof text, "%u", p->connect_timeout_seconds);
    setenv("SHC_CONNECT_TIMEOUT", text, 1);
    snprintf(text, sizeof text, "%s/records", r->folder);
    setenv("SHC_DIR", text, 1);
    setenv("SHC_ALGORITHM", plan_algorithm(p), 1);
    setenv("SHC_READ_CACHE", "1M", 1);
    /* With "auto", a fault that keeps UCX from starting leads into the fallback to MPI. */
    setenv("SHC_TRANSPORT", p->moves_with_mpi ? "mpi" : "auto", 1);
    setenv("UCX_NET_DEVICES", p->ground == GROUND_TEST_HOSTS ? "eth0" : "lo", 1);
    setenv("OMPI_MCA_orte_allowed_exit_without_sync", "1", 1);
    setenv("PRTE_MCA_prte_allowed_exit_without_sync", "1", 1);
    /* Looking for other networks takes much of MPI's start. */
    setenv("OMPI_MCA_pml", "ob1", 1);
    setenv("OMPI_MCA_btl", "^openib,ofi,uct,usnic", 1);
    setenv("OMPI_MCA_osc", "^ucx", 1);
}

/* Beside a busy process, each yield of MPI's would cost a time slice of the short deadlines. */
static void become_testbed(const run *r)
{
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) > 0) {
        execl(TESTBED_PATH, TESTBED_PATH, r->board->plan.layout, "--mca", "mpi_yield_when_idle",
              "0", self, "--rank", r->folder, NULL);
    }
    perror(TESTBED_PATH);
    _exit(EXIT_FAILURE);
}

static int open_log(const run *r, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/log", r->folder);
    return open(path, flags | O_CLOEXEC, 0600);
}

static void launch(run *r)
{
    const plan *p = &r->board->plan;
    int log = open_log(r, O_WRONLY | O_CREAT | O_APPEND);
    for (; r->child_count < (p->ground == GROUND_TEST_HOSTS ? 1 : p->ranks); r->child_count++) {
        pid_t child = r->children[r->child_count] = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            dup2(log, STDOUT_FILENO);
            dup2(log, STDERR_FILENO);
            dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
            if (p->ground == GROUND_TEST_HOSTS) {
                become_testbed(r);
            }
            _exit(keeper_run(r->board, r->child_count));
        }
    }
    close(log);
}

/* ---- Watching ---- */

static bool has_children(run *r)
{
    bool has_any = false;
    for (int i = 0; i < r->child_count; i++) {
        if (r->children[i] > 0 && waitpid(r->children[i], NULL, WNOHANG) != 0) {
            r->children[i] = 0;
        }
        has_any |= r->children[i] > 0;
    }
    return has_any;
}

static bool hangs(run *r, uint64_t start_ns)
{
    const plan *p = &r->board->plan;
    for (int rank = 0; rank < p->ranks; rank++) {
        board_seat *seat = &r->board->seats[rank];
        uint64_t call_ns = seat->call_ns;
        if (call_ns != 0 && !seat->is_frozen && !seat->is_gone &&
            shc_now_ns() > call_ns + p->deadline_seconds * SHC_SECOND) {
            CONDEMN(r, "a hang: rank %d has been in %s for %u s", rank, seat->call,
                    p->deadline_seconds);
            return true;
        }
    }
    if (shc_now_ns() > start_ns + LAUNCH_NS) {
        CONDEMN(r, "a hang: the job does not end");
        return true;
    }
    return false;
}

static void watch(run *r)
{
    uint64_t start_ns = shc_now_ns();
    for (unsigned naps = 0; has_children(r) && !hangs(r, start_ns);) {
        board_nap(&naps);
    }
    for (int i = 0; i < r->child_count; i++) {
        if (r->children[i] > 0) {
            kill(r->children[i], SIGKILL);
            waitpid(r->children[i], NULL, 0);
        }
    }
}

/* ---- Judging ---- */

/* hwloc, MPI and UCX do not all survive a limit of the process. */
static bool is_ended_by_another(const plan *p, const board_seat *seat, int rank)
{
    return rank == p->victim &&
           (p->fault == FAULT_ADDRESS_SPACE || p->fault == FAULT_DESCRIPTORS) &&
           seat->crashed_in[0] != '\0' &&
           strcmp(seat->crashed_in, program_invocation_short_name) != 0;
}

/* These verdicts blame the program. It deserves them only if a rank that has an error of its own
 * goes off to destroy things, and tells nobody. */
static bool is_slander(const plan *p, shc_status status)
{
    return (status == SHC_ERR_MISMATCH || status == SHC_ERR_DEADLOCK) &&
           (p->aborts || !plan_is_private(p));
}

static void judge_error(run *r, const board_seat *seat, int rank)
{
    const plan *p = &r->board->plan;
    uint64_t struck_ns = r->board->struck_ns;
    shc_status status = seat->status;
    if (struck_ns == 0 || seat->failed_ns < struck_ns) {
        r->early_errors++;
        CONDEMN(r, "rank %d failed before any fault: %s", rank, seat->error);
    } else if (plan_is_harmless(p)) {
        CONDEMN(r, "rank %d did not ride it out: %s", rank, seat->error);
    } else if (seat->error[0] == '\0' || status == SHC_ERR_ARGUMENT || status == SHC_ERR_STATE ||
               status == SHC_ERR_INTERNAL || is_slander(p, status)) {
        CONDEMN(r, "rank %d got %s from %s: %s", rank, shc_status_name(status), seat->failed_call,
                seat->error);
    }
}

static void judge_rank(run *r, int rank)
{
    const plan *p = &r->board->plan;
    const board_seat *seat = &r->board->seats[rank];
    outcome *o = r->outcome;
    if (seat->complaint[0] != '\0' || seat->remains[0] != '\0') {
        CONDEMN(r, "rank %d: %s%s", rank, seat->complaint, seat->remains);
    }
    if (is_ended_by_another(p, seat, rank)) {
        o->result = o->result == RUN_BAD ? RUN_BAD : RUN_FOREIGN;
    } else if (!seat->is_gone) {
        CONDEMN(r, "the job was ended under rank %d", rank);
    } else if (seat->wait_status != 0 && !plan_dooms(p, rank)) {
        CONDEMN(r, "rank %d crashed in or after %s, with wait status %#x", rank, seat->call,
                (unsigned)seat->wait_status);
    }
    if (seat->failed_ns != 0) {
        o->result = o->result == RUN_RIGHT ? RUN_ERROR : o->result;
        judge_error(r, seat, rank);
    } else if (r->board->has_aborted && rank == p->victim) {
        CONDEMN(r, "rank %d has aborted a communicator, and destroyed it with no error", rank);
    }
    uint64_t struck_ns = r->board->struck_ns;
    if (struck_ns != 0 && seat->ended_ns > struck_ns &&
        shc_seconds(seat->ended_ns - struck_ns) > o->seconds) {
        o->seconds = shc_seconds(seat->ended_ns - struck_ns);
    }
    o->kept_mappings += seat->kept_mappings;
    o->has_recovered |= seat->has_recovered;
}

/* NULL if none has. */
static const board_seat *first_to_fail(const board *b)
{
    const board_seat *first = NULL;
    for (const board_seat *seat = b->seats; seat < b->seats + b->plan.ranks; seat++) {
        if (seat->failed_ns != 0 && (first == NULL || seat->failed_ns < first->failed_ns)) {
            first = seat;
        }
    }
    return first;
}

static void describe(const run *r)
{
    outcome *o = r->outcome;
    const board_seat *first = first_to_fail(r->board);
    if (o->result != RUN_BAD && first != NULL) {
        append(o->text, sizeof o->text, "%s", first->error);
    }
    for (int rank = 0; rank < r->board->plan.ranks; rank++) {
        const board_seat *seat = &r->board->seats[rank];
        append(o->details, sizeof o->details, "rank %d, last in %s of step %u%s%s: %s %s %s\n",
               rank, seat->call, (unsigned)seat->steps,
               seat->crashed_in[0] != '\0' ? ", crashed in " : "", seat->crashed_in,
               seat->failed_call, shc_status_name(seat->status), seat->error);
    }
    int log = open_log(r, O_RDONLY);
    size_t used = strlen(o->details);
    ssize_t bytes = read(log, o->details + used, sizeof o->details - used - 1);
    o->details[used + (size_t)(bytes > 0 ? bytes : 0)] = '\0';
    close(log);
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)file, (void)type, (void)walk;
    return remove(path);
}

/* Whether the short deadlines passed before the fault, and nothing else was wrong. */
static bool was_too_slow(const run *r)
{
    const board_seat *first = first_to_fail(r->board);
    return r->early_errors > 0 && r->findings == r->early_errors &&
           (first->status == SHC_ERR_TIMEOUT ||
            strstr(first->error, "SHC_CONNECT_TIMEOUT") != NULL);
}

/* Returns whether it is to be repeated, with longer deadlines. */
static bool attempt(run *r, const plan *p, bool has_own_ipc)
{
    const char *parent = getenv("TMPDIR");
    snprintf(r->folder, sizeof r->folder, "%s/faults-XXXXXX", parent != NULL ? parent : "/tmp");
    r->board = mkdtemp(r->folder) != NULL ? board_map(r->folder) : NULL;
    if (r->board == NULL) {
        CONDEMN(r, "cannot make a board in %s", r->folder);
        return false;
    }
    r->board->plan = *p;
    r->board->has_own_ipc = has_own_ipc;
    set_environment(r, p);
    launch(r);
    watch(r);
    for (int rank = 0; rank < p->ranks; rank++) {
        judge_rank(r, rank);
    }
    describe(r);
    r->outcome->allocations = r->board->allocations;
    bool was_slow = was_too_slow(r);
    munmap(r->board, sizeof *r->board);
    nftw(r->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return was_slow;
}

void run_plan(plan p, outcome *result)
{
    enum {
        ATTEMPTS = 3
    };
    bool has_own_ipc = isolate();
    if (!has_own_ipc && (p.ground == GROUND_TEST_HOSTS || p.sabotage >= SABOTAGE_FILE)) {
        *result = (outcome){.result = RUN_SKIPPED, .text = "it needs namespaces"};
        return;
    }
    bool was_slow = true;
    for (int i = 0; i < ATTEMPTS && was_slow; i++) {
        *result = (outcome){.result = RUN_RIGHT, .was_repeated = i > 0};
        was_slow = attempt(&(run){.outcome = result}, &p, has_own_ipc);
        p.deadline_seconds += 2 * p.connect_timeout_seconds;
        p.connect_timeout_seconds *= 3;
        p.timeout_seconds *= 3;
    }
}
