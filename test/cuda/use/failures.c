/* The driver fails on one rank. Every rank must end with the right result or an error, and then
 * does what a program would: it takes its buffers back, and destroys what it has. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/driver.h"
#include "cuda/use/cases.h"
#include "cuda/use/work.h"

#define FAILURE CUDA_ERROR_UNKNOWN
#define FAILURE_NAME "CUDA_ERROR_UNKNOWN"

enum {
    VICTIM = 1,
    COUNT = 10007,
    RECLAIMED = 0x5a
};

typedef struct scene {
    const test_rank *self;
    CUcontext context;
    const char *setting;
    sim_failure failure;
    device_call call;
    device_net net;
    int errors; /* rounds in which the victim got one */
} scene;

static scene scene_create(const test_rank *self, const char *setting)
{
    scene s = {.self = self, .context = program_start(), .setting = setting};
    s.call = call_create(self, program_stream(), COUNT);
    s.net = net_create(self, s.call.stream);
    return s;
}

static void start_failing(const scene *s)
{
    rank_note("call %llu of %s fails", (unsigned long long)s->failure.nth, s->failure.function);
    if (s->self->rank == VICTIM) {
        sim_fail(SIM_PROCESS, s->failure);
    }
}

/* Returns whether a call has failed. */
static bool stop_failing(scene *s, shc_status status)
{
    bool has_struck = sim_stop_failing(SIM_PROCESS) > 0;
    if (s->self->rank == VICTIM && status != SHC_OK) {
        expect(has_struck, "nothing has failed, but: %s", shc_last_error());
        expect_error(status, SHC_ERR_SYSTEM, FAILURE_NAME, s->failure.function);
        s->errors++;
    }
    return has_struck;
}

/* Undoes a cuCtxPopCurrent() that has failed. */
static void restore_context(const scene *s)
{
    while (cuCtxPopCurrent(NULL) == CUDA_SUCCESS) {
    }
    expect_cuda(cuCtxSetCurrent(s->context));
}

/* Collective. No rank may have an error unless the victim has. */
static void expect_a_cause(const scene *s, shc_status status, bool has_struck)
{
    bool has_cause = rank_sum(s->self, has_struck) > 0;
    expect(status == SHC_OK || has_cause, "nothing has failed, but: %s", shc_last_error());
}

/* ---- A collective ---- */

static void reclaim(const device_call *call)
{
    expect_cuda(cuMemsetD8Async(address_of(call->send), RECLAIMED, call_bytes(call), call->stream));
    expect_cuda(cuMemsetD8Async(address_of(call->recv), RECLAIMED, call_bytes(call), call->stream));
    expect_cuda(cuStreamSynchronize(call->stream));
}

static void expect_reclaimed(const device_call *call, const float *buffer)
{
    unsigned char *bytes = rank_allocate(call_bytes(call));
    expect_cuda(cuCtxSynchronize());
    device_read(call->stream, bytes, buffer, call_bytes(call));
    for (size_t i = 0; i < call_bytes(call); i++) {
        expect(bytes[i] == RECLAIMED, "byte %zu was written after the call had ended", i);
    }
    free(bytes);
}

static bool fail_in_collective(scene *s)
{
    tally before = tally_take();
    shc_comm *comm = rank_open(s->self, SETTINGS(s->setting, "SHC_SLICES=host"));
    call_fill(&s->call);
    start_failing(s);
    shc_status status = call_make(&s->call, comm, NULL);
    bool has_struck = stop_failing(s, status);
    if (status == SHC_OK) {
        call_check(&s->call);
    } else {
        expect(mentions(shc_last_error(), FAILURE_NAME), "it hides why: %s", shc_last_error());
    }
    reclaim(&s->call);
    shc_status last = shc_comm_destroy(comm);
    expect_a_cause(s, status != SHC_OK ? status : last, has_struck);
    restore_context(s);
    expect_reclaimed(&s->call, s->call.send);
    expect_reclaimed(&s->call, s->call.recv);
    tally_expect_nothing_left(&before);
    return has_struck;
}

/* ---- A model ---- */

static bool fail_in_model(scene *s)
{
    tally before = tally_take();
    shc_comm *comm = rank_open(s->self, SETTINGS(s->setting, "SHC_SLICES=host"));
    net_fill(&s->net);
    start_failing(s);
    shc_status status = net_commit(&s->net, comm, SHC_MEMORY_CUDA, 3);
    status = status == SHC_OK ? net_step(&s->net) : status;
    bool has_struck = stop_failing(s, status);
    if (status == SHC_OK) {
        net_check(&s->net);
    }
    shc_status last = shc_model_destroy(s->net.model);
    (void)shc_comm_destroy(comm);
    expect_a_cause(s, status != SHC_OK ? status : last, has_struck);
    restore_context(s);
    expect_cuda(cuCtxSynchronize()); /* no work has faulted on memory that is gone */
    tally_expect_nothing_left(&before);
    return has_struck;
}

