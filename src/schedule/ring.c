/* ring: every block goes once around the placement's ring. Neighbours share a host and a NUMA node
 * where they can, so a block enters each only once. A rank talks to two peers, and needs the same
 * few cells however large the job is. */
#include <string.h>

#include "schedule/algorithm.h"

/* One to arrive in, one to compute into, and two for sends that are still under way. */
enum {
    RING_CELLS = 4
};

/* The position that lies `hops` before this rank's. */
static int behind(const shc_schedule *schedule, int hops)
{
    int ranks = schedule->placement->ranks;
    return (schedule->placement->seats[schedule->rank].position + 2 * ranks - hops) % ranks;
}

static int previous(const shc_schedule *schedule)
{
    return schedule->placement->ring[behind(schedule, 1)];
}

static int next(const shc_schedule *schedule)
{
    return schedule->placement->ring[behind(schedule, -1)];
}

static void arrange(shc_schedule *schedule)
{
    memcpy(schedule->order, schedule->placement->ring, (size_t)schedule->block_count * sizeof(int));
}

/* A block sets out from its owner's successor, and has met every rank when it reaches its owner. */
static void reduce_scatter(shc_schedule *schedule)
{
    int hops = schedule->placement->ranks - 1;
    int sum = SHC_INPUT;
    for (int hop = 1; hop <= hops; hop++) {
        shc_range arriving = shc_block_at(behind(schedule, hop + 1));
        shc_form form = hop == 1 ? SHC_FORM_INPUT : SHC_FORM_PARTIAL;
        shc_schedule_send(schedule, next(schedule), sum, shc_block_at(behind(schedule, hop)));
        int parts[] = {shc_schedule_receive(schedule, previous(schedule), form, arriving),
                       SHC_INPUT};
        sum = hop == hops ? SHC_OUTPUT : shc_schedule_scratch(schedule, SHC_FORM_PARTIAL, arriving);
        shc_schedule_reduce(schedule, sum, parts, 2, arriving);
    }
}

static void all_gather(shc_schedule *schedule, int own)
{
    int hops = schedule->placement->ranks - 1;
    int held = own;
    for (int hop = 0; hop < hops; hop++) {
        shc_range leaving = shc_block_at(behind(schedule, hop));
        /* In this order, a borrowed block is given back before the send can block. The ring would
         * lock if every rank held one while it waited. */
        shc_schedule_deliver(schedule, held, leaving);
        shc_schedule_send(schedule, next(schedule), held, leaving);
        held = shc_schedule_receive(schedule, previous(schedule), SHC_FORM_OUTPUT,
                                    shc_block_at(behind(schedule, hop + 1)));
    }
    shc_schedule_deliver(schedule, held, shc_block_at(behind(schedule, hops)));
}

static void broadcast(shc_schedule *schedule)
{
    int data = SHC_INPUT;
    if (schedule->rank != schedule->root) {
        data = shc_schedule_receive(schedule, previous(schedule), SHC_FORM_OUTPUT, schedule->own);
    }
    if (next(schedule) != schedule->root) {
        shc_schedule_send(schedule, next(schedule), data, schedule->own);
    }
    if (schedule->rank != schedule->root) {
        shc_schedule_deliver(schedule, data, schedule->own);
    }
}

/* The sum sets out from the root's successor. */
static void reduce(shc_schedule *schedule)
{
    int sum = SHC_INPUT;
    if (previous(schedule) != schedule->root) {
        bool is_second = schedule->placement->ring[behind(schedule, 2)] == schedule->root;
        shc_form form = is_second ? SHC_FORM_INPUT : SHC_FORM_PARTIAL;
        int parts[] = {shc_schedule_receive(schedule, previous(schedule), form, schedule->own),
                       SHC_INPUT};
        sum = schedule->rank == schedule->root
                  ? SHC_OUTPUT
                  : shc_schedule_scratch(schedule, SHC_FORM_PARTIAL, schedule->own);
        shc_schedule_reduce(schedule, sum, parts, 2, schedule->own);
    }
    if (schedule->rank != schedule->root) {
        shc_schedule_send(schedule, next(schedule), sum, schedule->own);
    }
}

static shc_load load(const shc_placement *placement, shc_collective collective, const double *width)
{
    int hops = placement->ranks - 1;
    int crossings =
        placement->host_count == 1 ? 0 : (int)shc_min((size_t)placement->host_count, (size_t)hops);
    int messages = shc_collective_has_root(collective) ? 1 : hops;
    double sent = messages * width[SHC_FORM_OUTPUT];
    double touched = 4 * sent + 2 * width[SHC_FORM_OUTPUT];
    if (collective == SHC_REDUCE_SCATTER) {
        sent = width[SHC_FORM_INPUT] + (hops - 1) * width[SHC_FORM_PARTIAL];
        touched = 2 * sent + placement->ranks * width[SHC_FORM_INPUT] + width[SHC_FORM_OUTPUT];
    } else if (collective == SHC_REDUCE) {
        sent = width[hops > 1 ? SHC_FORM_PARTIAL : SHC_FORM_INPUT];
        touched = 2 * sent + width[SHC_FORM_INPUT] + width[SHC_FORM_OUTPUT];
    }
    return (shc_load){
        .cells = RING_CELLS,
        .local_hops = hops - crossings,
        .network_hops = crossings,
        .local_messages = placement->most_local > 1 ? messages : 0,
        .network_messages = crossings > 0 ? messages : 0,
        .network_fanout = crossings > 0,
        .nic_bytes = crossings > 0 ? sent : 0,
        .numa_bytes = placement->most_numa_pairs > 0 ? sent : 0,
        .memory_bytes = touched,
    };
}

/* Only a rank that is alone on its host has strangers on both sides. */
static int peers(const shc_placement *placement)
{
    return placement->fewest_local == 1 ? 2 : 1;
}

const shc_algorithm shc_ring = {
    .name = "ring",
    .arrange = arrange,
    .reduce_scatter = reduce_scatter,
    .all_gather = all_gather,
    .broadcast = broadcast,
    .reduce = reduce,
    .load = load,
    .peers = peers,
};
