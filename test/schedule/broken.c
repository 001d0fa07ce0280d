/* The verifier rejects wrong schedules, each for its own reason. Most are right ones, with one
 * thing changed on rank 1. */
#include "base/error.h"
#include "schedule/claims.h"
#include "schedule/compile.h"

enum {
    VICTIM = 1
};

static void (*damage)(shc_schedule *schedule);

static shc_status build_damaged(const shc_claim *claim, int rank, shc_schedule **schedule)
{
    SHC_TRY(shc_plan_schedule(&claim->plan, claim->placement, claim->task.collective, rank,
                              claim->root, schedule));
    if (rank == VICTIM) {
        damage(*schedule);
    }
    return SHC_OK;
}

static shc_status verify_damaged(const char *hosts, shc_algorithm_id algorithm,
                                 shc_collective collective, void (*how)(shc_schedule *))
{
    shc_placement *placement = place_on(made_up_xml(), hosts, SHC_MAP_BY_SLOT);
    shc_claim claim = claim_of(algorithm, placement, bf16_task(collective));
    shc_proof proof = prove(claim);
    claim.build = build_damaged;
    damage = how;
    shc_status status = shc_verify(&claim, &proof);
    shc_placement_free(placement);
    return status;
}

/* Every rank's schedule is written by `damage`, and compiled as an algorithm's would be. */
static shc_status build_written(const shc_claim *claim, int rank, shc_schedule **schedule)
{
    SHC_TRY(shc_schedule_create(claim->placement, claim->task.collective, rank, 0, schedule));
    damage(*schedule);
    return shc_schedule_compile(*schedule, 16);
}

static shc_status verify_written(const char *hosts, shc_collective collective,
                                 void (*write)(shc_schedule *))
{
    shc_placement *placement = place_on(made_up_xml(), hosts, SHC_MAP_BY_SLOT);
    shc_task task = bf16_task(collective);
    task.block_elements = 64;
    shc_claim claim = claim_of(SHC_ALGORITHM_RING, placement, task);
    claim.build = build_written;
    damage = write;
    shc_proof proof;
    shc_status status = shc_verify(&claim, &proof);
    shc_placement_free(placement);
    return status;
}

/* The `nth` step of that kind, counted from 0. */
static shc_step *find(shc_schedule *schedule, shc_step_kind kind, int nth)
{
    int index = 0;
    while (schedule->steps[index].kind != kind || nth-- > 0) {
        ck_assert_int_lt(++index, schedule->step_count);
    }
    return &schedule->steps[index];
}

static void drop(shc_schedule *schedule, shc_step *step)
{
    shc_step *end = &schedule->steps[--schedule->step_count];
    memmove(step, step + 1, (size_t)(end - step) * sizeof *step);
}

static void swap_with_next(shc_step *step)
{
    shc_step first = step[0];
    step[0] = step[1];
    step[1] = first;
}

static int next_rank(const shc_schedule *schedule)
{
    return (schedule->rank + 1) % schedule->placement->ranks;
}

/* ---- Deadlock ---- */

/* An all-gather of two that only ends if a message is buffered: it sends twice, then receives. */
static void send_before_receiving(shc_schedule *schedule)
{
    int peer = next_rank(schedule);
    shc_schedule_send(schedule, peer, SHC_INPUT, schedule->own);
    shc_schedule_send(schedule, peer, SHC_INPUT, schedule->own);
    for (int copy = 0; copy < 2; copy++) {
        int theirs = shc_schedule_receive(schedule, peer, SHC_FORM_OUTPUT, shc_block_at(peer));
        int target = copy == 0 ? shc_schedule_scratch(schedule, SHC_FORM_OUTPUT, shc_block_at(peer))
                               : SHC_OUTPUT;
        shc_schedule_deliver(schedule, theirs, shc_block_at(peer));
        schedule->steps[schedule->step_count - 1].value = target;
    }
    shc_schedule_deliver(schedule, SHC_INPUT, schedule->own);
}

START_TEST(host_mates_that_count_on_buffering_deadlock)
{
    assert_ok(verify_written("2x1", SHC_ALL_GATHER, send_before_receiving));
    assert_fails(verify_written("2", SHC_ALL_GATHER, send_before_receiving), SHC_ERR_DEADLOCK,
                 "rank 0, step 2: 2 ranks wait for each other; rank 0 at step 2 needs step 6 of "
                 "rank 1; rank 1 at step 2 needs step 6 of rank 0");
}