/* ---- Sweeps ---- */

/* Some functions are called hundreds of times. Without CHECK_FULL=1 the later turns thin out. */
static uint64_t next_turn(uint64_t nth)
{
    return check_is_full() ? nth + 1 : nth + 1 + nth / 2;
}

/* Fails the first call of each function, then its second, and so on until there is no such call. */
static void sweep(scene *s, bool (*round)(scene *s))
{
#define NAME_OF(name) #name,
    static const char *const functions[] = {SHC_CUDA_FUNCTIONS(NAME_OF)};
    int rounds = 0;
    for (size_t i = 0; i < SHC_COUNT_OF(functions); i++) {
        s->failure = (sim_failure){.function = functions[i], .nth = 1, .result = FAILURE};
        for (; rank_sum(s->self, round(s)) > 0; rounds++) {
            s->failure.nth = next_turn(s->failure.nth);
        }
    }
    if (s->self->rank == VICTIM) {
        printf("# %d calls have failed, and %d gave an error\n", rounds, s->errors);
        expect(s->errors > 20, "only %d failures gave an error", s->errors);
    }
}

static void any_call_may_fail_in_a_collective_over_ipc(const test_rank *self)
{
    scene s = scene_create(self, "SHC_CUDA_IPC=buffers");
    s.call.kind = CALL_ALL_REDUCE;
    sweep(&s, fail_in_collective);
}

static void any_call_may_fail_in_a_staged_collective(const test_rank *self)
{
    scene s = scene_create(self, "SHC_CUDA_IPC=off");
    s.call.kind = CALL_ALL_REDUCE;
    sweep(&s, fail_in_collective);
}

static void any_call_may_fail_in_a_model_over_ipc(const test_rank *self)
{
    scene s = scene_create(self, "SHC_CUDA_IPC=buffers");
    sweep(&s, fail_in_model);
}

static void any_call_may_fail_in_a_staged_model(const test_rank *self)
{
    scene s = scene_create(self, "SHC_CUDA_IPC=off");
    sweep(&s, fail_in_model);
}

/* ---- A kernel of the program's faults ---- */

static void break_context(const scene *s)
{
    if (s->self->rank == VICTIM) {
        sim_break_context(s->context, CUDA_ERROR_ILLEGAL_ADDRESS);
    }
}

static void expect_broken(const scene *s, shc_status status)
{
    expect_error(status, s->self->rank == VICTIM ? SHC_ERR_SYSTEM : SHC_ERR_PEER,
                 "CUDA_ERROR_ILLEGAL_ADDRESS");
}

static void a_context_that_breaks_under_a_pending_call_fails_every_rank(const test_rank *self)
{
    scene s = scene_create(self, NULL);
    shc_comm *comm = rank_open(self, NULL);
    call_run(&s.call, comm);
    if (self->rank == VICTIM) {
        latch_hold(latch_create(), s.call.stream);
    }
    shc_request *request;
    expect_ok(call_make(&s.call, comm, &request));
    rank_meet(self);
    break_context(&s);
    expect_broken(&s, shc_wait(&request));
    expect_broken(&s, shc_comm_destroy(comm));
}

static void a_context_that_breaks_between_calls_fails_every_rank(const test_rank *self)
{
    scene s = scene_create(self, NULL);
    shc_comm *comm = rank_open(self, NULL);
    call_run(&s.call, comm);
    rank_meet(self);
    break_context(&s);
    expect_broken(&s, call_make(&s.call, comm, NULL));
    expect_broken(&s, shc_comm_destroy(comm));
}

static void a_context_that_breaks_under_a_model_fails_every_rank(const test_rank *self)
{
    scene s = scene_create(self, NULL);
    shc_comm *comm = rank_open(self, NULL);
    expect_ok(net_commit(&s.net, comm, SHC_MEMORY_CUDA, 3));
    net_run(&s.net);
    rank_meet(self);
    break_context(&s);
    expect_broken(&s, net_step(&s.net));
    rank_meet(self);
    expect_broken(&s, shc_model_destroy(s.net.model));
    (void)shc_comm_destroy(comm);
}

const rank_case cuda_failure_cases[] = {
    {CASE(any_call_may_fail_in_a_collective_over_ipc), .on = ON_2, .full_on = ON_3, SIMULATED},
    {CASE(any_call_may_fail_in_a_staged_collective), .on = ON_2, SIMULATED},
    {CASE(any_call_may_fail_in_a_model_over_ipc), .on = ON_2, .full_on = ON_3, SIMULATED},
    {CASE(any_call_may_fail_in_a_staged_model), .on = ON_2, SIMULATED},
    {CASE(a_context_that_breaks_under_a_pending_call_fails_every_rank), .on = ON_3, SIMULATED},
    {CASE(a_context_that_breaks_between_calls_fails_every_rank), .on = ON_3, SIMULATED},
    {CASE(a_context_that_breaks_under_a_model_fails_every_rank), .on = ON_3, SIMULATED},
    {0},
};
