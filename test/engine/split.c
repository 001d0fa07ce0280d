/* shc_comm_split(): who is in the child, in what order, and what it shares with its parent. */
#include "engine/cases.h"

#include "engine/open.h"
#include "engine/trial.h"

/* Checks that `comm` holds `count` ranks of the job, from `first` in steps of `step`, and works. */
static void expect_members(const test_rank *self, shc_comm *comm, int first, int step, int count)
{
    int32_t members[MOST_RANKS];
    int32_t own = self->rank;
    expect_equal(shc_comm_size(comm), count);
    expect_equal(first + step * shc_comm_rank(comm), self->rank);
    expect_ok(shc_all_gather(&own, members, 1, SHC_I32, comm, NULL));

    const shc_placement *placement = shc_comm_placement(comm);
    for (int rank = 0; rank < count; rank++) {
        expect_equal(members[rank], first + step * rank);
        expect_equal(shc_placement_are_mates(placement, rank, shc_comm_rank(comm)),
                     layout_host_of(self->layout, members[rank]) ==
                         layout_host_of(self->layout, self->rank));
    }
    trial_run(comm, (trial_spec){.count = 30011, .seed = (uint64_t)first});
}

/* Splits a communicator of the job's ranks that are `step` apart into alternate ranks. */
static shc_comm *split_alternately(const test_rank *self, shc_comm *parent, int step)
{
    shc_comm *child = NULL;
    int first = self->rank % (2 * step);
    expect_ok(shc_comm_split(parent, first, 7, NULL, &child));
    expect_members(self, child, first, 2 * step, (self->ranks - first - 1) / (2 * step) + 1);
    return child;
}

static void nested_splits(const test_rank *self, shc_comm *world)
{
    shc_comm *half = split_alternately(self, world, 1);
    shc_comm *quarter = split_alternately(self, half, 2);
    expect_equal(shc_comm_settings(quarter)->algorithm, shc_comm_settings(world)->algorithm);
    expect_members(self, world, 0, 1, self->ranks);
    expect_ok(shc_comm_destroy(quarter));
    expect_ok(shc_comm_destroy(half));
}

static void splits_nest_and_keep_their_parents_settings(const test_rank *self)
{
    rank_try_algorithms(self, NULL, nested_splits);
}

static void keys_order_the_ranks(const test_rank *self)
{
    shc_comm *world = rank_open(self, NULL);
    shc_comm *child = NULL;
    int key = self->rank == 0 ? INT32_MAX : INT32_MIN + self->ranks - self->rank;
    expect_ok(shc_comm_split(world, INT32_MAX, key, NULL, &child));
    expect_members(self, child, self->ranks - 1, -1, self->ranks);
    expect_ok(shc_comm_destroy(child));
    expect_ok(shc_comm_destroy(world));
}

static void a_rank_with_no_color_gets_null(const test_rank *self)
{
    shc_comm *world = rank_open(self, NULL);
    shc_comm *child = world;
    expect_ok(shc_comm_split(world, SHC_NO_COLOR, 0, NULL, &child));
    expect(child == NULL, "a rank with no color got a communicator");

    child = world;
    expect_ok(shc_comm_split(world, self->rank == 0 ? SHC_NO_COLOR : 3, 0, NULL, &child));
    expect_equal(child == NULL, self->rank == 0);
    if (child != NULL) {
        expect_members(self, child, 1, 1, self->ranks - 1);
    }
    expect_ok(shc_comm_destroy(child));
    expect_members(self, world, 0, 1, self->ranks);
    expect_ok(shc_comm_destroy(world));
}

static void a_child_outlives_its_parent(const test_rank *self)
{
    shc_comm *world = rank_open(self, NULL);
    shc_comm *half = split_alternately(self, world, 1);
    expect_ok(shc_comm_destroy(world));
    trial_run(half, (trial_spec){.count = 70001, .non_blocking = true, .memory = SHARED_MEMORY});
    shc_comm *quarter = split_alternately(self, half, 2);
    expect_ok(shc_comm_destroy(half));
    trial_run(quarter, (trial_spec){.kind = ALL_REDUCE, .count = 70001});
    expect_ok(shc_comm_destroy(quarter));
}

/* Only the even ranks have split before, so the ranks differ in which tags they have used. */
static void calls_on_relatives_never_meet(const test_rank *self)
{
    shc_comm *comms[4] = {rank_open(self, NULL)};
    comms[1] = split_alternately(self, comms[0], 1);
    comms[2] = self->rank % 2 == 0 ? split_alternately(self, comms[1], 2) : NULL;
    expect_ok(shc_comm_split(comms[0], 0, 0, NULL, &comms[3]));

    trial *calls[4] = {NULL};
    for (size_t turn = 0; turn < 4; turn++) {
        size_t i = (turn + (size_t)self->rank) % 4;
        if (comms[i] != NULL) {
            calls[i] = trial_create(
                comms[i],
                (trial_spec){.kind = ALL_REDUCE, .count = 50021, .seed = i, .non_blocking = true});
            expect_ok(trial_start(calls[i]));
        }
    }
    for (size_t i = 0; i < 4; i++) {
        if (calls[i] != NULL) {
            trial_finish(calls[i]);
        }
        expect_ok(shc_comm_destroy(comms[i]));
    }
}

static void a_fault_fails_every_communicator_but_no_later_one(const test_rank *self)
{
    shc_comm *world = rank_open(self, NULL);
    shc_comm *child = NULL;
    shc_config config = SHC_CONFIG_INIT;
    config.name = "experts";
    expect_ok(shc_comm_split(world, self->rank < 2 ? 0 : SHC_NO_COLOR, 0, &config, &child));
    rank_meet(self);
    int32_t value = 1;
    shc_op op = self->rank == 0 ? SHC_MAX : SHC_SUM;
    expect_error(child != NULL ? shc_all_reduce(&value, &value, 1, SHC_I32, op, child, NULL)
                               : shc_barrier(world, NULL),
                 SHC_ERR_MISMATCH, "experts", "max", "sum");
    expect_equal(shc_comm_destroy(child), child != NULL ? SHC_ERR_MISMATCH : SHC_OK);
    expect_error(shc_comm_destroy(world), SHC_ERR_MISMATCH, "experts");

    /* Nothing that they left on its way may reach the next one. */
    world = rank_open(self, NULL);
    expect_members(self, world, 0, 1, self->ranks);
    expect_ok(shc_comm_destroy(world));
}

const rank_case split_cases[] = {
    {CASE(splits_nest_and_keep_their_parents_settings), .on = ON_1 | ON_7 | ON_3_1_2 | ON_4X4,
     .full_on = ON_ALL},
    {CASE(keys_order_the_ranks), .on = ON_EACH_TRANSPORT | ON_4X8_BY_NODE},
    {CASE(a_rank_with_no_color_gets_null), .on = ON_1 | ON_EACH_TRANSPORT},
    {CASE(a_child_outlives_its_parent), .on = ON_7 | ON_3_1_2 | ON_FUNNELED},
    {CASE(calls_on_relatives_never_meet), .on = ON_7 | ON_3_1_2 | ON_5X1 | ON_FUNNELED},
    {CASE(a_fault_fails_every_communicator_but_no_later_one), .on = ON_EACH_TRANSPORT},
    {0},
};