static void pass_on_what_has_not_come(shc_schedule *schedule)
{
    int ranks = schedule->placement->ranks;
    int previous = (schedule->rank + ranks - 1) % ranks;
    int data = shc_schedule_receive(schedule, previous, SHC_FORM_OUTPUT, schedule->own);
    shc_schedule_send(schedule, next_rank(schedule), data, schedule->own);
}

START_TEST(a_long_cycle_between_hosts_is_found)
{
    assert_fails(verify_written("9x1", SHC_BROADCAST, pass_on_what_has_not_come), SHC_ERR_DEADLOCK,
                 "step 1: 9 ranks wait for each other");
}

/* Both ends agree on this, as they must in any other collective. */
static void exchange_own_blocks(shc_schedule *schedule)
{
    int peer = 1 - schedule->rank;
    int theirs = shc_schedule_receive(schedule, peer, SHC_FORM_OUTPUT, shc_block_at(peer));
    shc_schedule_send(schedule, peer, SHC_INPUT, schedule->own);
    shc_schedule_deliver(schedule, SHC_INPUT, schedule->own);
    shc_schedule_deliver(schedule, theirs, shc_block_at(peer));
}

START_TEST(an_all_gather_does_not_pass_for_another_collective)
{
    assert_ok(verify_written("2x1", SHC_ALL_GATHER, exchange_own_blocks));
    assert_fails(verify_written("2x1", SHC_ALL_TO_ALL, exchange_own_blocks), SHC_ERR_MISMATCH,
                 "exchanges another block with rank 1 than that rank's");
    assert_fails(verify_written("2x1", SHC_GATHER, exchange_own_blocks), SHC_ERR_INTERNAL,
                 "of the output, which this rank does not have");
    assert_fails(verify_written("2x1", SHC_SCATTER, exchange_own_blocks), SHC_ERR_INTERNAL,
                 "which this rank does not have");
}

/* ---- Channels ---- */

static void expect_another_form(shc_schedule *schedule)
{
    schedule->values[find(schedule, SHC_STEP_RECEIVE, 0)->value].form = SHC_FORM_HOST_SUM;
}

static void swap_two_blocks(shc_schedule *schedule)
{
    schedule->order[0] = 2;
    schedule->order[2] = 0;
}

static void do_nothing(shc_schedule *schedule)
{
    schedule->step_count = 0;
}

START_TEST(both_ends_of_a_message_must_agree)
{
    assert_fails(verify_damaged("3", SHC_ALGORITHM_DIRECT, SHC_REDUCE_SCATTER, expect_another_form),
                 SHC_ERR_MISMATCH, "sends form 0, where step 2 of rank 1 has 2");
    assert_fails(verify_damaged("3", SHC_ALGORITHM_DIRECT, SHC_ALL_GATHER, swap_two_blocks),
                 SHC_ERR_MISMATCH,
                 "rank 1, step 4: receives block 2, where step 1 of rank 0 has 0");
    assert_fails(verify_damaged("3", SHC_ALGORITHM_DIRECT, SHC_BROADCAST, do_nothing),
                 SHC_ERR_MISMATCH, "rank 0, step 1: sends to rank 1, which does not receive it");
}

/* ---- Results ---- */

static void drop_an_input(shc_schedule *schedule)
{
    find(schedule, SHC_STEP_REDUCE, 0)->input_count--;
}

static void double_an_input(shc_schedule *schedule)
{
    int *inputs = &schedule->inputs[find(schedule, SHC_STEP_REDUCE, 0)->first_input];
    inputs[2] = inputs[0];
}

static void copy_in_place_of_reducing(shc_schedule *schedule)
{
    find(schedule, SHC_STEP_REDUCE, 0)->kind = SHC_STEP_COPY;
    find(schedule, SHC_STEP_COPY, 0)->input_count = 1;
}

static void scale_the_hosts_sum(shc_schedule *schedule)
{
    schedule->values[find(schedule, SHC_STEP_REDUCE, 1)->value].form = SHC_FORM_OUTPUT;
}

