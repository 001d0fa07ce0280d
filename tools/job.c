/* Starts and ends MPI and shardcoll. */
#include "job.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/settings.h"
#include "command.h"
#include "engine/open.h"

void job_start(mpi_job *job, int thread_level)
{
    shc_settings settings;
    if (shc_settings_load(&settings) != SHC_OK) {
        exit(command_fail(EXIT_FAILURE));
    }
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &job->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job->ranks);
    /* If one rank cannot start, all get an error that says why. */
    if (shc_comm_create_mpi(MPI_COMM_WORLD, NULL, &job->comm) != SHC_OK) {
        exit(command_fail(EXIT_FAILURE));
    }
}

void job_require(const mpi_job *job, shc_status status)
{
    if (status != SHC_OK) {
        fflush(stdout);
        shc_warn("rank %d: %s", job->rank, shc_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        exit(EXIT_FAILURE); /* the standard lets MPI_Abort() return */
    }
}

const char *job_transport(const mpi_job *job)
{
    static const char *const names[] = {
        [SHC_TRANSPORT_AUTO] = NULL, [SHC_TRANSPORT_UCX] = "ucx", [SHC_TRANSPORT_MPI] = "mpi"};
    return names[shc_comm_transport(job->comm)];
}

void job_finish(mpi_job *job)
{
    /* Once any rank exits with an error, the launcher may kill rank 0. */
    fflush(stdout);
    job_require(job, shc_comm_destroy(job->comm));
    job->comm = NULL;
    MPI_Finalize();
}
