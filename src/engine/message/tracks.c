/* Deals a message's waves out to the lanes of its track. */
#include "engine/message/parts.h"

_Static_assert(SHC_LANES % SHC_TRACK_LANES == 0,
               "a track's lanes need places of their own in a program");

void shc_tracks_init(shc_office *office)
{
    const shc_comm *comm = office->comm;
    size_t offset = SHC_LANES * comm->lane_bytes;
    int index = SHC_LANES;
    for (int i = 0; i < 2 * SHC_TRACKS; i++) {
        shc_track *track = &office->tracks[i / SHC_TRACKS][i % SHC_TRACKS];
        for (int lane = 0; lane < SHC_TRACK_LANES; lane++) {
            track->lanes[lane] = (shc_lane){
                .index = index++, .scratch_offset = offset, .slice.ends = track->ends[lane]};
            offset += shc_track_lane_bytes(&comm->settings);
        }
    }
}

int shc_tracks_find_free(const shc_office *office, bool sends)
{
    for (int number = 0; number < SHC_TRACKS; number++) {
        if (office->tracks[sends][number].request == NULL) {
            return number;
        }
    }
    return -1;
}

shc_status shc_tracks_start(shc_office *office, int number, shc_request *request)
{
    const shc_message *message = &request->message;
    shc_track *track = &office->tracks[shc_message_sends(request)][number];
    for (int i = 0; i < SHC_TRACK_LANES; i++) {
        shc_lane *lane = &track->lanes[i];
        lane->channel = SHC_CHANNEL_OF_TRACKS + message->track * SHC_TRACK_LANES + i;
        SHC_TRY(request->gate.uses_gpu ? shc_comm_equip_lane(office->comm, lane->index) : SHC_OK);
    }
    request->signature = (shc_signature){.kind = SHC_CALL_SEND,
                                         .past = message->offer,
                                         .count = message->call.count,
                                         .counts_hash = message->call.counts_hash,
                                         .dtype = message->call.dtype,
                                         .output_dtype = message->call.dtype,
                                         .scale = 1};
    request->digest = shc_signature_digest(&request->signature);
    track->request = request;
    shc_recorder_start(office->comm->engine->recorder, request->number);
    return SHC_OK;
}

/* Each lane runs once, the older wave's first, and takes the next wave if it can. */
static shc_status run(shc_comm *comm, shc_track *track, bool *moved)
{
    shc_request *request = track->request;
    for (size_t wave = request->waves_started, end = wave + SHC_TRACK_LANES; wave < end; wave++) {
        shc_lane *lane = &track->lanes[wave % SHC_TRACK_LANES];
        if (lane->request == NULL && wave == request->waves_started && wave < request->plan.waves) {
            shc_lane_start(comm, lane, request);
            request->waves_started++;
            *moved = true;
        }
        if (lane->request != NULL) {
            SHC_TRY(shc_lane_advance(comm, lane, moved));
            request->waves_ended += lane->request == NULL;
        }
    }
    return SHC_OK;
}

/* Its partner goes to the back, so that those who have waited for a track come first. */
static void finish(shc_office *office, shc_track *track)
{
    shc_partner *partner = track->request->message.partner;
    TAILQ_REMOVE(&office->partners, partner, link);
    TAILQ_INSERT_TAIL(&office->partners, partner, link);
    shc_message_end(track->request, SHC_OK);
    track->request = NULL;
}

shc_status shc_tracks_advance(shc_office *office, bool *moved)
{
    for (int i = 0; i < 2 * SHC_TRACKS; i++) {
        shc_track *track = &office->tracks[i / SHC_TRACKS][i % SHC_TRACKS];
        if (track->request != NULL) {
            SHC_TRY(run(office->comm, track, moved));
            if (track->request->waves_ended == track->request->plan.waves) {
                finish(office, track);
            }
        }
    }
    return SHC_OK;
}

void shc_tracks_abandon(shc_office *office)
{
    for (int i = 0; i < 2 * SHC_TRACKS; i++) {
        shc_track *track = &office->tracks[i / SHC_TRACKS][i % SHC_TRACKS];
        for (int lane = 0; lane < SHC_TRACK_LANES; lane++) {
            shc_lane_abandon(office->comm, &track->lanes[lane]);
        }
        track->request = NULL;
    }
}
