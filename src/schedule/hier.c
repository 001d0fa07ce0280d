/* hier: each block has a proxy on every host, on its owner's rail. A proxy sums its host's part of
 * the block, or hands the block to its host, so a block crosses between two hosts exactly once and
 * every NIC is used. Waves overlap the work within hosts with the exchange between them.
 *
 * Sums are taken in rank order within a host and then in host order, whoever owns the block. */
#include <stdlib.h>

#include "schedule/algorithm.h"

static const shc_seat *my_seat(const shc_schedule *schedule)
{
    return &schedule->placement->seats[schedule->rank];
}

static const shc_host *my_host(const shc_schedule *schedule)
{
    return &schedule->placement->hosts[my_seat(schedule)->host];
}

/* Each host starts with its successor, so that no host is everyone's first. */
static int host_at(const shc_schedule *schedule, int distance)
{
    return (my_seat(schedule)->host + distance) % schedule->placement->host_count;
}

static int mate_at(const shc_schedule *schedule, int distance)
{
    return (my_seat(schedule)->local + distance) % my_host(schedule)->size;
}

/* Which of this host's ranks is the proxy of `rank`. */
static int local_proxy(const shc_schedule *schedule, int rank)
{
    const shc_placement *placement = schedule->placement;
    return placement->seats[shc_placement_proxy(placement, my_seat(schedule)->host, rank)].local;
}

/* Where in the order each mate's duty starts, followed by where the last one ends. */
static int *find_duties(shc_schedule *schedule)
{
    int *starts = shc_schedule_integers(schedule, my_host(schedule)->size + 1);
    if (starts != NULL) {
        for (int rank = 0; rank < schedule->block_count; rank++) {
            starts[local_proxy(schedule, rank) + 1]++;
        }
        for (int mate = 0; mate < my_host(schedule)->size; mate++) {
            starts[mate + 1] += starts[mate];
        }
    }
    return starts;
}

static shc_range duty(const int *starts, int mate)
{
    return (shc_range){.first = starts[mate], .count = starts[mate + 1] - starts[mate]};
}

/* By proxy, and then by host. Each duty ends with the proxy's own block. */
static void arrange(shc_schedule *schedule)
{
    int *next = find_duties(schedule);
    for (int distance = 1; next != NULL && distance <= schedule->placement->host_count;
         distance++) {
        const shc_host *host = &schedule->placement->hosts[host_at(schedule, distance)];
        for (int i = 0; i < host->size; i++) {
            schedule->order[next[local_proxy(schedule, host->ranks[i])]++] = host->ranks[i];
        }
    }
    free(next);
}

/* Sums this host's part of each block in this rank's duty, into `sums`. */
static void reduce_within_host(shc_schedule *schedule, const int *starts, int *parts, int *sums)
{
    const shc_host *host = my_host(schedule);
    shc_range mine = duty(starts, my_seat(schedule)->local);
    parts[my_seat(schedule)->local] = SHC_INPUT;
    for (int distance = 1; distance < host->size; distance++) {
        int mate = mate_at(schedule, distance);
        shc_schedule_send(schedule, host->ranks[mate], SHC_INPUT, duty(starts, mate));
        parts[mate] = shc_schedule_receive(schedule, host->ranks[mate], SHC_FORM_INPUT, mine);
    }
    for (int i = 0; i < mine.count; i++) {
        shc_range block = shc_block_at(mine.first + i);
        sums[i] = shc_schedule_scratch(schedule, SHC_FORM_HOST_SUM, block);
        shc_schedule_reduce(schedule, sums[i], parts, host->size, block);
    }
}

static void reduce_scatter(shc_schedule *schedule)
{
    const shc_placement *placement = schedule->placement;
    int *starts = find_duties(schedule);
    int *parts = shc_schedule_integers(schedule, my_host(schedule)->size);
    int *sums = shc_schedule_integers(schedule, placement->most_proxied + 1);
    int *by_host = shc_schedule_integers(schedule, placement->host_count);
    if (starts != NULL && parts != NULL && sums != NULL && by_host != NULL) {
        for (int distance = 1; distance < placement->host_count; distance++) {
            int host = host_at(schedule, distance);
            int proxy = shc_placement_proxy(placement, host, schedule->rank);
            by_host[host] = shc_schedule_receive(schedule, proxy, SHC_FORM_HOST_SUM, schedule->own);
        }
        reduce_within_host(schedule, starts, parts, sums);
        shc_range mine = duty(starts, my_seat(schedule)->local);
        for (int i = 0; i < mine.count - 1; i++) {
            shc_schedule_send(schedule, schedule->order[mine.first + i], sums[i],
                              shc_block_at(mine.first + i));
        }
        by_host[my_seat(schedule)->host] = sums[mine.count - 1];
        shc_schedule_reduce(schedule, SHC_OUTPUT, by_host, placement->host_count, schedule->own);
    }
    free(starts);
    free(parts);
    free(sums);
    free(by_host);
}

