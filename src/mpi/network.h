/* The MPI transport: a network on a private communicator. Like all of this library, it calls only
 * PMPI_ names, so that a tool which watches the program's MPI calls does not see ours. */
#ifndef SHC_MPI_NETWORK_H
#define SHC_MPI_NETWORK_H

#include <mpi.h>

#include "transport/network.h"

typedef struct shc_mpi_transfer {
    shc_transfer *transfer;
    bool receives;
} shc_mpi_transfer;

typedef struct shc_mpi_network {
    shc_network base;
    MPI_Comm comm; /* MPI_COMM_NULL until start-up has made it; errors on it return */

    /* The active transfers. A transfer's handle is its index. */
    size_t count;
    size_t capacity;
    shc_mpi_transfer *active;
    MPI_Request *requests;
    int *ended; /* for MPI_Testsome */
    MPI_Status *statuses;
} shc_mpi_network;

shc_status shc_mpi_network_create(shc_mpi_network **network);

/* SHC_OK for MPI_SUCCESS, and otherwise an error that names the function and quotes MPI. */
shc_status shc_mpi_check(int code, const char *function);

#endif
