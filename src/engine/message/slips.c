/* Carries slips: in a letter to a host-mate, and as a message to another host. */
#include <string.h>

#include "engine/message/parts.h"

_Static_assert(sizeof(shc_slip) <= SHC_LETTER_PAYLOAD_BYTES, "a slip must fit in a letter");

/* NULL for a partner on another host. */
static shc_channel *channel_to(const shc_office *office, const shc_partner *partner)
{
    const shc_comm *comm = office->comm;
    return shc_placement_are_mates(comm->placement, comm->rank, partner->rank)
               ? &comm->shm.mates[shc_comm_mate(comm, partner->rank)].channels[SHC_CHANNEL_OF_SLIPS]
               : NULL;
}

bool shc_slip_has_room(const shc_office *office, const shc_partner *partner)
{
    shc_channel *channel = channel_to(office, partner);
    if (channel != NULL) {
        return shc_channel_is_free(channel);
    }
    if (partner->transfer.state == SHC_TRANSFER_BROKEN) {
        shc_watch_broken(office->comm, &partner->transfer, partner->rank);
        return false;
    }
    return partner->transfer.state != SHC_TRANSFER_ACTIVE;
}

shc_status shc_slip_write(const shc_office *office, shc_partner *partner, const shc_slip *slip)
{
    shc_channel *channel = channel_to(office, partner);
    if (channel != NULL) {
        memcpy(channel->outgoing->payload, slip, sizeof *slip);
        (void)shc_channel_post(channel);
        return SHC_OK;
    }
    partner->outgoing = *slip;
    return shc_comm_send(office->comm, partner->rank, SHC_TAG_SLIP, NULL, &partner->outgoing,
                         sizeof *slip, &partner->transfer);
}

bool shc_slip_read_from_mate(const shc_office *office, const shc_partner *partner, shc_slip *slip)
{
    shc_channel *channel = channel_to(office, partner);
    const shc_letter *letter = channel != NULL ? shc_channel_peek(channel) : NULL;
    if (letter != NULL) {
        memcpy(slip, letter->payload, sizeof *slip);
        shc_channel_release(channel);
    }
    return letter != NULL;
}

shc_status shc_slip_read_from_network(shc_office *office, shc_slip *slip, bool *has_come)
{
    shc_comm *comm = office->comm;
    const shc_transfer *listener = &office->listener;
    *has_come = listener->state != SHC_TRANSFER_IDLE && listener->state != SHC_TRANSFER_ACTIVE;
    if (!comm->spans_hosts || listener->state == SHC_TRANSFER_ACTIVE) {
        return SHC_OK;
    }
    *slip = office->incoming;
    if (*has_come && (listener->state != SHC_TRANSFER_DONE || listener->bytes != sizeof *slip ||
                      slip->rank < 0 || slip->rank >= comm->ranks || slip->track >= SHC_TRACKS)) {
        return shc_fail(SHC_ERR_PEER, "the network garbled a message to rank %d on \"%s\"",
                        comm->rank, comm->name);
    }
    return shc_comm_receive(comm, SHC_ANY_PEER, SHC_TAG_SLIP, NULL, &office->incoming, sizeof *slip,
                            &office->listener);
}