static void send_to_proxies(shc_schedule *schedule, int value)
{
    for (int distance = 1; distance < schedule->placement->host_count; distance++) {
        int proxy =
            shc_placement_proxy(schedule->placement, host_at(schedule, distance), schedule->rank);
        shc_schedule_send(schedule, proxy, value, schedule->own);
    }
}

static void send_to_mates(shc_schedule *schedule, int value, shc_range blocks)
{
    for (int distance = 1; distance < my_host(schedule)->size; distance++) {
        shc_schedule_send(schedule, my_host(schedule)->ranks[mate_at(schedule, distance)], value,
                          blocks);
    }
}

static void all_gather(shc_schedule *schedule, int own)
{
    const shc_host *host = my_host(schedule);
    int *starts = find_duties(schedule);
    int *blocks = shc_schedule_integers(schedule, schedule->placement->most_proxied + 1);
    if (starts != NULL && blocks != NULL) {
        shc_range mine = duty(starts, my_seat(schedule)->local);
        for (int i = 0; i < mine.count - 1; i++) {
            blocks[i] = shc_schedule_receive(schedule, schedule->order[mine.first + i],
                                             SHC_FORM_OUTPUT, shc_block_at(mine.first + i));
        }
        send_to_proxies(schedule, own);
        shc_schedule_deliver(schedule, own, schedule->own);
        for (int i = 0; i < mine.count - 1; i++) {
            shc_schedule_deliver(schedule, blocks[i], shc_block_at(mine.first + i));
        }

        send_to_mates(schedule, SHC_OUTPUT, mine);
        for (int distance = 1; distance < host->size; distance++) {
            int mate = mate_at(schedule, distance);
            int theirs = shc_schedule_receive(schedule, host->ranks[mate], SHC_FORM_OUTPUT,
                                              duty(starts, mate));
            shc_schedule_deliver(schedule, theirs, duty(starts, mate));
        }
    }
    free(starts);
    free(blocks);
}

static void broadcast(shc_schedule *schedule)
{
    if (schedule->rank == schedule->root) {
        send_to_proxies(schedule, SHC_INPUT);
        send_to_mates(schedule, SHC_INPUT, schedule->own);
        return;
    }
    int proxy = shc_placement_proxy(schedule->placement, my_seat(schedule)->host, schedule->root);
    int source = proxy == schedule->rank ? schedule->root : proxy;
    int data = shc_schedule_receive(schedule, source, SHC_FORM_OUTPUT, schedule->own);
    if (proxy == schedule->rank) {
        send_to_mates(schedule, data, schedule->own);
    }
    shc_schedule_deliver(schedule, data, schedule->own);
}

/* For the root's proxy: returns the sum of this host's inputs. */
static int sum_of_host(shc_schedule *schedule, int *parts)
{
    const shc_host *host = my_host(schedule);
    parts[my_seat(schedule)->local] = SHC_INPUT;
    for (int distance = 1; distance < host->size; distance++) {
        int mate = mate_at(schedule, distance);
        parts[mate] =
            shc_schedule_receive(schedule, host->ranks[mate], SHC_FORM_INPUT, schedule->own);
    }
    int sum = shc_schedule_scratch(schedule, SHC_FORM_HOST_SUM, schedule->own);
    shc_schedule_reduce(schedule, sum, parts, host->size, schedule->own);
    return sum;
}

