/* Sends each block straight to its rank. A rank deals with a few peers at a time, so it needs the
 * same cells however large the job is. */
#include "schedule/personal.h"

enum {
    ROUND_PEERS = 16
};

static int least(int a, int b)
{
    return a < b ? a : b;
}

static int peer_at(const shc_schedule *schedule, int distance)
{
    int ranks = schedule->placement->ranks;
    return (schedule->rank + ranks + distance) % ranks;
}

/* Receives from the ranks at those distances before this one, and sends to the ones as far after
 * it, which do their part in the same round. */
static void write_round(shc_schedule *schedule, int first, int peers)
{
    bool receives = schedule->collective != SHC_SCATTER;
    bool sends = schedule->collective != SHC_GATHER;
    int arrivals[ROUND_PEERS];
    for (int i = 0; receives && i < peers; i++) {
        int peer = peer_at(schedule, -(first + i));
        arrivals[i] = shc_schedule_receive(schedule, peer, SHC_FORM_OUTPUT, shc_block_at(peer));
    }
    for (int i = 0; sends && i < peers; i++) {
        int peer = peer_at(schedule, first + i);
        shc_schedule_send(schedule, peer, SHC_INPUT, shc_block_at(peer));
    }
    if (first == 1) { /* while the first blocks are on their way */
        shc_schedule_deliver(schedule, SHC_INPUT, schedule->own);
    }
    for (int i = 0; receives && i < peers; i++) {
        shc_schedule_deliver(schedule, arrivals[i], shc_block_at(peer_at(schedule, -(first + i))));
    }
}

void shc_personal_write(shc_schedule *schedule)
{
    int ranks = schedule->placement->ranks;
    if (schedule->collective == SHC_ALL_TO_ALL || schedule->rank == schedule->root) {
        for (int first = 1; first == 1 || first < ranks; first += ROUND_PEERS) {
            write_round(schedule, first, least(ranks - first, ROUND_PEERS));
        }
    } else if (schedule->collective == SHC_GATHER) {
        shc_schedule_send(schedule, schedule->root, SHC_INPUT, schedule->own);
    } else {
        int block = shc_schedule_receive(schedule, schedule->root, SHC_FORM_OUTPUT, schedule->own);
        shc_schedule_deliver(schedule, block, schedule->own);
    }
}

shc_load shc_personal_load(const shc_placement *placement, shc_collective collective,
                           const double *width)
{
    int ranks = placement->ranks;
    int mates = placement->most_local - 1;
    int strangers = ranks - placement->fewest_local;
    int rounds = (ranks - 1 + ROUND_PEERS - 1) / ROUND_PEERS;
    double input = width[SHC_FORM_INPUT];
    double output = width[SHC_FORM_OUTPUT];
    shc_load load = {
        .cells = least(ranks - 1, ROUND_PEERS),
        .local_hops = strangers == 0 ? rounds : 0,
        .network_hops = strangers > 0 ? rounds : 0,
        .local_messages = mates,
        .network_messages = strangers,
        .network_fanout = least(placement->host_count - 1, ROUND_PEERS),
        .nic_bytes = output * strangers,
        .numa_bytes = placement->most_numa_pairs > 0 ? output * mates : 0,
        .memory_bytes = ranks * (output + (input > output ? input : output)),
    };
    if (collective == SHC_ALL_TO_ALL) {
        load.cells += least(strangers, ROUND_PEERS);
        load.nic_bytes *= placement->most_nic_ranks;
        load.numa_bytes = output * placement->most_numa_pairs;
        load.memory_bytes += 2 * output * (ranks - 1);
    }
    return load;
}
