/* The job's state, and each thread's. */
#include "preload/mpi/job.h"

#include "preload/mpi/comms.h"

#define EAGER_NS (2 * SHC_MILLISECOND)
#define NAP_NS SHC_MILLISECOND

struct job job;
atomic_flag job_is_locked = ATOMIC_FLAG_INIT;
_Thread_local thread this_thread;

const shc_signature named_calls[FUNCTION_END] = {
#define FUNCTION(name, parameters, arguments) \
    [NUMBER_OF_##name] = {.kind = SHC_FOREIGN_BARE, .label_hash = NUMBER_OF_##name, .label = #name},
#include "preload/mpi/functions.def"
};

bool job_await(MPI_Request *request, uint64_t most_naps, void (*meanwhile)(void))
{
    struct timespec nap = shc_timespec(NAP_NS);
    uint64_t eager_until_ns = shc_now_ns() + EAGER_NS;
    for (uint64_t naps = 0; most_naps == 0 || naps < most_naps;) {
        int is_done = 0;
        if (PMPI_Test(request, &is_done, MPI_STATUS_IGNORE) != MPI_SUCCESS || is_done) {
            return is_done;
        }
        if (meanwhile != NULL) {
            meanwhile();
        }
        if (shc_now_ns() > eager_until_ns) {
            nanosleep(&nap, NULL);
            naps++;
        }
    }
    return false;
}

static pthread_key_t thread_key;

static void stop_polling(thread *self)
{
    self->failed_polls = 0;
    if (self->polled_comm != NULL) {
        shc_waiter_end(&self->waiter);
        comm_release(self->polled_comm);
        self->polled_comm = NULL;
    }
}

static void close_thread(void *argument)
{
    thread *self = argument;
    stop_polling(self);
    shc_waiter_close(&self->waiter);
    self->is_open = false;
}

static void create_key(void)
{
    pthread_key_create(&thread_key, close_thread);
}

void thread_prepare(thread *self)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    stop_polling(self);
    if (!self->is_open) {
        pthread_once(&once, create_key);
        self->is_open = true;
        /* The monitor must never see a waiter that may vanish with its thread. */
        if (pthread_setspecific(thread_key, self) == 0) {
            shc_waiter_open(&self->waiter);
        }
    }
}
