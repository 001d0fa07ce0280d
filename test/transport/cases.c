/* How the UCX transport behaves in its process, and on the wire. */
#include "transport/cases.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/comm.h"
#include "engine/open.h"
#include "engine/trial.h"
#include "shardcoll_model.h"
#include "support/census.h"
#include "support/wire.h"
#include "transport/ucx/library.h"

static const trial_spec large_sum = {.kind = ALL_REDUCE, .count = MIB};

static bool has_mapped(const char *library)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    expect(maps != NULL, "cannot read /proc/self/maps");
    char line[1024];
    bool found = false;
    while (!found && fgets(line, sizeof line, maps) != NULL) {
        found = strstr(line, library) != NULL;
    }
    fclose(maps);
    return found;
}

static void ucx_is_loaded_only_if_the_job_spans_hosts(const test_rank *self)
{
    expect(!has_mapped("/libuc"), "UCX is there from the start");
    shc_comm *comm = rank_open(self, NULL);
    trial_run(comm, large_sum);
    bool spans_hosts = layout_hosts(self->layout) > 1;
    expect_equal(has_mapped("/libuc"), spans_hosts);
    expect_equal(shc_comm_transport(comm) == SHC_TRANSPORT_UCX, spans_hosts);
    expect(!has_mapped("/libmpi"), "the process has MPI");
    expect_ok(shc_comm_destroy(comm));
}

static void ignore(int signal)
{
    (void)signal;
}

/* It must be the first to load UCX. */
static void the_process_stays_as_the_program_set_it(const test_rank *self)
{
    static struct sigaction before[NSIG];
    expect(!has_mapped("/libuc"), "UCX is there from the start");
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = ignore}, NULL);
    sigaction(SIGFPE, &(struct sigaction){.sa_handler = ignore}, NULL);
    for (int signal = 1; signal < SIGRTMIN; signal++) {
        sigaction(signal, NULL, &before[signal]);
    }
    char **environment = environ;
    char mmap_code[16];
    memcpy(mmap_code, (const void *)(uintptr_t)mmap, sizeof mmap_code); // NOLINT(*-int-to-ptr)

    shc_comm *comm = rank_open(self, NULL);
    trial_run(comm, (trial_spec){.count = MIB, .non_blocking = true});
    for (int signal = 1; signal < SIGRTMIN; signal++) {
        struct sigaction now = {0};
        sigaction(signal, NULL, &now);
        expect(now.sa_handler == before[signal].sa_handler, "signal %d has a new handler", signal);
    }
    expect(environ == environment && getenv("UCX_HANDLE_ERRORS") == NULL,
           "the environment has changed");
    // NOLINTNEXTLINE(*-int-to-ptr)
    expect(memcmp(mmap_code, (const void *)(uintptr_t)mmap, sizeof mmap_code) == 0,
           "mmap() is patched");

    /* Any thread that takes this signal ends the process. */
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &awaited, NULL);
    kill(getpid(), SIGUSR1);
    expect_equal(sigtimedwait(&awaited, NULL, &(struct timespec){.tv_sec = 60}), SIGUSR1);
    expect_ok(shc_comm_destroy(comm));
}

typedef struct effort {
    long wakings;
    long cpu_ms;
} effort;

