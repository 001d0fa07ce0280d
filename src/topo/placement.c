/* Hosts, the ring, rails and proxies, in O(ranks log ranks) time and O(ranks) memory.
 *
 * Hosts with the same number of rails form a family. Within a family, the ranks on rail k of all
 * its hosts draw consecutive tickets, and a rank's proxy on a rail of n ranks is the one whose
 * ticket is the same modulo n. That spreads the duty evenly, and is symmetric between rails of one
 * size. Ranks from outside the family are dealt to a host's rails in turn. */
#include "topo/placement.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "topo/tour.h"

typedef struct rail {
    const int *ranks; /* in ring order */
    int size;
    int first_ticket;
    int family_tickets; /* drawn on this rail by all hosts of the family */
} rail;

/* With all ranks lined up by family, these are `size` in a row. */
typedef struct family {
    int first;
    int size;
    int last_host; /* the latest to draw tickets */
} family;

typedef struct member {
    int ticket;
    int in_family; /* index among the ranks of its host's family */
} member;

struct shc_rails {
    int *host_ranks;  /* what each shc_host points into */
    int *rail_ranks;  /* what each rail points into */
    rail *rails;      /* a host's rails start at the index of its first rank in `host_ranks` */
    family *families; /* by number of rails */
    member *members;  /* by rank */
};

static int first_index(const shc_placement *placement, int host)
{
    return (int)(placement->hosts[host].ranks - placement->rail_index->host_ranks);
}

static rail *rails_of(const shc_placement *placement, int host)
{
    return &placement->rail_index->rails[first_index(placement, host)];
}

static shc_placement *allocate(size_t ranks)
{
    shc_placement *placement = calloc(1, sizeof *placement);
    struct shc_rails *index = calloc(1, sizeof *index);
    if (placement == NULL || index == NULL) {
        free(placement);
        free(index);
        return NULL;
    }
    placement->rail_index = index;
    if ((placement->hosts = calloc(ranks, sizeof(shc_host))) == NULL ||
        (placement->locations = calloc(ranks, sizeof(shc_location))) == NULL ||
        (placement->seats = calloc(ranks, sizeof(shc_seat))) == NULL ||
        (placement->ring = calloc(ranks, sizeof(int))) == NULL ||
        (index->host_ranks = calloc(ranks, sizeof(int))) == NULL ||
        (index->rail_ranks = calloc(ranks, sizeof(int))) == NULL ||
        (index->rails = calloc(ranks, sizeof(rail))) == NULL ||
        (index->families = calloc(ranks + 1, sizeof(family))) == NULL ||
        (index->members = calloc(ranks, sizeof(member))) == NULL) {
        shc_placement_free(placement);
        return NULL;
    }
    return placement;
}

size_t shc_placement_bytes(int ranks)
{
    size_t each = sizeof(shc_host) + sizeof(shc_location) + sizeof(shc_seat) + 3 * sizeof(int) +
                  sizeof(rail) + sizeof(family) + sizeof(member);
    return sizeof(shc_placement) + sizeof(struct shc_rails) + (size_t)ranks * each;
}

void shc_placement_free(shc_placement *placement)
{
    if (placement == NULL) {
        return;
    }
    free(placement->rail_index->host_ranks);
    free(placement->rail_index->rail_ranks);
    free(placement->rail_index->rails);
    free(placement->rail_index->families);
    free(placement->rail_index->members);
    free(placement->rail_index);
    free(placement->hosts);
    free(placement->locations);
    free(placement->seats);
    free(placement->ring);
    free(placement);
}

static void group_by_host(shc_placement *placement)
{
    int *number_plus_one = placement->ring; /* by shc_location.host; the ring comes later */
    for (int rank = 0; rank < placement->ranks; rank++) {
        int *known = &number_plus_one[placement->locations[rank].host];
        if (*known == 0) {
            *known = ++placement->host_count;
        }
        placement->seats[rank].host = *known - 1;
        placement->seats[rank].local = placement->hosts[*known - 1].size++;
    }
    int *host_ranks = placement->rail_index->host_ranks;
    for (int host = 0, first = 0; host < placement->host_count; host++) {
        placement->hosts[host].ranks = &host_ranks[first];
        first += placement->hosts[host].size;
    }
    for (int rank = 0; rank < placement->ranks; rank++) {
        const shc_seat *seat = &placement->seats[rank];
        host_ranks[first_index(placement, seat->host) + seat->local] = rank;
    }
}

static int compare(int a, int b)
{
    return (a > b) - (a < b);
}

