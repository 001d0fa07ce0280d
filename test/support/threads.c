/* Ranks of one host start through shc_comm_create(). Several hosts are simulated: SHC_HOST keeps
 * their memory apart, and fabric.c joins them, or with CHECK_TRANSPORT=ucx, UCX over loopback.
 * With CHECK_TRANSPORT=direct, the fabric takes device memory. */
#include "support/threads.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/open.h"
#include "support/fabric.h"
#include "support/meeting.h"

enum {
    MOST_TESTS = 1024,
    MOST_SETTINGS = 16
};

typedef struct planned_test {
    TTest test;
    const rank_case *what;
    const test_layout *layout;
    char title[2 * TITLE_BYTES];
} planned_test;

static planned_test plan[MOST_TESTS];
static int planned;

/* Each test has a process of its own, and so one job. */
static const rank_case *running;
static test_fabric *fabric;
static meeting for_library[STRANDS];
static meeting for_cases[STRANDS];
static _Thread_local int this_rank = -1;

static shc_status bootstrap_all_gather(void *context, const void *send, void *recv, size_t bytes,
                                       uint64_t timeout_ns)
{
    const test_rank *self = context;
    return meeting_gather(&for_library[self->strand], self, send, recv, bytes, timeout_ns);
}

void rank_exchange(const test_rank *self, const void *send, void *recv, size_t bytes)
{
    meeting_gather(&for_cases[self->strand], self, send, recv, bytes, 0);
}

uint64_t rank_wire_bytes(const test_rank *self)
{
    uint64_t bytes = 0;
    for (int rank = 0; rank < self->ranks; rank++) {
        if (layout_host_of(self->layout, rank) == layout_host_of(self->layout, self->rank)) {
            bytes += fabric_sent_bytes(fabric, rank);
        }
    }
    return bytes;
}

static bool uses_ucx(void)
{
    const char *transport = getenv("CHECK_TRANSPORT");
    return transport != NULL && strcmp(transport, "ucx") == 0;
}

static bool goes_direct(void)
{
    const char *transport = getenv("CHECK_TRANSPORT");
    return transport != NULL && strcmp(transport, "direct") == 0;
}

shc_status harness_open(const test_rank *self, const shc_config *config, shc_comm **comm)
{
    shc_bootstrap peers = SHC_BOOTSTRAP_INIT;
    peers.rank = peers.job_rank = self->rank;
    peers.ranks = self->ranks;
    peers.job_id = (uint64_t)getpid();
    peers.all_gather = bootstrap_all_gather;
    peers.context = (void *)self;
    if (layout_hosts(self->layout) == 1) {
        return shc_comm_create(&peers, config, comm);
    }

    char host[32];
    snprintf(host, sizeof host, "SHC_HOST=node%d", layout_host_of(self->layout, self->rank));
    const char *settings[MOST_SETTINGS] = {host};
    for (int i = 0; config->settings[i] != NULL; i++) {
        settings[i + 1] = config->settings[i];
    }
    shc_config on_host = *config;
    on_host.settings = settings;
    if (uses_ucx()) {
        return shc_comm_create(&peers, &on_host, comm);
    }
    bool any_thread = self->layout->mask != ON_FUNNELED;
    shc_network *network = fabric_connect(fabric, self->rank, self->strand, any_thread);
    return shc_comm_open(&peers, &on_host, network, comm);
}

void harness_adopt(const test_rank *self)
{
    this_rank = self->rank;
}

void harness_fail(const char *message)
{
    /* Never unlocked: the first failure ends the process, and is the one to report. */
    static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&first);
    ck_abort_msg("rank %d: %s", this_rank, message);
    abort();
}

static void *run_rank(void *self)
{
    harness_adopt(self);
    case_run(running, self);
    return NULL;
}

static void run_job(int index)
{
    const test_layout *layout = plan[index].layout;
    int count = layout_ranks(layout);
    test_rank ranks[MOST_RANKS];
    pthread_t threads[MOST_RANKS];
    running = plan[index].what;
    if (layout_hosts(layout) > 1) {
        setenv("SHC_TRANSPORT", uses_ucx() ? "ucx" : "mpi", 1); /* the fabric stands in for MPI */
        setenv("UCX_NET_DEVICES", "lo", 1);
    }
    fabric = fabric_create(count, goes_direct());
    for (int strand = 0; strand < STRANDS; strand++) {
        meeting_open(&for_library[strand]);
        meeting_open(&for_cases[strand]);
    }
    for (int rank = 0; rank < count; rank++) {
        ranks[rank] = (test_rank){.rank = rank, .ranks = count, .layout = layout};
        ck_assert_int_eq(pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]), 0);
    }
    for (int rank = 0; rank < count; rank++) {
        pthread_join(threads[rank], NULL);
    }
    fabric_destroy(fabric);
}

static void skip_job(int index)
{
    (void)index;
}

/* On loopback all hosts have one count of bytes, and UCX admits every thread. */
static bool suits_ucx(const rank_case *what, const test_layout *layout)
{
    return layout_hosts(layout) > 1 && layout->mask != ON_FUNNELED && !what->counts_wire_bytes;
}

/* The MPI jobs run these too, and they are slow. */
static bool is_left_to_full_run(const test_layout *layout)
{
    return (layout->mask & ON_LARGE) != 0 && !check_is_full() && getenv("CHECK_LAYOUTS") == NULL &&
           getenv("CHECK_ONLY") == NULL;
}

static void add_test(TCase *tests, const rank_case *what, const test_layout *layout)
{
    char title[TITLE_BYTES];
    if (is_left_to_full_run(layout) || !case_is_wanted(what, layout, title) ||
        (uses_ucx() && !suits_ucx(what, layout))) {
        return;
    }
    if (planned == MOST_TESTS) {
        abort();
    }
    /* Check cannot skip, but it prints a test's name where TAP looks for the directive. */
    const char *obstacle = what->obstacle != NULL ? what->obstacle() : NULL;
    planned_test *next = &plan[planned];
    snprintf(next->title, sizeof next->title, "%s%s%s", title, obstacle != NULL ? " # SKIP " : "",
             obstacle != NULL ? obstacle : "");
    next->test = (TTest){next->title, obstacle != NULL ? skip_job : run_job, __FILE__, __LINE__};
    next->what = what;
    next->layout = layout;
    tcase_add_loop_test(tests, &next->test, planned, planned + 1);
    planned++;
}

void threads_add_cases(TCase *tests, const rank_case *const *tables)
{
    for (; *tables != NULL; tables++) {
        for (const rank_case *what = *tables; what->name != NULL; what++) {
            for (const test_layout *layout = test_layouts; layout->name != NULL; layout++) {
                add_test(tests, what, layout);
            }
        }
    }
    if (planned == 0) {
        printf("Bail out! CHECK_ONLY and CHECK_LAYOUTS match no case of this program\n");
        exit(EXIT_FAILURE);
    }
}
