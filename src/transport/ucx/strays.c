/* Drops the messages that nobody will receive. Until then each takes memory here, and may keep its
 * sender's segment mapped. */
#include "transport/ucx/parts.h"

static bool drop_matches(shc_ucx_network *ucx, ucp_tag_t tag, ucp_tag_t mask)
{
    bool has_dropped = false;
    ucp_tag_recv_info_t arrival;
    ucp_tag_message_h stray;
    while ((stray = shc_ucx.ucp_tag_probe_nb(ucx->worker, tag, mask, 1, &arrival)) != NULL) {
        ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                   .memory_type = UCS_MEMORY_TYPE_HOST};
        void *request = shc_ucx.ucp_tag_msg_recv_nbx(ucx->worker, NULL, 0, stray, &how);
        if (UCS_PTR_IS_PTR(request)) {
            shc_ucx.ucp_request_free(request);
        }
        has_dropped = true;
    }
    return has_dropped;
}

void shc_ucx_drop_all(shc_ucx_network *ucx)
{
    (void)drop_matches(ucx, 0, 0);
}

bool shc_ucx_drop_retired(shc_ucx_network *ucx)
{
    ucp_tag_recv_info_t arrival;
    if (ucx->retirements == 0 || shc_ucx.ucp_tag_probe_nb(ucx->worker, 0, 0, 0, &arrival) == NULL) {
        return false;
    }
    bool has_dropped = false;
    for (size_t i = 0; i < shc_min(ucx->retirements, SHC_COUNT_OF(ucx->retired)); i++) {
        has_dropped |= drop_matches(ucx, ucx->retired[i].tag, ucx->retired[i].mask);
    }
    return has_dropped;
}

void shc_ucx_retire(shc_network *network, int first_tag, int tags)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    shc_ucx_lock(ucx);
    ucx->retired[ucx->retirements++ % SHC_COUNT_OF(ucx->retired)] =
        (shc_ucx_tag_range){shc_ucx_tag(first_tag, 0), shc_ucx_tag(-tags, 0)};
    (void)shc_ucx_drop_retired(ucx);
    shc_ucx_unlock(ucx);
}