static void reduce_at_root(shc_schedule *schedule, int *parts)
{
    const shc_placement *placement = schedule->placement;
    int *by_host = shc_schedule_integers(schedule, placement->host_count);
    if (by_host == NULL) {
        return;
    }
    for (int distance = 1; distance < placement->host_count; distance++) {
        int host = host_at(schedule, distance);
        int proxy = shc_placement_proxy(placement, host, schedule->rank);
        by_host[host] = shc_schedule_receive(schedule, proxy, SHC_FORM_HOST_SUM, schedule->own);
    }
    by_host[my_seat(schedule)->host] = sum_of_host(schedule, parts);
    shc_schedule_reduce(schedule, SHC_OUTPUT, by_host, placement->host_count, schedule->own);
    free(by_host);
}

static void reduce(shc_schedule *schedule)
{
    int proxy = shc_placement_proxy(schedule->placement, my_seat(schedule)->host, schedule->root);
    if (proxy != schedule->rank) {
        shc_schedule_send(schedule, proxy, SHC_INPUT, schedule->own);
        return;
    }
    int *parts = shc_schedule_integers(schedule, my_host(schedule)->size);
    if (parts != NULL && schedule->rank == schedule->root) {
        reduce_at_root(schedule, parts);
    } else if (parts != NULL) {
        shc_schedule_send(schedule, schedule->root, sum_of_host(schedule, parts), schedule->own);
    }
    free(parts);
}

static shc_load load(const shc_placement *placement, shc_collective collective, const double *width)
{
    int ranks = placement->ranks;
    int others = placement->host_count - 1;
    int mates = placement->most_local - 1;
    int duty_blocks = placement->most_proxied + 1;
    double nic_blocks =
        (double)shc_max((size_t)placement->most_nic_owned, (size_t)placement->most_nic_proxied);
    /* The second bound is closer where a small host has the largest duty: of the pairs of ranks on
     * a host, at most a quarter lead out of one NUMA node. */
    double numa_blocks =
        (double)shc_min((size_t)placement->most_numa_pairs * (size_t)duty_blocks,
                        (size_t)placement->most_summed * (size_t)placement->most_local / 4);
    double output = width[SHC_FORM_OUTPUT];
    shc_load load = {
        .local_hops = mates > 0,
        .network_hops = 1,
        .local_messages = mates,
        .network_messages = others,
        .network_fanout = others,
    };
    if (collective == SHC_REDUCE_SCATTER) {
        int staged = mates > 0 ? ranks - 1 : 0;
        load.network_messages = placement->most_proxied;
        load.cells = staged + duty_blocks + others;
        load.nic_bytes = nic_blocks * width[SHC_FORM_HOST_SUM];
        load.numa_bytes = numa_blocks * width[SHC_FORM_INPUT];
        load.memory_bytes = (2.0 * staged + placement->most_summed) * width[SHC_FORM_INPUT] +
                            (duty_blocks + others + 1) * width[SHC_FORM_HOST_SUM] + output;
    } else if (collective == SHC_ALL_GATHER) {
        int staged = 1 + (mates > 0 ? duty_blocks : 0);
        load.cells = staged + placement->most_proxied;
        load.nic_bytes = nic_blocks * output;
        load.numa_bytes = numa_blocks * output;
        load.memory_bytes = 2 * (staged + ranks) * output;
    } else if (collective == SHC_REDUCE) {
        load.cells = 1 + others;
        load.nic_bytes = others * width[SHC_FORM_HOST_SUM];
        load.numa_bytes = placement->most_numa_pairs > 0 ? mates * width[SHC_FORM_INPUT] : 0;
        load.memory_bytes =
            (mates + 1) * width[SHC_FORM_INPUT] + (others + 2) * width[SHC_FORM_HOST_SUM] + output;
    } else {
        load.cells = 1;
        load.nic_bytes = others * output;
        load.numa_bytes = placement->most_numa_pairs > 0 ? mates * output : 0;
        load.memory_bytes = 2 * output;
    }
    return load;
}

/* Its proxies, and those whose proxy it is. Between equal hosts they are the same ranks. */
static int peers(const shc_placement *placement)
{
    int others = placement->host_count - 1;
    return placement->has_equal_hosts ? others : others + placement->most_proxied;
}

const shc_algorithm shc_hier = {
    .name = "hier",
    .arrange = arrange,
    .reduce_scatter = reduce_scatter,
    .all_gather = all_gather,
    .broadcast = broadcast,
    .reduce = reduce,
    .load = load,
    .peers = peers,
};
