/* Which algorithm a call gets, and how it is cut into waves. */
#include "schedule/claims.h"

#define KIB ((size_t)1 << 10)
#define GIB ((size_t)1 << 30)

static const shc_settings defaults;

static shc_task task_of(const shc_placement *placement, shc_collective collective, size_t bytes)
{
    shc_task task = bf16_task(collective);
    task.block_elements = shc_divide_up(bytes / 2, (size_t)placement->ranks);
    return task;
}

static const char *choice(const char *xml, const char *hosts, shc_collective collective,
                          size_t bytes)
{
    const char *names[2];
    for (shc_rank_mapping mapping = SHC_MAP_BY_SLOT; mapping <= SHC_MAP_BY_NODE; mapping++) {
        shc_placement *placement = place_on(xml, hosts, mapping);
        shc_task task = task_of(placement, collective, bytes);
        names[mapping] = shc_algorithm_name(shc_plan_choose(placement, &defaults, &task).algorithm);
        shc_placement_free(placement);
    }
    ck_assert_str_eq(names[SHC_MAP_BY_SLOT], names[SHC_MAP_BY_NODE]);
    return names[0];
}

START_TEST(the_choice_follows_the_hosts_and_the_size)
{
    const char *xml = made_up_xml();
    ck_assert_str_eq(choice(xml, "8", SHC_REDUCE_SCATTER, GIB), "direct");
    ck_assert_str_eq(choice(xml, "12x8", SHC_REDUCE_SCATTER, GIB), "hier");
    ck_assert_str_eq(choice(xml, "96x1", SHC_REDUCE_SCATTER, GIB), "ring");
    ck_assert_str_eq(choice(xml, "96x1", SHC_REDUCE_SCATTER, KIB), "log");
}

/* Adding everything on every rank saves a hop, and costs more work unless there are only two. */
START_TEST(an_all_reduce_takes_one_hop_if_it_is_short_or_between_two)
{
    static const struct {
        const char *hosts;
        size_t bytes;
        bool is_one_hop;
    } calls[] = {
        {"2", 8, true}, {"2", GIB, true}, {"7", 8, true}, {"7", GIB, false}, {"2x1", 8, false}};
    shc_placement *placement = place_on(made_up_xml(), calls[_i].hosts, SHC_MAP_BY_SLOT);
    shc_task task = task_of(placement, SHC_ALL_REDUCE, calls[_i].bytes);
    shc_claim claim = claim_of(SHC_ALGORITHM_DIRECT, placement, task);
    ck_assert_int_eq(claim.plan.is_one_hop, calls[_i].is_one_hop);
    task.collective = SHC_REDUCE_SCATTER;
    ck_assert_uint_eq(prove(claim).order,
                      prove(claim_of(SHC_ALGORITHM_DIRECT, placement, task)).order);
    shc_placement_free(placement);
}

START_TEST(a_small_cache_shortens_the_slices_of_a_gather)
{
    static const size_t cache_kib[] = {32768, 16384, 1024};
    static const size_t slice_kib[] = {512, 256, 128};
    shc_placement *placement = place_on(made_up_xml(), "2", SHC_MAP_BY_SLOT);
    placement->locations[0].cache_bytes = (int)(cache_kib[_i] * KIB);
    shc_task task = task_of(placement, SHC_ALL_GATHER, GIB);
    ck_assert_uint_eq(2 * shc_plan_choose(placement, &defaults, &task).slice_elements,
                      slice_kib[_i] * KIB);
    shc_placement_free(placement);
}

/* Both send the least bytes there, and log has fewer messages, but it copies more. */
START_TEST(two_hosts_get_hier_and_not_log_for_long_messages)
{
    shc_location at[16];
    for (int rank = 0; rank < 16; rank++) {
        at[rank] = (shc_location){.host = rank / 8, .gpu = -1, .nic = -1};
    }
    shc_placement *placement;
    assert_ok(shc_placement_create(at, SHC_COUNT_OF(at), &placement));
    for (size_t bytes = KIB * KIB; bytes <= 16 * KIB * KIB; bytes *= 4) {
        shc_task task = {(shc_collective)_i, SHC_F32, SHC_F32, SHC_SUM, bytes / 16 / sizeof(float)};
        ck_assert_int_eq(shc_plan_choose(placement, &defaults, &task).algorithm,
                         SHC_ALGORITHM_HIER);
    }
    shc_placement_free(placement);
}

/* A ring leaves a host through one NIC, and hier through all. With only one, what is left is that a
 * ring's flows do not collide. */
START_TEST(the_same_hosts_get_hier_with_four_nics_and_ring_with_one)
{
    char *xml = made_up_xml();
    xml_replace_all(xml, "200 Gb/sec", "25 Gb/sec");
    ck_assert_str_eq(choice(xml, "24x8", SHC_ALL_GATHER, GIB), "hier");
    xml_remove(xml, "0000:20:03.0");
    xml_remove(xml, "0000:90:03.0");
    xml_remove(xml, "0000:a0:03.0");
    ck_assert_str_eq(choice(xml, "24x8", SHC_ALL_GATHER, GIB), "ring");
}

