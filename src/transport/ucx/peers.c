/* The addresses of other ranks, and the endpoints of those that have been sent something. */
#include <stdlib.h>
#include <string.h>

#include "transport/ucx/parts.h"

/* What UCX says of an interface whose driver tells no speed, as in most virtual machines. */
static const double GUESSED_BYTES_PER_S = 12.5e6;

static void note_failure(void *peer, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    (void)status;
    ((shc_ucx_peer *)peer)->has_failed = true;
}

ucs_status_t shc_ucx_connect(shc_ucx_network *ucx, shc_ucx_peer *peer)
{
    if (peer->endpoint != NULL) {
        return peer->has_failed ? UCS_ERR_CONNECTION_RESET : UCS_OK;
    }
    /* In any other mode, UCX may end the process when a peer dies. */
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                        UCP_EP_PARAM_FIELD_ERR_HANDLER,
                          .address = (const ucp_address_t *)peer->address,
                          .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                          .err_handler = {note_failure, peer}};
    return shc_ucx.ucp_ep_create(ucx->worker, &to, &peer->endpoint);
}

/* Closing by force needs nothing of the peer, and ends within a few turns. */
static void forget(shc_ucx_network *ucx, shc_ucx_peer *peer)
{
    enum {
        MOST_TURNS = 1000
    };
    if (peer != NULL && peer->endpoint != NULL) {
        ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                   .flags = UCP_EP_CLOSE_FLAG_FORCE};
        void *request = shc_ucx.ucp_ep_close_nbx(peer->endpoint, &how);
        if (UCS_PTR_IS_PTR(request)) {
            for (int turn = 0;
                 turn < MOST_TURNS && shc_ucx.ucp_request_check_status(request) == UCS_INPROGRESS;
                 turn++) {
                shc_ucx.ucp_worker_progress(ucx->worker);
            }
            shc_ucx.ucp_request_free(request);
        }
    }
    free(peer);
}

static shc_status make_room(shc_ucx_network *ucx, int job_rank)
{
    size_t before = ucx->peer_capacity;
    SHC_TRY(shc_reserve(&ucx->peers, &ucx->peer_capacity, (size_t)job_rank + 1,
                        sizeof(shc_ucx_peer *)));
    memset(ucx->peers + before, 0, (ucx->peer_capacity - before) * sizeof(shc_ucx_peer *));
    return SHC_OK;
}

/* A rank that has closed its network and opened another has a new address. A connection that has
 * failed gets another chance. */
static shc_status learn(shc_ucx_network *ucx, int job_rank, const void *address, size_t bytes)
{
    SHC_TRY(make_room(ucx, job_rank));
    shc_ucx_peer *known = ucx->peers[job_rank];
    if (known != NULL && !known->has_failed && known->address_bytes == bytes &&
        memcmp(known->address, address, bytes) == 0) {
        return SHC_OK;
    }
    shc_ucx_peer *peer = calloc(1, sizeof *peer + bytes);
    if (peer == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the address of rank %d", job_rank);
    }
    peer->address_bytes = bytes;
    memcpy(peer->address, address, bytes);
    ucx->peers[job_rank] = peer;
    shc_ucx_take_worker_back(ucx);
    forget(ucx, known);
    return SHC_OK;
}

shc_status shc_ucx_learn(shc_network *network, int job_rank, const void *address, size_t bytes)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    shc_ucx_lock(ucx);
    shc_status status = learn(ucx, job_rank, address, bytes);
    shc_ucx_unlock(ucx);
    return status;
}

double shc_ucx_bytes_per_s(shc_network *network, int job_rank)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    ucp_ep_evaluate_perf_param_t message = {.field_mask = UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE,
                                            .message_size = (size_t)1 << 30};
    ucp_ep_evaluate_perf_attr_t time = {.field_mask = UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME};
    shc_ucx_lock(ucx);
    const shc_ucx_peer *peer = ucx->peers[job_rank];
    bool is_known = peer->endpoint != NULL && !peer->has_failed &&
                    shc_ucx.ucp_ep_evaluate_perf(peer->endpoint, &message, &time) == UCS_OK &&
                    time.estimated_time > 0;
    shc_ucx_unlock(ucx);
    double rate = is_known ? (double)message.message_size / time.estimated_time : 0;
    return rate > GUESSED_BYTES_PER_S ? rate : 0;
}

void shc_ucx_forget_peers(shc_ucx_network *ucx)
{
    for (size_t i = 0; i < ucx->peer_capacity; i++) {
        forget(ucx, ucx->peers[i]);
    }
    free(ucx->peers);
}
