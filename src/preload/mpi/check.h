/* SHC_CHECK: the ranks compare each collective before MPI sees it. */
#ifndef SHC_PRELOAD_CHECK_H
#define SHC_PRELOAD_CHECK_H

#include "preload/mpi/collective.h"

/* The call has been posted. This does not return from a mismatch, unless the job is to run on. A
 * call that may not block waits only briefly: a correct program may count on its return. */
void check_call(const collective *call, bool may_block);

/* Waits for the checks that such calls have left pending: Open MPI 4 crashes if a collective
 * outlasts its communicator. */
void check_finish(watched_comm *comm);

#endif
