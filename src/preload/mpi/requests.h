/* The operations behind the program's requests. A request that is not here is not modelled. */
#ifndef SHC_PRELOAD_REQUESTS_H
#define SHC_PRELOAD_REQUESTS_H

#include "preload/mpi/operation.h"

/* Whoever has one is a user of its operation's communicator. */
typedef struct pending {
    operation operation;
    uint64_t serial;
    MPI_Comm child; /* that it is making, or NULL */
    uint64_t child_number;
    bool is_persistent;
    bool is_active;
} pending;

/* For a call that has begun its operation, and has then returned `code`, which this returns too. */
int requests_add(int code, const MPI_Request *request, const pending *made);

/* MPI may give a handle to another thread as soon as its request ends. So a thread that hears of
 * the end afterwards takes only what was there at the serial from before its call. */
extern _Atomic uint64_t
    requests_latest_serial; /* it changes under the lock, and publishes nothing */

static inline uint64_t requests_serial(void)
{
    return atomic_load_explicit(&requests_latest_serial, memory_order_relaxed);
}

#define ANY_SERIAL UINT64_MAX

/* These give an active operation, if the request has one. After the first it has none any more. */
bool requests_take(MPI_Request request, uint64_t serial, pending *taken);
bool requests_peek(MPI_Request request, pending *seen);

/* Ends what was taken, as operation_end() does. */
void pending_end(const pending *taken, const MPI_Status *status);

void requests_stop(void);

#endif
