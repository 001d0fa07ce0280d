/* Turns MPI's arguments into shardcoll's. */
#include "preload/mpi/accelerate.h"

#include <limits.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/error.h"
#include "engine/open.h"
#include "preload/mpi/staging.h"
#include "shardcoll_mpi.h"

enum {
    /* An engine takes some milliseconds to start, so a communicator first has to show that it is
     * worth one. */
    START_BYTES = 8 << 20,
    BYTES_PER_CALL = START_BYTES / 1000,
    MOST_ENGINES = 64, /* of one rank, at 4 MiB each */

    /* Below these sizes of the whole buffer, MPI is as fast. */
    LEAST_REDUCE_SCATTER_BYTES = 4 << 10,
    LEAST_ALL_REDUCE_BYTES = 4 << 10,
    LEAST_ALL_GATHER_BYTES = 8 << 10
};

static shc_comm *world_engine; /* which starts first, and stops last */

/* These publish nothing. */
static _Atomic int engines;
static _Atomic uint64_t accelerated;

/* ---- Engines ---- */

/* It is non-blocking, so that it cannot match the call of a rank that disagrees with us. */
static bool all_have_room(const watched_comm *comm, bool has_room)
{
    int all = has_room;
    MPI_Request request;
    return PMPI_Iallreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_LAND, comm->mpi, &request) ==
               MPI_SUCCESS &&
           PMPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS && all;
}

static shc_status gather_cards(void *mpi, const void *send, void *recv, size_t bytes,
                               uint64_t timeout_ns)
{
    (void)timeout_ns;
    MPI_Request request;
    return PMPI_Iallgather(send, (int)bytes, MPI_BYTE, recv, (int)bytes, MPI_BYTE, mpi, &request) ==
                       MPI_SUCCESS &&
                   PMPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS
               ? SHC_OK
               : SHC_ERR_SYSTEM;
}

/* All share the network of the world's. Making another MPI communicator in the middle of a call
 * could deadlock with one that the program is making. The plugin's own record of the calls has the
 * deadlines, and the program's call sites. */
static void start_engine(watched_comm *comm)
{
    static const char *const settings[] = {"SHC_TIMEOUT=0", "SHC_WARN_AFTER=0", NULL};
    shc_config config = {
        .size = sizeof config, .name = shc_circle_facts(&comm->circle)->name, .settings = settings};
    shc_bootstrap peers = {.size = sizeof peers,
                           .rank = comm->rank,
                           .ranks = comm->size,
                           .job_id = SHC_MPI_JOB_ID,
                           .job_rank = job.rank,
                           .all_gather = gather_cards,
                           .context = comm->mpi};
    shc_status status = comm->mpi == MPI_COMM_WORLD
                            ? shc_comm_create_mpi(comm->mpi, &config, &comm->engine)
                            : shc_comm_open_child(world_engine, &peers, &config, "", &comm->engine);
    if (status == SHC_OK) {
        shc_comm_hide(comm->engine);
        engines++;
    } else if (comm->rank == 0) {
        shc_warn("warning: \"%s\" is not accelerated: %s", config.name, shc_last_error());
    }
}

void accelerate_start(watched_comm *comm)
{
    comm->engine_counts = calloc((size_t)comm->size, sizeof *comm->engine_counts);
    if (all_have_room(comm, comm->engine_counts != NULL && engines < MOST_ENGINES)) {
        start_engine(comm);
    }
    comm->is_left_to_mpi = comm->engine == NULL;
    if (comm->mpi == MPI_COMM_WORLD) {
        world_engine = comm->engine;
        job.settings.accelerate = world_engine != NULL;
    }
}

void accelerate_stop(watched_comm *comm)
{
    if (comm->engine != NULL) {
        shc_comm_leave(comm->engine);
        engines--;
    }
    free(comm->engine_counts);
    comm->engine = NULL;
    comm->engine_counts = NULL;
}

uint64_t accelerate_count(void)
{
    return accelerated;
}

static bool is_worthwhile(const collective *call, uint64_t bytes, uint64_t least_bytes)
{
    watched_comm *comm = call->operation.comm;
    if (bytes < least_bytes || comm->is_left_to_mpi) {
        return false;
    }
    if (comm->engine == NULL && (comm->credit_bytes += BYTES_PER_CALL + bytes) >= START_BYTES) {
        accelerate_start(comm);
    }
    return comm->engine != NULL;
}

