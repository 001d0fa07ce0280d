/* What the files of the messages share. */
#ifndef SHC_ENGINE_MESSAGE_PARTS_H
#define SHC_ENGINE_MESSAGE_PARTS_H

#include "engine/comm.h"

typedef enum shc_slip_kind {
    SHC_SLIP_OFFER,
    SHC_SLIP_GRANT,
    SHC_SLIP_REFUSAL /* the receive has another count or dtype */
} shc_slip_kind;

/* What the two sides tell each other. Slips from one rank arrive in order. */
typedef struct shc_slip {
    uint64_t offer;
    uint64_t count;
    int32_t rank; /* that it is from */
    int32_t tag;
    uint16_t kind;
    uint16_t dtype;
    uint32_t track;
} shc_slip;

/* What a pending message waits for. */
typedef enum shc_stage {
    SHC_STAGE_UNOFFERED, /* the program's stream, and room for a slip */
    SHC_STAGE_OFFERED,   /* the receiver's answer */
    SHC_STAGE_GRANTED,   /* a track */
    SHC_STAGE_SENDING,

    SHC_STAGE_UNMATCHED, /* an offer */
    SHC_STAGE_MATCHED,   /* the program's stream, a track, and room for a slip */
    SHC_STAGE_RECEIVING,
    SHC_STAGE_REFUSING, /* room for a slip */

    SHC_STAGE_DISPUTED, /* the verdict */
    SHC_STAGE_END
} shc_stage;

/* A rank that this one has had messages with. Each way, one at a time has a track, so a partner
 * that is slow leaves tracks for the others. */
typedef struct shc_partner {
    int rank;
    TAILQ_HEAD(, shc_request) stages[SHC_STAGE_END]; /* each oldest first */
    uint64_t offers_made;
    shc_slip *offers; /* its own, that no receive has matched */
    size_t offer_count;
    size_t offer_capacity;
    shc_program programs[2]; /* to receive, and to send */
    shc_slip outgoing;       /* if it is on another host */
    shc_transfer transfer;
    TAILQ_ENTRY(shc_partner) link;
} shc_partner;

typedef struct shc_track {
    shc_request *request; /* NULL while it is free */
    shc_lane lanes[SHC_TRACK_LANES];
    size_t ends[SHC_TRACK_LANES][2]; /* of the lanes' slices */
} shc_track;

struct shc_office {
    shc_service service;
    shc_comm *comm;
    TAILQ_HEAD(, shc_partner) partners;
    shc_track tracks[2][SHC_TRACKS]; /* to receive, and to send */
    shc_slip incoming;               /* from other hosts */
    shc_transfer listener;

    int64_t pending;
    int64_t sends_posted;
    int64_t offers_read;
    bool is_concluding; /* it reads slips though it has nothing pending */

    /* Memory that a thread waits to free, and so for every message in it; or no bytes. */
    uintptr_t vacated_start;
    size_t vacated_bytes;

    shc_partner *by_rank[]; /* NULL for the others */
};

static inline bool shc_message_sends(const shc_request *request)
{
    return request->message.call.kind == SHC_CALL_SEND;
}

static inline shc_request *shc_partner_first(const shc_partner *partner, shc_stage stage)
{
    return TAILQ_FIRST(&partner->stages[stage]);
}

/* ---- office.c ---- */

/* Each makes what is not there yet. */
shc_status shc_office_open(shc_comm *comm);
shc_status shc_office_find_partner(shc_office *office, int rank, shc_partner **result);

/* The first pending message that passes the test, or NULL. */
const shc_request *shc_office_find_pending(const shc_office *office,
                                           bool (*passes)(const shc_request *request));

bool shc_message_must_vacate(const shc_request *request);

void shc_message_move(shc_request *request, shc_stage stage);
void shc_message_end(shc_request *request, shc_status status);

/* ---- matching.c ---- */

/* For a receive that has just been posted. */
void shc_match_receive(shc_request *request);

/* Reads the slips that have come, and writes those that are due. */
shc_status shc_match_advance(shc_office *office, bool *moved);

/* ---- slips.c ---- */

bool shc_slip_has_room(const shc_office *office, const shc_partner *partner);
shc_status shc_slip_write(const shc_office *office, shc_partner *partner, const shc_slip *slip);

/* Returns whether there was one. */
bool shc_slip_read_from_mate(const shc_office *office, const shc_partner *partner, shc_slip *slip);
shc_status shc_slip_read_from_network(shc_office *office, shc_slip *slip, bool *has_come);

/* ---- tracks.c ---- */

void shc_tracks_init(shc_office *office);

/* The number of a free one, or -1. */
int shc_tracks_find_free(const shc_office *office, bool sends);

shc_status shc_tracks_start(shc_office *office, int number, shc_request *request);

/* Runs waves until each is blocked, and ends the messages that are through. */
shc_status shc_tracks_advance(shc_office *office, bool *moved);

void shc_tracks_abandon(shc_office *office);

/* ---- account.c ---- */

void shc_account_begin(shc_request *request);
void shc_account_end(const shc_request *request, shc_status status);

/* As a service's `describe`. */
bool shc_account_describe(const shc_service *service, shc_stall *stall, int *awaited);

/* The peer's side of a message, from its slip. */
shc_signature shc_account_other_side(const shc_comm *comm, const shc_slip *slip);

/* Returns whether it is now in dispute. If not, an earlier one is. */
bool shc_account_dispute(const shc_request *request, const shc_slip *theirs);

#endif
