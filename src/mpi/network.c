/* Moves the engine's messages with MPI's point-to-point calls. */
#include "mpi/network.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/error.h"
#include "mpi/finalize.h"
#include "transport/cargo.h"

/* A call on one network moves the transfers of all. They have one engine, whose lock guards this.
 */
static shc_cargo cargo;

shc_status shc_mpi_check(int code, const char *function)
{
    if (code == MPI_SUCCESS) {
        return SHC_OK;
    }
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    PMPI_Error_string(code, text, &length);
    return shc_fail(SHC_ERR_SYSTEM, "%s failed: %s", function, text);
}

static shc_status check(const shc_network *network)
{
    (void)network;
    return shc_mpi_is_finalized()
               ? shc_fail(
                     SHC_ERR_STATE,
                     "MPI_Finalize has been called: destroy models and communicators before that")
               : SHC_OK;
}

static shc_status make_room(shc_mpi_network *mpi)
{
    SHC_TRY(check(&mpi->base));
    if (mpi->count + 1 < mpi->capacity) { /* one is for test_some() */
        return SHC_OK;
    }
    size_t wanted = shc_max(256, 2 * mpi->capacity);
    size_t capacities[] = {mpi->capacity, mpi->capacity, mpi->capacity, mpi->capacity};
    SHC_TRY(shc_reserve(&mpi->active, &capacities[0], wanted, sizeof(shc_mpi_transfer)));
    SHC_TRY(shc_reserve(&mpi->requests, &capacities[1], wanted, sizeof(MPI_Request)));
    SHC_TRY(shc_reserve(&mpi->ended, &capacities[2], wanted, sizeof(int)));
    SHC_TRY(shc_reserve(&mpi->statuses, &capacities[3], wanted, sizeof(MPI_Status)));
    mpi->capacity = wanted;
    return SHC_OK;
}

/* MPI has let go of it. */
static void unload(const shc_transfer *transfer)
{
    if (transfer->gpu != NULL) {
        shc_cargo_remove(&cargo);
    }
}

static void delist(shc_mpi_network *mpi, size_t index)
{
    if (mpi->requests[index] != MPI_REQUEST_NULL) {
        PMPI_Request_free(&mpi->requests[index]);
    }
    if (index != --mpi->count) {
        mpi->requests[index] = mpi->requests[mpi->count];
        mpi->active[index] = mpi->active[mpi->count];
        mpi->active[index].transfer->handle = index;
    }
}

/* Lists the transfer, whose request is the next in the array. No message is longer than a lane, so
 * its bytes fit in an int. */
static shc_status post(shc_mpi_network *mpi, shc_transfer *transfer, bool receives)
{
    int peer = transfer->peer == SHC_ANY_PEER ? MPI_ANY_SOURCE : transfer->peer;
    int bytes = (int)transfer->bytes;
    MPI_Request *request = &mpi->requests[mpi->count];
    int code =
        receives
            ? PMPI_Irecv(transfer->data, bytes, MPI_BYTE, peer, transfer->tag, mpi->comm, request)
            : PMPI_Isend(transfer->data, bytes, MPI_BYTE, peer, transfer->tag, mpi->comm, request);
    SHC_TRY(shc_mpi_check(code, receives ? "MPI_Irecv" : "MPI_Isend"));
    transfer->state = SHC_TRANSFER_ACTIVE;
    transfer->handle = mpi->count;
    mpi->active[mpi->count++] = (shc_mpi_transfer){.transfer = transfer, .receives = receives};
    return SHC_OK;
}

static shc_status start(shc_network *network, shc_transfer *transfer, bool receives)
{
    shc_mpi_network *mpi = (shc_mpi_network *)network;
    SHC_TRY(make_room(mpi));
    SHC_TRY(transfer->gpu != NULL ? shc_cargo_add(&cargo, transfer->gpu, "MPI") : SHC_OK);
    shc_gpu *entered = transfer->gpu != NULL ? transfer->gpu : shc_cargo_enter(&cargo);
    shc_status status = post(mpi, transfer, receives);
    if (status != SHC_OK) {
        unload(transfer);
    }
    shc_cargo_leave(entered);
    return status;
}

static shc_status start_send(shc_network *network, shc_transfer *transfer)
{
    return start(network, transfer, false);
}

static shc_status start_receive(shc_network *network, shc_transfer *transfer)
{
    return start(network, transfer, true);
}

static void record_end(const shc_mpi_transfer *active, const MPI_Status *status, int code)
{
    shc_transfer *transfer = active->transfer;
    int class = MPI_SUCCESS;
    if (code != MPI_SUCCESS) {
        PMPI_Error_class(code, &class);
    }
    transfer->state = class == MPI_SUCCESS        ? SHC_TRANSFER_DONE
                      : class == MPI_ERR_TRUNCATE ? SHC_TRANSFER_TRUNCATED
                                                  : SHC_TRANSFER_BROKEN;
    transfer->cause = class == MPI_SUCCESS ? NULL : "MPI gave an error";
    if (active->receives && transfer->state == SHC_TRANSFER_DONE) {
        int bytes;
        PMPI_Get_count(status, MPI_BYTE, &bytes);
        transfer->bytes = (size_t)bytes;
        transfer->peer = status->MPI_SOURCE;
    }
}

