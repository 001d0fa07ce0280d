/* Finds the mismatches that stall nobody. Now and then, and at a communicator's end, each rank
 * sends the digest of its calls to the next, which compares it with its own. Nobody waits for these
 * notes before MPI_Finalize, so they change no program's order of events. */
#ifndef SHC_PRELOAD_AUDIT_H
#define SHC_PRELOAD_AUDIT_H

#include "preload/mpi/comms.h"

/* Sends a note on the calls so far, and reads those that have come. It does not return from a
 * mismatch, unless the job is to run on. */
void audit_calls(const watched_comm *comm);

void audit_read_notes(void);

/* Collective. Returns once all ranks' notes have been read. `meanwhile` must read them. */
void audit_conclude(void (*meanwhile)(void));

#endif