/* In hier every rank reads from all its host-mates, and a ring leaves each NUMA node once. */
START_TEST(the_same_hosts_get_ring_with_two_numa_nodes_and_hier_with_one)
{
    char *xml = made_up_xml();
    ck_assert_str_eq(choice(xml, "4x32", SHC_ALL_GATHER, GIB), "ring");
    xml_remove(xml, "type=\"NUMANode\" os_index=\"1\"");
    ck_assert_str_eq(choice(xml, "4x32", SHC_ALL_GATHER, GIB), "hier");
}

START_TEST(a_setting_wins_over_what_was_detected)
{
    shc_placement *placement = place_on(made_up_xml(), "4x8", SHC_MAP_BY_SLOT);
    shc_task task = task_of(placement, SHC_ALL_GATHER, GIB);
    const double nic_bytes = 0.75 * GIB / 4;
    const shc_settings set = {.link_bits_per_s = 8000000000};
    for (int slower = 1; slower <= 100; slower *= 10) {
        double detected = 25e9 / slower;
        ck_assert_double_eq(shc_plan_with(SHC_ALGORITHM_HIER, placement, &defaults, &task).cost.nic,
                            nic_bytes / detected);
        ck_assert_double_eq(shc_plan_with(SHC_ALGORITHM_HIER, placement, &set, &task).cost.nic,
                            nic_bytes / 1e9);
        placement->nic_bytes_per_s /= 10; /* as a transport that knows better does */
    }
    shc_placement_free(placement);
}

START_TEST(ranks_share_their_nodes_bandwidth_and_the_slowest_counts)
{
    shc_location at[] = {
        {.host = 0, .numa = 0, .memory_bytes_per_s = 24e9, .numa_bytes_per_s = 9e9},
        {.host = 0, .numa = 0, .memory_bytes_per_s = 24e9, .numa_bytes_per_s = 9e9},
        {.host = 0, .numa = 1, .memory_bytes_per_s = 16e9, .numa_bytes_per_s = 7e9},
        {.host = 1, .numa = 0, .numa_bytes_per_s = 1e9}, /* no traffic leaves this node */
    };
    shc_placement *placement;
    assert_ok(shc_placement_create(at, SHC_COUNT_OF(at), &placement));
    shc_speeds speeds = shc_plan_speeds(placement, &defaults);
    ck_assert_double_eq(speeds.memory_bytes_per_s.value, 12e9);
    ck_assert_double_eq(speeds.numa_bytes_per_s.value, 7e9);
    shc_placement_free(placement);
}

START_TEST(a_forced_algorithm_is_used)
{
    shc_placement *placement = place_on(made_up_xml(), "3,1,2", SHC_MAP_BY_SLOT);
    shc_task task = bf16_task(SHC_ALL_REDUCE);
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        const shc_settings forced = {.algorithm = id};
        ck_assert_int_eq(shc_plan_choose(placement, &forced, &task).algorithm, id);
    }
    shc_placement_free(placement);
}

/* The order that all blocks of both reducing collectives have at every size, or else 0. */
static uint64_t common_order(const shc_placement *placement, const shc_settings *settings)
{
    uint64_t common = 0;
    for (size_t bytes = KIB; bytes <= GIB; bytes *= KIB) {
        for (int all = 0; all <= 1; all++) {
            shc_task task = task_of(placement, all ? SHC_ALL_REDUCE : SHC_REDUCE_SCATTER, bytes);
            shc_claim claim = {placement, task, shc_plan_choose(placement, settings, &task),
                               .root = 0};
            uint64_t order = prove(claim).order;
            common = (bytes == KIB && !all) || order == common ? order : 0;
        }
    }
    return common;
}

START_TEST(a_fixed_order_holds_for_every_block_and_size)
{
    const shc_settings fixed = {.fixed_order = true};
    shc_placement *placement = place_on(made_up_xml(), "96x1", SHC_MAP_BY_SLOT);
    ck_assert_uint_eq(common_order(placement, &defaults), 0);
    ck_assert_uint_ne(common_order(placement, &fixed), 0);
    shc_placement_free(placement);
    for (int seed = 0; seed < random_cases(30); seed++) {
        placement = random_placement((uint64_t)seed, 6, 8);
        ck_assert_uint_ne(common_order(placement, &fixed), 0);
        shc_placement_free(placement);
    }
}

START_TEST(a_fixed_order_is_refused_where_it_cannot_hold)
{
    shc_placement *placement = place_on(made_up_xml(), "2x4", SHC_MAP_BY_SLOT);
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        const shc_settings settings = {.algorithm = id, .fixed_order = true};
        if (common_order(placement, &settings) != 0) {
            assert_ok(shc_plan_check_settings(&settings));
        } else {
            assert_fails(shc_plan_check_settings(&settings), SHC_ERR_ARGUMENT, "SHC_FIXED_ORDER");
        }
    }
    shc_placement_free(placement);
}

