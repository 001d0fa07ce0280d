/* Starts a communicator from one of MPI's. Only non-blocking calls are used, so that a rank which
 * never comes ends in a timeout and not in a hang. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "diag/recorder/caller.h"
#include "engine/open.h"
#include "mpi/finalize.h"
#include "mpi/network.h"
#include "shardcoll_mpi.h"

#define EAGER_NS SHC_MILLISECOND
#define NAP_NS (100 * SHC_MICROSECOND)

/* What MPI writes to. It is left to MPI for good if a call does not end. */
typedef struct landing {
    struct landing *next; /* among those left */
    MPI_Comm copy;
    size_t bytes; /* for each rank */
    char cards[];
} landing;

static _Atomic(landing *) left_to_mpi; /* so that a leak checker sees that this is meant */

typedef struct starter {
    MPI_Comm theirs;
    shc_mpi_network *network;
    int rank;
    int ranks;
    int job_rank;
    landing *place; /* kept between rounds, since a rank that missed one could tell nobody why */
} starter;

/* A collective cannot be cancelled. If we give up, MPI keeps the request and what it refers to. */
static shc_status finish(const starter *s, MPI_Request *request, uint64_t timeout_ns)
{
    uint64_t start_ns = shc_now_ns();
    for (;;) {
        int done;
        SHC_TRY(shc_mpi_check(PMPI_Test(request, &done, MPI_STATUS_IGNORE), "MPI_Test"));
        uint64_t waited_ns = shc_now_ns() - start_ns;
        if (done) {
            return SHC_OK;
        }
        if (timeout_ns != 0 && waited_ns >= timeout_ns) {
            s->network->base.has_strays = true;
            return SHC_ERR_TIMEOUT; /* the caller knows what to say */
        }
        if (waited_ns > EAGER_NS) {
            /* The missing rank may be waiting for a call that is pending here. */
            shc_status status = shc_engine_poll(SHC_MPI_JOB_ID, s->job_rank);
            if (status != SHC_OK) {
                s->network->base.has_strays = true;
                return status;
            }
            struct timespec nap = shc_timespec(NAP_NS);
            nanosleep(&nap, NULL);
        }
    }
}

/* `copy` is the caller's to free, unless this fails. */
static shc_status duplicate(starter *s, MPI_Comm *copy, uint64_t timeout_ns)
{
    MPI_Request request;
    SHC_TRY(shc_mpi_check(PMPI_Comm_idup(s->theirs, copy, &request), "MPI_Comm_idup"));
    SHC_TRY(finish(s, &request, timeout_ns));
    s->network->comm = *copy;
    return shc_mpi_check(PMPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN),
                         "MPI_Comm_set_errhandler");
}

static shc_status gather_into(starter *s, landing *place, size_t bytes, uint64_t timeout_ns)
{
    if (s->network->comm == MPI_COMM_NULL) {
        SHC_TRY(duplicate(s, &place->copy, timeout_ns));
    }
    MPI_Request request;
    int code = PMPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, place->cards, (int)bytes, MPI_BYTE,
                               s->network->comm, &request);
    SHC_TRY(shc_mpi_check(code, "MPI_Iallgather"));
    return finish(s, &request, timeout_ns);
}

static shc_status all_gather(void *context, const void *send, void *recv, size_t bytes,
                             uint64_t timeout_ns)
{
    starter *s = context;
    if (s->place == NULL || s->place->bytes < bytes) {
        free(s->place);
        s->place = calloc(1, sizeof(landing) + (size_t)s->ranks * bytes);
        if (s->place == NULL) {
            return shc_fail(SHC_ERR_MEMORY, "out of memory for the start-up of %d ranks", s->ranks);
        }
        s->place->bytes = bytes;
    }
    landing *place = s->place;
    memcpy(place->cards + (size_t)s->rank * bytes, send, bytes);
    shc_status status = gather_into(s, place, bytes, timeout_ns);
    if (status == SHC_OK) {
        memcpy(recv, place->cards, (size_t)s->ranks * bytes);
    }
    if (s->network->base.has_strays) {
        place->next = atomic_exchange(&left_to_mpi, place);
        s->place = NULL;
    }
    return status;
}

static shc_status check_usable(MPI_Comm mpi)
{
    int started;
    int ended;
    int is_inter;
    PMPI_Initialized(&started);
    PMPI_Finalized(&ended);
    if (!started || ended) {
        return shc_fail(SHC_ERR_STATE,
                        "shc_comm_create_mpi: call it between MPI_Init and MPI_Finalize");
    }
    if (mpi == MPI_COMM_NULL || mpi == (MPI_Comm)0) {
        return shc_fail(SHC_ERR_ARGUMENT, "shc_comm_create_mpi: mpi is MPI_COMM_NULL");
    }
    SHC_TRY(shc_mpi_check(PMPI_Comm_test_inter(mpi, &is_inter), "MPI_Comm_test_inter"));
    return is_inter ? shc_fail(SHC_ERR_ARGUMENT,
                               "shc_comm_create_mpi: mpi is an intercommunicator: merge it first")
                    : SHC_OK;
}

/* The caller frees them. NULL if memory is short, or if a rank is of another MPI_COMM_WORLD. */
static int *find_job_ranks(MPI_Comm mpi, int ranks)
{
    int *job_ranks = calloc(2 * (size_t)ranks, sizeof *job_ranks);
    if (job_ranks == NULL) {
        return NULL;
    }
    int *own_ranks = job_ranks + ranks;
    for (int rank = 0; rank < ranks; rank++) {
        own_ranks[rank] = rank;
    }
    MPI_Group group;
    MPI_Group world;
    PMPI_Comm_group(mpi, &group);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    bool are_known =
        PMPI_Group_translate_ranks(group, ranks, own_ranks, world, job_ranks) == MPI_SUCCESS;
    PMPI_Group_free(&group);
    PMPI_Group_free(&world);
    for (int rank = 0; rank < ranks; rank++) {
        are_known &= job_ranks[rank] != MPI_UNDEFINED;
    }
    if (!are_known) {
        free(job_ranks);
        return NULL;
    }
    return job_ranks;
}

shc_status shc_comm_create_mpi(MPI_Comm mpi, const shc_config *config, shc_comm **comm)
{
    shc_note_caller(__builtin_return_address(0));
    SHC_REQUIRE(comm);
    *comm = NULL;
    SHC_TRY(check_usable(mpi));
    shc_mpi_watch_finalize();
    starter s = {.theirs = mpi};
    PMPI_Comm_rank(mpi, &s.rank);
    PMPI_Comm_size(mpi, &s.ranks);
    PMPI_Comm_rank(MPI_COMM_WORLD, &s.job_rank);
    SHC_TRY(shc_mpi_network_create(&s.network));
    int *job_ranks = find_job_ranks(mpi, s.ranks);
    shc_bootstrap peers = {.size = sizeof peers,
                           .rank = s.rank,
                           .ranks = s.ranks,
                           .job_id = SHC_MPI_JOB_ID,
                           .job_rank = s.job_rank,
                           .all_gather = all_gather,
                           .context = &s,
                           .job_ranks = job_ranks};
    shc_status status = shc_comm_open(&peers, config, &s.network->base, comm);
    free(s.place);
    free(job_ranks);
    return status;
}
