/* Keeps a communicator's pending messages, by partner and by stage. */
#include <stdlib.h>

#include "engine/message/parts.h"
#include "engine/progress.h"

/* Whether an offer or its receive comes first depends on timing, and a repeated call must not
 * allocate. */
enum {
    FEW_OFFERS = 16
};

static bool is_busy(const shc_service *service)
{
    const shc_office *office = (const shc_office *)service;
    bool busy = office->pending > 0;
    for (const shc_partner *partner = TAILQ_FIRST(&office->partners); partner != NULL && !busy;
         partner = TAILQ_NEXT(partner, link)) {
        busy = partner->transfer.state == SHC_TRANSFER_ACTIVE;
    }
    return busy;
}

static shc_status advance(shc_service *service, bool *moved)
{
    shc_office *office = (shc_office *)service;
    if (office->pending == 0 && !office->is_concluding) {
        return SHC_OK;
    }
    SHC_TRY(shc_match_advance(office, moved));
    return shc_tracks_advance(office, moved);
}

static void close_office(shc_service *service)
{
    shc_office *office = (shc_office *)service;
    for (shc_partner *partner = TAILQ_FIRST(&office->partners), *next; partner != NULL;
         partner = next) {
        next = TAILQ_NEXT(partner, link);
        shc_program_clear(&partner->programs[false]);
        shc_program_clear(&partner->programs[true]);
        free(partner->offers);
        if (shc_comm_abandon(office->comm, &partner->transfer)) {
            free(partner);
        }
    }
    office->comm->office = NULL;
    if (shc_comm_abandon(office->comm, &office->listener)) {
        free(office);
    }
}

shc_status shc_office_open(shc_comm *comm)
{
    static const shc_service_ops ops = {.advance = advance,
                                        .is_busy = is_busy,
                                        .describe = shc_account_describe,
                                        .close = close_office};
    if (comm->office != NULL) {
        return SHC_OK;
    }
    shc_office *office = calloc(1, sizeof *office + (size_t)comm->ranks * sizeof(shc_partner *));
    if (office == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the messages of %d ranks", comm->ranks);
    }
    office->service.ops = &ops;
    office->comm = comm;
    TAILQ_INIT(&office->partners);
    shc_tracks_init(office);
    shc_comm_add_service(comm, &office->service);
    comm->office = office;
    return SHC_OK;
}

shc_status shc_office_find_partner(shc_office *office, int rank, shc_partner **result)
{
    if (office->by_rank[rank] == NULL) {
        shc_partner *partner = calloc(1, sizeof *partner);
        if (partner == NULL || shc_reserve(&partner->offers, &partner->offer_capacity, FEW_OFFERS,
                                           sizeof(shc_slip)) != SHC_OK) {
            free(partner);
            return shc_fail(SHC_ERR_MEMORY, "out of memory for messages with rank %d", rank);
        }
        partner->rank = rank;
        for (int stage = 0; stage < SHC_STAGE_END; stage++) {
            TAILQ_INIT(&partner->stages[stage]);
        }
        TAILQ_INSERT_TAIL(&office->partners, partner, link);
        office->by_rank[rank] = partner;
    }
    *result = office->by_rank[rank];
    return SHC_OK;
}

static shc_status find_program(shc_request *request, bool sends)
{
    const shc_comm *comm = request->comm;
    shc_partner *partner = request->message.partner;
    request->program = &partner->programs[sends];
    if (request->program->schedule != NULL) {
        return SHC_OK;
    }
    shc_schedule *schedule;
    SHC_TRY(shc_message_schedule(comm->placement, comm->rank, partner->rank, sends, &schedule));
    return shc_program_init(request->program, schedule);
}

