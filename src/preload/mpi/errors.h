/* MPI_ERRORS_ARE_FATAL would end the job before anybody could say why. So a handler of ours stands
 * in for it, unseen, and lets MPI abort only if there is no verdict. */
#ifndef SHC_PRELOAD_ERRORS_H
#define SHC_PRELOAD_ERRORS_H

#include "preload/mpi/operation.h"

void errors_start(void);

/* From now on the handler only passes errors on. */
void errors_stop(void);

/* MPI is about to end the job. Unless we know why, there may be a verdict to come. */
void errors_before_abort(int exit_status);

#endif
