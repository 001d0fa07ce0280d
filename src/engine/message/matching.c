/* Pairs receives with offers, and takes each message from stage to stage until it has its track. */
#include <string.h>

#include "engine/message/parts.h"

/* ---- Slips that come ---- */

static void match(shc_request *receive, const shc_slip *offer)
{
    const shc_signature *call = &receive->message.call;
    receive->message.offer = offer->offer;
    if (call->count == offer->count && call->dtype == offer->dtype) {
        shc_message_move(receive, SHC_STAGE_MATCHED);
    } else {
        bool is_first = shc_account_dispute(receive, offer);
        shc_message_move(receive, is_first ? SHC_STAGE_REFUSING : SHC_STAGE_DISPUTED);
    }
}

void shc_match_receive(shc_request *request)
{
    shc_partner *partner = request->message.partner;
    for (size_t i = 0; i < partner->offer_count; i++) {
        shc_slip *offer = &partner->offers[i];
        if (offer->tag == request->message.tag) {
            match(request, offer);
            memmove(offer, offer + 1, (--partner->offer_count - i) * sizeof *offer);
            return;
        }
    }
}

static shc_status read_offer(shc_office *office, shc_partner *partner, const shc_slip *offer)
{
    office->offers_read++;
    for (shc_request *receive = shc_partner_first(partner, SHC_STAGE_UNMATCHED); receive != NULL;
         receive = TAILQ_NEXT(receive, message.link)) {
        if (receive->message.tag == offer->tag) {
            match(receive, offer);
            return SHC_OK;
        }
    }
    SHC_TRY(shc_reserve(&partner->offers, &partner->offer_capacity, partner->offer_count + 1,
                        sizeof *offer));
    partner->offers[partner->offer_count++] = *offer;
    return SHC_OK;
}

static shc_status read_answer(const shc_office *office, shc_partner *partner,
                              const shc_slip *answer)
{
    shc_request *send = shc_partner_first(partner, SHC_STAGE_OFFERED);
    while (send != NULL && send->message.offer != answer->offer) {
        send = TAILQ_NEXT(send, message.link);
    }
    if (send == NULL) {
        return shc_fail(SHC_ERR_INTERNAL,
                        "rank %d answered an offer that rank %d has not made on \"%s\"",
                        partner->rank, office->comm->rank, office->comm->name);
    }
    if (answer->kind == SHC_SLIP_REFUSAL) {
        (void)shc_account_dispute(send, answer);
    }
    send->message.track = (int)answer->track;
    shc_message_move(send, answer->kind == SHC_SLIP_GRANT ? SHC_STAGE_GRANTED : SHC_STAGE_DISPUTED);
    return SHC_OK;
}

static shc_status read_slip(shc_office *office, const shc_slip *slip, bool *moved)
{
    shc_partner *partner;
    SHC_TRY(shc_office_find_partner(office, slip->rank, &partner));
    *moved = true;
    return slip->kind == SHC_SLIP_OFFER ? read_offer(office, partner, slip)
                                        : read_answer(office, partner, slip);
}

/* ---- Slips that go ---- */

static shc_status tell(shc_request *request, shc_slip_kind kind, shc_stage next, bool *moved)
{
    const shc_message *message = &request->message;
    shc_slip slip = {.offer = message->offer,
                     .count = message->call.count,
                     .rank = request->comm->rank,
                     .tag = message->tag,
                     .kind = (uint16_t)kind,
                     .dtype = message->call.dtype,
                     .track = kind == SHC_SLIP_GRANT ? (uint32_t)message->track : 0};
    shc_message_move(request, next);
    *moved = true;
    return shc_slip_write(request->comm->office, message->partner, &slip);
}

/* The oldest of that stage, if the program's stream has come to it; or NULL. */
static shc_status find_ready(const shc_partner *partner, shc_stage stage, shc_request **result)
{
    shc_request *first = shc_partner_first(partner, stage);
    if (first != NULL && !first->gate.is_open) {
        SHC_TRY(shc_comm_poll_mark(first->comm, first->gate.ready, &first->gate.is_open));
    }
    *result = first != NULL && first->gate.is_open ? first : NULL;
    return SHC_OK;
}

/* There is room for one. Answers go first, since they end what has begun. */
static shc_status write_slip(shc_office *office, shc_partner *partner, bool *moved)
{
    shc_request *request = shc_partner_first(partner, SHC_STAGE_REFUSING);
    if (request != NULL) {
        return tell(request, SHC_SLIP_REFUSAL, SHC_STAGE_DISPUTED, moved);
    }
    SHC_TRY(find_ready(partner, SHC_STAGE_MATCHED, &request));
    int track = request != NULL ? shc_tracks_find_free(office, false) : -1;
    if (track >= 0 && shc_partner_first(partner, SHC_STAGE_RECEIVING) == NULL) {
        request->message.track = track;
        SHC_TRY(shc_tracks_start(office, track, request));
        return tell(request, SHC_SLIP_GRANT, SHC_STAGE_RECEIVING, moved);
    }
    SHC_TRY(find_ready(partner, SHC_STAGE_UNOFFERED, &request));
    if (request == NULL) {
        return SHC_OK;
    }
    request->message.offer = ++partner->offers_made;
    return tell(request, SHC_SLIP_OFFER, SHC_STAGE_OFFERED, moved);
}

static shc_status start_sending(shc_office *office, const shc_partner *partner, bool *moved)
{
    shc_request *send = shc_partner_first(partner, SHC_STAGE_GRANTED);
    int track = send != NULL ? shc_tracks_find_free(office, true) : -1;
    if (track < 0 || shc_partner_first(partner, SHC_STAGE_SENDING) != NULL) {
        return SHC_OK;
    }
    shc_message_move(send, SHC_STAGE_SENDING);
    *moved = true;
    return shc_tracks_start(office, track, send);
}

shc_status shc_match_advance(shc_office *office, bool *moved)
{
    shc_slip slip;
    bool has_come;
    SHC_TRY(shc_slip_read_from_network(office, &slip, &has_come));
    SHC_TRY(has_come ? read_slip(office, &slip, moved) : SHC_OK);
    for (shc_partner *partner = TAILQ_FIRST(&office->partners); partner != NULL;
         partner = TAILQ_NEXT(partner, link)) {
        if (shc_slip_read_from_mate(office, partner, &slip)) {
            SHC_TRY(read_slip(office, &slip, moved));
        }
        if (shc_slip_has_room(office, partner)) {
            SHC_TRY(write_slip(office, partner, moved));
        }
        SHC_TRY(start_sending(office, partner, moved));
    }
    return SHC_OK;
}
