/* The communicators that are watched: the world, and the intracommunicators of more than one rank
 * that are made from it. Every member decides that alike. */
#ifndef SHC_PRELOAD_COMMS_H
#define SHC_PRELOAD_COMMS_H

#include "preload/mpi/job.h"

#define WORLD_ID UINT64_C(0x776f726c64)

enum {
    ALL_BINS = (1 << SHC_TAGGED_BINS) - 1
};

/* The ranks of a communicator in the job. Its copies share them. */
typedef struct members {
    int users;
    int job_ranks[];
} members;

/* A persistent collective has one of its own, with no handle: ranks may start those in any order.
 */
typedef struct watched_comm {
    shc_circle circle;
    MPI_Comm mpi;
    int rank;
    int size;
    members *members;

    /* Under the job's lock. */
    int users; /* its handle, and operations that may outlast that */
    unsigned open_receives[SHC_TAGGED_BINS +
                           1]; /* pending, from any rank: by bin, and last with any tag */
    uint64_t open_bins;

    /* Only its collectives change the rest, and those never overlap. */
    uint64_t untyped_digest;
    uint64_t children; /* calls that have made any, on some rank. One that MPI refused is not among
                          them. */
    bool is_untyped;   /* as SHC_COMM_UNTYPED */
    bool is_void;      /* MPI has refused a call of ours, so our count may not be the others' */
    bool has_ended;
    struct check *checks; /* that are still pending */

    shc_comm *engine; /* which accelerates it, or NULL */
    size_t *engine_counts;
    uint64_t credit_bytes;
    bool is_left_to_mpi;

    struct watched_comm *earlier; /* among those that have not ended */
    struct watched_comm *later;
} watched_comm;

static inline int comm_job_rank(const watched_comm *comm, int rank)
{
    return comm->members->job_ranks[rank];
}

/* Watches the world. Returns it, or NULL for want of memory. */
watched_comm *comms_start(void);

/* Ends them all, as MPI_Finalize does. They stay in the record until comms_stop(). */
void comms_end(uint64_t site);
void comms_stop(void);

/* NULL if it is not watched. */
watched_comm *comm_find(MPI_Comm mpi);

/* Watches the parent's child of that number, unless this rank's is MPI_COMM_NULL. */
void comm_adopt(watched_comm *parent, uint64_t number, const char *function, MPI_Comm child);

/* The same for a persistent collective. The caller is a user of the result, which may be NULL. */
watched_comm *comm_for_persistent(watched_comm *parent, uint64_t number, const char *function);

/* Records a collective, and returns its number. */
uint64_t comm_post(watched_comm *comm, shc_signature *call, uint64_t site);

/* Stops comparing this rank's calls with the others'. */
void comm_void(watched_comm *comm);

/* Posts its last call, and gives up its handle's use of it. */
void comm_end(watched_comm *comm, const char *function, uint64_t site);

/* Says so. It ends the job if the other ranks would wait for this one, in a check or in an
 * accelerated call. */
void comm_run_out_of_memory(void);

void comm_hold(watched_comm *comm);
void comm_release(watched_comm *comm);

#endif
