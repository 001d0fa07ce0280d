/* MPI_Finalize() starts by deleting the attributes of MPI_COMM_SELF, the newest first. The program
 * may destroy its communicators in the callback of an older one, so ours only starts to watch for
 * the moment when all have run. By then the thread is deep inside MPI, waiting for the other ranks.
 */
#include "mpi/finalize.h"

#include <mpi.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "engine/open.h"

#define NAP_NS (20 * SHC_MILLISECOND)

static int job_rank;
static _Atomic bool has_begun; /* it publishes nothing */

bool shc_mpi_is_finalized(void)
{
    int is_finalized = 0;
    if (atomic_load_explicit(&has_begun, memory_order_relaxed)) {
        PMPI_Finalized(&is_finalized); /* which any thread may call, at any time */
    }
    return is_finalized;
}

static void tell_if_finalized(void)
{
    if (shc_mpi_is_finalized()) {
        shc_engine_finalize(SHC_MPI_JOB_ID, job_rank);
    }
}

static void *await_finalize(void *unused)
{
    struct timespec nap = shc_timespec(NAP_NS);
    while (!shc_mpi_is_finalized()) {
        nanosleep(&nap, NULL);
    }
    tell_if_finalized();
    return unused;
}

/* In place of MPI_COMM_NULL_COPY_FN, which is no PMPI_ name. */
static int copy_nothing(MPI_Comm self, int key, void *unused, void *value, void *copy, int *copied)
{
    (void)self, (void)key, (void)unused, (void)value, (void)copy;
    *copied = 0;
    return MPI_SUCCESS;
}

static int note_beginning(MPI_Comm self, int key, void *value, void *unused)
{
    (void)self, (void)key, (void)value, (void)unused;
    atomic_store_explicit(&has_begun, true, memory_order_relaxed);
    pthread_t thread;
    /* Without the thread, ranks that wait for this one call it a straggler. */
    if (shc_engine_exists(SHC_MPI_JOB_ID, job_rank) &&
        shc_thread_start(&thread, "shc-finalize", await_finalize, NULL) == SHC_OK) {
        pthread_detach(thread);
        atexit(tell_if_finalized); /* the process may end within one nap */
    }
    return MPI_SUCCESS;
}

static void set_attribute(void)
{
    int key;
    PMPI_Comm_rank(MPI_COMM_WORLD, &job_rank);
    if (PMPI_Comm_create_keyval(copy_nothing, note_beginning, &key, NULL) == MPI_SUCCESS) {
        PMPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
        PMPI_Comm_free_keyval(&key);
    }
}

void shc_mpi_watch_finalize(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_attribute);
}
