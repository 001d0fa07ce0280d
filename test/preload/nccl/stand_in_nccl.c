/* A stand-in for libnccl.so.2. It moves no data, but waits as NCCL does: a call returns at once,
 * and holds up its stream until the other ranks' streams have come to the same call. Calls that
 * differ in kind, size or root hang, and other differences pass. Ranks meet in files of
 * $STAND_IN_DIR. */
#include <cuda.h>
#include <fcntl.h>
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/hash.h"
#include "preload/nccl/stand_in.h"

/* nccl.h has no prototypes for these. */
ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration) */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */

enum {
    MOST_RANKS = 16,
    MOST_STEPS = 32, /* in a group */
    USED_ID_BYTES = 40,
    NAP_MICROSECONDS = 1000,
    LAUNCH_MICROSECONDS = 30000 /* of a non-blocking call */
};

/* Nobody can be more than one step ahead, so two places are enough. */
typedef struct exchange {
    _Atomic uint64_t arrived[MOST_RANKS];
    _Atomic uint64_t values[2][MOST_RANKS];
} exchange;

typedef struct board {
    exchange hosts;
    exchange devices;
    _Atomic unsigned sends[MOST_RANKS][MOST_RANKS]; /* from, to */
    _Atomic unsigned receives[MOST_RANKS][MOST_RANKS];
} board;

struct ncclComm {
    uint64_t id;
    int size;
    int rank;
    bool is_blocking;
    board *board;
    _Atomic ncclResult_t state;
    _Atomic bool is_aborted;
    _Atomic int kernels; /* that have yet to end */
};

typedef enum step_kind {
    COLLECTIVE,
    SEND,
    RECEIVE,
    INIT,
    SPLIT
} step_kind;

typedef struct step {
    step_kind kind;
    ncclComm_t comm;
    uint64_t value; /* a collective's shape, a peer, or a color and a key */
    CUstream stream;
    ncclComm_t *result;
    bool is_captured;
} step;

typedef struct plan {
    int count;
    step steps[MOST_STEPS];
} plan;

static _Thread_local plan gathered;
static _Thread_local int depth;

/* ---- Waiting ---- */

static bool nap(ncclComm_t comm)
{
    usleep(NAP_MICROSECONDS);
    return !comm->is_aborted;
}

static void trade(ncclComm_t comm, exchange *at, uint64_t own, uint64_t all[MOST_RANKS])
{
    uint64_t turn = at->arrived[comm->rank] + 1;
    at->values[turn % 2][comm->rank] = own;
    at->arrived[comm->rank] = turn;
    for (int rank = 0; rank < comm->size; rank++) {
        while (at->arrived[rank] < turn && nap(comm)) {
        }
        all[rank] = at->values[turn % 2][rank];
    }
}

static void run_collective(const step *call)
{
    uint64_t shapes[MOST_RANKS];
    trade(call->comm, &call->comm->board->devices, call->value, shapes);
    for (int rank = 0; rank < call->comm->size; rank++) {
        while (shapes[rank] != call->value && nap(call->comm)) {
        }
    }
}

static _Atomic unsigned *counter(const step *message, bool is_own)
{
    ncclComm_t comm = message->comm;
    size_t from = message->kind == SEND ? (size_t)comm->rank : message->value;
    size_t to = message->kind == SEND ? message->value : (size_t)comm->rank;
    return (message->kind == SEND) == is_own ? &comm->board->sends[from][to]
                                             : &comm->board->receives[from][to];
}

static void run_kernel(void *argument)
{
    plan *kernel = argument;
    const step *end = kernel->steps + kernel->count;
    for (const step *call = kernel->steps; call < end; call++) {
        if (call->kind != COLLECTIVE) {
            ++*counter(call, true);
        }
    }
    for (const step *call = kernel->steps; call < end; call++) {
        if (call->kind == COLLECTIVE) {
            run_collective(call);
        }
        while (call->kind != COLLECTIVE && *counter(call, false) < *counter(call, true) &&
               nap(call->comm)) {
        }
        call->comm->kernels -= !call->is_captured;
    }
    if (!kernel->steps->is_captured) {
        free(kernel);
    }
}

/* ---- Launching ---- */

