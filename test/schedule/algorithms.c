/* Every algorithm is proved on many layouts, and moves what its closed form says. */
#include "schedule/claims.h"

static const struct {
    const char *hosts;
    shc_rank_mapping mapping;
} layouts[] = {
    {"1", SHC_MAP_BY_SLOT},   {"2", SHC_MAP_BY_SLOT},     {"3", SHC_MAP_BY_SLOT},
    {"7", SHC_MAP_BY_SLOT},   {"2x8", SHC_MAP_BY_SLOT},   {"4x4", SHC_MAP_BY_SLOT},
    {"4x8", SHC_MAP_BY_SLOT}, {"3,1,2", SHC_MAP_BY_SLOT}, {"4x8", SHC_MAP_BY_NODE},
    {"2x1", SHC_MAP_BY_SLOT}, {"13x1", SHC_MAP_BY_SLOT},  {"24,9x1", SHC_MAP_BY_NODE},
};

static shc_placement *place_layout(int index)
{
    return place_on(made_up_xml(), layouts[index].hosts, layouts[index].mapping);
}

static void assert_at_most(const shc_claim *claim, const char *what, double counted, double bound)
{
    ck_assert_msg(counted <= bound, "%s %s on %d ranks of %d hosts: %s is %g, over its bound of %g",
                  shc_algorithm_name(claim->plan.algorithm),
                  shc_collective_name(claim->task.collective), claim->placement->ranks,
                  claim->placement->host_count, what, counted, bound);
}

static void prove_within_load(shc_claim claim)
{
    shc_traffic counted = prove(claim).traffic;
    const shc_load *load = &claim.plan.load;
    assert_at_most(&claim, "cells", counted.cells, load->cells);
    assert_at_most(&claim, "local_messages", counted.local_messages, load->local_messages);
    assert_at_most(&claim, "network_messages", counted.network_messages, load->network_messages);
    assert_at_most(&claim, "nic_bytes", counted.nic_bytes, load->nic_bytes);
    assert_at_most(&claim, "numa_bytes", counted.numa_bytes, load->numa_bytes);
    assert_at_most(&claim, "memory_bytes", counted.memory_bytes, load->memory_bytes);
}

static void prove_everything(const shc_placement *placement, shc_task task, int root_stride)
{
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        for (task.collective = 0; task.collective < SHC_COLLECTIVE_END; task.collective++) {
            shc_claim claim = claim_of(id, placement, task);
            int roots = shc_collective_has_root(task.collective) ? placement->ranks : 1;
            if (shc_collective_is_personal(task.collective) && id != SHC_ALGORITHM_DIRECT) {
                roots = 0; /* it is the same schedule */
            }
            for (; claim.root < roots; claim.root += root_stride) {
                prove_within_load(claim);
            }
        }
    }
}

START_TEST(every_algorithm_is_right_and_within_its_load)
{
    shc_placement *placement = place_layout(_i);
    prove_everything(placement, bf16_task(SHC_ALL_REDUCE), 1);
    shc_placement_free(placement);
}

static shc_task random_task(uint64_t seed)
{
    static const shc_dtype floats[] = {SHC_F32, SHC_BF16, SHC_F16};
    shc_task task = {.dtype = (shc_dtype)(SHC_F32 + random_below(&seed, SHC_I64)),
                     .op = (shc_op)(SHC_SUM + random_below(&seed, SHC_PROD))};
    bool converts = task.dtype == SHC_F32 || task.dtype == SHC_BF16 || task.dtype == SHC_F16;
    task.output_dtype = converts ? floats[random_below(&seed, 3)] : task.dtype;
    task.block_elements = (size_t)random_below(&seed, 1 << 10);
    task.block_elements <<= random_below(&seed, 24);
    return task;
}

START_TEST(so_it_is_on_random_layouts_with_any_dtype_and_size)
{
    for (int seed = 0; seed < random_cases(200); seed++) {
        shc_placement *placement = random_placement((uint64_t)seed, 6, 8);
        prove_everything(placement, random_task((uint64_t)seed), 1 + placement->ranks / 4);
        shc_placement_free(placement);
    }
}

START_TEST(so_it_is_for_a_large_job)
{
    shc_placement *placement =
        place_on(made_up_xml(), random_cases(1) > 1 ? "128x8" : "25x8", SHC_MAP_BY_NODE);
    prove_everything(placement, bf16_task(SHC_ALL_REDUCE), 101);
    shc_placement_free(placement);
}

START_TEST(on_equal_hosts_the_load_on_a_nic_is_exact)
{
    shc_placement *placement = place_on(made_up_xml(), "4x8", (shc_rank_mapping)_i);
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        for (shc_collective collective = 0; collective < SHC_BROADCAST; collective++) {
            shc_claim claim = claim_of(id, placement, bf16_task(collective));
            shc_traffic counted = prove(claim).traffic;
            ck_assert_double_eq(counted.nic_bytes, claim.plan.load.nic_bytes);
            ck_assert_int_eq(counted.network_messages, claim.plan.load.network_messages);
        }
    }
    shc_placement_free(placement);
}

START_TEST(on_unequal_hosts_the_load_of_log_on_a_nic_is_close)
{
    static const char *const unequal[] = {"8,8,3", "3x8", "5,7,2,6"};
    shc_placement *placement = place_on(made_up_xml(), unequal[_i], SHC_MAP_BY_SLOT);
    shc_claim claim = claim_of(SHC_ALGORITHM_LOG, placement, bf16_task(SHC_ALL_GATHER));
    ck_assert_double_le(claim.plan.load.nic_bytes, 1.5 * prove(claim).traffic.host_bytes);
    shc_placement_free(placement);
}