static effort effort_so_far(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (effort){usage.ru_nvcsw, (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
                                        (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000};
}

/* Polling would wake it a thousand times a second. Looking at deadlines does so 50 times. */
static void expect_sleep_since(effort before, uint64_t start_ns)
{
    effort now = effort_so_far();
    long elapsed_ms = (long)((shc_now_ns() - start_ns) / SHC_MILLISECOND);
    expect(now.wakings - before.wakings < 50 + elapsed_ms / 4 &&
               now.cpu_ms - before.cpu_ms < 20 + elapsed_ms / 8,
           "in %ld ms it woke %ld times, and ran for %ld ms", elapsed_ms,
           now.wakings - before.wakings, now.cpu_ms - before.cpu_ms);
}

static void a_rank_sleeps_while_it_is_idle_or_waits(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    trial_run(comm, (trial_spec){.count = MIB, .non_blocking = true});
    rank_meet(self);
    effort before = effort_so_far();
    uint64_t start_ns = shc_now_ns();
    rank_sleep_ms(self->rank == 0 ? 1200 : 500);
    expect_ok(shc_barrier(comm, NULL));
    expect_sleep_since(before, start_ns);
    expect_ok(shc_comm_destroy(comm));
}

/* ---- What it asks of UCX ---- */

static shc_ucx_functions real;
static atomic_size_t registrations;
static atomic_size_t deregistrations;
static atomic_size_t endpoints;
static atomic_size_t registered_bytes_sent;
static atomic_size_t other_bytes_sent;

static ucs_status_t count_map(ucp_context_h context, const ucp_mem_map_params_t *memory,
                              ucp_mem_h *registration)
{
    registrations++;
    return real.ucp_mem_map(context, memory, registration);
}

static ucs_status_t count_unmap(ucp_context_h context, ucp_mem_h registration)
{
    deregistrations++;
    return real.ucp_mem_unmap(context, registration);
}

static ucs_status_t count_endpoint(ucp_worker_h worker, const ucp_ep_params_t *to, ucp_ep_h *result)
{
    endpoints++;
    return real.ucp_ep_create(worker, to, result);
}

static ucs_status_ptr_t count_send(ucp_ep_h endpoint, const void *data, size_t bytes, ucp_tag_t tag,
                                   const ucp_request_param_t *how)
{
    *(how->op_attr_mask & UCP_OP_ATTR_FIELD_MEMH ? &registered_bytes_sent : &other_bytes_sent) +=
        bytes;
    return real.ucp_tag_send_nbx(endpoint, data, bytes, tag, how);
}

static void start_counting(void)
{
    expect_ok(shc_ucx_load(""));
    real = shc_ucx;
    registrations = deregistrations = endpoints = registered_bytes_sent = other_bytes_sent = 0;
    shc_ucx.ucp_mem_map = count_map;
    shc_ucx.ucp_mem_unmap = count_unmap;
    shc_ucx.ucp_ep_create = count_endpoint;
    shc_ucx.ucp_tag_send_nbx = count_send;
}

static void stop_counting(void)
{
    shc_ucx = real;
}

static void read_all(shc_model *model, int group)
{
    expect_ok(shc_model_begin_update(model));
    expect_ok(shc_model_end_update(model));
    expect_ok(shc_model_acquire(model, group));
    expect_ok(shc_model_release(model, group));
}

static void memory_is_registered_once(const test_rank *self)
{
    start_counting();
    shc_comm *comm = rank_open(self, NULL);
    shc_model *model;
    int group;
    expect_ok(shc_model_create(comm, NULL, &model));
    expect_ok(shc_model_add_group(model, "all", 0, &group));
    expect_ok(shc_model_add_parameter(model, group, "w", SHC_F32, 1, (size_t[]){MIB}, NULL));
    expect_ok(shc_model_commit(model));
    size_t at_start = registrations;
    for (int round = 0; round < 3; round++) {
        trial_run(comm, large_sum);
        trial_run(comm, (trial_spec){.kind = ALL_GATHER, .count = MIB, .memory = SHARED_MEMORY});
        read_all(model, group);
    }
    expect_equal(registrations, at_start);
    expect(registered_bytes_sent > MIB && other_bytes_sent < registered_bytes_sent / 100,
           "%zu bytes went from registered memory, and %zu from other",
           (size_t)registered_bytes_sent, (size_t)other_bytes_sent);
    expect_ok(shc_model_destroy(model));
    expect_ok(shc_comm_destroy(comm));
    expect_equal(deregistrations, registrations);
    stop_counting();
}

static void communicators_share_connections_that_open_on_first_use(const test_rank *self)
{
    start_counting();
    shc_comm *first = rank_open(self, SETTINGS("SHC_ALGORITHM=hier"));
    trial_run(first, large_sum);
    size_t of_one = endpoints;
    expect(of_one > 0 && of_one < (size_t)layout_hosts(self->layout),
           "it has %zu endpoints, and needs one on each other host", of_one);
    shc_comm *second = rank_open(self, SETTINGS("SHC_ALGORITHM=hier"));
    trial_run(second, large_sum);
    expect_equal(endpoints, of_one);
    expect_ok(shc_comm_destroy(first));
    trial_run(second, large_sum);
    expect_ok(shc_comm_destroy(second));
    stop_counting();
}

/* ---- On the wire ---- */

static void a_late_rank_is_not_flooded(const test_rank *self)
{
    enum {
        CALLS = 96
    };
    shc_comm *comm = rank_open(self, NULL);
    char *data = rank_allocate(MIB);
    rank_meet(self);
    uint64_t before = rank_wire_bytes(self);
    shc_request *requests[CALLS];
    for (int i = 0; i < CALLS && self->rank == 0; i++) {
        expect_ok(shc_ibroadcast(data, MIB, SHC_U8, 0, comm, NULL, &requests[i]));
    }
    rank_sleep_ms(500);
    uint64_t sent = rank_wire_bytes(self) - before;
    expect(sent < 32 * MIB, "%zu MiB went to ranks that are not in the call", (size_t)sent / MIB);
    rank_meet(self);
    for (int i = 0; i < CALLS; i++) {
        expect_ok(self->rank == 0 ? shc_wait(&requests[i])
                                  : shc_broadcast(data, MIB, SHC_U8, 0, comm, NULL));
    }
    free(data);
    expect_ok(shc_comm_destroy(comm));
}

/* CHECK_SHARES has the percentages of the host's traffic that eth0 and eth1 should carry. */
static void each_interface_carries_its_share(const test_rank *self)
{
    char *shares = getenv("CHECK_SHARES");
    expect(shares != NULL, "CHECK_SHARES is not set");
    shc_comm *comm = rank_open(self, SETTINGS("SHC_ALGORITHM=hier"));
    uint64_t sent[] = {wire_sent_bytes("eth0"), wire_sent_bytes("eth1")};
    rank_meet(self);
    trial_run(comm, large_sum);
    rank_meet(self);
    sent[0] = wire_sent_bytes("eth0") - sent[0];
    sent[1] = wire_sent_bytes("eth1") - sent[1];
    for (int i = 0; i < 2; i++) {
        long share = (long)(100 * sent[i] / (sent[0] + sent[1]));
        long wanted = strtol(shares, &shares, 10);
        expect(labs(share - wanted) <= 10, "eth%d carries %ld%%, not %ld%%", i, share, wanted);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* It tells 64 ranks, and the last is further along the ring. */
static void an_abort_reaches_ranks_that_the_aborter_does_not_tell(const test_rank *self)
{
    shc_comm *comm = rank_open(self, SETTINGS("SHC_TIMEOUT=30"));
    rank_meet(self);
    if (self->rank == 0) {
        expect_ok(shc_comm_abort(comm, "enough"));
    }
    expect_error(shc_barrier(comm, NULL), SHC_ERR_ABORTED, "rank 0", "enough");
    rank_meet(self);
    expect_error(shc_comm_destroy(comm), SHC_ERR_ABORTED, "enough");
}

/* The root sends until one message waits for a receive that never comes. */
static void abort_a_broadcast(const test_rank *self, shc_comm *parent)
{
    static char data[16 * MIB];
    shc_comm *comm = NULL;
    shc_request *request = NULL;
    expect_ok(shc_comm_split(parent, 0, 0, NULL, &comm));
    if (self->rank == 0) {
        expect_ok(shc_ibroadcast(data, sizeof data, SHC_U8, 0, comm, NULL, &request));
        rank_sleep_ms(200);
        expect_ok(shc_comm_abort(comm, "enough"));
        expect_error(shc_wait(&request), SHC_ERR_ABORTED, "enough");
    }
    rank_meet(self);
    expect_error(shc_comm_destroy(comm), SHC_ERR_ABORTED, "enough");
}

static void an_abort_leaves_nothing_on_a_network_that_lives_on(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    census before = census_take(self);
    for (int i = 0; i < 3; i++) {
        abort_a_broadcast(self, comm);
    }
    for (int retry = 0;
         retry < 500 && rank_sum(self, census_take(self).mappings > before.mappings) > 0; retry++) {
        expect_ok(shc_barrier(comm, NULL));
        rank_sleep_ms(10);
    }
    census_expect_as_before(self, before);
    expect_ok(shc_comm_destroy(comm));
}

static void set_any_thread(shc_comm *comm, bool any_thread)
{
    shc_engine_enter(comm->engine);
    comm->network->any_thread = any_thread;
    shc_engine_leave(comm->engine);
}

/* As the MPI transport is with MPI_THREAD_SERIALIZED, where another thread may be in MPI. */
static void an_abort_keeps_off_a_serialized_network_until_the_next_call(const test_rank *self)
{
    start_counting();
    shc_comm *comm = rank_open(self, NULL);
    set_any_thread(comm, false);
    size_t before = other_bytes_sent;
    if (self->rank == 0) {
        expect_ok(shc_comm_abort(comm, "enough"));
        expect_equal(other_bytes_sent, before);
    }
    expect_error(shc_barrier(comm, NULL), SHC_ERR_ABORTED, "enough");
    expect(self->rank != 0 || other_bytes_sent > before, "the news was not counted");
    expect_error(shc_comm_destroy(comm), SHC_ERR_ABORTED, "enough");
    stop_counting();
}

/* CHECK_STATUS names the status, and ucx.sh reads the text. */
static void creation_fails_on_every_rank(const test_rank *self)
{
    shc_comm *comm = NULL;
    shc_status status = rank_try_open(self, NULL, &comm);
    const char *wanted = getenv("CHECK_STATUS");
    expect(wanted != NULL && strcmp(shc_status_name(status), wanted) == 0 && comm == NULL,
           "creation gave %s: %s", shc_status_name(status), shc_last_error());
    printf("error: %s\n", shc_last_error());
}

const rank_case ucx_cases[] = {
    {CASE(ucx_is_loaded_only_if_the_job_spans_hosts)},
    {CASE(the_process_stays_as_the_program_set_it)},
    {CASE(a_rank_sleeps_while_it_is_idle_or_waits)},
    {CASE(memory_is_registered_once)},
    {CASE(communicators_share_connections_that_open_on_first_use)},
    {CASE(a_late_rank_is_not_flooded)},
    {CASE(each_interface_carries_its_share)},
    {CASE(an_abort_reaches_ranks_that_the_aborter_does_not_tell)},
    {CASE(an_abort_leaves_nothing_on_a_network_that_lives_on)},
    {CASE(an_abort_keeps_off_a_serialized_network_until_the_next_call)},
    {CASE(creation_fails_on_every_rank)},
    {0},
};
