/* Ranks as children, which meet in shared memory. */
#include "support/processes.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/meeting.h"

/* Generous: it only has to end a hang. CHECK_DEADLINE gives another. */
enum {
    DEADLINE_SECONDS = 300
};

typedef struct shared_state {
    meeting for_library[STRANDS];
    meeting for_cases[STRANDS];
    uint64_t job_id;
    atomic_flag has_failure;
    /* The parent prints these, since a case may have redirected a rank's output. */
    char failure[2 * SHC_ERROR_BYTES + 2048];
    char obstacle[TITLE_BYTES];
} shared_state;

typedef struct job {
    int ranks;
    const test_layout *layout;
    const rank_case *test; /* or else */
    process_body body;
    bool outlives_kills;
} job;

static shared_state *shared;
static int this_rank = -1;

void *processes_share(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    expect(memory != MAP_FAILED, "cannot map %zu bytes", bytes);
    return memory;
}

/* ---- In a rank ---- */

void rank_exchange(const test_rank *self, const void *send, void *recv, size_t bytes)
{
    meeting_gather(&shared->for_cases[self->strand], self, send, recv, bytes, 0);
}

uint64_t rank_wire_bytes(const test_rank *self)
{
    (void)self;
    return 0; /* there is no other host */
}

static shc_status all_gather(void *context, const void *send, void *recv, size_t bytes,
                             uint64_t timeout_ns)
{
    const test_rank *self = context;
    return meeting_gather(&shared->for_library[self->strand], self, send, recv, bytes, timeout_ns);
}

shc_status harness_open(const test_rank *self, const shc_config *config, shc_comm **comm)
{
    shc_bootstrap peers = SHC_BOOTSTRAP_INIT;
    peers.rank = peers.job_rank = self->rank;
    peers.ranks = self->ranks;
    peers.job_id = shared->job_id;
    peers.all_gather = all_gather;
    peers.context = (void *)self;
    return shc_comm_create(&peers, config, comm);
}

void harness_adopt(const test_rank *self)
{
    (void)self; /* the process is the rank */
}

void harness_fail(const char *message)
{
    if (this_rank < 0) {
        fprintf(stderr, "%s\n", message);
    } else if (!atomic_flag_test_and_set(&shared->has_failure)) {
        snprintf(shared->failure, sizeof shared->failure, "rank %d: %s", this_rank, message);
    } else {
        pause(); /* the first ends the job, once it has said why */
    }
    _exit(EXIT_FAILURE);
}

/* Even the obstacle is asked here: a child cannot use CUDA if its parent has. */
static void run_case(const test_rank *self, const rank_case *test)
{
    const char *obstacle = test->obstacle != NULL ? test->obstacle() : NULL;
    if (rank_sum(self, obstacle != NULL) == 0) {
        case_run(test, self);
        rank_meet(self);
    } else if (self->rank == 0) {
        snprintf(shared->obstacle, sizeof shared->obstacle, " # SKIP %s",
                 obstacle != NULL ? obstacle : "another rank cannot");
    }
}

_Noreturn static void be_rank(const job *what, int rank)
{
    test_rank self = {.rank = rank, .ranks = what->ranks, .layout = what->layout};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    this_rank = rank;
    if (what->test != NULL) {
        run_case(&self, what->test);
    } else {
        shc_comm *comm;
        expect_ok(rank_try_open(&self, NULL, &comm));
        what->body(&self, comm);
        expect_ok(shc_comm_destroy(comm));
    }
    exit(EXIT_SUCCESS);
}

/* ---- In the parent ---- */

static uint64_t deadline_ns(void)
{
    const char *text = getenv("CHECK_DEADLINE");
    char *end = NULL;
    long seconds = text != NULL ? strtol(text, &end, 10) : DEADLINE_SECONDS;
    expect(seconds > 0 && seconds <= 1000000 && (end == NULL || *end == '\0'),
           "CHECK_DEADLINE must be from 1 to 1000000 seconds");
    return shc_now_ns() + (uint64_t)seconds * SHC_SECOND;
}

