/* Counts what schedules ask of each rank, NIC, NUMA node and host. */
#include <math.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "schedule/verify_parts.h"

/* Indexed by a position in the ring, where each host and each of its NUMA nodes is a range. A host
 * or a node counts at its first position, and a host's rail k at the host's first plus k. */
typedef struct counters {
    double host_bytes[2]; /* received, and sent */
    double nic_bytes[2];
    double numa_bytes;
    int host_entries;
    int heard_by; /* the latest rank, plus one, to receive from the rank at this position */
} counters;

struct shc_meter {
    const shc_claim *claim;
    shc_traffic *traffic;
    counters at[];
};

/* One rank's share of the counters. */
typedef struct account {
    counters *host;
    counters *nic;
    counters *numa;
    int messages[2]; /* sent to host-mates, and to other hosts */
    double memory_bytes;
} account;

shc_status shc_meter_create(const shc_claim *claim, shc_traffic *traffic, shc_meter **meter)
{
    *meter = calloc(1, sizeof **meter + (size_t)claim->placement->ranks * sizeof(counters));
    if (*meter == NULL) {
        return shc_verify_out_of_memory();
    }
    (*meter)->claim = claim;
    (*meter)->traffic = traffic;
    return SHC_OK;
}

static bool share_numa_node(const shc_placement *placement, int a, int b)
{
    return shc_placement_are_mates(placement, a, b) &&
           placement->locations[a].numa == placement->locations[b].numa;
}

static account open_account(shc_meter *meter, int rank)
{
    const shc_placement *placement = meter->claim->placement;
    int numa = placement->seats[rank].position;
    while (numa > 0 && share_numa_node(placement, rank, placement->ring[numa - 1])) {
        numa--;
    }
    int host = numa;
    while (host > 0 && shc_placement_are_mates(placement, rank, placement->ring[host - 1])) {
        host--;
    }
    return (account){.host = &meter->at[host],
                     .nic = &meter->at[host + placement->seats[rank].rail],
                     .numa = &meter->at[numa]};
}

static double bytes_of(const shc_meter *meter, const shc_schedule *schedule, const shc_step *step,
                       int value)
{
    shc_dtype dtype = meter->claim->plan.dtypes[schedule->values[value].form];
    return (double)shc_dtype_bytes(dtype) * step->blocks.count;
}

static void count_transfer(shc_meter *meter, account *own, const shc_schedule *schedule,
                           const shc_step *step)
{
    double bytes = bytes_of(meter, schedule, step, step->value);
    if (step->sending) {
        own->messages[step->remote]++;
        meter->traffic->all_messages++;
    }
    if (!step->remote) {
        if (step->sending && !share_numa_node(schedule->placement, schedule->rank, step->peer)) {
            own->numa->numa_bytes += bytes;
        }
        return;
    }
    own->host->host_bytes[step->sending] += bytes;
    own->nic->nic_bytes[step->sending] += bytes;
    counters *peer = &meter->at[schedule->placement->seats[step->peer].position];
    if (step->sending) {
        meter->traffic->all_network_bytes += bytes;
    } else if (peer->heard_by != schedule->rank + 1) {
        peer->heard_by = schedule->rank + 1;
        own->host->host_entries++;
    }
}

static void raise_to(int *most, int value)
{
    *most = value > *most ? value : *most;
}

/* Counters only grow, so their largest values are seen as each host's last rank is added. */
static void settle(shc_traffic *most, const account *own)
{
    raise_to(&most->local_messages, own->messages[false]);
    raise_to(&most->network_messages, own->messages[true]);
    raise_to(&most->host_entries, own->host->host_entries);
    for (int sending = 0; sending <= 1; sending++) {
        most->host_bytes = fmax(most->host_bytes, own->host->host_bytes[sending]);
        most->nic_bytes = fmax(most->nic_bytes, own->nic->nic_bytes[sending]);
    }
    most->numa_bytes = fmax(most->numa_bytes, own->numa->numa_bytes);
    most->memory_bytes = fmax(most->memory_bytes, own->memory_bytes);
}

void shc_meter_add(shc_meter *meter, const shc_schedule *schedule)
{
    account own = open_account(meter, schedule->rank);
    for (int index = 0; index < schedule->step_count; index++) {
        const shc_step *step = &schedule->steps[index];
        if (step->kind == SHC_STEP_SEND || step->kind == SHC_STEP_RECEIVE) {
            count_transfer(meter, &own, schedule, step);
        } else if (step->kind != SHC_STEP_AWAIT && step->kind != SHC_STEP_RELEASE) {
            own.memory_bytes += bytes_of(meter, schedule, step, step->value);
            for (int i = 0; i < step->input_count; i++) {
                int input = schedule->inputs[step->first_input + i];
                own.memory_bytes += bytes_of(meter, schedule, step, input);
            }
        }
    }
    raise_to(&meter->traffic->cells, schedule->cells);
    meter->traffic->all_steps += (size_t)schedule->step_count;
    settle(meter->traffic, &own);
}
