/* The MPI transport is linked into this program, and so calls these. MPI_ names reach MPI itself.
 */
#include <mpi.h>
#include <stdlib.h>

#include "support/ranks.h"
#include "transport/stand_ins.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int MPIX_Query_cuda_support(void);

int MPIX_Query_cuda_support(void)
{
    return !stand_ins.denies;
}

static int note_request(flight *begun, int code, const MPI_Request *request)
{
    if (begun != NULL) {
        begun->request = *request;
    }
    return code;
}

int PMPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
               MPI_Request *request)
{
    flight *begun = flight_begin(data, (uint64_t)count, false);
    data = begun != NULL ? begun->copy : data;
    int code = begun != NULL /* Open MPI has one request for all sends that end at once */
                   ? MPI_Issend(data, count, type, peer, tag, comm, request)
                   : MPI_Isend(data, count, type, peer, tag, comm, request);
    return note_request(begun, code, request);
}

int PMPI_Irecv(void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
               MPI_Request *request)
{
    flight *begun = flight_begin(data, (uint64_t)count, true);
    data = begun != NULL ? begun->copy : data;
    return note_request(begun, MPI_Irecv(data, count, type, peer, tag, comm, request), request);
}

static void land(flight *ended, const MPI_Status *status, int code)
{
    int is_cancelled = 0;
    int bytes = 0;
    if (ended == NULL) {
        return;
    }
    MPI_Test_cancelled(status, &is_cancelled);
    if (ended->receives && !is_cancelled && code == MPI_SUCCESS) {
        MPI_Get_count(status, MPI_BYTE, &bytes);
    }
    flight_end(ended, (uint64_t)bytes);
}

int PMPI_Testsome(int count, MPI_Request requests[], int *ended, int indices[],
                  MPI_Status statuses[])
{
    flights_check(__func__);
    flight **flights = rank_allocate((size_t)count * sizeof(flight *));
    for (int i = 0; i < count; i++) {
        flights[i] = flight_of(requests[i]);
    }
    int code = MPI_Testsome(count, requests, ended, indices, statuses);
    for (int i = 0; i < *ended; i++) {
        land(flights[indices[i]], &statuses[i], code == MPI_SUCCESS ? code : statuses[i].MPI_ERROR);
    }
    free(flights);
    return code;
}

int PMPI_Test(MPI_Request *request, int *has_ended, MPI_Status *ignored)
{
    MPI_Status status;
    expect(ignored == MPI_STATUS_IGNORE, "the stand-in gives no status");
    flights_check(__func__);
    flight *tested = flight_of(*request);
    int code = MPI_Test(request, has_ended, &status);
    land(*has_ended ? tested : NULL, &status, code);
    return code;
}

int PMPI_Iprobe(int peer, int tag, MPI_Comm comm, int *found, MPI_Status *status)
{
    flights_check(__func__);
    return MPI_Iprobe(peer, tag, comm, found, status);
}

int PMPI_Request_free(MPI_Request *request)
{
    flight *pending = flight_of(*request);
    if (pending != NULL) {
        flight_lose(pending);
    }
    return MPI_Request_free(request);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