/* A fault of the job has a report coming. Any error then goes where MPI's own would. */
static bool conclude(collective *call, shc_status status)
{
    call->code = status == SHC_OK             ? MPI_SUCCESS
                 : status == SHC_ERR_ARGUMENT ? MPI_ERR_ARG
                                              : MPI_ERR_OTHER;
    if (status == SHC_OK) {
        atomic_fetch_add_explicit(&accelerated, 1, memory_order_relaxed);
        return true;
    }
    if (!shc_is_fault_of_job(status) || !shc_guest_await_verdict(VERDICT_NS)) {
        shc_warn("%s failed on rank %d: %s", call->signature.label, job.rank, shc_last_error());
    }
    PMPI_Comm_call_errhandler(call->operation.comm->mpi, call->code);
    return true;
}

static bool are_valid(const collective *call, const int *counts)
{
    bool are = counts != NULL;
    for (int rank = 0; are && rank < call->operation.comm->size; rank++) {
        are = counts[rank] >= 0;
    }
    return are;
}

/* ---- Reductions ---- */

/* 0 if shardcoll does not have it. Sums and products wrap round alike, whatever the sign. */
static shc_dtype reduced_dtype(const collective *call, MPI_Datatype handle)
{
    uint8_t op = call->signature.op;
    const datatype *type = shc_op_is_valid(op) ? type_predefined(handle) : NULL;
    uint8_t element = type != NULL && type->is_plain ? type->of_one.element : 0;
    if ((op == SHC_SUM || op == SHC_PROD) &&
        (element == SHC_ELEMENT_U32 || element == SHC_ELEMENT_U64)) {
        return element == SHC_ELEMENT_U32 ? SHC_I32 : SHC_I64;
    }
    return element <= SHC_I64 ? element : 0;
}

static shc_status all_reduce(const collective *call, const void *send, void *recv, size_t count,
                             shc_dtype dtype)
{
    shc_comm *engine = call->operation.comm->engine;
    if (!staging_is_needed(send) && (recv == send || !staging_is_needed(recv))) {
        return shc_all_reduce(send, recv, count, dtype, call->signature.op, engine, NULL);
    }
    size_t bytes = count * shc_dtype_bytes(dtype);
    char *copy;
    shc_status status = staging_fetch(send, bytes, &copy);
    if (status == SHC_OK) {
        status = shc_all_reduce(copy, copy, count, dtype, call->signature.op, engine, NULL);
    }
    status = status == SHC_OK ? staging_store(recv, copy, bytes) : status;
    free(copy);
    return status;
}

bool accelerate_allreduce(collective *call, const void *send, void *recv, int count,
                          MPI_Datatype type)
{
    shc_dtype dtype = reduced_dtype(call, type);
    if (dtype == 0 || recv == MPI_IN_PLACE ||
        !is_worthwhile(call, call->signature.bytes, LEAST_ALL_REDUCE_BYTES)) {
        return false;
    }
    return conclude(
        call, all_reduce(call, send != MPI_IN_PLACE ? send : recv, recv, (size_t)count, dtype));
}

