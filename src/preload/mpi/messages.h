/* Sends, for the wrappers that calls.def makes. */
#ifndef SHC_PRELOAD_MESSAGES_H
#define SHC_PRELOAD_MESSAGES_H

#include "preload/mpi/job.h"

typedef struct send_mode {
    const shc_signature *name;
    bool waits; /* for the receiver, if MPI so chooses */
    bool is_persistent;
    int (*send)(SEND_PARAMETERS);
    int (*start)(SEND_PARAMETERS, MPI_Request *request);
} send_mode;

int send_blocking(const void *caller, const send_mode *mode, SEND_PARAMETERS);
int send_with_request(const void *caller, const send_mode *mode, SEND_PARAMETERS,
                      MPI_Request *request);

#endif
