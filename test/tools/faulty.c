/* Linked into the command, these functions take the place of the libraries' own, and spoil the
 * results that $FAULT names. The tests prove with them that the benchmarks notice. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "shardcoll_model.h"

/* The library's function of this name. */
#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

/* Takes what should have gone to the library. It holds any tensor of the tests. */
static char lost[1 << 20];

static bool is_fault(const char *name)
{
    const char *fault = getenv("FAULT");
    return fault != NULL && strcmp(fault, name) == 0;
}

static bool is_fault_of_rank_1(const char *name)
{
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank == 1 && is_fault(name);
}

shc_status shc_reduce_scatter(const void *send, void *recv, size_t recv_count, shc_dtype dtype,
                              shc_op op, shc_comm *comm, const shc_options *options)
{
    static int calls;
    bool skips = is_fault_of_rank_1("shardcoll-works-once") && calls++ > 0;
    return REAL(shc_reduce_scatter)(send, skips ? lost : recv, recv_count, dtype, op, comm,
                                    options);
}

int MPI_Allgather(const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf,
                  int recvcount, MPI_Datatype recvtype, MPI_Comm comm)
{
    int status = PMPI_Allgather(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm);
    if (is_fault_of_rank_1("mpi-flips-a-bit")) {
        *(char *)recvbuf ^= 1;
    }
    return status;
}

shc_status shc_model_gradient(shc_model *model, int parameter, void **gradient)
{
    if (is_fault_of_rank_1("gradient-is-missing") && parameter == 0) {
        *gradient = lost;
        return SHC_OK;
    }
    return REAL(shc_model_gradient)(model, parameter, gradient);
}

shc_status shc_model_parameter_span(shc_model *model, int parameter, shc_span *span)
{
    static int updates;
    shc_status status = REAL(shc_model_parameter_span)(model, parameter, span);
    if (parameter == 0 && updates++ > 0) {
        span->data = is_fault_of_rank_1("update-is-lost") ? lost : span->data;
    }
    return status;
}
