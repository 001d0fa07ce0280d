/* Finds which ranks are on the same machine, and which of those can be one host. */
#include "engine/neighbours.h"

#include <stdlib.h>
#include <string.h>

static bool same_machine(const shc_card *a, const shc_card *b)
{
    return a->domain.kernel == b->domain.kernel &&
           strcmp(a->location.host_name, b->location.host_name) == 0;
}

/* Ranks that should be able to share memory. */
static bool are_neighbours(const shc_card *a, const shc_card *b)
{
    return same_machine(a, b) && a->domain.processes == b->domain.processes;
}

/* A lack of memory may pass, and must not leave the job without shared memory for good. */
static shc_status try_attaching(shc_opener *o, const shc_card *neighbour)
{
    shc_segment *bell = NULL;
    shc_status status = shc_segment_attach(&neighbour->bell, SHC_SEGMENT_CONTROL, &bell);
    if (status != SHC_OK) {
        o->own.attaches = false;
        shc_copy_text(o->own.error, sizeof o->own.error, shc_last_error());
    }
    shc_segment_release(bell);
    return status == SHC_ERR_MEMORY ? status : SHC_OK;
}

shc_status shc_neighbours_try_attaching(shc_opener *o)
{
    o->own.attaches = true;
    for (int rank = 0; rank < o->comm->ranks && o->own.attaches; rank++) {
        if (are_neighbours(&o->own, &o->cards[rank])) {
            SHC_TRY(try_attaching(o, &o->cards[rank]));
        }
    }
    return SHC_OK;
}

shc_company shc_neighbours_count(const shc_opener *o)
{
    shc_company company = {.gpu = o->own.gpu};
    for (int rank = 0; rank < o->comm->ranks; rank++) {
        bool is_local = same_machine(&o->own, &o->cards[rank]);
        bool shares_gpu = is_local && strcmp(o->own.gpu, o->cards[rank].gpu) == 0;
        company.local_rank += is_local && rank < o->comm->rank;
        company.local_ranks += is_local;
        company.gpu_rank += shares_gpu && rank < o->comm->rank;
        company.gpu_ranks += shares_gpu;
    }
    return company;
}

/* Neighbours are one host if all of them could attach. Otherwise each is a host of its own. */
static void find_hosts(const shc_opener *o, shc_location *locations)
{
    int ranks = o->comm->ranks;
    for (int rank = 0; rank < ranks; rank++) {
        locations[rank] = o->cards[rank].location;
        locations[rank].host = -1;
    }
    for (int first = 0; first < ranks; first++) {
        if (locations[first].host >= 0) {
            continue;
        }
        const shc_card *blocked = NULL;
        for (int rank = ranks - 1; rank >= first; rank--) {
            if (are_neighbours(&o->cards[first], &o->cards[rank]) && !o->cards[rank].attaches) {
                blocked = &o->cards[rank];
            }
        }
        for (int rank = first; rank < ranks; rank++) {
            if (are_neighbours(&o->cards[first], &o->cards[rank])) {
                locations[rank].host = blocked != NULL ? rank : first;
            }
        }
        if (blocked != NULL && blocked->rank == o->comm->rank) {
            shc_warn("warning: the ranks of %s cannot share memory, so each counts as a host: %s",
                     blocked->location.host_name, blocked->error);
        }
    }
}

shc_status shc_neighbours_place(shc_opener *o)
{
    shc_comm *comm = o->comm;
    shc_location *locations = calloc((size_t)comm->ranks, sizeof *locations);
    if (locations == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the places of %d ranks", comm->ranks);
    }
    find_hosts(o, locations);
    shc_status status = shc_placement_create(locations, comm->ranks, &comm->placement);
    free(locations);
    return status;
}

bool shc_neighbours_are_crowded(const shc_opener *o)
{
    int ranks = 0;
    cpu_set_t cpus = o->own.cpus;
    for (int rank = 0; rank < o->comm->ranks; rank++) {
        if (o->cards[rank].domain.kernel == o->own.domain.kernel) {
            ranks++;
            CPU_OR(&cpus, &cpus, &o->cards[rank].cpus);
        }
    }
    return ranks > CPU_COUNT(&cpus);
}