/* These are too large to verify here, so this checks only what the plan promises the engine. */
START_TEST(waves_fit_a_lane_for_any_job_and_size)
{
    static const char *const jobs[] = {"4096", "4095", "511x8", "4095x1", "2048,2047x1", "1,4095"};
    for (size_t job = 0; job < SHC_COUNT_OF(jobs); job++) {
        shc_placement *placement = place_on(made_up_xml(), jobs[job], SHC_MAP_BY_SLOT);
        shc_task task = {(shc_collective)_i, SHC_F64, SHC_F64, SHC_SUM, 0};
        for (; task.block_elements < GIB * KIB;
             task.block_elements += task.block_elements * 9 + 1) {
            for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
                shc_plan plan = shc_plan_with(id, placement, &defaults, &task);
                ck_assert_uint_le(plan.cell_bytes * (size_t)plan.load.cells,
                                  shc_lane_bytes(placement->ranks, &defaults));
                ck_assert_uint_le(SHC_CELL_HEADER_BYTES + 8 * plan.slice_elements, plan.cell_bytes);
                ck_assert_uint_ge(plan.waves * plan.slice_elements,
                                  shc_max(task.block_elements, 1));
            }
        }
        shc_placement_free(placement);
    }
}

START_TEST(a_lane_stops_growing_unless_ring_is_ruled_out)
{
    static const char *const jobs[] = {"700x8", "2048x8", "8192x8", "16x2048", "20000"};
    const shc_settings others[] = {{.algorithm = SHC_ALGORITHM_LOG}, {.fixed_order = true}};
    shc_placement *placement = place_on(made_up_xml(), jobs[_i], SHC_MAP_BY_SLOT);
    ck_assert_uint_eq(shc_lane_bytes(placement->ranks, &defaults), 8 * KIB * KIB);
    for (shc_collective collective = 0; collective < SHC_COLLECTIVE_END; collective++) {
        for (size_t elements = 0; elements < GIB; elements += elements * 9 + 1) {
            shc_task task = {collective, SHC_F64, SHC_F64, SHC_SUM, elements};
            shc_plan plan = shc_plan_choose(placement, &defaults, &task);
            ck_assert_int_ne(plan.algorithm, SHC_ALGORITHM_AUTO);
            ck_assert_uint_le(plan.cell_bytes * (size_t)plan.load.cells, 8 * KIB * KIB);
            for (const shc_settings *set = others; set < others + SHC_COUNT_OF(others); set++) {
                plan = shc_plan_choose(placement, set, &task);
                ck_assert_int_ne(plan.algorithm, SHC_ALGORITHM_AUTO);
                ck_assert_uint_le(plan.cell_bytes * (size_t)plan.load.cells,
                                  shc_lane_bytes(placement->ranks, set));
            }
        }
    }
    shc_placement_free(placement);
}

START_TEST(the_blocks_of_an_all_reduce_cover_it)
{
    for (int ranks = 1; ranks <= 33; ranks += 4) {
        for (size_t elements = 0; elements < GIB * KIB; elements += elements / 2 + 1) {
            size_t block = shc_all_reduce_block_elements(elements, ranks);
            ck_assert(block * (size_t)ranks >= elements && block <= elements);
        }
    }
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_choice_follows_the_hosts_and_the_size);
    tcase_add_loop_test(tests, an_all_reduce_takes_one_hop_if_it_is_short_or_between_two, 0, 5);
    tcase_add_loop_test(tests, a_small_cache_shortens_the_slices_of_a_gather, 0, 3);
    tcase_add_loop_test(tests, two_hosts_get_hier_and_not_log_for_long_messages, SHC_REDUCE_SCATTER,
                        SHC_ALL_GATHER + 1);
    tcase_add_test(tests, the_same_hosts_get_hier_with_four_nics_and_ring_with_one);
    tcase_add_test(tests, the_same_hosts_get_ring_with_two_numa_nodes_and_hier_with_one);
    tcase_add_test(tests, a_setting_wins_over_what_was_detected);
    tcase_add_test(tests, ranks_share_their_nodes_bandwidth_and_the_slowest_counts);
    tcase_add_test(tests, a_forced_algorithm_is_used);
    tcase_add_test(tests, a_fixed_order_holds_for_every_block_and_size);
    tcase_add_test(tests, a_fixed_order_is_refused_where_it_cannot_hold);
    tcase_add_loop_test(tests, waves_fit_a_lane_for_any_job_and_size, 0, SHC_COLLECTIVE_END);
    tcase_add_loop_test(tests, a_lane_stops_growing_unless_ring_is_ruled_out, 0, 5);
    tcase_add_test(tests, the_blocks_of_an_all_reduce_cover_it);
}
