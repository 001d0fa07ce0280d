/* The rounds of an opening. */
#include "engine/opener.h"

#include "base/clock.h"
#include "engine/exchange.h"

static shc_status check_card(shc_card *theirs, int rank)
{
    if (theirs->protocol == 0) {
        return shc_fail(SHC_ERR_PEER, "rank %d gave up creating the communicator: see its error",
                        rank);
    }
    if (theirs->protocol != SHC_PROTOCOL) {
        return shc_fail(SHC_ERR_MISMATCH, "rank %d runs another version of shardcoll than this %s",
                        rank, shc_version());
    }
    if (theirs->rank != rank) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "peers->all_gather put rank %d's data in the place of rank %d",
                        theirs->rank, rank);
    }
    if (theirs->status != SHC_OK) {
        shc_exchange_blame(theirs->job_rank, theirs->location.host_name, theirs->error);
    }
    return (shc_status)theirs->status;
}

shc_status shc_opener_gather(shc_opener *o, const void *send, void *recv, size_t bytes)
{
    uint64_t timeout_ns = o->comm->settings.timeout_ns;
    shc_set_error("%s", "");
    shc_lobby_begin_round(&o->lobby);
    shc_status gathered = shc_lobby_end_round(
        &o->lobby, o->peers.all_gather(o->peers.context, send, recv, bytes, timeout_ns));
    if (gathered == SHC_ERR_TIMEOUT && shc_last_error()[0] == '\0') {
        return shc_fail(
            gathered,
            "timeout: rank %d has waited %g s (SHC_TIMEOUT) for all %d ranks to create \"%s\"",
            o->comm->rank, shc_seconds(timeout_ns), o->comm->ranks, o->comm->name);
    }
    if (gathered != SHC_OK && shc_last_error()[0] == '\0') {
        return shc_fail(gathered, "cannot create \"%s\": peers->all_gather returned %s",
                        o->comm->name, shc_status_name(gathered));
    }
    return gathered;
}

shc_status shc_opener_gather_cards(shc_opener *o, shc_status status)
{
    o->own.status = (int32_t)status;
    if (status != SHC_OK) {
        shc_copy_text(o->own.error, sizeof o->own.error, shc_last_error());
    }
    shc_status gathered = shc_opener_gather(o, &o->own, o->cards, sizeof(shc_card));
    if (gathered != SHC_OK && status != SHC_OK) {
        return shc_fail(status, "%s", o->own.error);
    }
    for (int rank = 0; rank < o->comm->ranks && gathered == SHC_OK; rank++) {
        gathered = check_card(&o->cards[rank], rank);
    }
    return gathered;
}
