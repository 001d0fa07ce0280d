/* Where every rank of a communicator sits, and what follows from that: the ring, and the rails.
 * Pure, so every rank derives the same from the same locations. */
#ifndef SHC_TOPO_PLACEMENT_H
#define SHC_TOPO_PLACEMENT_H

#include "topo/machine.h"

typedef struct shc_host {
    int size;
    const int *ranks; /* ascending */
    int rails;        /* the NICs that its ranks use; 1 if none is known */
} shc_host;

typedef struct shc_seat {
    int host;     /* hosts are numbered by their lowest rank */
    int local;    /* index in its host's `ranks` */
    int rail;     /* index of its NIC among those that its host's ranks use */
    int position; /* index in the ring */
} shc_seat;

typedef struct shc_placement {
    int ranks;
    int host_count;
    shc_host *hosts;
    shc_location *locations; /* by rank */
    shc_seat *seats;         /* by rank */
    /* All ranks, by host and then by NUMA node, rail, GPU and rank, unless NVLink gives a
     * better order: see tour.h. A walk around it enters each
     * host once, and each of its NUMA nodes once. */
    int *ring;

    /* Extremes over all hosts, for the cost model and for sizing scratch memory. */
    int most_local; /* ranks on one host */
    int fewest_local;
    int most_proxied;          /* ranks of other hosts that have one rank as their proxy */
    int most_summed;           /* (those, plus the rank itself) x (ranks on its host) */
    int most_nic_ranks;        /* ranks behind one NIC */
    int most_nic_owned;        /* (ranks behind one NIC) x (other hosts) */
    int most_nic_proxied;      /* ranks of other hosts whose proxies are behind one NIC */
    int most_numa_pairs;       /* (ranks in one NUMA node) x (their host-mates outside it) */
    double nic_bytes_per_s;    /* of the slowest NIC in use; 0 if any is unknown */
    double memory_bytes_per_s; /* the least share of a NUMA node's that a rank has; 0 if unknown */
    double numa_bytes_per_s;   /* the slowest out of a node, on hosts that use several; likewise */
    bool has_equal_hosts;      /* with as many ranks on each rail */

    struct shc_rails *rail_index; /* private to placement.c */
} shc_placement;

SHC_PRIVATE shc_status shc_placement_create(const shc_location *locations, int ranks,
                                            shc_placement **placement);
SHC_PRIVATE void shc_placement_free(shc_placement *placement);

/* The memory that a placement of so many ranks holds. */
size_t shc_placement_bytes(int ranks);

/* The rank that stands for `rank` on `host`: it sums that host's share of the rank's block, and
 * fetches the rank's data for that host. On its own host a rank is its own proxy. Elsewhere the
 * proxy is on the same rail if the host has as many, and the duty is spread evenly even when hosts
 * differ in size. Between equal hosts, two ranks are each other's proxies. Constant time. */
int shc_placement_proxy(const shc_placement *placement, int host, int rank);

static inline bool shc_placement_are_mates(const shc_placement *placement, int a, int b)
{
    return placement->seats[a].host == placement->seats[b].host;
}

#endif
