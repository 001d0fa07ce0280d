/* Starts transfers as UCX's tagged messages, and reports their ends. A callback may run on the
 * porter's thread, so it never touches the engine's transfer. */
#include <stdlib.h>
#include <string.h>

#include "transport/ucx/parts.h"

enum {
    /* The porter takes in whatever arrives, so nothing else would keep the root of a broadcast from
     * filling the memory of a rank that is late. After this much, a send waits for its receive. */
    MOST_UNCONFIRMED_BYTES = 4 << 20,
    ENVELOPE_BYTES = 4 << 10,
    RESERVED_PARCELS = 80,
    /* The rest are used first, so that most jobs never allocate one. */
    STOCKED_PARCELS = 256,
    STOCKED_BYTES = SHC_ERROR_BYTES + 64
};

static void move(shc_ucx_parcel *parcel, shc_ucx_parcels *list)
{
    LIST_REMOVE(parcel, link);
    LIST_INSERT_HEAD(list, parcel, link);
}

static void end(shc_ucx_parcel *parcel, ucs_status_t status)
{
    parcel->has_ended = true;
    parcel->status = status;
    move(parcel, &parcel->ucx->ended);
    if (parcel->is_on_gpu) {
        shc_cargo_remove(&parcel->ucx->cargo);
    }
}

static void sent(void *request, ucs_status_t status, void *parcel)
{
    (void)request;
    end(parcel, status);
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *arrival,
                     void *parcel)
{
    (void)request;
    if (status == UCS_OK) {
        ((shc_ucx_parcel *)parcel)->arrival = *arrival;
    }
    end(parcel, status);
}

shc_status shc_ucx_stock_parcels(shc_ucx_network *ucx)
{
    shc_ucx_parcel *parcels = malloc(STOCKED_PARCELS * (sizeof *parcels + STOCKED_BYTES));
    if (parcels == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the UCX transport");
    }
    ucx->stock_memory = parcels;
    ucx->stock_count = STOCKED_PARCELS;
    for (size_t i = 0; i < STOCKED_PARCELS; i++) {
        parcels[i] =
            (shc_ucx_parcel){.ucx = ucx,
                             .copy = (char *)(parcels + STOCKED_PARCELS) + i * STOCKED_BYTES,
                             .is_of_stock = true};
        LIST_INSERT_HEAD(&ucx->stock, &parcels[i], link);
    }
    return SHC_OK;
}

/* One that can copy that many bytes, or NULL. */
static shc_ucx_parcel *find_parcel(shc_ucx_network *ucx, size_t bytes)
{
    if (bytes <= STOCKED_BYTES && ucx->stock_count > RESERVED_PARCELS) {
        return LIST_FIRST(&ucx->stock);
    }
    shc_ucx_parcel *parcel = LIST_FIRST(&ucx->spare);
    if (parcel == NULL && (parcel = calloc(1, sizeof *parcel)) != NULL) {
        parcel->ucx = ucx;
        LIST_INSERT_HEAD(&ucx->spare, parcel, link);
    }
    if (parcel != NULL && shc_reserve(&parcel->copy, &parcel->copy_capacity, bytes, 1) == SHC_OK) {
        return parcel;
    }
    return bytes <= STOCKED_BYTES ? LIST_FIRST(&ucx->stock) : NULL;
}

static shc_status pack(shc_ucx_network *ucx, shc_transfer *transfer, bool receives,
                       shc_ucx_parcel **result)
{
    bool is_on_gpu = transfer->gpu != NULL;
    shc_ucx_region *region = is_on_gpu ? shc_ucx_use_gpu_region(ucx, transfer->gpu, transfer->data)
                                       : shc_ucx_use_region(ucx, transfer->data, transfer->bytes);
    shc_ucx_parcel *parcel = find_parcel(ucx, is_on_gpu || region != NULL ? 0 : transfer->bytes);
    if (parcel == NULL) {
        shc_ucx_leave_region(ucx, region);
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a message");
    }
    ucx->stock_count -= parcel->is_of_stock;
    parcel->is_on_gpu = is_on_gpu;
    parcel->region = region;
    parcel->transfer = transfer;
    parcel->receives = receives;
    parcel->has_ended = false;
    move(parcel, &ucx->active);
    transfer->state = SHC_TRANSFER_ACTIVE;
    transfer->handle = (uintptr_t)parcel;
    shc_ucx_take_worker_back(ucx);
    *result = parcel;
    return SHC_OK;
}