START_TEST(each_input_counts_and_is_scaled_exactly_once)
{
    assert_fails(verify_damaged("3", SHC_ALGORITHM_DIRECT, SHC_REDUCE_SCATTER, drop_an_input),
                 SHC_ERR_INTERNAL, "rank 1, step 8: writes block 1 without rank 2's input");
    assert_fails(verify_damaged("3", SHC_ALGORITHM_DIRECT, SHC_REDUCE_SCATTER, double_an_input),
                 SHC_ERR_INTERNAL, "step 8: adds rank 0's input to block 1, which has it twice");
    assert_fails(verify_damaged("3,3", SHC_ALGORITHM_HIER, SHC_ALL_REDUCE, drop_an_input),
                 SHC_ERR_INTERNAL, "writes block 4 without rank 2's input");
    assert_fails(
        verify_damaged("3", SHC_ALGORITHM_DIRECT, SHC_REDUCE_SCATTER, copy_in_place_of_reducing),
        SHC_ERR_INTERNAL, "scaled 0 times");
    assert_fails(verify_damaged("2x2", SHC_ALGORITHM_HIER, SHC_REDUCE_SCATTER, scale_the_hosts_sum),
                 SHC_ERR_INTERNAL, "scaled 2 times");
}

static void forget_the_own_block(shc_schedule *schedule)
{
    drop(schedule, find(schedule, SHC_STEP_COPY, 0));
}

static void deliver_twice(shc_schedule *schedule)
{
    shc_schedule_append(schedule, *find(schedule, SHC_STEP_COPY, 0));
}

START_TEST(each_output_is_written_exactly_once)
{
    assert_fails(verify_damaged("3", SHC_ALGORITHM_DIRECT, SHC_ALL_GATHER, forget_the_own_block),
                 SHC_ERR_INTERNAL, "rank 1 has no step that writes block 1");
    assert_fails(verify_damaged("3", SHC_ALGORITHM_DIRECT, SHC_ALL_GATHER, deliver_twice),
                 SHC_ERR_INTERNAL, "writes block 1 of the output again, after step 5");
}

/* An all-reduce of two, in which each rank puts its own input first. */
static void add_in_own_order(shc_schedule *schedule)
{
    shc_range all = schedule->values[SHC_INPUT].blocks;
    shc_schedule_send(schedule, next_rank(schedule), SHC_INPUT, all);
    int parts[] = {SHC_INPUT,
                   shc_schedule_receive(schedule, next_rank(schedule), SHC_FORM_INPUT, all)};
    shc_schedule_reduce(schedule, SHC_OUTPUT, parts, 2, all);
}

START_TEST(an_all_reduce_adds_in_one_order_for_all_ranks)
{
    assert_fails(verify_written("2x1", SHC_ALL_REDUCE, add_in_own_order), SHC_ERR_INTERNAL,
                 "rank 1, step 4: writes block 0 from other additions than rank 0 does");
}

START_TEST(waiting_for_a_loan_while_holding_one_deadlocks)
{
    assert_fails(verify_written("2", SHC_ALL_REDUCE, add_in_own_order), SHC_ERR_DEADLOCK,
                 "2 ranks wait for each other");
}

/* ---- Memory ---- */

static void drop_the_first_await(shc_schedule *schedule)
{
    drop(schedule, find(schedule, SHC_STEP_AWAIT, 0));
}

static void drop_awaits_of_sends(shc_schedule *schedule)
{
    for (int index = schedule->step_count - 1; index >= 0; index--) {
        if (schedule->steps[index].kind == SHC_STEP_AWAIT && schedule->steps[index].sending) {
            drop(schedule, &schedule->steps[index]);
        }
    }
}

START_TEST(a_missing_await_is_found)
{
    assert_fails(verify_damaged("2x1", SHC_ALGORITHM_RING, SHC_BROADCAST, drop_the_first_await),
                 SHC_ERR_INTERNAL, "rank 1, step 1: reads what step 0 receives, with no await");
    assert_fails(verify_damaged("3x1", SHC_ALGORITHM_RING, SHC_BROADCAST, drop_awaits_of_sends),
                 SHC_ERR_INTERNAL, "step 2: starts a transfer over the network that is never");
    assert_fails(verify_damaged("8x1", SHC_ALGORITHM_RING, SHC_ALL_GATHER, drop_awaits_of_sends),
                 SHC_ERR_INTERNAL, "overwrites cell 0 while a transfer of step 1's value may use");
    assert_fails(verify_damaged("2", SHC_ALGORITHM_DIRECT, SHC_ALL_GATHER, drop_awaits_of_sends),
                 SHC_ERR_INTERNAL, "step 1: may lend the caller's buffer, and the wave ends");
}