/* Open MPI makes progress only if no request has ended, and does not look again afterwards. So a
 * second call is needed, or the caller could sleep on a message that has arrived. A request that is
 * born complete keeps that call from polling every socket once more. */
static int test_some(shc_mpi_network *mpi, int *ended)
{
    int count = (int)mpi->count;
    int code = PMPI_Testsome(count, mpi->requests, ended, mpi->ended, mpi->statuses);
    if (code != MPI_SUCCESS || *ended > 0) {
        return code;
    }
    PMPI_Irecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, mpi->comm, &mpi->requests[count]);
    return PMPI_Testsome(count + 1, mpi->requests, ended, mpi->ended, mpi->statuses);
}

static bool advance(shc_mpi_network *mpi)
{
    if (mpi->count == 0) {
        int found; /* nothing of ours, but this moves the program's own messages */
        PMPI_Iprobe(MPI_ANY_SOURCE, 0, mpi->comm, &found, MPI_STATUS_IGNORE);
        return false;
    }
    int ended = 0;
    int code = test_some(mpi, &ended);
    if (code != MPI_SUCCESS && code != MPI_ERR_IN_STATUS) {
        return false; /* no transfer is known to have ended, and the deadline will tell */
    }
    size_t before = mpi->count;
    for (int i = 0; i < ended; i++) {
        const MPI_Status *status = &mpi->statuses[i];
        if ((size_t)mpi->ended[i] < mpi->count) {
            record_end(&mpi->active[mpi->ended[i]], status,
                       code == MPI_SUCCESS ? code : status->MPI_ERROR);
        }
    }
    for (size_t i = mpi->count; i-- > 0;) {
        if (mpi->active[i].transfer->state != SHC_TRANSFER_ACTIVE) {
            unload(mpi->active[i].transfer);
            delist(mpi, i);
        }
    }
    return mpi->count < before;
}

static bool progress(shc_network *network)
{
    if (shc_mpi_is_finalized()) { /* the background thread cannot know */
        return false;
    }
    shc_gpu *entered = shc_cargo_enter(&cargo);
    bool any_ended = advance((shc_mpi_network *)network);
    shc_cargo_leave(entered);
    return any_ended;
}

/* Only a receive that has not matched can be taken back. Other cargo stays for good, as nothing
 * will tell of its end. */
static bool abandon(shc_network *network, shc_transfer *transfer)
{
    shc_mpi_network *mpi = (shc_mpi_network *)network;
    MPI_Request *request = &mpi->requests[transfer->handle];
    if (shc_mpi_is_finalized()) {
        *request = MPI_REQUEST_NULL;
        delist(mpi, transfer->handle);
        return false;
    }
    shc_gpu *entered = shc_cargo_enter(&cargo);
    if (mpi->active[transfer->handle].receives) {
        PMPI_Cancel(request);
    }
    int ended = 0;
    PMPI_Test(request, &ended, MPI_STATUS_IGNORE);
    delist(mpi, transfer->handle);
    if (ended) {
        unload(transfer);
    }
    shc_cargo_leave(entered);
    network->has_strays |= !ended;
    return ended;
}

static void close_network(shc_network *network)
{
    shc_mpi_network *mpi = (shc_mpi_network *)network;
    /* MPI gives a freed communicator's id to the next, which would then get our strays. */
    if (mpi->comm != MPI_COMM_NULL && !network->has_strays && shc_network_admits_caller(network)) {
        PMPI_Comm_free(&mpi->comm);
    }
    free(mpi->active);
    free(mpi->requests);
    free(mpi->ended);
    free(mpi->statuses);
    free(mpi);
}

/* An extension that an MPI may lack. Open MPI has no PMPI_ name for it. */
static bool takes_gpu_memory(void)
{
    int (*query)(void);
    *(void **)&query = dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    dlerror(); /* the program must not find our failure there */
    return query != NULL && query() == 1;
}

shc_status shc_mpi_network_create(shc_mpi_network **network)
{
    static const shc_network_ops ops = {.send = start_send,
                                        .receive = start_receive,
                                        .progress = progress,
                                        .abandon = abandon,
                                        .close = close_network,
                                        .check = check};
    int level;
    int *most_tag;
    int found;
    SHC_TRY(shc_mpi_check(PMPI_Query_thread(&level), "MPI_Query_thread"));
    SHC_TRY(shc_mpi_check(PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &most_tag, &found),
                          "MPI_Comm_get_attr"));
    *network = malloc(sizeof **network);
    if (*network == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the MPI transport");
    }
    **network = (shc_mpi_network){
        .base = {.ops = &ops,
                 .transport = SHC_TRANSPORT_MPI,
                 .most_tag = found ? *most_tag : 32767,
                 .any_thread = level == MPI_THREAD_MULTIPLE,
                 .one_thread = level < MPI_THREAD_SERIALIZED,
                 .thread = pthread_self(),
                 .takes_gpu_memory = takes_gpu_memory()},
        .comm = MPI_COMM_NULL,
    };
    return SHC_OK;
}
