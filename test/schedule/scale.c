/* Proofs at 4,096 ranks. With CHECK_FULL=1, of every algorithm and collective. */
#include "schedule/claims.h"

enum {
    SMALL, /* stands in for the others where they would take too long */
    EVEN,
    UNEVEN,
    LAYOUT_END
};

static const struct {
    const char *hosts;
    shc_rank_mapping mapping;
    int ranks;
} layouts[LAYOUT_END] = {
    [SMALL] = {"64x8", SHC_MAP_BY_SLOT, 512},
    [EVEN] = {"512x8", SHC_MAP_BY_SLOT, 4096},
    [UNEVEN] = {"400x8,100x7,150x1,45", SHC_MAP_BY_NODE, 4095}, /* so that log has guests */
};

/* A test for each layout, algorithm and collective, since each takes seconds. */
static int test_number(int layout, shc_algorithm_id id, shc_collective collective)
{
    return (layout * SHC_ALGORITHM_END + (int)id) * SHC_COLLECTIVE_END + (int)collective;
}

START_TEST(a_collective_of_many_ranks_is_right)
{
    shc_collective collective = (shc_collective)(_i % SHC_COLLECTIVE_END);
    shc_algorithm_id id = (shc_algorithm_id)(_i / SHC_COLLECTIVE_END % SHC_ALGORITHM_END);
    int layout = _i / SHC_COLLECTIVE_END / SHC_ALGORITHM_END;
    shc_placement *placement =
        place_on(made_up_xml(), layouts[layout].hosts, layouts[layout].mapping);
    ck_assert_int_eq(placement->ranks, layouts[layout].ranks);
    shc_claim claim = claim_of(id, placement, bf16_task(collective));
    claim.root = shc_collective_has_root(collective) ? placement->ranks / 3 : 0;
    ck_assert_int_le(prove(claim).traffic.cells, claim.plan.load.cells);
    shc_placement_free(placement);
}

static bool is_quick(int layout, shc_algorithm_id id, shc_collective collective)
{
    bool has_few_steps = id == SHC_ALGORITHM_HIER || id == SHC_ALGORITHM_LOG;
    return layout == SMALL || collective == SHC_BROADCAST ||
           (layout == EVEN && has_few_steps && collective == SHC_REDUCE_SCATTER);
}

void unit_add_tests(TCase *tests)
{
    bool full = random_cases(1) > 1;
    for (int layout = 0; layout < LAYOUT_END; layout++) {
        for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
            for (shc_collective collective = 0; collective < SHC_COLLECTIVE_END; collective++) {
                int number = test_number(layout, id, collective);
                bool is_new = !shc_collective_is_personal(collective) || id == SHC_ALGORITHM_DIRECT;
                if (is_new && (full || is_quick(layout, id, collective))) {
                    tcase_add_loop_test(tests, a_collective_of_many_ranks_is_right, number,
                                        number + 1);
                }
            }
        }
    }
}