static void stage_into_one_cell(shc_schedule *schedule)
{
    schedule->values[find(schedule, SHC_STEP_STAGE, 1)->value].cell = 0;
}

static void sum_into_one_cell(shc_schedule *schedule)
{
    schedule->values[find(schedule, SHC_STEP_REDUCE, 1)->value].cell =
        schedule->values[find(schedule, SHC_STEP_REDUCE, 0)->value].cell;
}

START_TEST(overlapping_scratch_is_found)
{
    assert_fails(verify_damaged("3", SHC_ALGORITHM_DIRECT, SHC_REDUCE_SCATTER, stage_into_one_cell),
                 SHC_ERR_INTERNAL, "rank 1, step 3: overwrites cell 0 while a transfer of step 0");
    assert_fails(verify_damaged("2x1", SHC_ALGORITHM_HIER, SHC_REDUCE_SCATTER, sum_into_one_cell),
                 SHC_ERR_INTERNAL, "step 3: reads cell 1, which step 2 has overwritten");
}

static void release_too_early(shc_schedule *schedule)
{
    swap_with_next(find(schedule, SHC_STEP_COPY, 0));
}

static void never_release(shc_schedule *schedule)
{
    drop(schedule, find(schedule, SHC_STEP_RELEASE, 0));
}

START_TEST(borrowed_memory_is_given_back_after_its_last_use)
{
    assert_fails(verify_damaged("2", SHC_ALGORITHM_DIRECT, SHC_BROADCAST, release_too_early),
                 SHC_ERR_INTERNAL, "step 3: reads what step 0 borrowed, after its release");
    assert_fails(verify_damaged("2", SHC_ALGORITHM_DIRECT, SHC_BROADCAST, never_release),
                 SHC_ERR_INTERNAL, "step 0: borrows a value that is never released");
}

/* An all-gather of two, in which each rank delivers its own block last, from a copy. */
static void deliver_the_own_copy_last(shc_schedule *schedule)
{
    int peer = next_rank(schedule);
    int copy = shc_schedule_scratch(schedule, SHC_FORM_OUTPUT, schedule->own);
    shc_schedule_deliver(schedule, SHC_INPUT, schedule->own);
    schedule->steps[schedule->step_count - 1].value = copy;
    shc_schedule_send(schedule, peer, copy, schedule->own);
    int theirs = shc_schedule_receive(schedule, peer, SHC_FORM_OUTPUT, shc_block_at(peer));
    shc_schedule_deliver(schedule, theirs, shc_block_at(peer));
    shc_schedule_deliver(schedule, copy, schedule->own);
}

START_TEST(scratch_that_is_traded_is_not_used_after_the_last_release)
{
    shc_placement *placement = place_on(made_up_xml(), "2", SHC_MAP_BY_SLOT);
    shc_claim claim = claim_of(SHC_ALGORITHM_DIRECT, placement, bf16_task(SHC_ALL_GATHER));
    claim.build = build_written;
    damage = deliver_the_own_copy_last;
    shc_proof proof;
    assert_fails(shc_verify(&claim, &proof), SHC_ERR_INTERNAL, "a cell after its last release");
    claim.plan.trades_scratch = false;
    assert_ok(shc_verify(&claim, &proof));
    shc_placement_free(placement);
}

static void read_the_input_last(shc_schedule *schedule)
{
    shc_step stage = *find(schedule, SHC_STEP_STAGE, 0);
    shc_schedule_append(schedule, stage);
}

static void lend_to_the_network(shc_schedule *schedule)
{
    find(schedule, SHC_STEP_STAGE, 0)->may_lend = true;
}

