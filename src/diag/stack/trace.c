/* Visits the threads in rounds, until each is either found at rest or has been sampled. */
#include "diag/stack/trace.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "diag/stack/sampler.h"

#define ROUND_NS SHC_MILLISECOND

/* More CPU time than it takes to enter or to leave a sleep. */
#define STRIDE_NS (50 * SHC_MICROSECOND)

/* A thread that is yet to be caught.
 *
 * ppoll(), sigwait() and the like lift a thread's signal mask while they last, which includes the
 * wait for a CPU after waking. A signal chosen by that mask would stay pending, and end the next
 * such call. So a thread is sampled only under a mask that is known to be its own. */
typedef struct quarry {
    shc_task task;
    shc_trace *trace;
    shc_sample *sample;
    bool has_own_mask;
    uint64_t own_mask;
    shc_task_status seen; /* when it last made a stride, or slept, or changed its mask */
    uint64_t seen_cpu_ns;
    int strides; /* in a row */
} quarry;

typedef struct chase {
    shc_space *space;
    shc_symbols **symbols;
    shc_snapshot *snapshot;
    quarry *quarries;
    size_t count;
} chase;

/* A mask that it has between two strides, with no sleep in either, is its own. */
static void learn_mask_of_running(quarry *thread, const shc_task_status *status)
{
    uint64_t cpu_ns = shc_sampler_cpu_ns(thread->task.thread);
    bool is_steady = thread->seen.state == 'R' && status->sleeps == thread->seen.sleeps &&
                     status->blocked_signals == thread->seen.blocked_signals;
    if (is_steady && cpu_ns - thread->seen_cpu_ns < STRIDE_NS) {
        return;
    }
    thread->strides = is_steady ? thread->strides + 1 : 0;
    thread->seen = *status;
    thread->seen_cpu_ns = cpu_ns;
    if (thread->strides >= 2) {
        thread->has_own_mask = true;
        thread->own_mask = status->blocked_signals;
    }
}

/* Whether it has run since `before`. Then its rest was too short to read, but it may still have
 * shown its own mask. */
static bool has_moved(quarry *thread, const shc_task_status *before, long system_call)
{
    shc_task_rest rest;
    shc_task_status after;
    bool is_at_rest = shc_task_read_rest(thread->task, &rest) == 0;
    if (!shc_task_read_status(thread->task, &after)) {
        return true;
    }
    if (shc_system_call_keeps_mask(system_call) &&
        after.blocked_signals == before->blocked_signals) {
        thread->has_own_mask = true;
        thread->own_mask = after.blocked_signals;
    }
    /* To be at rest again, it must have left the CPU once more. */
    return !is_at_rest || after.sleeps != before->sleeps ||
           after.preemptions != before->preemptions;
}

/* Each of the catch functions returns whether there is no more to learn of the thread. */
static bool catch_at_rest(const chase *hunt, quarry *thread, const shc_task_status *status)
{
    shc_trace *trace = thread->trace;
    trace->stack.state =
        status->state == 'T' || status->state == 't' ? SHC_THREAD_STOPPED : SHC_THREAD_BLOCKED;
    trace->backtrace.problem = "it moved whenever its stack was read";
    shc_task_rest rest;
    int error = shc_task_read_rest(thread->task, &rest);
    if (error == EACCES || error == EPERM) {
        trace->backtrace.problem = "its stack may not be read: that needs the permission to ptrace";
        return true;
    }
    if (error != 0) {
        return false;
    }
    bool is_in_call = rest.system_call >= 0;
    if (is_in_call) {
        shc_name_system_call(rest.system_call, trace->stack.blocked_in,
                             sizeof trace->stack.blocked_in);
    }
    hunt->snapshot->registers = shc_cpu_registers_at(rest.pc - is_in_call, rest.stack_pointer);
    shc_space_copy_stack(hunt->space, hunt->snapshot);
    if (has_moved(thread, status, rest.system_call)) {
        return false;
    }
    trace->backtrace = shc_unwind(hunt->symbols, hunt->space, hunt->snapshot);
    /* A page fault, or a sample for another watchdog, counts only if it lasts to the deadline. */
    return trace->stack.state == SHC_THREAD_STOPPED ||
           (is_in_call && rest.system_call != SYS_process_vm_readv);
}

