/* Tells each peer of an all_to_all_v its counts, and compares them with that peer's. */
#include "engine/counts.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/comm.h"

/* For every request, since which one a repeated call gets depends on timing. */
static shc_status make_room(shc_comm *comm)
{
    for (shc_request *made = comm->queue.made; made != NULL; made = made->made_next) {
        if (made->counts == NULL) {
            made->counts = calloc(2 * (size_t)comm->ranks, sizeof *made->counts);
        }
        if (made->counts == NULL) {
            return shc_fail(SHC_ERR_MEMORY, "out of memory for the counts of %d ranks",
                            comm->ranks);
        }
    }
    return SHC_OK;
}

shc_status shc_counts_prepare(shc_request *request, shc_call *exchange)
{
    const shc_blocks *blocks = &request->blocks;
    int ranks = request->comm->ranks;
    SHC_TRY(request->counts == NULL ? make_room(request->comm) : SHC_OK);
    for (int rank = 0; rank < ranks; rank++) {
        request->counts[rank] =
            (shc_counts){.sends = shc_block_elements(blocks, rank),
                         .expects = shc_block_elements(blocks, blocks->output_starts + rank),
                         .largest = blocks->block_elements};
    }
    *exchange = (shc_call){.kind = SHC_CALL_ALL_TO_ALL,
                           .buffer = {request->counts, request->counts + ranks, sizeof(shc_counts)},
                           .dtype = SHC_U8,
                           .is_internal = true};
    return SHC_OK;
}

static shc_signature side_of(const shc_request *request, bool sends, int peer, uint64_t count)
{
    shc_signature side = request->signature;
    side.kind = sends ? SHC_CALL_SEND : SHC_CALL_RECEIVE;
    side.root = request->comm->job_ranks[peer];
    side.counts_hash = UINT64_MAX; /* no tag */
    side.count = count;
    return side;
}

/* If both ways differ, both ranks speak of what the lower one sends. */
static void dispute(const shc_request *request, int peer, shc_counts ours, shc_counts theirs)
{
    shc_comm *comm = request->comm;
    bool sends =
        ours.sends != theirs.expects && (comm->rank < peer || ours.expects == theirs.sends);
    shc_signature own = side_of(request, sends, peer, sends ? ours.sends : ours.expects);
    shc_signature other =
        side_of(request, !sends, comm->rank, sends ? theirs.expects : theirs.sends);
    char subject[SHC_SIGNATURE_TEXT_BYTES];
    snprintf(subject, sizeof subject, "call %" PRIu64 " (all_to_all_v) on \"%s\"",
             request->signature.sequence, comm->name);
    (void)shc_dispute_open(comm, subject, request->signature.sequence, &own, request->site, &other);
}

/* Each rank disputes with the lowest that it can, so the lowest pair of all choose each other. */
shc_status shc_counts_settle(shc_request *request)
{
    shc_comm *comm = request->comm;
    size_t largest = 0;
    for (int rank = 0; rank < comm->ranks; rank++) {
        shc_counts ours = request->counts[rank];
        shc_counts theirs = request->counts[comm->ranks + rank];
        if (ours.sends != theirs.expects || ours.expects != theirs.sends) {
            dispute(request, rank, ours, theirs);
            return SHC_OK;
        }
        largest = shc_max(largest, theirs.largest);
    }
    request->blocks.block_elements = request->blocks.parts[0].count = largest;
    request->lacks_counts = false;
    return shc_request_plan(request);
}
