/* What every call goes through: the common checks, the failures that a test has asked for, and the
 * counters. */
#include <stdio.h>
#include <string.h>

#include "cuda/sim/state.h"

static _Thread_local sim_thread *self;
static sim_thread *threads;
static sim_plan process_plan;
static int64_t process_counts[SIM_COUNTERS];

sim_thread *sim_self(void)
{
    if (self == NULL) {
        self = sim_allocate(sizeof(*self));
        self->capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
        self->next = threads;
        threads = self;
    }
    return self;
}

void sim_add(sim_thread *thread, sim_counter counter, int64_t amount)
{
    thread->counts[counter] += amount;
    process_counts[counter] += amount;
}

int64_t sim_count(sim_scope scope, sim_counter counter)
{
    sim_lock();
    int64_t count = (scope == SIM_THREAD ? sim_self()->counts : process_counts)[counter];
    sim_unlock();
    return count;
}

static sim_plan *plan_of(sim_scope scope)
{
    return scope == SIM_THREAD ? &sim_self()->plan : &process_plan;
}

void sim_fail(sim_scope scope, sim_failure failure)
{
    if (failure.nth == 0 || failure.result == CUDA_SUCCESS) {
        sim_die("sim_fail() needs an error, and counts calls from 1");
    }
    sim_lock();
    *plan_of(scope) = (sim_plan){.failure = failure};
    sim_unlock();
}

uint64_t sim_stop_failing(sim_scope scope)
{
    sim_lock();
    uint64_t failed = plan_of(scope)->failed;
    *plan_of(scope) = (sim_plan){0};
    sim_unlock();
    return failed;
}

/* `function` may end in a version, such as "_v2". */
static bool is_named(const char *function, const char *name)
{
    size_t length = strlen(name);
    return strncmp(function, name, length) == 0 &&
           (function[length] == '\0' || function[length] == '_');
}

static CUresult follow(sim_plan *plan, const char *function)
{
    const sim_failure *failure = &plan->failure;
    if (failure->nth == 0 || (failure->function && !is_named(function, failure->function))) {
        return CUDA_SUCCESS;
    }
    plan->seen++;
    if (plan->seen < failure->nth || (plan->seen > failure->nth && !failure->repeats)) {
        return CUDA_SUCCESS;
    }
    plan->failed++;
    sim_explain(failure->result, "the test asked for it");
    return failure->result;
}

void sim_explain(CUresult result, const char *reason)
{
    if (sim.explains) {
        const char *name = sim_result_name(result);
        fprintf(stderr, "simulated CUDA: %s: %s: %s\n", sim_self()->function,
                name != NULL ? name : "an unknown error", reason);
    }
}

CUresult sim_enter(const char *function, unsigned rules)
{
    sim_lock();
    sim_thread *thread = sim_self();
    thread->function = function;
    sim_add(thread, SIM_CALLS, 1);
    SIM_REQUIRE(!thread->is_in_callback, NOT_PERMITTED, "a host function must not call CUDA");
    SIM_REQUIRE(!sim.is_forked, NOT_INITIALIZED, "the process was forked after cuInit()");
    SIM_TRY(follow(&thread->plan, function));
    SIM_TRY(follow(&process_plan, function));
    SIM_REQUIRE(sim.is_initialised || (rules & SIM_BEFORE_INIT), NOT_INITIALIZED,
                "cuInit() has not been called");
    if (rules & SIM_IN_CONTEXT) {
        SIM_TRY(sim_check_current());
        SIM_TRY(sim_current()->fault);
    }
    return (rules & SIM_UNSAFE) ? sim_check_unsafe_call() : CUDA_SUCCESS;
}

void sim_leave(const CUresult *entry)
{
    (void)entry;
    sim_unlock();
}