shc_status shc_message_prepare(shc_request *request, const shc_call *call)
{
    shc_comm *comm = request->comm;
    shc_message *message = &request->message;
    SHC_TRY(shc_office_open(comm));
    SHC_TRY(shc_office_find_partner(comm->office, call->root, &message->partner));
    message->tag = call->tag;
    message->call = request->signature;
    message->call.root = comm->job_ranks[call->root];
    message->call.counts_hash = (uint64_t)call->tag;
    bool is_remote = !shc_placement_are_mates(comm->placement, comm->rank, call->root);
    request->task.dtype = SHC_DTYPE_DEFAULT;
    request->is_express = false;
    request->plan = shc_plan_message(&comm->settings, is_remote, call->dtype, call->buffer.count);
    request->outgrows_cache =
        shc_comm_outgrows_cache(comm, call->buffer.count * shc_dtype_size(call->dtype));
    return find_program(request, call->kind == SHC_CALL_SEND);
}

void shc_message_post(shc_request *request)
{
    shc_office *office = request->comm->office;
    shc_message *message = &request->message;
    bool sends = shc_message_sends(request);
    message->stage = sends ? SHC_STAGE_UNOFFERED : SHC_STAGE_UNMATCHED;
    TAILQ_INSERT_TAIL(&message->partner->stages[message->stage], request, message.link);
    office->pending++;
    office->sends_posted += sends;
    shc_account_begin(request);
    if (!sends) {
        shc_match_receive(request);
    }
}

void shc_message_move(shc_request *request, shc_stage stage)
{
    shc_partner *partner = request->message.partner;
    TAILQ_REMOVE(&partner->stages[request->message.stage], request, message.link);
    TAILQ_INSERT_TAIL(&partner->stages[stage], request, message.link);
    request->message.stage = (int)stage;
}

void shc_message_end(shc_request *request, shc_status status)
{
    TAILQ_REMOVE(&request->message.partner->stages[request->message.stage], request, message.link);
    request->comm->office->pending--;
    shc_account_end(request, status);
    request->status = status;
    request->done = true;
}

const shc_request *shc_office_find_pending(const shc_office *office,
                                           bool (*passes)(const shc_request *request))
{
    for (const shc_partner *partner = TAILQ_FIRST(&office->partners); partner != NULL;
         partner = TAILQ_NEXT(partner, link)) {
        for (shc_stage stage = 0; stage < SHC_STAGE_END; stage++) {
            for (const shc_request *request = shc_partner_first(partner, stage); request != NULL;
                 request = TAILQ_NEXT(request, message.link)) {
                if (passes(request)) {
                    return request;
                }
            }
        }
    }
    return NULL;
}

bool shc_message_must_vacate(const shc_request *request)
{
    const shc_office *office = request->comm->office;
    const shc_buffer *buffer = request->blocks.parts;
    return buffer->count > 0 &&
           (uintptr_t)buffer->recv - office->vacated_start < office->vacated_bytes;
}

static bool has_vacated(const shc_comm *comm, const void *unused)
{
    (void)unused;
    return shc_office_find_pending(comm->office, shc_message_must_vacate) == NULL;
}

shc_status shc_messages_vacate(shc_comm *comm, const void *memory, size_t bytes)
{
    shc_status status = SHC_OK;
    shc_engine_enter(comm->engine);
    if (comm->office != NULL) {
        comm->office->vacated_start = (uintptr_t)memory;
        comm->office->vacated_bytes = bytes;
        status = shc_progress_until(comm, has_vacated, NULL);
        comm->office->vacated_bytes = 0;
    }
    shc_engine_leave(comm->engine);
    return status;
}

void shc_messages_fail(shc_comm *comm, shc_status status)
{
    if (comm->office == NULL) {
        return;
    }
    shc_tracks_abandon(comm->office);
    for (shc_partner *partner = TAILQ_FIRST(&comm->office->partners); partner != NULL;
         partner = TAILQ_NEXT(partner, link)) {
        for (shc_stage stage = 0; stage < SHC_STAGE_END; stage++) {
            while (shc_partner_first(partner, stage) != NULL) {
                shc_message_end(shc_partner_first(partner, stage), status);
            }
        }
    }
}
