/* log: recursive halving and doubling, for the fewest hops and messages.
 *
 * The exchange runs on a hypercube, whose corners follow the placement's ring. Where the ranks are
 * not a power of two, the first corners have two: a member that takes part, and a guest that it
 * stands in for. The largest exchange is with the nearest corner, most likely a host-mate. */
#include <limits.h>

#include "schedule/algorithm.h"

typedef struct cube {
    const shc_placement *placement;
    int dimensions;
    int guests;
    int corner; /* this rank's */
    bool is_guest;
} cube;

static int floor_log2(int value)
{
    return 31 - __builtin_clz((unsigned)value);
}

static cube cube_at(const shc_placement *placement, int position)
{
    cube c = {.placement = placement, .dimensions = floor_log2(placement->ranks)};
    c.guests = c.placement->ranks - (1 << c.dimensions);
    c.corner = position < 2 * c.guests ? position / 2 : position - c.guests;
    c.is_guest = position < 2 * c.guests && position % 2 == 1;
    return c;
}

static cube find_cube(const shc_schedule *schedule)
{
    return cube_at(schedule->placement, schedule->placement->seats[schedule->rank].position);
}

static bool has_guest(const cube *c, int corner)
{
    return corner < c->guests;
}

static int member_at(const cube *c, int corner)
{
    return c->placement->ring[has_guest(c, corner) ? 2 * corner : corner + c->guests];
}

static int guest_at(const cube *c, int corner)
{
    return c->placement->ring[2 * corner + 1];
}

/* How many blocks belong to the corners whose lowest `bits` bits are those of `corner`. */
static int blocks_like(const cube *c, int corner, int bits)
{
    int step = 1 << bits;
    return (1 << (c->dimensions - bits)) + (c->guests - corner % step + step - 1) / step;
}

/* Those blocks, which the order keeps together: it sorts corners by their lowest bit first. */
static shc_range share(const cube *c, int corner, int bits)
{
    shc_range range = {.first = 0, .count = blocks_like(c, corner, bits)};
    for (int bit = 0; bit < bits; bit++) {
        if (corner & (1 << bit)) {
            range.first += blocks_like(c, corner ^ (1 << bit), bit + 1);
        }
    }
    return range;
}

static void arrange(shc_schedule *schedule)
{
    cube c = find_cube(schedule);
    for (int corner = 0; corner < 1 << c.dimensions; corner++) {
        int first = share(&c, corner, c.dimensions).first;
        schedule->order[first] = member_at(&c, corner);
        if (has_guest(&c, corner)) {
            schedule->order[first + 1] = guest_at(&c, corner);
        }
    }
}

/* A guest's block follows that of the member that stands in for it. */
static shc_range guest_block(const shc_schedule *schedule)
{
    return shc_block_at(schedule->own.first + 1);
}

static int add_pair(shc_schedule *schedule, const int *pair, shc_form form, shc_range blocks)
{
    int sum = shc_schedule_scratch(schedule, form, blocks);
    shc_schedule_reduce(schedule, sum, pair, 2, blocks);
    return sum;
}

static void reduce_scatter(shc_schedule *schedule)
{
    cube c = find_cube(schedule);
    shc_range all = share(&c, 0, 0);
    if (c.is_guest) {
        int member = member_at(&c, c.corner);
        shc_schedule_send(schedule, member, SHC_INPUT, all);
        shc_schedule_deliver(schedule,
                             shc_schedule_receive(schedule, member, SHC_FORM_OUTPUT, schedule->own),
                             schedule->own);
        return;
    }

    int pair[2] = {SHC_INPUT, SHC_INPUT}; /* this rank's sum so far, and what has just arrived */
    if (has_guest(&c, c.corner)) {
        pair[1] = shc_schedule_receive(schedule, guest_at(&c, c.corner), SHC_FORM_INPUT, all);
    }
    for (int bit = 0; bit < c.dimensions; bit++) {
        int other = c.corner ^ (1 << bit);
        if (bit > 0 || has_guest(&c, c.corner)) {
            pair[0] = add_pair(schedule, pair, SHC_FORM_PARTIAL, share(&c, c.corner, bit));
        }
        shc_form form = bit > 0 || has_guest(&c, other) ? SHC_FORM_PARTIAL : SHC_FORM_INPUT;
        shc_schedule_send(schedule, member_at(&c, other), pair[0], share(&c, other, bit + 1));
        pair[1] = shc_schedule_receive(schedule, member_at(&c, other), form,
                                       share(&c, c.corner, bit + 1));
    }
    shc_schedule_reduce(schedule, SHC_OUTPUT, pair, 2, schedule->own);
    if (has_guest(&c, c.corner)) {
        int result = add_pair(schedule, pair, SHC_FORM_OUTPUT, guest_block(schedule));
        shc_schedule_send(schedule, guest_at(&c, c.corner), result, guest_block(schedule));
    }
}

