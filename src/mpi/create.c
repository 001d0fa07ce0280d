/* Starts a communicator from one of MPI's. Only non-blocking calls are used, so that a rank which
 * never comes ends in a timeout and not in a hang. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/sized.h"
#include "engine/open.h"
#include "mpi/network.h"
#include "shardcoll_mpi.h"

/* A process is in one MPI job, whichever of its communicators it starts from. */
#define MPI_JOB_ID UINT64_C(0x4d5049)

#define EAGER_NS SHC_MILLISECOND
#define NAP_NS (100 * SHC_MICROSECOND)

typedef struct starter {
    MPI_Comm theirs;
    shc_mpi_network *network;
    int rank;
    int ranks;
    int job_rank;
    uint64_t warn_after_ns;
    bool starts_afresh; /* the job has had a fault already */
} starter;

/* A collective cannot be cancelled. If we give up, MPI keeps the request and what it refers to.
 */
static shc_status finish(const starter *s, MPI_Request *request, uint64_t timeout_ns)
{
    uint64_t start_ns = shc_now_ns();
    bool warned = s->warn_after_ns == 0;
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
        if (!warned && waited_ns >= s->warn_after_ns) {
            warned = true;
            shc_warn("straggler: rank %d has waited %.1f s for all %d ranks to call "
                     "shc_comm_create_mpi. It is still waiting.",
                     s->rank, shc_seconds(waited_ns), s->ranks);
        }
        if (waited_ns > EAGER_NS) {
            /* The missing rank may be waiting for a call that is pending here. */
            shc_status status = shc_engine_poll(MPI_JOB_ID, s->job_rank);
            if (status != SHC_OK && !s->starts_afresh) {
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

/* What MPI writes to. It is left to MPI for good if the call does not end. */
typedef struct landing {
    MPI_Comm copy;
    char cards[];
} landing;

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
    landing *place = calloc(1, sizeof *place + (size_t)s->ranks * bytes);
    if (place == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the start-up of %d ranks", s->ranks);
    }
    memcpy(place->cards + (size_t)s->rank * bytes, send, bytes);
    shc_status status = gather_into(s, place, bytes, timeout_ns);
    if (status == SHC_OK) {
        memcpy(recv, place->cards, (size_t)s->ranks * bytes);
    }
    if (!s->network->base.has_strays) {
        free(place);
    }
    return status; // NOLINT(clang-analyzer-unix.Malloc)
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

/* In place of MPI_COMM_NULL_COPY_FN, which is no PMPI_ name. */
static int copy_nothing(MPI_Comm self, int key, void *unused, void *value, void *copy, int *copied)
{
    (void)self, (void)key, (void)unused, (void)value, (void)copy;
    *copied = 0;
    return MPI_SUCCESS;
}

static int note_finalize(MPI_Comm self, int key, void *value, void *unused)
{
    (void)self, (void)key, (void)value, (void)unused;
    int job_rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &job_rank);
    shc_engine_finalize(MPI_JOB_ID, job_rank);
    return MPI_SUCCESS;
}

/* MPI_Finalize() deletes the attributes of MPI_COMM_SELF before anything else. */
static void watch_finalize(void)
{
    int key;
    if (PMPI_Comm_create_keyval(copy_nothing, note_finalize, &key, NULL) == MPI_SUCCESS) {
        PMPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
        PMPI_Comm_free_keyval(&key);
    }
}

/* A bad setting is reported by shc_comm_open(), on every rank. */
static uint64_t find_warn_after_ns(const shc_config *given)
{
    shc_settings settings;
    shc_config config = SHC_CONFIG_INIT;
    (void)shc_settings_load(&settings);
    if (shc_sized_read(&config, sizeof config, given, "config") == SHC_OK) {
        (void)shc_settings_apply(&settings, config.settings);
    }
    return settings.warn_after_ns;
}

shc_status shc_comm_create_mpi(MPI_Comm mpi, const shc_config *config, shc_comm **comm)
{
    SHC_REQUIRE(comm);
    *comm = NULL;
    SHC_TRY(check_usable(mpi));
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_finalize);
    starter s = {.theirs = mpi, .warn_after_ns = find_warn_after_ns(config)};
    shc_bootstrap peers = {
        .size = sizeof peers, .job_id = MPI_JOB_ID, .all_gather = all_gather, .context = &s};
    PMPI_Comm_rank(mpi, &s.rank);
    PMPI_Comm_size(mpi, &s.ranks);
    PMPI_Comm_rank(MPI_COMM_WORLD, &s.job_rank);
    s.starts_afresh = shc_engine_poll(MPI_JOB_ID, s.job_rank) != SHC_OK;
    peers.job_rank = s.job_rank;
    peers.rank = s.rank;
    peers.ranks = s.ranks;
    SHC_TRY(shc_mpi_network_create(&s.network));
    return shc_comm_open(&peers, config, &s.network->base, comm);
}