static int compare_in_tree(const void *left, const void *right, void *placement)
{
    int ranks[] = {*(const int *)left, *(const int *)right};
    const shc_location *a = ((const shc_placement *)placement)->locations + ranks[0];
    const shc_location *b = ((const shc_placement *)placement)->locations + ranks[1];
    return a->numa != b->numa ? compare(a->numa, b->numa)
           : a->nic != b->nic ? compare(a->nic, b->nic)
           : a->gpu != b->gpu ? compare(a->gpu, b->gpu)
                              : compare(ranks[0], ranks[1]);
}

static int compare_by_nic(const void *left, const void *right, void *placement)
{
    const shc_placement *all = placement;
    int a = *(const int *)left;
    int b = *(const int *)right;
    int order = compare(all->locations[a].nic, all->locations[b].nic);
    return order != 0 ? order : compare(all->seats[a].position, all->seats[b].position);
}

static void sort_host(shc_placement *placement, int host, int *sorted,
                      int (*order)(const void *, const void *, void *))
{
    size_t size = (size_t)placement->hosts[host].size;
    memcpy(sorted, placement->hosts[host].ranks, size * sizeof *sorted);
    qsort_r(sorted, size, sizeof *sorted, order, placement);
}

static void lay_ring(shc_placement *placement, int host, shc_tour *tour)
{
    int first = first_index(placement, host);
    int size = placement->hosts[host].size;
    int *spare = &placement->rail_index->rail_ranks[first]; /* the rails come later */
    sort_host(placement, host, &placement->ring[first], compare_in_tree);
    shc_tour_arrange(tour, placement->locations, &placement->ring[first], size,
                     placement->host_count == 1, spare);
    for (int position = first; position < first + size; position++) {
        placement->seats[placement->ring[position]].position = position;
    }
}

static void lay_rails(shc_placement *placement, int host)
{
    int *sorted = &placement->rail_index->rail_ranks[first_index(placement, host)];
    sort_host(placement, host, sorted, compare_by_nic);
    const shc_location *locations = placement->locations;
    rail *rails = rails_of(placement, host);
    int last = -1;
    for (int at = 0; at < placement->hosts[host].size; at++) {
        if (at == 0 || locations[sorted[at]].nic != locations[sorted[at - 1]].nic) {
            rails[++last].ranks = &sorted[at];
        }
        rails[last].size++;
        placement->seats[sorted[at]].rail = last;
    }
    placement->hosts[host].rails = last + 1;
}

static void draw_tickets(shc_placement *placement, int host)
{
    struct shc_rails *index = placement->rail_index;
    family *kin = &index->families[placement->hosts[host].rails];
    const rail *previous = kin->size > 0 ? rails_of(placement, kin->last_host) : NULL;
    rail *rails = rails_of(placement, host);
    for (int k = 0; k < placement->hosts[host].rails; k++) {
        rails[k].first_ticket = previous != NULL ? previous[k].first_ticket + previous[k].size : 0;
        for (int at = 0; at < rails[k].size; at++) {
            index->members[rails[k].ranks[at]] = (member){rails[k].first_ticket + at, kin->size++};
        }
    }
    kin->last_host = host;
}

static void total_families(shc_placement *placement)
{
    family *families = placement->rail_index->families;
    for (int rails = 1; rails <= placement->ranks; rails++) {
        families[rails].first = families[rails - 1].first + families[rails - 1].size;
    }
    for (int host = 0; host < placement->host_count; host++) {
        int count = placement->hosts[host].rails;
        const rail *last = rails_of(placement, families[count].last_host);
        for (int k = 0; k < count; k++) {
            rails_of(placement, host)[k].family_tickets = last[k].first_ticket + last[k].size;
        }
    }
}

int shc_placement_proxy(const shc_placement *placement, int host, int rank)
{
    const struct shc_rails *index = placement->rail_index;
    const shc_seat *seat = &placement->seats[rank];
    const rail *rails = rails_of(placement, host);
    int count = placement->hosts[host].rails;
    int own_count = placement->hosts[seat->host].rails;
    if (own_count == count) {
        const rail *same = &rails[seat->rail];
        int at = (index->members[rank].ticket - same->first_ticket) % same->size;
        return same->ranks[at < 0 ? at + same->size : at];
    }
    int outsider = index->families[own_count].first + index->members[rank].in_family -
                   (own_count > count ? index->families[count].size : 0);
    const rail *dealt = &rails[outsider % count];
    return dealt->ranks[outsider / count % dealt->size];
}

/* How many of 0 .. total - 1 are congruent to `value` modulo `modulus`. */
static int count_congruent(int total, int value, int modulus)
{
    return total / modulus + (value % modulus < total % modulus);
}