static ncclComm_t new_comm(uint64_t id, int size, int rank, bool is_blocking)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/board-%016llx", getenv("STAND_IN_DIR"), (unsigned long long)id);
    ncclComm_t comm = malloc(sizeof *comm);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (comm == NULL || size > MOST_RANKS || ftruncate(fd, sizeof(board)) != 0) {
        stand_in_refuse(path);
    }
    *comm = (struct ncclComm){
        .id = id,
        .size = size,
        .rank = rank,
        .is_blocking = is_blocking,
        .board = mmap(NULL, sizeof(board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)};
    close(fd);
    return comm;
}

static void run_split(const step *split)
{
    ncclComm_t parent = split->comm;
    uint64_t all[MOST_RANKS];
    int color = (int)(split->value >> 32);
    int size = 0;
    int rank = 0;
    trade(parent, &parent->board->hosts, split->value, all);
    for (int other = 0; other < parent->size; other++) {
        bool is_mate = (int)(all[other] >> 32) == color;
        size += is_mate;
        rank += is_mate && (all[other] != split->value ? (int)all[other] < (int)split->value
                                                       : other < parent->rank);
    }
    uint64_t id = shc_hash_word(parent->id + parent->board->hosts.arrived[parent->rank], color);
    if (color != NCCL_SPLIT_NOCOLOR) {
        __atomic_store_n(split->result, new_comm(id, size, rank, parent->is_blocking),
                         __ATOMIC_RELEASE);
    }
}

/* A group's calls become one kernel, on the stream of the first. */
static void launch(const plan *group)
{
    plan *kernel = calloc(1, sizeof *kernel);
    stand_in_demand(kernel != NULL, "out of memory");
    for (const step *next = group->steps; next < group->steps + group->count; next++) {
        if (next->kind == INIT) {
            trade(next->comm, &next->comm->board->hosts, 0, (uint64_t[MOST_RANKS]){0});
        } else if (next->kind == SPLIT) {
            run_split(next);
        } else {
            next->comm->kernels += !next->is_captured;
            kernel->steps[kernel->count++] = *next;
        }
    }
    if (kernel->count > 0) {
        cuLaunchHostFunc(kernel->steps->stream, run_kernel, kernel);
    } else {
        free(kernel);
    }
}

static void *launch_later(void *argument)
{
    plan *group = argument;
    usleep(LAUNCH_MICROSECONDS);
    launch(group);
    for (int i = 0; i < group->count; i++) {
        group->steps[i].comm->state = ncclSuccess;
    }
    free(group);
    return NULL;
}

static ncclResult_t end_group(void)
{
    plan group = gathered;
    gathered.count = 0;
    if (group.count == 0 || group.steps->comm->is_blocking) {
        launch(&group);
        return ncclSuccess;
    }
    pthread_t thread;
    plan *copy = malloc(sizeof *copy);
    stand_in_demand(copy != NULL, "out of memory");
    *copy = group;
    for (int i = 0; i < group.count; i++) {
        group.steps[i].comm->state = ncclInProgress;
    }
    stand_in_demand(pthread_create(&thread, NULL, launch_later, copy) == 0, "no thread");
    pthread_detach(thread);
    return ncclInProgress;
}

static ncclResult_t add(step added)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    stand_in_demand(added.comm->state == ncclSuccess, "a communicator is used before it is ready");
    stand_in_demand(gathered.count < MOST_STEPS, "the group is too large");
    if (added.stream != NULL) {
        cuStreamIsCapturing(added.stream, &status);
    }
    added.is_captured = status != CU_STREAM_CAPTURE_STATUS_NONE;
    gathered.steps[gathered.count++] = added;
    return depth > 0 ? ncclSuccess : end_group();
}

ncclResult_t ncclGroupStart(void)
{
    depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    if (depth == 0) {
        return ncclInvalidUsage;
    }
    return --depth > 0 ? ncclSuccess : end_group();
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *simInfo)
{
    simInfo->estimatedTime = (float)gathered.count;
    gathered.count = --depth > 0 ? gathered.count : 0;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    *asyncError = comm->state;
    return ncclSuccess;
}

/* ---- Communicators ---- */

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    size_t bytes = getenv("STAND_IN_FILLS_ITS_ID") != NULL ? sizeof *uniqueId : USED_ID_BYTES;
    *uniqueId = (ncclUniqueId){0};
    return getrandom(uniqueId, bytes, 0) > 0 ? ncclSuccess : ncclSystemError;
}

