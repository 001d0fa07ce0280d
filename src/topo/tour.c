/* A search with a bound and a budget. It starts from the given order, and takes only a better. */
#include "topo/tour.h"

#include <string.h>

enum {
    MOST_STEPS = 200000 /* 8 GPUs need fewer */
};

typedef struct score {
    int weakest;
    int sum;
} score;

typedef struct search {
    shc_tour *tour;
    score best;
    int strongest; /* of all ties */
    int steps;
    int path[SHC_TIED_GPUS];
} search;

static const score UNBEGUN = {UINT8_MAX, 0};

static score extend(score so_far, int tie, int hops)
{
    return (score){hops > 0 && tie < so_far.weakest ? tie : so_far.weakest,
                   so_far.sum + hops * tie};
}

/* PCI does not matter to a hop that has NVLink, except between equals. */
static bool beats(score a, score b)
{
    int difference = a.weakest / SHC_TIE_NVLINK - b.weakest / SHC_TIE_NVLINK;
    return difference != 0 ? difference > 0 : a.sum > b.sum;
}

static score score_of(const shc_tour_map *map, const int *order)
{
    score total = UNBEGUN;
    for (int at = 0; at < map->count - 1 + map->is_closed; at++) {
        total = extend(total, map->ties[order[at]][order[(at + 1) % map->count]], 1);
    }
    return total;
}

/* The stops that may follow `last`, as bits: those of its NUMA node, while there are any. */
static unsigned successors(const shc_tour_map *map, int last, unsigned left)
{
    unsigned near = 0;
    for (int stop = 0; stop < map->count; stop++) {
        near |= map->nodes[stop] == map->nodes[last] ? left & 1U << stop : 0;
    }
    return near != 0 ? near : left;
}

static void walk(search *s, int length, unsigned left, score so_far) // NOLINT(misc-no-recursion)
{
    const shc_tour_map *map = &s->tour->map;
    if (left == 0 && beats(score_of(map, s->path), s->best)) {
        s->best = score_of(map, s->path);
        memcpy(s->tour->order, s->path, sizeof s->path);
    }
    int last = s->path[length - 1];
    unsigned next = successors(map, last, left);
    int hops_after = map->count - 1 - length + map->is_closed;
    for (int stop = 0; stop < map->count && s->steps < MOST_STEPS; stop++) {
        score further = extend(so_far, map->ties[last][stop], 1);
        if ((next & 1U << stop) && beats(extend(further, s->strongest, hops_after), s->best)) {
            s->steps++;
            s->path[length] = stop;
            walk(s, length + 1, left & ~(1U << stop), further);
        }
    }
}

static void find_order(shc_tour *tour)
{
    const shc_tour_map *map = &tour->map;
    search s = {.tour = tour};
    int weakest = UINT8_MAX;
    for (int a = 0; a < map->count; a++) {
        tour->order[a] = a;
        for (int b = 0; b < a; b++) {
            weakest = map->ties[a][b] < weakest ? map->ties[a][b] : weakest;
            s.strongest = map->ties[a][b] > s.strongest ? map->ties[a][b] : s.strongest;
        }
    }
    s.best = score_of(map, tour->order);
    bool nvlinks_differ = weakest / SHC_TIE_NVLINK < s.strongest / SHC_TIE_NVLINK;
    for (int first = 0; nvlinks_differ && first < map->count; first++) {
        s.path[0] = first;
        walk(&s, 1, ((1U << map->count) - 1) & ~(1U << first), UNBEGUN);
    }
}

/* Gives each GPU's first rank. Returns false if some rank's ties are not known. */
static bool draw_map(const shc_location *locations, const int *ranks, int count, shc_tour_map *map,
                     const shc_location *stops[SHC_TIED_GPUS])
{
    unsigned seen = 0;
    for (int i = 0; i < count; i++) {
        const shc_location *at = &locations[ranks[i]];
        if (!at->uses_gpu || at->gpu < 0 || at->gpu >= SHC_TIED_GPUS) {
            return false;
        }
        if (!(seen & 1U << at->gpu)) {
            seen |= 1U << at->gpu;
            map->nodes[map->count] = at->numa;
            stops[map->count++] = at;
        }
    }
    for (int a = 0; a < map->count; a++) {
        for (int b = 0; b < map->count; b++) {
            map->ties[a][b] = shc_tie_between(stops[a], stops[b]);
        }
    }
    return true;
}

void shc_tour_arrange(shc_tour *tour, const shc_location *locations, int *ranks, int count,
                      bool is_closed, int *spare)
{
    shc_tour_map map = {.is_closed = is_closed};
    const shc_location *stops[SHC_TIED_GPUS];
    if (!draw_map(locations, ranks, count, &map, stops)) {
        return;
    }
    if (memcmp(&map, &tour->map, sizeof map) != 0) {
        tour->map = map;
        find_order(tour);
    }
    memcpy(spare, ranks, (size_t)count * sizeof *ranks);
    for (int at = 0; at < map.count; at++) {
        for (int i = 0; i < count; i++) {
            if (locations[spare[i]].gpu == stops[tour->order[at]]->gpu) {
                *ranks++ = spare[i];
            }
        }
    }
}