static bool is_copied(const shc_ucx_parcel *parcel)
{
    return !parcel->is_on_gpu && parcel->region == NULL;
}

static void *data_of(const shc_ucx_parcel *parcel)
{
    return is_copied(parcel) ? parcel->copy : parcel->transfer->data;
}

static ucp_request_param_t describe(shc_ucx_parcel *parcel)
{
    ucp_request_param_t how = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .user_data = parcel,
        .memory_type = parcel->is_on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
    if (parcel->region != NULL && parcel->region->registration != NULL) {
        how.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        how.memh = parcel->region->registration;
    }
    return how;
}

/* UCX returns a request, whose callback may have run already, or else the outcome. */
static void note_start(shc_ucx_parcel *parcel, ucs_status_ptr_t started)
{
    parcel->request = UCS_PTR_IS_PTR(started) ? started : NULL;
    if (parcel->request == NULL && !parcel->has_ended) {
        end(parcel, UCS_PTR_STATUS(started));
    }
}

static shc_status start_send(shc_ucx_network *ucx, shc_transfer *transfer)
{
    shc_ucx_peer *peer = ucx->peers[transfer->peer];
    shc_ucx_parcel *parcel;
    SHC_TRY(pack(ucx, transfer, false, &parcel));
    ucs_status_t status = shc_ucx_connect(ucx, peer);
    if (status != UCS_OK) {
        note_start(parcel, UCS_STATUS_PTR(status)); // NOLINT(performance-no-int-to-ptr)
        return SHC_OK;
    }
    if (is_copied(parcel) && transfer->bytes > 0) {
        memcpy(parcel->copy, transfer->data, transfer->bytes);
    }
    peer->unconfirmed_bytes += ENVELOPE_BYTES + transfer->bytes;
    bool confirms = peer->unconfirmed_bytes > MOST_UNCONFIRMED_BYTES;
    peer->unconfirmed_bytes = confirms ? 0 : peer->unconfirmed_bytes;
    ucp_request_param_t how = describe(parcel);
    how.cb.send = sent;
    note_start(parcel, (confirms ? shc_ucx.ucp_tag_send_sync_nbx : shc_ucx.ucp_tag_send_nbx)(
                           peer->endpoint, data_of(parcel), transfer->bytes,
                           shc_ucx_tag(transfer->tag, ucx->job_rank), &how));
    return SHC_OK;
}

static shc_status start_receive(shc_ucx_network *ucx, shc_transfer *transfer)
{
    shc_ucx_parcel *parcel;
    SHC_TRY(pack(ucx, transfer, true, &parcel));
    ucp_request_param_t how = describe(parcel);
    how.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL; /* the callback alone tells of the arrival */
    how.cb.recv = received;
    ucp_tag_t mask = transfer->peer == SHC_ANY_PEER ? ~SHC_UCX_SENDER_BITS : UINT64_MAX;
    note_start(parcel,
               shc_ucx.ucp_tag_recv_nbx(ucx->worker, data_of(parcel), transfer->bytes,
                                        shc_ucx_tag(transfer->tag, transfer->peer), mask, &how));
    return SHC_OK;
}

typedef shc_status starter(shc_ucx_network *ucx, shc_transfer *transfer);

static shc_status start_on_gpu(shc_ucx_network *ucx, shc_transfer *transfer, starter *how)
{
    SHC_TRY(shc_cargo_add(&ucx->cargo, transfer->gpu, "UCX"));
    shc_status status = how(ucx, transfer);
    if (status != SHC_OK) {
        shc_cargo_remove(&ucx->cargo);
    }
    shc_cargo_leave(transfer->gpu);
    return status;
}

static shc_status start(shc_network *network, shc_transfer *transfer, starter *how)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    shc_ucx_lock(ucx);
    shc_status status =
        transfer->gpu != NULL ? start_on_gpu(ucx, transfer, how) : how(ucx, transfer);
    shc_ucx_unlock(ucx);
    return status;
}

