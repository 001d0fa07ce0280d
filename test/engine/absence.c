/* A rank that never comes, and ranks that cannot start together. The absent rank stays away until
 * all others have given up, so no outcome depends on how fast the machine is. */
#include "engine/cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/trial.h"

static void time_out_in(const test_rank *self, shc_status (*call)(shc_comm *comm))
{
    shc_comm *comm = rank_open_impatiently(self);
    int absent = self->ranks - 1;
    rank_expect_timeout(self, absent, self->rank == absent ? SHC_OK : call(comm));
    if (self->rank != absent) {
        expect_error(shc_barrier(comm, NULL), SHC_ERR_TIMEOUT, "SHC_TIMEOUT");
    }
    expect(shc_comm_destroy(comm) != SHC_OK, "a communicator that timed out ended well");
}

static shc_status reduce_blocking(shc_comm *comm)
{
    float value = 1;
    return shc_all_reduce(&value, &value, 1, SHC_F32, SHC_SUM, comm, NULL);
}

static void a_call_times_out_and_names_the_absent_rank(const test_rank *self)
{
    time_out_in(self, reduce_blocking);
}

static shc_status gather_and_poll(shc_comm *comm)
{
    trial *call =
        trial_create(comm, (trial_spec){.kind = ALL_GATHER, .count = MIB, .non_blocking = true});
    shc_status status = trial_start(call);
    for (int done = 0; status == SHC_OK && !done; rank_sleep_ms(5)) {
        status = shc_test(trial_request(call), &done);
    }
    trial_free(call);
    return status;
}

static void a_polled_request_times_out(const test_rank *self)
{
    time_out_in(self, gather_and_poll);
}

static shc_status split(shc_comm *comm)
{
    shc_comm *child = NULL;
    return shc_comm_split(comm, 0, 0, NULL, &child);
}

/* cuDecomp 98 */
static void a_split_times_out_and_names_the_absent_rank(const test_rank *self)
{
    time_out_in(self, split);
}

/* In a ring, most ranks wait for a neighbour that is itself waiting. The first to give up is made
 * one who is no neighbour of the absent rank. */
static void every_rank_of_a_ring_names_the_absent_rank(const test_rank *self)
{
    int absent = self->ranks - 1;
    char blame[32];
    snprintf(blame, sizeof blame, "for rank %d", absent);
    rank_meet(self);
    const char *timeout = self->rank == absent / 2 ? "SHC_TIMEOUT=3" : NULL;
    shc_comm *comm = rank_open(self, SETTINGS("SHC_ALGORITHM=ring", timeout));
    trial *call = trial_create(comm, (trial_spec){.kind = ALL_GATHER, .count = 1000});
    rank_meet(self);
    if (self->rank != absent) {
        expect_error(trial_call(call), SHC_ERR_TIMEOUT, blame);
    }
    rank_meet(self);
    trial_free(call);
    expect(shc_comm_destroy(comm) != SHC_OK, "a communicator that timed out ended well");
}

static void destroy_times_out_and_names_the_absent_rank(const test_rank *self)
{
    shc_comm *comm = rank_open_impatiently(self);
    rank_expect_timeout(self, 1, self->rank == 1 ? SHC_OK : shc_comm_destroy(comm));
    if (self->rank == 1) {
        (void)shc_comm_destroy(comm); /* the others did call it, so it need only return */
    }
}

static void a_call_that_nobody_waits_for_never_times_out(const test_rank *self)
{
    shc_comm *comm = rank_open_impatiently(self);
    shc_request *request = NULL;
    if (self->rank == 0) {
        expect_ok(shc_ibarrier(comm, NULL, &request));
    }
    rank_sleep_ms(SHORT_TIMEOUT_SECONDS * 1000 + 500);
    rank_meet(self);
    expect_ok(self->rank == 0 ? shc_wait(&request) : shc_barrier(comm, NULL));
    expect_ok(shc_comm_destroy(comm));
}

static void an_idle_communicator_never_times_out(const test_rank *self)
{
    shc_comm *comm = rank_open_impatiently(self);
    rank_sleep_ms(SHORT_TIMEOUT_SECONDS * 1000 + 200);
    rank_meet(self);
    trial_run(comm, (trial_spec){.kind = ALL_REDUCE, .count = 10, .non_blocking = true});
    expect_ok(shc_comm_destroy(comm));
}

static void a_late_rank_is_no_error(const test_rank *self)
{
    shc_comm *comm = rank_open(self, SETTINGS("SHC_TIMEOUT=0", "SHC_WARN_AFTER=0"));
    if (self->rank == 1) {
        rank_sleep_ms(1300); /* long enough for the others to compare their calls */
    }
    trial_run(comm, (trial_spec){.count = 1000});
    expect_ok(shc_comm_destroy(comm));
}

/* Starts `call`, and polls it until a whole line has been written to stderr. If none ever is, the
 * call's timeout ends the wait. */
static void start_and_await_warning(trial *call, char *line, size_t bytes)
{
    int original = dup(STDERR_FILENO);
    int captured = memfd_create("stderr", 0);
    expect(original >= 0 && captured >= 0 && dup2(captured, STDERR_FILENO) >= 0,
           "cannot capture stderr");
    int done = 0;
    shc_status status = trial_start(call);
    while (status == SHC_OK && !done && strchr(line, '\n') == NULL) {
        rank_sleep_ms(5);
        status = shc_test(trial_request(call), &done);
        ssize_t length = pread(captured, line, bytes - 1, 0);
        line[length > 0 ? length : 0] = '\0';
    }
    expect(dup2(original, STDERR_FILENO) >= 0, "cannot restore stderr");
    close(original);
    close(captured);
    expect_ok(status);
    expect(!done, "the call ended without the late rank");
}