/* Clears *child if it has ended. Returns what that means for the job. */
static int reap(pid_t *child, bool outlives_kills)
{
    int status;
    pid_t ended = waitpid(*child, &status, WNOHANG);
    expect(ended >= 0, "a child is lost");
    if (ended == 0) {
        return 0;
    }
    *child = 0;
    if (WIFSIGNALED(status)) {
        return outlives_kills && WTERMSIG(status) == SIGKILL ? 0 : 128 + WTERMSIG(status);
    }
    return WEXITSTATUS(status);
}

static int await(const job *what, pid_t *children, uint64_t end_ns)
{
    int result = 0;
    for (int left = what->ranks; left > 0 && result == 0;) {
        rank_sleep_ms(1);
        for (int rank = 0; rank < what->ranks && result == 0; rank++) {
            if (children[rank] != 0) {
                result = reap(&children[rank], what->outlives_kills);
                left -= children[rank] == 0;
            }
        }
        result = result == 0 && left > 0 && shc_now_ns() > end_ns ? PROCESSES_TOO_LATE : result;
    }
    for (int rank = 0; rank < what->ranks; rank++) {
        if (children[rank] != 0) {
            kill(children[rank], SIGKILL);
            waitpid(children[rank], NULL, 0);
        }
    }
    return result;
}

/* `shared` lasts until the next job. */
static int run(job what)
{
    static uint64_t jobs;
    expect(what.ranks > 0 && what.ranks <= MOST_RANKS, "there cannot be %d ranks", what.ranks);
    if (shared != NULL) {
        munmap(shared, sizeof *shared);
    }
    shared = processes_share(sizeof *shared);
    shared->job_id = (uint64_t)getpid() << 32 | ++jobs;
    for (int strand = 0; strand < STRANDS; strand++) {
        meeting_open(&shared->for_library[strand]);
        meeting_open(&shared->for_cases[strand]);
    }

    uint64_t end_ns = deadline_ns();
    pid_t children[MOST_RANKS];
    fflush(NULL);
    for (int rank = 0; rank < what.ranks; rank++) {
        children[rank] = fork();
        expect(children[rank] >= 0, "cannot fork");
        if (children[rank] == 0) {
            be_rank(&what, rank);
        }
    }
    int result = await(&what, children, end_ns);
    if (shared->failure[0] != '\0') {
        fprintf(stderr, "%s\n", shared->failure);
    } else if (result == PROCESSES_TOO_LATE) {
        fprintf(stderr, "the ranks have not ended by their deadline (CHECK_DEADLINE)\n");
    }
    return result;
}

int processes_run(int ranks, process_body body)
{
    return run((job){.ranks = ranks, .body = body});
}

int processes_run_on(int ranks, process_body body)
{
    return run((job){.ranks = ranks, .body = body, .outlives_kills = true});
}

static bool report_case(const rank_case *test, const test_layout *layout, int number,
                        const char *title)
{
    int result = run((job){.ranks = layout_ranks(layout), .layout = layout, .test = test});
    printf("%sok %d - %s%s\n", result == 0 ? "" : "not ", number, title,
           result == 0 ? shared->obstacle : "");
    if (result > 128) {
        printf("# a rank was ended by a signal: %s\n", strsignal(result - 128));
    }
    return result == 0;
}

int processes_run_cases(const rank_case *const *tables)
{
    int count = 0;
    bool all_passed = true;
    for (; *tables != NULL; tables++) {
        for (const rank_case *test = *tables; test->name != NULL; test++) {
            for (const test_layout *layout = test_layouts; layout->name != NULL; layout++) {
                char title[TITLE_BYTES];
                if (layout_hosts(layout) == 1 && layout->mask != ON_LAST_USE &&
                    case_is_wanted(test, layout, title)) {
                    all_passed &= report_case(test, layout, ++count, title);
                }
            }
        }
    }
    if (count == 0) {
        printf("Bail out! CHECK_ONLY and CHECK_LAYOUTS match no case of this program\n");
        return EXIT_FAILURE;
    }
    printf("1..%d\n", count);
    return all_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