/* No algorithm can do with less than each block passing once between its owner's host and each
 * other host. */
static void assert_least_bytes(shc_placement *placement)
{
    for (shc_collective collective = 0; collective <= SHC_ALL_GATHER; collective++) {
        shc_traffic counted =
            prove(claim_of(SHC_ALGORITHM_HIER, placement, bf16_task(collective))).traffic;
        ck_assert_double_eq(counted.all_network_bytes,
                            2.0 * placement->ranks * (placement->host_count - 1));
        if (placement->most_local == placement->fewest_local) {
            ck_assert_double_eq(counted.host_bytes,
                                2.0 * (placement->ranks - placement->most_local));
        }
    }
    shc_placement_free(placement);
}

START_TEST(hier_sends_the_least_possible_bytes_between_hosts)
{
    for (int index = 0; index < (int)SHC_COUNT_OF(layouts); index++) {
        assert_least_bytes(place_layout(index));
    }
    for (int seed = 0; seed < random_cases(50); seed++) {
        assert_least_bytes(random_placement((uint64_t)seed, 6, 8));
    }
}

START_TEST(hier_loads_all_nics_alike)
{
    shc_placement *placement = place_on(made_up_xml(), "4x8", SHC_MAP_BY_NODE);
    shc_traffic counted =
        prove(claim_of(SHC_ALGORITHM_HIER, placement, bf16_task(SHC_ALL_GATHER))).traffic;
    ck_assert_double_eq(4 * counted.nic_bytes, counted.host_bytes);
    shc_placement_free(placement);
}

START_TEST(the_ring_enters_each_host_once)
{
    for (int seed = 0; seed < random_cases(50); seed++) {
        shc_placement *placement = random_placement((uint64_t)seed, 6, 8);
        shc_traffic counted =
            prove(claim_of(SHC_ALGORITHM_RING, placement, bf16_task(SHC_ALL_GATHER))).traffic;
        int crossings = placement->host_count > 1 ? placement->host_count : 0;
        ck_assert_int_eq(counted.host_entries, crossings > 0);
        ck_assert_double_eq(counted.all_network_bytes, 2.0 * crossings * (placement->ranks - 1));
        shc_placement_free(placement);
    }
}

START_TEST(only_a_hosts_sum_is_rounded_before_the_result)
{
    shc_placement *placement = place_on(made_up_xml(), "4x8", SHC_MAP_BY_SLOT);
    const shc_settings wide = {.fp32_partials = true};
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        shc_claim claim = claim_of(id, placement, bf16_task(SHC_ALL_REDUCE));
        ck_assert_int_eq(prove(claim).most_roundings, id == SHC_ALGORITHM_HIER ? 2 : 1);
        claim.plan = shc_plan_with(id, placement, &wide, &claim.task);
        ck_assert_int_eq(prove(claim).most_roundings, 1);
        claim.task.output_dtype = SHC_F32;
        ck_assert_int_eq(prove(claim_of(id, placement, claim.task)).most_roundings, 0);
    }
    shc_placement_free(placement);
}

static shc_status build_message(const shc_claim *claim, int rank, shc_schedule **schedule)
{
    return shc_message_schedule(claim->placement, rank, 1 - rank, rank == claim->root, schedule);
}

/* A message is a broadcast between two. Its lane may go to another peer once a wave has ended. */
START_TEST(a_message_is_right_and_leaves_its_lane_unused)
{
    bool is_remote = _i;
    const shc_settings defaults = {0};
    shc_placement *placement = place_on(made_up_xml(), is_remote ? "2x1" : "2", SHC_MAP_BY_SLOT);
    shc_claim claim = {placement, bf16_task(SHC_BROADCAST), .build = build_message};
    claim.plan = shc_plan_message(&defaults, is_remote, SHC_BF16, claim.task.block_elements);
    ck_assert_uint_le(claim.plan.cell_bytes, shc_track_lane_bytes(&defaults));
    for (; claim.root < 2; claim.root++) {
        ck_assert_int_eq(prove(claim).traffic.cells, 1);
        shc_schedule *send;
        assert_ok(build_message(&claim, claim.root, &send));
        const shc_step *last = &send->steps[send->step_count - 1];
        ck_assert(last->kind == SHC_STEP_AWAIT && last->sending && !last->only_if_lent);
        shc_schedule_free(send);
    }
    shc_placement_free(placement);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_algorithm_is_right_and_within_its_load, 0,
                        SHC_COUNT_OF(layouts));
    tcase_add_test(tests, so_it_is_on_random_layouts_with_any_dtype_and_size);
    tcase_add_test(tests, so_it_is_for_a_large_job);
    tcase_add_loop_test(tests, on_equal_hosts_the_load_on_a_nic_is_exact, SHC_MAP_BY_SLOT,
                        SHC_MAP_BY_NODE + 1);
    tcase_add_loop_test(tests, on_unequal_hosts_the_load_of_log_on_a_nic_is_close, 0, 3);
    tcase_add_test(tests, hier_sends_the_least_possible_bytes_between_hosts);
    tcase_add_loop_test(tests, a_message_is_right_and_leaves_its_lane_unused, 0, 2);
    tcase_add_test(tests, hier_loads_all_nics_alike);
    tcase_add_test(tests, the_ring_enters_each_host_once);
    tcase_add_test(tests, only_a_hosts_sum_is_rounded_before_the_result);
}
