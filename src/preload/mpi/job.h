/* What all of the module shares: the job, its lock, and each thread's place in MPI. */
#ifndef SHC_PRELOAD_JOB_H
#define SHC_PRELOAD_JOB_H

#include <sched.h>

#include "guest/guest.h"
#include "guest/waiter.h"
#include "preload/mpi/module.h"

/* By then a mismatch that the records show has been reported, even if some ranks are late. */
#define VERDICT_NS (8 * SHC_SECOND)

/* Set in MPI_Init, and the same until MPI_Finalize. */
extern struct job {
    shc_settings settings;
    int rank;
    int ranks;
    bool has_threads; /* several may call MPI, and one may end while another does */
    MPI_Comm own;     /* a copy of the world, for our own messages; errors on it return */
    shc_record *record;
} job;

/* It guards the tables of communicators and requests, the counts of users, and the flows. MPI is
 * never called under it. */
extern atomic_flag job_is_locked;

static inline void job_lock(void)
{
    while (job.has_threads &&
           atomic_flag_test_and_set_explicit(&job_is_locked, memory_order_acquire)) {
        sched_yield();
    }
}

static inline void job_unlock(void)
{
    atomic_flag_clear_explicit(&job_is_locked, memory_order_release);
}

/* Tests a request of our own until it ends, with naps once that takes long. `meanwhile` may be
 * NULL. Returns false after `most_naps`, unless that is 0. A nap is about a millisecond, and unlike
 * a clock it does not count the time for which a job was suspended. */
bool job_await(MPI_Request *request, uint64_t most_naps, void (*meanwhile)(void));

bool job_is_truncation(int code);

/* The functions, which a signature knows by these numbers. */
enum {
    NO_FUNCTION,
#define FUNCTION(name, parameters, arguments) NUMBER_OF_##name,
#include "preload/mpi/functions.def"
    FUNCTION_END
};

/* A signature that has only its name. */
#define NAMED(function) (&named_calls[NUMBER_OF_##function])
extern const shc_signature named_calls[FUNCTION_END];

/* Where a call that ends requests of MPI's choosing has their statuses. */
typedef struct thread_ends {
    const void *caller;
    MPI_Status *statuses;
    int count;
    bool have_errors; /* in their MPI_ERROR */
} thread_ends;

typedef struct thread {
    shc_waiter waiter;
    shc_caller *place;
    unsigned failed_polls;            /* in a row */
    struct watched_comm *polled_comm; /* of which it is a user while its wait is a polled one */
    const void *caller;               /* in a call that ends communicators */

    /* For an error that MPI may raise: what it is waiting for, and where MPI puts the status. */
    const struct operation *awaited;
    const MPI_Status *status;
    const thread_ends *ends;
} thread;

/* Only a pointer, for which the loader always has room in its fastest kind of storage. */
extern _Thread_local thread *this_thread __attribute__((tls_model("initial-exec")));

thread *thread_open(void);
void thread_stop_polling(thread *self);

static inline thread *thread_find(void)
{
    return this_thread != NULL ? this_thread : thread_open();
}

/* For any call that is not a poll. */
static inline thread *thread_enter(void)
{
    thread *self = thread_find();
    if (self->failed_polls != 0) {
        thread_stop_polling(self);
    }
    return self;
}

static inline uint64_t thread_site(const void *caller)
{
    return shc_guest_site_of(thread_enter()->place, caller);
}

#endif