/* Rank 1 comes only when rank 0 has warned of it. */
static void a_straggler_is_named_in_a_warning_and_the_call_succeeds(const test_rank *self)
{
    shc_comm *comm = rank_open(self, self->rank == 0 ? SETTINGS("SHC_WARN_AFTER=0.2") : NULL);
    trial *call =
        trial_create(comm, (trial_spec){.kind = ALL_REDUCE, .count = 1000, .non_blocking = true});
    if (self->rank == 0) {
        char line[2 * SHC_ERROR_BYTES] = "";
        start_and_await_warning(call, line, sizeof line);
        expect(mentions(line, "straggler") && mentions(line, "for rank 1"), "the warning is: %s",
               line);
    }
    rank_meet(self);
    if (self->rank == 1) {
        expect_ok(trial_start(call));
    }
    trial_finish(call);
    expect_ok(shc_comm_destroy(comm));
}

/* Every rank must fail in words that name the setting, and must be able to try again. */
static void start_with_odd_setting(const test_rank *self, int odd_rank, const char *assignment,
                                   shc_status expected)
{
    char name[32];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(assignment, "="), assignment);
    shc_comm *comm = NULL;
    shc_status status =
        rank_try_open(self, self->rank == odd_rank ? SETTINGS(assignment) : NULL, &comm);
    bool bystander = expected == SHC_ERR_ARGUMENT && self->rank != odd_rank;
    expect_error(status, bystander && status == SHC_ERR_PEER ? SHC_ERR_PEER : expected, name);
    expect(comm == NULL, "a failed creation gave a communicator");
}

static void ranks_that_disagree_on_a_setting_all_fail(const test_rank *self)
{
    /* A harness that has chosen a transport has put it in the environment. */
    const char *transport = getenv("SHC_TRANSPORT") ? "SHC_TRANSPORT=auto" : "SHC_TRANSPORT=mpi";
    const char *const settings[] = {"SHC_ALGORITHM=ring", transport, "SHC_FP32_PARTIALS=1",
                                    "SHC_FIXED_ORDER=1", "SHC_READ_CACHE=2M"};
    for (size_t i = 0; i < SHC_COUNT_OF(settings); i++) {
        start_with_odd_setting(self, (int)i % self->ranks, settings[i], SHC_ERR_MISMATCH);
    }
    /* These need not match. */
    shc_comm *comm = rank_open(
        self, self->rank == 0 ? SETTINGS("SHC_KERNEL=portable", "SHC_TIMEOUT=200") : NULL);
    trial_run(comm, (trial_spec){.count = 1000});
    expect_ok(shc_comm_destroy(comm));
}

static void one_bad_setting_fails_every_rank(const test_rank *self)
{
    static const char *const settings[] = {"SHC_ALGORITHM=fastest", "SHC_TIMEOUT=soon",
                                           "SHC_KERNEL=abacus", "SHC_TIMEOT=5",
                                           "SHC_TOPOLOGY=/dev/null/machine.xml"};
    for (size_t i = 0; i < SHC_COUNT_OF(settings); i++) {
        start_with_odd_setting(self, (int)i % self->ranks, settings[i], SHC_ERR_ARGUMENT);
    }
    expect_ok(shc_comm_destroy(rank_open(self, NULL)));
}

static void a_split_checks_its_settings_too(const test_rank *self)
{
    shc_comm *world = rank_open(self, NULL);
    shc_comm *child = NULL;
    shc_config config = SHC_CONFIG_INIT;
    config.settings = self->rank == 1 ? SETTINGS("SHC_ALGORITHM=log") : NULL;
    expect_error(shc_comm_split(world, 0, 0, &config, &child), SHC_ERR_MISMATCH, "SHC_ALGORITHM");
    expect(child == NULL, "a failed split gave a communicator");
    (void)shc_comm_destroy(world); /* whether the parent has failed too is left open */
}

const rank_case absence_cases[] = {
    {CASE(a_call_times_out_and_names_the_absent_rank), .on = ON_2 | ON_3_1_2},
    {CASE(a_polled_request_times_out), .on = ON_FUNNELED, .full_on = ON_EACH_TRANSPORT},
    {CASE(a_split_times_out_and_names_the_absent_rank), .on = ON_2X2, .full_on = ON_3},
    {CASE(every_rank_of_a_ring_names_the_absent_rank), .on = ON_7 | ON_2X2},
    {CASE(destroy_times_out_and_names_the_absent_rank), .on = ON_2X2, .full_on = ON_3},
    {CASE(a_call_that_nobody_waits_for_never_times_out), .on = ON_2},
    {CASE(an_idle_communicator_never_times_out), .on = ON_2X2},
    {CASE(a_late_rank_is_no_error), .on = ON_2X2},
    {CASE(a_straggler_is_named_in_a_warning_and_the_call_succeeds), .on = ON_2 | ON_2X1},
    {CASE(ranks_that_disagree_on_a_setting_all_fail), .on = ON_EACH_TRANSPORT},
    {CASE(one_bad_setting_fails_every_rank), .on = ON_EACH_TRANSPORT},
    {CASE(a_split_checks_its_settings_too), .on = ON_EACH_TRANSPORT},
    {0},
};