/* As in NCCL, ranks must agree on every byte of the id. */
static ncclResult_t init(ncclComm_t *result, int size, const ncclUniqueId *id, int rank,
                         const ncclConfig_t *config)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof *id; i++) {
        hash = shc_hash_word(hash, (unsigned char)id->internal[i]);
    }
    *result = new_comm(hash, size, rank, config == NULL || config->blocking != 0);
    return add((step){.kind = INIT, .comm = *result});
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return init(comm, nranks, &commId, rank, NULL);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    return init(comm, nranks, &commId, rank, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId *commIds, ncclConfig_t *config)
{
    return nId > 0 ? init(newcomm, nranks, commIds, myrank, config) : ncclInvalidArgument;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comm, int ndev, const int *devlist)
{
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    return ndev == 1 && devlist == NULL ? init(comm, 1, &id, 0, NULL) : ncclInvalidArgument;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config)
{
    (void)config;
    *newcomm = NULL;
    return add((step){.kind = SPLIT,
                      .comm = comm,
                      .value = (uint64_t)color << 32 | (uint32_t)key,
                      .result = newcomm});
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *excludeRanksList, int excludeRanksCount,
                            ncclComm_t *newcomm, ncclConfig_t *config, int shrinkFlags)
{
    (void)config, (void)shrinkFlags;
    int rank = comm->rank;
    for (int i = 0; i < excludeRanksCount; i++) {
        rank -= excludeRanksList[i] < comm->rank;
    }
    *newcomm = new_comm(~comm->id, comm->size - excludeRanksCount, rank, true);
    return add((step){.kind = INIT, .comm = *newcomm});
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    while (comm->kernels > 0) {
        nap(comm);
    }
    return ncclSuccess;
}

static ncclResult_t destroy(ncclComm_t comm)
{
    while (comm->kernels > 0) {
        nap(comm);
    }
    munmap(comm->board, sizeof(board));
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    return destroy(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    comm->is_aborted = true;
    return destroy(comm);
}

/* ---- Calls ---- */

static ncclResult_t collective(const char *name, size_t count, ncclDataType_t type, int root,
                               ncclComm_t comm, CUstream stream)
{
    static const size_t bytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    if (type >= ncclNumTypes || root < 0 || root >= comm->size) {
        return ncclInvalidArgument;
    }
    uint64_t shape = shc_hash_text(count * bytes[type] * MOST_RANKS + (size_t)root, name);
    return add((step){.kind = COLLECTIVE, .comm = comm, .value = shape, .stream = stream});
}

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define COLLECTIVE(name, root, ...)                                                       \
    ncclResult_t name(const void *send, void *receive, size_t count, ncclDataType_t type, \
                      __VA_ARGS__, cudaStream_t stream)                                   \
    {                                                                                     \
        return collective(#name, count, type, root, comm, stream);                        \
    }
COLLECTIVE(ncclAllReduce, 0, ncclRedOp_t op, ncclComm_t comm)
COLLECTIVE(ncclReduceScatter, 0, ncclRedOp_t op, ncclComm_t comm)
COLLECTIVE(ncclAllGather, 0, ncclComm_t comm)
COLLECTIVE(ncclReduce, root, ncclRedOp_t op, int root, ncclComm_t comm)
COLLECTIVE(ncclBroadcast, root, int root, ncclComm_t comm)
#if NCCL_VERSION_CODE >= 22800
COLLECTIVE(ncclAlltoAll, 0, ncclComm_t comm)
COLLECTIVE(ncclGather, root, int root, ncclComm_t comm)
COLLECTIVE(ncclScatter, root, int root, ncclComm_t comm)
#endif

/* As in NCCL, this call can be interposed. */
ncclResult_t ncclBcast(void *buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return ncclBroadcast(buff, buff, count, datatype, root, comm, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return add((step){.kind = SEND, .comm = comm, .value = (uint64_t)peer, .stream = stream});
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return add((step){.kind = RECEIVE, .comm = comm, .value = (uint64_t)peer, .stream = stream});
}
/* NOLINTEND(misc-unused-parameters) */
