/* The thread that follows the streams. It asks after events, and never waits for one. */
#include "base/thread.h"
#include "preload/nccl/parts.h"

#define NAP_NS (5 * SHC_MILLISECOND)
#define LAST_LOOKS_NS SHC_SECOND

static pthread_t poller;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static uint64_t stop_ns; /* 0 until the process exits */

typedef enum progress {
    ENQUEUED,
    STARTED,
    ENDED
} progress;

static shc_status ask_driver(const shc_batch *batch, CUcontext context, progress *found)
{
    bool has_passed = false;
    SHC_TRY(batch->end != NULL ? shc_driver_has_passed(context, batch->end, &has_passed) : SHC_OK);
    *found = has_passed ? ENDED : STARTED;
    for (size_t i = 0; !batch->has_started && *found == STARTED && i < batch->stream_count; i++) {
        SHC_TRY(shc_driver_has_passed(context, batch->starts[i], &has_passed));
        *found = has_passed ? STARTED : ENQUEUED;
    }
    return SHC_OK;
}

/* A program may wait for the child of a split, and never ask the parent how it went. */
static bool ends_unmarked(const shc_nccl_comm *comm, const shc_batch *batch)
{
    return batch->phase == SHC_BATCH_LAUNCHED
               ? batch->end == NULL
               : batch->phase == SHC_BATCH_IN_PROGRESS && batch->stream_count == 0 &&
                     comm->splits_met >= batch->split;
}

/* Returns whether the oldest batch has ended. */
static bool look_at_oldest(shc_nccl_comm *comm)
{
    shc_batch copy = *comm->oldest; /* it may be dropped meanwhile */
    CUcontext context = comm->pool->context;
    progress found;
    shc_nccl_unlock();
    shc_status status = ask_driver(&copy, context, &found);
    shc_nccl_lock();
    if (status != SHC_OK) {
        (stop_ns == 0 ? shc_nccl_give_up : shc_nccl_drop)(comm);
    }
    if (status != SHC_OK || comm->stage != SHC_NCCL_WATCHED || found == ENQUEUED) {
        return false;
    }
    if (found == ENDED || ends_unmarked(comm, &copy)) {
        shc_queue_end(comm);
        return true;
    }
    shc_queue_start(comm);
    shc_queue_show_wait(comm);
    return false;
}

static bool is_busy(const shc_nccl_comm *comm)
{
    return comm->stage == SHC_NCCL_WATCHED && comm->oldest != NULL;
}

static void look_at_all(void)
{
    for (shc_nccl_comm *comm = shc_nccl_comms, *next; comm != NULL; comm = next) {
        next = comm->next;
        if (is_busy(comm)) {
            comm->users++;
            while (is_busy(comm) && look_at_oldest(comm)) {
            }
            next = comm->next;
            shc_nccl_release(comm);
        }
    }
}

static bool any_is_busy(void)
{
    const shc_nccl_comm *comm = shc_nccl_comms;
    while (comm != NULL && !is_busy(comm)) {
        comm = comm->next;
    }
    return comm != NULL;
}

/* What may have ended unseen must not look deserted. */
static void drop_the_unknown(void)
{
    for (shc_nccl_comm *comm = shc_nccl_comms; comm != NULL; comm = comm->next) {
        if (comm->stage == SHC_NCCL_FORMING || (is_busy(comm) && comm->oldest->may_be_over)) {
            shc_nccl_drop(comm);
        }
    }
}

/* It naps after every look, so a stream of calls wakes it only once. */
static void *run_poller(void *unused)
{
    struct timespec nap = shc_timespec(NAP_NS);
    shc_nccl_lock();
    for (;;) {
        while (stop_ns == 0 && !any_is_busy()) {
            shc_nccl_sleep(&work, UINT64_MAX);
        }
        bool is_last = stop_ns != 0 && (shc_now_ns() >= stop_ns || !any_is_busy());
        look_at_all();
        if (is_last) {
            break;
        }
        shc_nccl_unlock();
        nanosleep(&nap, NULL);
        shc_nccl_lock();
    }
    drop_the_unknown();
    shc_nccl_unlock();
    return unused;
}

shc_status shc_poller_start(void)
{
    return shc_thread_start(&poller, "shc-streams", run_poller, NULL);
}

void shc_poller_wake(void)
{
    pthread_cond_signal(&work);
}

void shc_poller_stop(bool is_patient)
{
    shc_nccl_lock();
    stop_ns = shc_now_ns() + (is_patient ? LAST_LOOKS_NS : 0);
    shc_poller_wake();
    shc_nccl_unlock();
    struct timespec deadline = shc_timespec(shc_unix_ns() + 3 * LAST_LOOKS_NS);
    pthread_timedjoin_np(poller, NULL, &deadline);
}
