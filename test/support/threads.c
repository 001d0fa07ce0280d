/* Ranks of one host start through shc_comm_create(). Several hosts are simulated: SHC_HOST keeps
 * their memory apart, and fabric.c joins them, or with CHECK_TRANSPORT=ucx, UCX over loopback. */
#include "support/threads.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/open.h"
#include "support/fabric.h"

enum {
    MOST_TESTS = 1024,
    MOST_SETTINGS = 16,
    BOARD_BYTES = MOST_RANKS * 16384
};

/* An all-gather between threads. Rounds use the two boards in turn, because a rank may start the
 * next round before the others have read this one. */
typedef struct meeting {
    pthread_mutex_t lock;
    pthread_cond_t complete;
    int arrived;
    unsigned round;
    size_t bytes;
    char boards[2][BOARD_BYTES]; /* fixed, since some cases count allocations */
} meeting;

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

static void open_meeting(meeting *place)
{
    pthread_mutex_init(&place->lock, NULL);
    pthread_cond_init(&place->complete, NULL);
}

/* Returns false if the deadline came first. */
static bool await_round(meeting *place, uint64_t timeout_ns)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline = shc_timespec((uint64_t)deadline.tv_sec * SHC_SECOND + (uint64_t)deadline.tv_nsec +
                            timeout_ns);
    unsigned round = place->round;
    int error = 0;
    while (place->round == round && error != ETIMEDOUT) {
        error = timeout_ns == 0 ? pthread_cond_wait(&place->complete, &place->lock)
                                : pthread_cond_timedwait(&place->complete, &place->lock, &deadline);
    }
    return place->round != round;
}

static shc_status meet(meeting *place, const test_rank *self, const void *send, void *recv,
                       size_t bytes, uint64_t timeout_ns)
{
    size_t all_bytes = (size_t)self->ranks * bytes;
    pthread_mutex_lock(&place->lock);
    unsigned side = place->round % 2;
    expect(place->arrived == 0 || place->bytes == bytes, "ranks gather %zu and %zu bytes",
           place->bytes, bytes);
    place->bytes = bytes;
    expect(all_bytes <= BOARD_BYTES, "ranks gather %zu bytes each", bytes);
    memcpy(place->boards[side] + (size_t)self->rank * bytes, send, bytes);

    bool met = ++place->arrived == self->ranks;
    if (met) {
        place->arrived = 0;
        place->round++;
        pthread_cond_broadcast(&place->complete);
    }
    met = met || await_round(place, timeout_ns);
    if (met) {
        memcpy(recv, place->boards[side], all_bytes);
    } else {
        place->arrived--;
    }
    pthread_mutex_unlock(&place->lock);
    return met ? SHC_OK : SHC_ERR_TIMEOUT;
}

static shc_status bootstrap_all_gather(void *context, const void *send, void *recv, size_t bytes,
                                       uint64_t timeout_ns)
{
    const test_rank *self = context;
    return meet(&for_library[self->strand], self, send, recv, bytes, timeout_ns);
}

void rank_exchange(const test_rank *self, const void *send, void *recv, size_t bytes)
{
    meet(&for_cases[self->strand], self, send, recv, bytes, 0);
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
    running->run(self);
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
    fabric = fabric_create(count);
    for (int strand = 0; strand < STRANDS; strand++) {
        open_meeting(&for_library[strand]);
        open_meeting(&for_cases[strand]);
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
    return (layout->mask & (ON_2X8 | ON_4X4 | ON_4X8_BY_NODE)) != 0 && !check_is_full() &&
           getenv("CHECK_LAYOUTS") == NULL && getenv("CHECK_ONLY") == NULL;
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
