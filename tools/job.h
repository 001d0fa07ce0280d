/* The MPI job that a subcommand runs in. Without mpirun, that is a job of one rank. */
#ifndef SHC_TOOLS_JOB_H
#define SHC_TOOLS_JOB_H

#include "base/util.h"
#include "shardcoll_mpi.h"

typedef struct mpi_job {
    shc_comm *comm; /* over MPI_COMM_WORLD */
    int rank;
    int ranks;
} mpi_job;

/* Starts MPI at `thread_level`, such as MPI_THREAD_MULTIPLE, and shardcoll on it. If either fails,
 * that is printed and the process ends. */
void job_start(mpi_job *job, int thread_level);

/* If `status` is an error, prints it and ends the whole job with EXIT_FAILURE. The other ranks may
 * be anywhere, even inside MPI, so there is no orderly way out. */
void job_require(const mpi_job *job, shc_status status);

/* "ucx" or "mpi", for what joins its hosts; NULL on one host. */
const char *job_transport(const mpi_job *job);

/* Collective. Destroys the communicator and ends MPI. */
void job_finish(mpi_job *job);

#endif
