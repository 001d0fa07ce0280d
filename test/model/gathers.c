/* A gather is a read of one version of the owners' shards, and no collective. */
#include "model/cases.h"

#include "model/toy.h"
#include "support/numbers.h"

static void expect_not_resident(const toy *net, shc_residence residence)
{
    const void *data = NULL;
    expect_equal(toy_parameter_info(net, 1).residence, residence);
    expect_error(shc_model_data(net->model, 1, &data), SHC_ERR_STATE, "p1", "g1");
    expect(data == NULL, "a refused call gave an address");
}

static void data_is_there_only_while_its_group_is_acquired(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_stack(self, comm, toy_config(), 3, 5000);
    expect_not_resident(net, SHC_SHARDED);
    expect_ok(shc_model_prefetch(net->model, 1));
    expect_ok(shc_model_prefetch(net->model, 1));
    expect_not_resident(net, SHC_GATHERING);

    expect_ok(shc_model_acquire(net->model, 1));
    expect_ok(shc_model_prefetch(net->model, 1));
    toy_read_all(net); /* acquires and releases it once more, between others */
    expect_equal(toy_parameter_info(net, 1).residence, SHC_RESIDENT);
    toy_expect_values(net, 1);
    expect_ok(shc_model_release(net->model, 1));
    expect_not_resident(net, SHC_SHARDED);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void a_read_is_answered_while_the_owners_are_outside_the_library(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_stack(self, comm, toy_config(), 2, 1500007);
    for (int reader = 0; reader < self->ranks; reader += 1 + self->ranks / 4) {
        rank_meet(self);
        if (self->rank == reader) {
            toy_read_all(net);
        }
    }
    rank_meet(self);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* DeepSpeed 8262. The cache is the smallest allowed, so that fetched shards keep being evicted. */
static void ranks_may_read_different_groups_in_different_orders(const test_rank *self)
{
    shc_comm *comm = rank_open(self, SETTINGS("SHC_READ_CACHE=1M"));
    toy *net = toy_stack(self, comm, toy_config(), 12, 250007);
    uint64_t random = (uint64_t)self->rank;
    for (int read = 0; read < 8 * (self->rank % 4); read++) {
        expect_ok(shc_model_prefetch(net->model, (int)number_draw(&random, 12)));
        toy_read(net, (int)number_draw(&random, 12));
    }
    toy_destroy(net); /* with prefetches pending, and while others still read */
    expect_ok(shc_comm_destroy(comm));
}

static void a_group_may_be_larger_than_the_read_cache(const test_rank *self)
{
    shc_comm *comm = rank_open(self, SETTINGS("SHC_READ_CACHE=1M"));
    toy *net = toy_stack(self, comm, toy_config(), 1, 4000037);
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* In each round one rank is slow: first to read the old version, and then to write the new. */
static void a_read_never_sees_another_version(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_stack(self, comm, toy_config(), 2, 70001);
    for (int round = 0; round < 4; round++) {
        unsigned delay_ms = self->rank == (self->ranks - 1) * (round % 2) ? 30 : 0;
        rank_sleep_ms(delay_ms);
        toy_read(net, 0);
        expect_ok(shc_model_prefetch(net->model, 1));
        expect_ok(shc_model_begin_update(net->model));
        rank_sleep_ms(delay_ms);
        toy_set_values(net, 1 + (uint64_t)round);
        expect_ok(shc_model_end_update(net->model));
        expect_not_resident(net, SHC_SHARDED); /* the prefetch was dropped */
        toy_read_all(net);
        expect_equal(toy_info(net).version, 2 + round);
    }
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void host_mates_share_one_fetch(const test_rank *self)
{
    const size_t shard_bytes = 64 * KIB;
    int host = layout_host_of(self->layout, self->rank);
    size_t remote_ranks = (size_t)(self->ranks - self->layout->host_sizes[host]);
    shc_comm *comm = rank_open(self, NULL);
    toy *net =
        toy_stack(self, comm, toy_config(), 1, (size_t)self->ranks * shard_bytes / sizeof(float));
    rank_meet(self);
    uint64_t wire_before = rank_wire_bytes(self);
    rank_meet(self);
    toy_read_all(net);
    rank_meet(self);

    uint64_t own = toy_counters(net).fetched_bytes;
    uint64_t fetched[MOST_RANKS];
    uint64_t by_host = 0;
    rank_exchange(self, &own, fetched, sizeof own);
    for (int rank = 0; rank < self->ranks; rank++) {
        by_host += layout_host_of(self->layout, rank) == host ? fetched[rank] : 0;
    }
    expect_equal(by_host, remote_ranks * shard_bytes);

    /* The network agrees: each of this host's shards went once to each other host. */
    size_t least = shard_bytes * ((size_t)self->ranks - remote_ranks) *
                   (size_t)(layout_hosts(self->layout) - 1);
    size_t sent = rank_wire_bytes(self) - wire_before;
    expect(sent >= least && sent < least + least / 2, "this host sent %zu bytes, for %zu", sent,
           least);
    rank_meet(self);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

const rank_case gather_cases[] = {
    {CASE(data_is_there_only_while_its_group_is_acquired), .on = ON_1 | ON_EACH_TRANSPORT},
    {CASE(a_read_is_answered_while_the_owners_are_outside_the_library),
     .on = ON_EACH_TRANSPORT | ON_2X1, .full_on = ON_LARGE},
    {CASE(ranks_may_read_different_groups_in_different_orders), .on = ON_EACH_TRANSPORT | ON_4X4,
     .full_on = ON_ALL},
    {CASE(a_group_may_be_larger_than_the_read_cache), .on = ON_3_1_2, .full_on = ON_2X8},
    {CASE(a_read_never_sees_another_version), .on = ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(host_mates_share_one_fetch), .on = ON_3_1_2 | ON_2X8 | ON_4X8_BY_NODE,
     .counts_wire_bytes = true},
    {0},
};