START_TEST(what_only_fails_in_place_or_when_lent_is_found)
{
    assert_fails(verify_damaged("2", SHC_ALGORITHM_DIRECT, SHC_ALL_REDUCE, read_the_input_last),
                 SHC_ERR_INTERNAL, "reads block 0 of the input, which in place step");
    /* Rank 1 is a guest: it lends its whole input, and gets its own block back. */
    assert_fails(verify_damaged("3", SHC_ALGORITHM_LOG, SHC_REDUCE_SCATTER, drop_awaits_of_sends),
                 SHC_ERR_INTERNAL, "in place, overwrites block 1 while it is lent");
    assert_fails(verify_damaged("2x1", SHC_ALGORITHM_RING, SHC_ALL_GATHER, lend_to_the_network),
                 SHC_ERR_INTERNAL, "lends the caller's buffer to the network");
}

/* ---- Plans ---- */

START_TEST(a_wrong_plan_is_rejected)
{
    shc_placement *placement = place_on(made_up_xml(), "2x4", SHC_MAP_BY_SLOT);
    const shc_claim right = claim_of(SHC_ALGORITHM_RING, placement, bf16_task(SHC_ALL_REDUCE));
    shc_proof proof = prove(right);

    shc_claim claim = right;
    claim.plan.waves--;
    assert_fails(shc_verify(&claim, &proof), SHC_ERR_INTERNAL, "do not make a block of 1000003");
    claim = right;
    claim.plan.cell_bytes -= SHC_CACHE_LINE;
    assert_fails(shc_verify(&claim, &proof), SHC_ERR_INTERNAL, "does not fit in a cell");
    claim.plan.cell_bytes = shc_lane_bytes(placement->ranks, &(shc_settings){0}) / 2;
    assert_fails(shc_verify(&claim, &proof), SHC_ERR_INTERNAL, "beyond the lane's scratch");
    claim = right;
    claim.plan.dtypes[SHC_FORM_PARTIAL] = SHC_BF16;
    assert_fails(shc_verify(&claim, &proof), SHC_ERR_INTERNAL, "it is rounded twice more");
    claim = right;
    claim.root = 8;
    assert_fails(shc_verify(&claim, &proof), SHC_ERR_ARGUMENT, "root 8 is not one of 8 ranks");
    shc_placement_free(placement);
}

static int doomed_step;
static bool was_redundant;

/* The only step that a schedule can do without is an AWAIT of a send to a host-mate. */
static void drop_the_doomed_step(shc_schedule *schedule)
{
    if (doomed_step >= schedule->step_count) {
        doomed_step = -1;
        return;
    }
    shc_step *step = &schedule->steps[doomed_step];
    was_redundant = step->kind == SHC_STEP_AWAIT && step->sending && !step->remote;
    drop(schedule, step);
}

START_TEST(no_step_can_be_dropped_unnoticed)
{
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        for (doomed_step = 0;; doomed_step++) {
            shc_status status =
                verify_damaged("2,3,1", id, (shc_collective)_i, drop_the_doomed_step);
            if (doomed_step < 0) {
                break;
            }
            ck_assert_msg(status != SHC_OK || was_redundant, "%s passes without step %d",
                          shc_algorithm_name(id), doomed_step);
        }
    }
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, host_mates_that_count_on_buffering_deadlock);
    tcase_add_test(tests, a_long_cycle_between_hosts_is_found);
    tcase_add_test(tests, an_all_gather_does_not_pass_for_another_collective);
    tcase_add_test(tests, both_ends_of_a_message_must_agree);
    tcase_add_test(tests, each_input_counts_and_is_scaled_exactly_once);
    tcase_add_test(tests, each_output_is_written_exactly_once);
    tcase_add_test(tests, an_all_reduce_adds_in_one_order_for_all_ranks);
    tcase_add_test(tests, waiting_for_a_loan_while_holding_one_deadlocks);
    tcase_add_test(tests, a_missing_await_is_found);
    tcase_add_test(tests, overlapping_scratch_is_found);
    tcase_add_test(tests, borrowed_memory_is_given_back_after_its_last_use);
    tcase_add_test(tests, scratch_that_is_traded_is_not_used_after_the_last_release);
    tcase_add_test(tests, what_only_fails_in_place_or_when_lent_is_found);
    tcase_add_test(tests, a_wrong_plan_is_rejected);
    tcase_add_loop_test(tests, no_step_can_be_dropped_unnoticed, 0, SHC_COLLECTIVE_END);
}
