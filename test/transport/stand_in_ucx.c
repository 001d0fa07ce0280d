/* Loads UCX as the transport would, and takes the place of some functions in its table. */
#include <stdlib.h>

#include "support/gpu.h"
#include "support/ranks.h"
#include "transport/stand_ins.h"
#include "transport/ucx/library.h"

/* Of device memory. UCX's own handles pass through. */
typedef struct registration {
    struct registration *next;
    char *base;
    size_t bytes;
} registration;

static shc_ucx_functions real;
static registration *registrations; /* the transport's lock guards them */

static ucs_status_t query(ucp_context_h context, ucp_context_attr_t *facts)
{
    ucs_status_t status = real.ucp_context_query(context, facts);
    if ((facts->field_mask & UCP_ATTR_FIELD_MEMORY_TYPES) && !stand_ins.denies) {
        facts->memory_types |= UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    }
    return status;
}

/* ---- Registrations ---- */

static registration **find_registration(const void *handle)
{
    registration **link = &registrations;
    while (*link != NULL && *link != handle) {
        link = &(*link)->next;
    }
    return link;
}

static ucs_status_t map(ucp_context_h context, const ucp_mem_map_params_t *memory,
                        ucp_mem_h *handle)
{
    expect_equal(memory->memory_type == UCS_MEMORY_TYPE_CUDA, gpu_owns(memory->address));
    if (memory->memory_type != UCS_MEMORY_TYPE_CUDA) {
        return real.ucp_mem_map(context, memory, handle);
    }
    expect_context_of(memory->address, "ucp_mem_map");
    stand_ins.registrations++;
    if (stand_ins.refuses_registration) {
        return UCS_ERR_IO_ERROR;
    }
    registration *made = rank_allocate(sizeof *made);
    *made = (registration){registrations, memory->address, memory->length};
    registrations = made;
    stand_ins.registered++;
    *handle = (ucp_mem_h)made;
    return UCS_OK;
}

static ucs_status_t unmap(ucp_context_h context, ucp_mem_h handle)
{
    registration **link = find_registration(handle);
    registration *ours = *link;
    if (ours == NULL) {
        return real.ucp_mem_unmap(context, handle);
    }
    expect_context_of(ours->base, "ucp_mem_unmap");
    *link = ours->next;
    free(ours);
    stand_ins.registered--;
    return UCS_OK;
}

/* ---- Transfers ---- */

static void sent(void *request, ucs_status_t status, void *argument)
{
    flight ended = *(flight *)argument;
    flight_end(argument, 0);
    ((ucp_send_nbx_callback_t)ended.callback)(request, status, ended.user_data);
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *arrival,
                     void *argument)
{
    flight ended = *(flight *)argument;
    flight_end(argument, status == UCS_OK ? arrival->length : 0);
    ((ucp_tag_recv_nbx_callback_t)ended.callback)(request, status, arrival, ended.user_data);
}

/* Turns `how` into that of a transfer of the flight's copy. */
static flight *begin(const char *data, size_t bytes, bool receives, ucp_request_param_t *how)
{
    flight *begun = flight_begin(data, bytes, receives);
    expect(how->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE, "UCX is not told the memory type");
    expect_equal(how->memory_type, begun != NULL ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST);
    if (begun == NULL) {
        return NULL;
    }
    if (how->op_attr_mask & UCP_OP_ATTR_FIELD_MEMH) {
        const registration *handle = *find_registration(how->memh);
        expect(handle != NULL && data >= handle->base &&
                   data + bytes <= handle->base + handle->bytes,
               "a transfer comes with the handle of other memory");
    } else {
        stand_ins.unregistered_use++;
    }
    begun->callback = receives ? (void (*)(void))how->cb.recv : (void (*)(void))how->cb.send;
    begun->user_data = how->user_data;
    how->op_attr_mask &= ~(uint32_t)UCP_OP_ATTR_FIELD_MEMH;
    how->op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL; /* so every flight ends in its callback */
    how->memory_type = UCS_MEMORY_TYPE_HOST;
    how->user_data = begun;
    if (receives) {
        how->cb.recv = received;
    } else {
        how->cb.send = sent;
    }
    begun->request = how; /* until UCX has given one */
    return begun;
}

static ucs_status_ptr_t note_request(const ucp_request_param_t *how, ucs_status_ptr_t request)
{
    flight *pending = flight_of(how);
    if (pending != NULL && UCS_PTR_IS_PTR(request)) {
        pending->request = request;
    } else if (pending != NULL) {
        flight_end(pending, 0);
    }
    return request;
}

static ucs_status_ptr_t send_with(__typeof__(ucp_tag_send_nbx) *function, ucp_ep_h peer,
                                  const void *data, size_t bytes, ucp_tag_t tag,
                                  ucp_request_param_t how)
{
    const flight *begun = begin(data, bytes, false, &how);
    return note_request(&how, function(peer, begun != NULL ? begun->copy : data, bytes, tag, &how));
}

static ucs_status_ptr_t send_plain(ucp_ep_h peer, const void *data, size_t bytes, ucp_tag_t tag,
                                   const ucp_request_param_t *how)
{
    return send_with(real.ucp_tag_send_nbx, peer, data, bytes, tag, *how);
}

static ucs_status_ptr_t send_sync(ucp_ep_h peer, const void *data, size_t bytes, ucp_tag_t tag,
                                  const ucp_request_param_t *how)
{
    return send_with(real.ucp_tag_send_sync_nbx, peer, data, bytes, tag, *how);
}

static ucs_status_ptr_t receive(ucp_worker_h worker, void *data, size_t bytes, ucp_tag_t tag,
                                ucp_tag_t mask, const ucp_request_param_t *given)
{
    ucp_request_param_t how = *given;
    flight *begun = begin(data, bytes, true, &how);
    return note_request(&how, real.ucp_tag_recv_nbx(worker, begun != NULL ? begun->copy : data,
                                                    bytes, tag, mask, &how));
}

static void free_request(void *request)
{
    flight *pending = flight_of(request);
    if (pending != NULL) {
        flight_lose(pending);
    }
    real.ucp_request_free(request);
}

static unsigned progress(ucp_worker_h worker)
{
    flights_check("ucp_worker_progress");
    return real.ucp_worker_progress(worker);
}

static ucs_status_t arm(ucp_worker_h worker)
{
    flights_check("ucp_worker_arm");
    return real.ucp_worker_arm(worker);
}

__attribute__((constructor)) static void stand_in(void)
{
    expect_ok(shc_ucx_load(""));
    real = shc_ucx;
    shc_ucx.ucp_context_query = query;
    shc_ucx.ucp_mem_map = map;
    shc_ucx.ucp_mem_unmap = unmap;
    shc_ucx.ucp_tag_send_nbx = send_plain;
    shc_ucx.ucp_tag_send_sync_nbx = send_sync;
    shc_ucx.ucp_tag_recv_nbx = receive;
    shc_ucx.ucp_request_free = free_request;
    shc_ucx.ucp_worker_progress = progress;
    shc_ucx.ucp_worker_arm = arm;
}