static void raise_to(int *most, long long value)
{
    if (value > *most) {
        *most = value < INT_MAX ? (int)value : INT_MAX;
    }
}

/* Counts what shc_placement_proxy() gives each rank, without asking it for every pair. */
static void measure_rails(shc_placement *placement, int host)
{
    int count = placement->hosts[host].rails;
    int outsiders = placement->ranks - placement->rail_index->families[count].size;
    for (int k = 0; k < count; k++) {
        const rail *own = &rails_of(placement, host)[k];
        int dealt = count_congruent(outsiders, k, count);
        for (int at = 0; at < own->size; at++) {
            int kin = count_congruent(own->family_tickets, own->first_ticket + at, own->size) - 1;
            int proxied = kin + count_congruent(dealt, at, own->size);
            raise_to(&placement->most_proxied, proxied);
            raise_to(&placement->most_summed, (proxied + 1LL) * placement->hosts[host].size);
        }
        raise_to(&placement->most_nic_ranks, own->size);
        raise_to(&placement->most_nic_owned, (long long)own->size * (placement->host_count - 1));
        raise_to(&placement->most_nic_proxied, own->family_tickets - own->size + dealt);
    }
}

/* A speed of 0 is not known, and changes nothing. */
static void lower_to(double *least, double speed)
{
    if (speed > 0 && (*least == 0 || speed < *least)) {
        *least = speed;
    }
}

static void measure_numa_nodes(shc_placement *placement, int host)
{
    const int *ring = &placement->ring[first_index(placement, host)];
    int size = placement->hosts[host].size;
    for (int first = 0, end = 1; end <= size; end++) {
        if (end == size ||
            placement->locations[ring[end]].numa != placement->locations[ring[first]].numa) {
            raise_to(&placement->most_numa_pairs, (long long)(end - first) * (size - end + first));
            const shc_location *node = &placement->locations[ring[first]];
            lower_to(&placement->memory_bytes_per_s, node->memory_bytes_per_s / (end - first));
            lower_to(&placement->numa_bytes_per_s, end - first < size ? node->numa_bytes_per_s : 0);
            first = end;
        }
    }
}

static bool is_like_the_first(const shc_placement *placement, int host)
{
    bool alike = placement->hosts[host].rails == placement->hosts[0].rails;
    for (int k = 0; alike && k < placement->hosts[host].rails; k++) {
        alike = rails_of(placement, host)[k].size == rails_of(placement, 0)[k].size;
    }
    return alike;
}

static void measure(shc_placement *placement)
{
    placement->has_equal_hosts = true;
    placement->fewest_local = placement->ranks;
    for (int host = 0; host < placement->host_count; host++) {
        int size = placement->hosts[host].size;
        raise_to(&placement->most_local, size);
        placement->fewest_local = size < placement->fewest_local ? size : placement->fewest_local;
        placement->has_equal_hosts &= is_like_the_first(placement, host);
        measure_rails(placement, host);
        measure_numa_nodes(placement, host);
    }
    for (int rank = 0; rank < placement->ranks; rank++) {
        double speed = placement->locations[rank].nic_bytes_per_s;
        if (rank == 0 || speed < placement->nic_bytes_per_s) {
            placement->nic_bytes_per_s = speed;
        }
    }
}

static shc_status check_locations(const shc_location *locations, int ranks)
{
    if (ranks < 1) {
        return shc_fail(SHC_ERR_ARGUMENT, "a placement needs at least one rank, not %d", ranks);
    }
    for (int rank = 0; rank < ranks; rank++) {
        if (locations[rank].host < 0 || locations[rank].host >= ranks) {
            return shc_fail(SHC_ERR_ARGUMENT, "rank %d is on host %d, which is not in 0 to %d",
                            rank, locations[rank].host, ranks - 1);
        }
    }
    return SHC_OK;
}

shc_status shc_placement_create(const shc_location *locations, int ranks, shc_placement **placement)
{
    SHC_REQUIRE(locations);
    SHC_REQUIRE(placement);
    *placement = NULL;
    SHC_TRY(check_locations(locations, ranks));
    shc_placement *made = allocate((size_t)ranks);
    if (made == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the placement of %d ranks", ranks);
    }
    made->ranks = ranks;
    memcpy(made->locations, locations, (size_t)ranks * sizeof *locations);
    group_by_host(made);
    shc_tour tour = {0};
    for (int host = 0; host < made->host_count; host++) {
        lay_ring(made, host, &tour);
        lay_rails(made, host);
        draw_tickets(made, host);
    }
    total_families(made);
    measure(made);
    *placement = made;
    return SHC_OK;
}
