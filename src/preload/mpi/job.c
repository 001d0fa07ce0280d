/* The job's state, and each thread's. */
#include "preload/mpi/job.h"

#include <stdlib.h>

#include "base/error.h"
#include "preload/mpi/comms.h"

#define EAGER_NS (2 * SHC_MILLISECOND)
#define NAP_NS SHC_MILLISECOND

struct job job;
atomic_flag job_is_locked = ATOMIC_FLAG_INIT;
_Thread_local thread *this_thread __attribute__((tls_model("initial-exec")));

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

bool job_is_truncation(int code)
{
    int class = MPI_SUCCESS;
    PMPI_Error_class(code, &class);
    return class == MPI_ERR_TRUNCATE;
}

static pthread_key_t thread_key;
static bool has_key;

void thread_stop_polling(thread *self)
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
    thread_stop_polling(self);
    shc_waiter_close(&self->waiter);
    this_thread = NULL;
    free(self);
}

static void create_key(void)
{
    has_key = pthread_key_create(&thread_key, close_thread) == 0;
}

/* Without a key it outlasts its thread, which does no harm. */
thread *thread_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    this_thread = calloc(1, sizeof *this_thread);
    if (this_thread == NULL) {
        shc_warn("rank %d has no memory to watch a thread", job.rank);
        PMPI_Abort(MPI_COMM_WORLD, SHC_FAULT_EXIT_STATUS);
        abort();
    }
    this_thread->place = shc_guest_caller();
    shc_waiter_open(&this_thread->waiter);
    if (has_key) {
        pthread_setspecific(thread_key, this_thread);
    }
    return this_thread;
}