/* The standard forbids that, but Open MPI does not, and old programs count on it. */
static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes)
{
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* In place, shardcoll leaves a rank's result in its own block, and MPI at the buffer's start. With
 * NULL `counts`, all are `count`. */
static bool reduce_scatter(collective *call, const void *send, char *recv, size_t before,
                           size_t count, const size_t *counts, shc_dtype dtype)
{
    const watched_comm *comm = call->operation.comm;
    size_t bytes = count * shc_dtype_bytes(dtype);
    size_t all_bytes = counts != NULL ? call->signature.bytes : bytes * (size_t)comm->size;
    char *copy = NULL;
    char *result = recv;
    shc_status status = SHC_OK;
    bool is_staged = staging_is_needed(recv) || (send != MPI_IN_PLACE && staging_is_needed(send));
    if (is_staged) {
        status = staging_fetch(send != MPI_IN_PLACE ? send : recv, all_bytes, &copy);
        send = copy;
        result = status == SHC_OK ? copy + before * shc_dtype_bytes(dtype) : NULL;
    } else if (send == MPI_IN_PLACE) {
        send = recv;
        result = recv + before * shc_dtype_bytes(dtype);
    } else if (bytes > 0 && overlap(send, all_bytes, recv, bytes) &&
               (result = copy = malloc(bytes)) == NULL) {
        status = shc_fail(SHC_ERR_MEMORY, "out of memory for a result of %zu bytes", bytes);
    }
    shc_op op = call->signature.op;
    if (status == SHC_OK) {
        status = counts != NULL
                     ? shc_reduce_scatter_v(send, result, counts, dtype, op, comm->engine, NULL)
                     : shc_reduce_scatter(send, result, count, dtype, op, comm->engine, NULL);
    }
    if (status == SHC_OK && is_staged) {
        status = staging_store(recv, result, bytes);
    } else if (status == SHC_OK && result != recv) {
        memmove(recv, result, bytes);
    }
    free(copy);
    return conclude(call, status);
}

bool accelerate_reduce_scatter_block(collective *call, const void *send, void *recv, int count,
                                     MPI_Datatype type)
{
    const watched_comm *comm = call->operation.comm;
    shc_dtype dtype = reduced_dtype(call, type);
    return dtype != 0 && recv != MPI_IN_PLACE &&
           is_worthwhile(call, call->signature.bytes * (uint64_t)comm->size,
                         LEAST_REDUCE_SCATTER_BYTES) &&
           reduce_scatter(call, send, recv, (size_t)count * (size_t)comm->rank, (size_t)count, NULL,
                          dtype);
}

bool accelerate_reduce_scatter(collective *call, const void *send, void *recv, const int *counts,
                               MPI_Datatype type)
{
    const watched_comm *comm = call->operation.comm;
    shc_dtype dtype = reduced_dtype(call, type);
    if (dtype == 0 || recv == MPI_IN_PLACE || !are_valid(call, counts) ||
        !is_worthwhile(call, call->signature.bytes, LEAST_REDUCE_SCATTER_BYTES)) {
        return false;
    }
    size_t before = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        comm->engine_counts[rank] = (size_t)counts[rank];
        before += rank < comm->rank ? (size_t)counts[rank] : 0;
    }
    return reduce_scatter(call, send, recv, before, (size_t)counts[comm->rank], comm->engine_counts,
                          dtype);
}

/* ---- Gathers. They move packed bytes, so each rank may have its own layout. ---- */

typedef struct gather {
    const watched_comm *comm;
    const void *send;
    int send_count;
    MPI_Datatype send_type;
    char *recv;
    MPI_Datatype recv_type;
    datatype type;
    size_t bytes; /* of all blocks */
    int count;    /* of each rank's block, unless there are `counts` and `offsets` */
    const int *counts;
    const int *offsets;
} gather;

static int count_of(const gather *g, int rank)
{
    return g->counts != NULL ? g->counts[rank] : g->count;
}

static size_t bytes_of(const gather *g, int rank)
{
    return (size_t)count_of(g, rank) * g->type.of_one.bytes;
}

static char *block_of(const gather *g, int rank)
{
    MPI_Aint extent = (MPI_Aint)g->type.of_one.bytes;
    if (!g->type.is_plain) {
        PMPI_Type_get_extent(g->recv_type, &(MPI_Aint){0}, &extent);
    }
    return g->recv + extent * (g->counts != NULL ? g->offsets[rank] : (MPI_Aint)g->count * rank);
}

/* Where the blocks start, if they lie packed and in order. Otherwise NULL. */
static char *find_packed_blocks(const gather *g)
{
    if (!g->type.is_plain || g->counts == NULL) {
        return g->type.is_plain ? g->recv : NULL;
    }
    char *start = NULL;
    char *end = NULL;
    for (int rank = 0; rank < g->comm->size; rank++) {
        if (g->counts[rank] == 0) {
            continue;
        }
        if (end != NULL && block_of(g, rank) != end) {
            return NULL;
        }
        start = start != NULL ? start : block_of(g, rank);
        end = block_of(g, rank) + bytes_of(g, rank);
    }
    return start;
}

/* Gives this rank's block as packed bytes: where it is, or else in `own`. */
static shc_status pack_own_block(const gather *g, char *own, const void **packed)
{
    int rank = g->comm->rank;
    bool is_in_place = g->send == MPI_IN_PLACE;
    const void *from = is_in_place ? block_of(g, rank) : g->send;
    int count = is_in_place ? count_of(g, rank) : g->send_count;
    MPI_Datatype handle = is_in_place ? g->recv_type : g->send_type;
    datatype type = handle == g->recv_type ? g->type : type_describe(handle);
    uint64_t bytes = type_times(&type, count).bytes;
    if (bytes > bytes_of(g, rank)) {
        return shc_fail(SHC_ERR_MISMATCH, "it sends %zu bytes, and expects only %zu from itself",
                        (size_t)bytes, bytes_of(g, rank));
    }
    bool is_packed = type.is_plain && bytes == bytes_of(g, rank) && bytes > 0;
    *packed = is_packed && !staging_is_needed(from) ? from : own;
    if (*packed == own && from != own && bytes > 0 &&
        PMPI_Pack(from, count, handle, own, (int)bytes, &(int){0}, job.own) != MPI_SUCCESS) {
        return shc_fail(SHC_ERR_ARGUMENT, "MPI cannot pack what it sends");
    }
    return SHC_OK;
}