static bool catch_running(quarry *thread, const shc_task_status *status)
{
    const char **problem = &thread->trace->backtrace.problem;
    thread->trace->stack.state = SHC_THREAD_COMPUTING;
    *problem = thread->task.process == getpid() ? shc_sampler_obstacle()
                                                : "it is running, and in another process";
    if (*problem != NULL) {
        return true;
    }
    *problem = "it was not sampled in time: it waits for a CPU, naps, or computes in the kernel";
    learn_mask_of_running(thread, status);
    if (thread->sample == NULL && thread->has_own_mask &&
        thread->own_mask == status->blocked_signals) {
        thread->sample = shc_sample_start(thread->task.thread, status->blocked_signals, problem);
    }
    return false;
}

static bool catch_thread(const chase *hunt, quarry *thread)
{
    shc_stack *stack = &thread->trace->stack;
    memset(stack->blocked_in, 0, sizeof stack->blocked_in);
    thread->trace->backtrace.count = 0;
    const shc_snapshot *sampled =
        thread->sample != NULL ? shc_sample_snapshot(thread->sample) : NULL;
    if (sampled != NULL) {
        stack->state = SHC_THREAD_COMPUTING;
        thread->trace->backtrace = shc_unwind(hunt->symbols, hunt->space, sampled);
        return true;
    }
    shc_task_status status;
    if (!shc_task_read_status(thread->task, &status) || strncmp(status.name, "shc-", 4) == 0) {
        stack->threads = 0;
        return true;
    }
    memcpy(stack->thread_name, status.name, sizeof stack->thread_name);
    return status.state == 'R' ? catch_running(thread, &status)
                               : catch_at_rest(hunt, thread, &status);
}

static void catch_all(chase *hunt, uint64_t deadline_ns)
{
    while (hunt->count > 0) {
        bool is_last_round = shc_now_ns() >= deadline_ns;
        size_t left = 0;
        for (quarry *thread = hunt->quarries; thread < hunt->quarries + hunt->count; thread++) {
            if (!catch_thread(hunt, thread) && !is_last_round) {
                hunt->quarries[left++] = *thread;
            } else if (thread->sample != NULL) {
                shc_sample_end(thread->sample);
            }
        }
        hunt->count = left;
        if (left > 0) {
            struct timespec pause = shc_timespec(ROUND_NS);
            nanosleep(&pause, NULL);
        }
    }
}

/* Through a thread that lives: the first may have ended, and then shows no memory. */
static void open_space(shc_space *space, int process, const int *threads, size_t count)
{
    shc_space_open(space, (shc_task){process, threads[0]});
    for (size_t i = 1; i < count && space->count == 0; i++) {
        shc_space_close(space);
        shc_space_open(space, (shc_task){process, threads[i]});
    }
}

/* `traces` and `hunt` have room for all the threads. */
static void trace_threads(shc_traces *traces, chase *hunt, int process, const int *threads,
                          size_t count, uint64_t deadline_ns)
{
    int caller = (int)syscall(SYS_gettid);
    open_space(&traces->space, process, threads, count);
    for (size_t i = 0; i < count; i++) {
        if (threads[i] != caller) {
            traces->threads[i].stack = (shc_stack){.threads = 1, .thread = threads[i]};
            hunt->quarries[hunt->count++] =
                (quarry){.task = {process, threads[i]}, .trace = &traces->threads[i]};
        }
    }
    catch_all(hunt, deadline_ns);
    for (size_t i = 0; i < count; i++) {
        if (traces->threads[i].stack.threads > 0) {
            traces->threads[traces->count++] = traces->threads[i];
        }
    }
}

const char *shc_traces_take(shc_traces *traces, int process, shc_symbols **symbols,
                            uint64_t deadline_ns)
{
    int *threads;
    size_t count;
    if (!shc_task_list(process, &threads, &count)) {
        free(threads);
        return "its threads cannot be listed in /proc";
    }
    *traces = (shc_traces){.threads = calloc(count, sizeof *traces->threads)};
    chase hunt = {.space = &traces->space,
                  .symbols = symbols,
                  .snapshot = malloc(sizeof *hunt.snapshot),
                  .quarries = calloc(count, sizeof *hunt.quarries)};
    bool has_memory = traces->threads != NULL && hunt.snapshot != NULL && hunt.quarries != NULL;
    if (has_memory) {
        trace_threads(traces, &hunt, process, threads, count, deadline_ns);
    } else {
        free(traces->threads);
    }
    free(hunt.quarries);
    free(hunt.snapshot);
    free(threads);
    return has_memory ? NULL : "there is no memory for its stacks";
}

void shc_traces_free(shc_traces *traces)
{
    shc_space_close(&traces->space);
    free(traces->threads);
}
