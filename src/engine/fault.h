/* How a communicator fails. A fault of the job comes from the watchdog, to every rank. A rank's own
 * trouble is told by that rank: to host-mates through shared memory, and to other hosts by a note.
 * The engine's lock is held in all of these. */
#ifndef SHC_ENGINE_FAULT_H
#define SHC_ENGINE_FAULT_H

#include "base/error.h"
#include "engine/engine.h"

typedef struct shc_fault {
    shc_status status; /* never changes once it is not SHC_OK */
    char error[SHC_ERROR_BYTES];
    bool abort_is_due;       /* `error` has its text */
    uint64_t spared;         /* how many faults the job had before its time */
    struct shc_notes *notes; /* NULL on one host */
} shc_fault;

/* How many faults the job has had, as far as this rank is to know by now. */
uint64_t shc_fault_count(shc_engine *engine);

shc_status shc_fault_open(shc_comm *comm);
/* Starts to listen to other hosts, once the network is chosen. */
void shc_fault_connect(shc_comm *comm);
void shc_fault_close(shc_comm *comm);

/* The communicator's status. If that is a failure, this thread's error text becomes its. */
shc_status shc_fault_status(const shc_comm *comm);

/* Fails the communicator with this thread's error text, and tells every rank. Only the first
 * failure counts. */
void shc_fault_raise(shc_comm *comm, shc_status status);

/* The same for shc_comm_abort(). A thread that may not use the network leaves it to one that may.
 */
void shc_fault_abort(shc_comm *comm, const char *reason);

/* The same, for a rank that cannot take its part in what the others are in the middle of. Returns
 * the communicator's status. */
shc_status shc_fault_drop_out(shc_comm *comm, shc_status status);

/* Takes on the failure that a host-mate has announced, and returns its status. */
shc_status shc_fault_adopt_from_mate(shc_comm *comm, int mate);

/* Fails the communicator if the job has had a fault since it was created, or an abort is due. */
void shc_fault_heed(shc_comm *comm);

/* Acts on what the watchdog and other ranks have said. */
void shc_fault_listen(shc_comm *comm);

/* Whether a note has yet to reach its rank. */
bool shc_fault_is_sending(const shc_comm *comm);

#endif
