/* direct: every block goes straight to where it is needed, in one hop. Made for one host, where
 * that means reading a mate's memory. Sums are taken in rank order. */
#include <stdlib.h>

#include "schedule/algorithm.h"

/* Each rank starts with its successor, so that no rank is everyone's first. */
static int peer_at(const shc_schedule *schedule, int distance)
{
    return (schedule->rank + distance) % schedule->placement->ranks;
}

static void reduce_scatter(shc_schedule *schedule)
{
    int ranks = schedule->placement->ranks;
    int *parts = shc_schedule_integers(schedule, ranks);
    if (parts == NULL) {
        return;
    }
    parts[schedule->rank] = SHC_INPUT;
    for (int distance = 1; distance < ranks; distance++) {
        int peer = peer_at(schedule, distance);
        shc_schedule_send(schedule, peer, SHC_INPUT, shc_block_at(peer));
        parts[peer] = shc_schedule_receive(schedule, peer, SHC_FORM_INPUT, schedule->own);
    }
    shc_schedule_reduce(schedule, SHC_OUTPUT, parts, ranks, schedule->own);
    free(parts);
}

static void all_gather(shc_schedule *schedule, int own)
{
    int ranks = schedule->placement->ranks;
    int *blocks = shc_schedule_integers(schedule, ranks);
    if (blocks == NULL) {
        return;
    }
    for (int distance = 1; distance < ranks; distance++) {
        int peer = peer_at(schedule, distance);
        shc_schedule_send(schedule, peer, own, schedule->own);
        blocks[peer] = shc_schedule_receive(schedule, peer, SHC_FORM_OUTPUT, shc_block_at(peer));
    }
    blocks[schedule->rank] = own;
    for (int distance = 0; distance < ranks; distance++) {
        int peer = peer_at(schedule, distance);
        shc_schedule_deliver(schedule, blocks[peer], shc_block_at(peer));
    }
    free(blocks);
}

static void broadcast(shc_schedule *schedule)
{
    shc_range block = schedule->own;
    if (schedule->rank != schedule->root) {
        int data = shc_schedule_receive(schedule, schedule->root, SHC_FORM_OUTPUT, block);
        shc_schedule_deliver(schedule, data, block);
        return;
    }
    for (int distance = 1; distance < schedule->placement->ranks; distance++) {
        shc_schedule_send(schedule, peer_at(schedule, distance), SHC_INPUT, block);
    }
}

static void reduce(shc_schedule *schedule)
{
    if (schedule->rank != schedule->root) {
        shc_schedule_send(schedule, schedule->root, SHC_INPUT, schedule->own);
        return;
    }
    int ranks = schedule->placement->ranks;
    int *parts = shc_schedule_integers(schedule, ranks);
    if (parts == NULL) {
        return;
    }
    parts[schedule->rank] = SHC_INPUT;
    for (int distance = 1; distance < ranks; distance++) {
        int peer = peer_at(schedule, distance);
        parts[peer] = shc_schedule_receive(schedule, peer, SHC_FORM_INPUT, schedule->own);
    }
    shc_schedule_reduce(schedule, SHC_OUTPUT, parts, ranks, schedule->own);
    free(parts);
}

static shc_load load(const shc_placement *placement, shc_collective collective, const double *width)
{
    int ranks = placement->ranks;
    int mates = placement->most_local - 1;
    int strangers = ranks - placement->fewest_local;
    double moved = width[shc_collective_reduces(collective) ? SHC_FORM_INPUT : SHC_FORM_OUTPUT];
    shc_load load = {
        .local_hops = mates > 0,
        .network_hops = strangers > 0,
        .local_messages = mates,
        .network_messages = strangers,
        .network_fanout = placement->host_count - 1,
        .nic_bytes = moved * placement->most_nic_ranks * strangers,
        .numa_bytes = moved * placement->most_numa_pairs,
    };
    if (collective == SHC_REDUCE_SCATTER) {
        load.cells = ranks - 1 + strangers;
        load.memory_bytes = moved * (3 * ranks - 2) + width[SHC_FORM_OUTPUT];
    } else if (collective == SHC_ALL_GATHER) {
        load.cells = 1 + strangers;
        load.memory_bytes = moved * 2 * (ranks + 1);
    } else {
        bool reduces = collective == SHC_REDUCE;
        load.cells = reduces && strangers > 0 ? strangers : 1;
        load.nic_bytes = moved * strangers;
        load.numa_bytes = placement->most_numa_pairs > 0 ? moved * mates : 0;
        load.memory_bytes = reduces ? moved * ranks + width[SHC_FORM_OUTPUT] : moved * 2;
    }
    return load;
}

static int peers(const shc_placement *placement)
{
    return placement->ranks - 1;
}

const shc_algorithm shc_direct = {
    .name = "direct",
    .reduce_scatter = reduce_scatter,
    .all_gather = all_gather,
    .broadcast = broadcast,
    .reduce = reduce,
    .load = load,
    .peers = peers,
};