static void take(shc_schedule *schedule, int peer, shc_range blocks)
{
    shc_schedule_deliver(schedule, shc_schedule_receive(schedule, peer, SHC_FORM_OUTPUT, blocks),
                         blocks);
}

static void all_gather(shc_schedule *schedule, int own)
{
    cube c = find_cube(schedule);
    shc_range all = share(&c, 0, 0);
    shc_schedule_deliver(schedule, own, schedule->own);
    if (c.is_guest) {
        int after = schedule->own.first + 1;
        shc_schedule_send(schedule, member_at(&c, c.corner), own, schedule->own);
        int result = shc_schedule_receive(schedule, member_at(&c, c.corner), SHC_FORM_OUTPUT, all);
        shc_schedule_deliver(schedule, result, (shc_range){0, schedule->own.first});
        shc_schedule_deliver(schedule, result, (shc_range){after, all.count - after});
        return;
    }

    if (has_guest(&c, c.corner)) {
        take(schedule, guest_at(&c, c.corner), guest_block(schedule));
    }
    for (int bits = c.dimensions; bits > 0; bits--) {
        int other = c.corner ^ (1 << (bits - 1));
        shc_schedule_send(schedule, member_at(&c, other), SHC_OUTPUT, share(&c, c.corner, bits));
        take(schedule, member_at(&c, other), share(&c, other, bits));
    }
    if (has_guest(&c, c.corner)) {
        shc_schedule_send(schedule, guest_at(&c, c.corner), SHC_OUTPUT, all);
    }
}

/* A rank's place in a binomial tree along the ring. Its parent is `reach` before it, and its
 * children are after it at the lesser powers of two. */
typedef struct branch {
    const shc_placement *placement;
    int position;
    int distance; /* from the root */
    int reach;
} branch;

static branch find_branch(const shc_schedule *schedule)
{
    const shc_placement *placement = schedule->placement;
    int ranks = placement->ranks;
    branch b = {.placement = placement, .position = placement->seats[schedule->rank].position};
    b.distance = (b.position - placement->seats[schedule->root].position + ranks) % ranks;
    b.reach = b.distance == 0 ? 2 << floor_log2(ranks) : b.distance & -b.distance;
    return b;
}

static int rank_beside(const branch *b, int offset)
{
    return b->placement->ring[(b->position + offset + b->placement->ranks) % b->placement->ranks];
}

/* Farthest child first. */
static void broadcast(shc_schedule *schedule)
{
    branch b = find_branch(schedule);
    int data = SHC_INPUT;
    if (b.distance != 0) {
        data = shc_schedule_receive(schedule, rank_beside(&b, -b.reach), SHC_FORM_OUTPUT,
                                    schedule->own);
    }
    for (int reach = b.reach / 2; reach > 0; reach /= 2) {
        if (b.distance + reach < b.placement->ranks) {
            shc_schedule_send(schedule, rank_beside(&b, reach), data, schedule->own);
        }
    }
    if (b.distance != 0) {
        shc_schedule_deliver(schedule, data, schedule->own);
    }
}

static void reduce(shc_schedule *schedule)
{
    branch b = find_branch(schedule);
    int ranks = b.placement->ranks;
    int parts[sizeof(int) * CHAR_BIT] = {SHC_INPUT};
    int count = 1;
    for (int reach = 1; reach < b.reach && b.distance + reach < ranks; reach *= 2) {
        bool is_leaf = reach == 1 || b.distance + reach == ranks - 1;
        parts[count++] =
            shc_schedule_receive(schedule, rank_beside(&b, reach),
                                 is_leaf ? SHC_FORM_INPUT : SHC_FORM_PARTIAL, schedule->own);
    }
    int sum = SHC_INPUT;
    if (count > 1) {
        sum = b.distance == 0 ? SHC_OUTPUT
                              : shc_schedule_scratch(schedule, SHC_FORM_PARTIAL, schedule->own);
        shc_schedule_reduce(schedule, sum, parts, count, schedule->own);
    }
    if (b.distance != 0) {
        shc_schedule_send(schedule, rank_beside(&b, -b.reach), sum, schedule->own);
    }
}

/* The exchanges that surely stay within hosts: those inside a power of two that divides them all.
 */