shc_status shc_ucx_send(shc_network *network, shc_transfer *transfer)
{
    return start(network, transfer, start_send);
}

shc_status shc_ucx_receive(shc_network *network, shc_transfer *transfer)
{
    return start(network, transfer, start_receive);
}

static void report(const shc_ucx_parcel *parcel, shc_transfer *transfer)
{
    if (parcel->status == UCS_ERR_MESSAGE_TRUNCATED && parcel->receives) {
        transfer->state = SHC_TRANSFER_TRUNCATED;
        transfer->bytes = 0; /* UCX keeps none of it */
    } else if (parcel->status != UCS_OK) {
        transfer->state = SHC_TRANSFER_BROKEN;
        transfer->cause = shc_ucx.ucs_status_string(parcel->status);
    } else {
        transfer->state = SHC_TRANSFER_DONE;
    }
    if (transfer->state == SHC_TRANSFER_DONE && parcel->receives) {
        transfer->bytes = parcel->arrival.length;
        transfer->peer = (int)(parcel->arrival.sender_tag & SHC_UCX_SENDER_BITS);
        if (is_copied(parcel) && transfer->bytes > 0) {
            memcpy(transfer->data, parcel->copy, transfer->bytes);
        }
    }
}

static void unpack(shc_ucx_parcel *parcel)
{
    if (parcel->transfer != NULL) {
        report(parcel, parcel->transfer);
    }
    if (parcel->request != NULL) {
        shc_ucx.ucp_request_free(parcel->request);
    }
    shc_ucx_leave_region(parcel->ucx, parcel->region);
    parcel->ucx->stock_count += parcel->is_of_stock;
    move(parcel, parcel->is_of_stock ? &parcel->ucx->stock : &parcel->ucx->spare);
}

bool shc_ucx_progress(shc_network *network)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    shc_ucx_lock(ucx);
    if (!ucx->porter.has_worker && LIST_EMPTY(&ucx->ended)) {
        ucx->porter.saw_engine = true;
        shc_ucx.ucp_worker_progress(ucx->worker);
    }
    bool any_ended = !LIST_EMPTY(&ucx->ended);
    while (!LIST_EMPTY(&ucx->ended)) {
        unpack(LIST_FIRST(&ucx->ended));
    }
    shc_ucx_unlock(ucx);
    return any_ended;
}

/* A parcel has its own copy of the data, or keeps its segment mapped. It can do neither for device
 * memory. */
bool shc_ucx_abandon(shc_network *network, shc_transfer *transfer)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    shc_ucx_parcel *parcel = (shc_ucx_parcel *)transfer->handle; // NOLINT(*-no-int-to-ptr)
    shc_ucx_lock(ucx);
    parcel->transfer = NULL;
    if (parcel->receives && !parcel->has_ended) {
        shc_ucx.ucp_request_cancel(ucx->worker, parcel->request);
    }
    bool is_released = parcel->has_ended || !parcel->is_on_gpu;
    if (parcel->has_ended) {
        unpack(parcel);
    } else {
        network->has_strays = true;
    }
    shc_ucx_unlock(ucx);
    return is_released;
}

static void release_requests(shc_ucx_parcels *list)
{
    for (shc_ucx_parcel *parcel = LIST_FIRST(list); parcel != NULL;
         parcel = LIST_NEXT(parcel, link)) {
        if (parcel->request != NULL) {
            shc_ucx.ucp_request_free(parcel->request); /* after which it calls nothing back */
        }
    }
}

void shc_ucx_release_requests(shc_ucx_network *ucx)
{
    release_requests(&ucx->active);
    release_requests(&ucx->ended);
}

static void free_all(shc_ucx_parcels *list)
{
    for (shc_ucx_parcel *parcel = LIST_FIRST(list), *next; parcel != NULL; parcel = next) {
        next = LIST_NEXT(parcel, link);
        if (!parcel->is_of_stock) {
            free(parcel->copy);
            free(parcel);
        }
    }
}

void shc_ucx_free_parcels(shc_ucx_network *ucx)
{
    free_all(&ucx->active);
    free_all(&ucx->ended);
    free_all(&ucx->spare);
    free(ucx->stock_memory);
}
