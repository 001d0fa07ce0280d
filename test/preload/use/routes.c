/* Sees where each call runs, without asking the plugin. The program exports these PMPI_ names, so
 * any call that the plugin passes on comes through them. */
#include <dlfcn.h>

#include "preload/use/job.h"

static _Thread_local struct {
    MPI_Comm comm;
    const void *recv;
    bool has_reached_mpi;
} current;

static _Atomic long accelerated;

void route_begin(MPI_Comm comm, const void *recv)
{
    current.comm = comm;
    current.recv = recv;
    current.has_reached_mpi = false;
}

bool route_end(route wanted, const char *title)
{
    bool was_accelerated = !current.has_reached_mpi;
    wanted = is_accelerating ? wanted : ON_MPI;
    expect(wanted != ON_MPI || !was_accelerated, "%s: it did not reach MPI", title);
    expect(wanted != ON_SHARDCOLL || was_accelerated, "%s: it was left to MPI", title);
    accelerated += was_accelerated;
    return was_accelerated;
}

long route_count_accelerated(void)
{
    return accelerated;
}

/* The plugin's own calls have other buffers. */
#define PASS_ON(name, ...)                                                   \
    current.has_reached_mpi |= comm == current.comm && recv == current.recv; \
    return ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))(__VA_ARGS__, comm)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int PMPI_Allreduce(const void *send, void *recv, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm comm)
{
    PASS_ON(PMPI_Allreduce, send, recv, count, type, op);
}

int PMPI_Reduce_scatter_block(const void *send, void *recv, int count, MPI_Datatype type, MPI_Op op,
                              MPI_Comm comm)
{
    PASS_ON(PMPI_Reduce_scatter_block, send, recv, count, type, op);
}

int PMPI_Reduce_scatter(const void *send, void *recv, const int counts[], MPI_Datatype type,
                        MPI_Op op, MPI_Comm comm)
{
    PASS_ON(PMPI_Reduce_scatter, send, recv, counts, type, op);
}

int PMPI_Allgather(const void *send, int send_count, MPI_Datatype send_type, void *recv, int count,
                   MPI_Datatype type, MPI_Comm comm)
{
    PASS_ON(PMPI_Allgather, send, send_count, send_type, recv, count, type);
}

int PMPI_Allgatherv(const void *send, int send_count, MPI_Datatype send_type, void *recv,
                    const int counts[], const int offsets[], MPI_Datatype type, MPI_Comm comm)
{
    PASS_ON(PMPI_Allgatherv, send, send_count, send_type, recv, counts, offsets, type);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
