/* One call of a collective, from its wrapper's start to its end. */
#ifndef SHC_PRELOAD_COLLECTIVE_H
#define SHC_PRELOAD_COLLECTIVE_H

#include "preload/mpi/operation.h"
#include "preload/mpi/types.h"

/* What a rank sends to each other, or receives from it, in a v or w form. */
typedef struct shares {
    const int *counts; /* by rank; NULL if only the root has one */
    MPI_Datatype type;
    const MPI_Datatype *types; /* by rank, or NULL */
    elements with_root;
} shares;

typedef struct collective {
    operation operation;
    shc_signature signature;
    thread *thread;
    int code; /* of an accelerated call */
    bool has_shares;
    shares sent;
    shares received;
} collective;

/* Returns false if the communicator is not watched. The caller then describes it (describe.h). */
bool collective_open(collective *call, const void *caller, const shc_signature *name, MPI_Comm mpi);

/* These two go round a blocking call. Each of the last three returns `code`. */
void collective_block(collective *call);
int collective_end(collective *call, int code);

/* MPI has refused one of its collectives, which the other ranks may never have made. */
void collective_void(watched_comm *comm);

/* And this one before a call that gives a request, and one of the others after it. */
void collective_start(collective *call);
int collective_keep(collective *call, int code, const MPI_Request *request, const MPI_Comm *child);
int collective_keep_persistent(collective *call, int code, const MPI_Request *request);

#endif