static shc_status unpack_blocks(const gather *g, const char *packed)
{
    for (int rank = 0; rank < g->comm->size; packed += bytes_of(g, rank++)) {
        if (bytes_of(g, rank) > 0 &&
            PMPI_Unpack(packed, (int)bytes_of(g, rank), &(int){0}, block_of(g, rank),
                        count_of(g, rank), g->recv_type, job.own) != MPI_SUCCESS) {
            return shc_fail(SHC_ERR_ARGUMENT, "MPI cannot unpack what it receives");
        }
    }
    return SHC_OK;
}

static shc_status gather_packed(const gather *g, char *packed)
{
    const watched_comm *comm = g->comm;
    size_t before = g->counts == NULL ? bytes_of(g, 0) * (size_t)comm->rank : 0;
    for (int rank = 0; g->counts != NULL && rank < comm->size; rank++) {
        comm->engine_counts[rank] = bytes_of(g, rank);
        before += rank < comm->rank ? bytes_of(g, rank) : 0;
    }
    const void *own;
    SHC_TRY(pack_own_block(g, packed + before, &own));
    if (own != packed + before && overlap(own, bytes_of(g, comm->rank), packed, g->bytes)) {
        own = memmove(packed + before, own, bytes_of(g, comm->rank));
    }
    return g->counts != NULL
               ? shc_all_gather_v(own, packed, comm->engine_counts, SHC_U8, comm->engine, NULL)
               : shc_all_gather(own, packed, bytes_of(g, 0), SHC_U8, comm->engine, NULL);
}

static shc_status gather_staged(const gather *g)
{
    char *packed = malloc(g->bytes);
    if (packed == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a packed copy of %zu bytes", g->bytes);
    }
    shc_status status = gather_packed(g, packed);
    status = status == SHC_OK ? unpack_blocks(g, packed) : status;
    free(packed);
    return status;
}

/* MPI packs less than 2 GiB at a time, and no rank knows whether another needs to. */
static bool run_gather(collective *call, gather *g, uint64_t bytes)
{
    g->comm = call->operation.comm;
    g->bytes = bytes;
    g->type = type_describe(g->recv_type);
    bool is_packable = true;
    for (int rank = 0; bytes > INT_MAX && rank < g->comm->size; rank++) {
        is_packable &= bytes_of(g, rank) <= INT_MAX;
    }
    if (!is_packable || g->recv == MPI_IN_PLACE ||
        !is_worthwhile(call, bytes, LEAST_ALL_GATHER_BYTES)) {
        return false;
    }
    char *packed = find_packed_blocks(g);
    bool is_staged = packed == NULL || staging_is_needed(packed);
    return conclude(call, is_staged ? gather_staged(g) : gather_packed(g, packed));
}

bool accelerate_allgather(collective *call, const void *send, int send_count,
                          MPI_Datatype send_type, void *recv, int recv_count,
                          MPI_Datatype recv_type)
{
    return run_gather(call,
                      &(gather){.send = send,
                                .send_count = send_count,
                                .send_type = send_type,
                                .recv = recv,
                                .recv_type = recv_type,
                                .count = recv_count},
                      call->signature.bytes * (uint64_t)call->operation.comm->size);
}

bool accelerate_allgatherv(collective *call, const void *send, int send_count,
                           MPI_Datatype send_type, void *recv, const int *recv_counts,
                           const int *recv_offsets, MPI_Datatype recv_type)
{
    return are_valid(call, recv_counts) && recv_offsets != NULL &&
           run_gather(call,
                      &(gather){.send = send,
                                .send_count = send_count,
                                .send_type = send_type,
                                .recv = recv,
                                .recv_type = recv_type,
                                .counts = recv_counts,
                                .offsets = recv_offsets},
                      call->signature.bytes);
}
