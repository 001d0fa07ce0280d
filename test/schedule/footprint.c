/* The peers and the memory of a rank, as the job grows. */
#include "engine/footprint.h"

#include <malloc.h>
#include <stdlib.h>

#include "engine/comm.h"
#include "schedule/claims.h"

#define MIB ((size_t)1 << 20)

static shc_footprint footprint(const shc_placement *placement, shc_algorithm_id id, int rank)
{
    const shc_settings settings = {.algorithm = id};
    shc_footprint result;
    assert_ok(shc_footprint_of(placement, &settings, rank, &result));
    return result;
}

START_TEST(no_schedule_has_more_peers_than_its_algorithm_says)
{
    for (int seed = 0; seed < random_cases(60); seed++) {
        shc_placement *placement = random_placement((uint64_t)seed, 14, 1 + seed % 6);
        for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
            for (int rank = 0; rank < placement->ranks; rank++) {
                ck_assert_int_le(footprint(placement, id, rank).peers,
                                 shc_algorithm_peers(id, placement));
            }
        }
        shc_placement_free(placement);
    }
}

START_TEST(peers_are_those_of_the_closed_forms)
{
    shc_placement *placement = place_on(made_up_xml(), "16x8", (shc_rank_mapping)_i);
    ck_assert_int_eq(footprint(placement, SHC_ALGORITHM_DIRECT, 0).peers, 120);
    ck_assert_int_eq(footprint(placement, SHC_ALGORITHM_HIER, 0).peers, 15);
    ck_assert_int_eq(footprint(placement, SHC_ALGORITHM_RING, 0).peers, 1);
    /* 1, 2 and 4 places back in the ring; 8, 16 and 32 either way; and 64. */
    ck_assert_int_eq(footprint(placement, SHC_ALGORITHM_LOG, 0).peers, 10);
    shc_placement_free(placement);
}

/* Around where hier gives way, where one rank is the proxy of many, and far beyond. */
static const char *const jobs[] = {"90x8",  "96x8",   "100x1",       "129x2",  "80,1",  "200,1",
                                   "512x8", "4096x1", "2048,2047x1", "2x2048", "4096x8"};

START_TEST(auto_keeps_to_its_bound_on_peers)
{
    shc_placement *placement = place_on(made_up_xml(), jobs[_i], SHC_MAP_BY_SLOT);
    const int ranks[] = {0, placement->ranks / 2, placement->ranks - 1};
    for (size_t i = 0; i < SHC_COUNT_OF(ranks); i++) {
        ck_assert_int_le(footprint(placement, SHC_ALGORITHM_AUTO, ranks[i]).peers, 128);
    }
    shc_placement_free(placement);
}

START_TEST(auto_needs_the_documented_memory)
{
    static const struct {
        const char *hosts;
        size_t most_bytes;
    } documented[] = {{"4x8", 6 * MIB}, {"64x8", 8 * MIB}, {"512x8", 51 * MIB}};
    for (size_t i = 0; i < SHC_COUNT_OF(documented); i++) {
        shc_placement *placement = place_on(made_up_xml(), documented[i].hosts, SHC_MAP_BY_SLOT);
        shc_footprint own = footprint(placement, SHC_ALGORITHM_AUTO, 0);
        ck_assert_uint_le(own.shared_bytes + own.table_bytes + own.schedule_bytes,
                          documented[i].most_bytes);
        shc_placement_free(placement);
    }
}

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* malloc() rounds up, and counts small blocks that it keeps for reuse as taken. */
static void assert_near(size_t allocated_bytes, size_t reckoned_bytes)
{
    ck_assert_double_eq_tol((double)allocated_bytes, (double)reckoned_bytes,
                            0.03 * (double)reckoned_bytes + 32768);
}

/* The engine's own cache makes the schedules, in a communicator that has nothing else. */
START_TEST(what_is_reckoned_is_what_the_engine_allocates)
{
    shc_placement *described = place_on(made_up_xml(), "512x8", SHC_MAP_BY_SLOT);
    static shc_comm comm = {.ranks = 4096};
    comm.settings.algorithm = (uint64_t)_i;
    size_t at_start = heap_bytes();
    assert_ok(shc_placement_create(described->locations, comm.ranks, &comm.placement));
    size_t when_placed = heap_bytes();
    for (shc_collective collective = 0; collective < SHC_CORE_COLLECTIVES; collective++) {
        shc_task task = bf16_task(collective);
        const shc_recipe *recipe;
        shc_program *program;
        assert_ok(shc_programs_find(&comm, &task, 0, &recipe, &program));
    }
    size_t at_end = heap_bytes();
    if (at_start > 0) { /* a sanitizer has a malloc() of its own, of which mallinfo2() is unaware */
        assert_near(when_placed - at_start, shc_placement_bytes(comm.ranks));
        assert_near(at_end - when_placed,
                    footprint(described, (shc_algorithm_id)_i, 0).schedule_bytes);
    }
    shc_programs_free(&comm.programs, comm.ranks);
    shc_placement_free(comm.placement);
    shc_placement_free(described);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, no_schedule_has_more_peers_than_its_algorithm_says);
    tcase_add_loop_test(tests, peers_are_those_of_the_closed_forms, SHC_MAP_BY_SLOT,
                        SHC_MAP_BY_NODE + 1);
    tcase_add_loop_test(tests, auto_keeps_to_its_bound_on_peers, 0, SHC_COUNT_OF(jobs));
    tcase_add_test(tests, auto_needs_the_documented_memory);
    tcase_add_loop_test(tests, what_is_reckoned_is_what_the_engine_allocates, SHC_ALGORITHM_DIRECT,
                        SHC_ALGORITHM_END);
}