static int local_dimensions(const shc_placement *placement)
{
    if (placement->host_count == 1) {
        return floor_log2(placement->ranks);
    }
    bool is_cube = (placement->ranks & (placement->ranks - 1)) == 0;
    return is_cube && placement->most_local == placement->fewest_local
               ? floor_log2(placement->most_local)
               : 0;
}

/* The most blocks that pass one way between the rank at `position` and other hosts. */
static int blocks_abroad(const shc_placement *placement, int position)
{
    cube c = cube_at(placement, position);
    int blocks = 0;
    if (has_guest(&c, c.corner) &&
        !shc_placement_are_mates(placement, member_at(&c, c.corner), guest_at(&c, c.corner))) {
        blocks += placement->ranks;
    }
    for (int bit = 0; bit < c.dimensions && !c.is_guest; bit++) {
        int other = member_at(&c, c.corner ^ (1 << bit));
        if (!shc_placement_are_mates(placement, placement->ring[position], other)) {
            blocks += blocks_like(&c, c.corner & ~(1 << bit), bit + 1); /* the larger half */
        }
    }
    return blocks;
}

/* A NIC carries no more than its whole host does, nor than its ranks would if all were the busiest.
 */
static size_t nic_blocks(const shc_placement *placement)
{
    size_t most_of_rank = 0;
    size_t most_of_host = 0;
    for (int position = 0; position < placement->ranks;) {
        int end =
            position + placement->hosts[placement->seats[placement->ring[position]].host].size;
        size_t of_host = 0;
        for (; position < end; position++) {
            size_t blocks = (size_t)blocks_abroad(placement, position);
            most_of_rank = shc_max(most_of_rank, blocks);
            of_host += blocks;
        }
        most_of_host = shc_max(most_of_host, of_host);
    }
    return shc_min(most_of_host, most_of_rank * (size_t)placement->most_nic_ranks);
}

static shc_load load(const shc_placement *placement, shc_collective collective, const double *width)
{
    int ranks = placement->ranks;
    int dimensions = floor_log2(ranks);
    int guests = ranks > 1 << dimensions; /* as a factor: whether there are any */
    int hops = dimensions + (shc_collective_has_root(collective) ? guests : 2 * guests);
    int local = placement->host_count == 1 ? hops : local_dimensions(placement);
    shc_load load = {
        .local_hops = local,
        .network_hops = hops - local,
        .local_messages = placement->most_local > 1 ? hops : 0,
        .network_messages = hops - local,
        .network_fanout = hops - local, /* the lanes are at different hops */
    };
    bool spans_numa = placement->most_numa_pairs > 0;
    bool reduces = shc_collective_reduces(collective);
    double moved = width[reduces ? SHC_FORM_PARTIAL : SHC_FORM_OUTPUT];
    if (shc_collective_has_root(collective)) {
        /* A tree that starts in the middle of a host may leave it from any of its ranks. */
        int leaving = hops > local ? hops + placement->most_nic_ranks - 1 : 0;
        load.cells = reduces ? hops + 1 : 2;
        load.network_messages = hops > local ? hops : 0;
        load.nic_bytes = leaving * moved;
        load.numa_bytes = spans_numa ? (hops + placement->most_local) * moved : 0;
        load.memory_bytes = reduces ? (hops + 1) * moved + width[SHC_FORM_OUTPUT] : 4 * moved;
        return load;
    }

    int halves = guests ? ranks + dimensions : ranks - 1; /* the blocks of all exchanges, one way */
    int sent = halves + guests * ranks;
    load.cells =
        reduces ? 3 * halves + guests * (2 * ranks + 1) : 2 * halves + guests * (ranks + 1);
    load.nic_bytes = hops > local ? moved * (double)nic_blocks(placement) : 0;
    load.numa_bytes = spans_numa ? moved * sent * placement->most_local : 0;
    load.memory_bytes = moved * (sent * (reduces ? 5 : 4) + 2);
    return load;
}

/* Its neighbours in the cube and a guest. Over all roots, a broadcast adds the ranks at each power
 * of two before it and after it. */
static int peers(const shc_placement *placement)
{
    int dimensions = floor_log2(placement->ranks);
    return dimensions + 1 + 2 * (dimensions + 1);
}

const shc_algorithm shc_log = {
    .name = "log",
    .arrange = arrange,
    .reduce_scatter = reduce_scatter,
    .all_gather = all_gather,
    .broadcast = broadcast,
    .reduce = reduce,
    .load = load,
    .peers = peers,
};
