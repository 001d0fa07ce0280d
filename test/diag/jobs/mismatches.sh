#!/bin/bash
# Jobs whose ranks disagree about a call.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

a_rank_stops_generating_early() {
    is_a_mismatch "$1"
    line_says '^shardcoll: ' "rank $1\b" 'call 3\b' '"world"'
    line_says "rank +$1\b" "$(host_of "$1")" all_reduce '"loss"' reduce_loss
    says "$(site mismatches.c reduce_loss)" "$(site mismatches.c generate_token)"
}

buckets_are_reduced_in_opposite_orders() {
    is_a_mismatch "$1"
    line_says '^shardcoll: ' 'call 1\b'
    line_says "rank +$1\b" '"bucket.b"'
    says '"bucket.a"' "$(site mismatches.c buckets_are_reduced_in_opposite_orders)"
}

counts_differ_by_two() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" 409600
    says 409598
}

# Not on one host, which has one algorithm for all sizes.
counts_differ_so_much_that_algorithms_do() {
    is_a_mismatch "$1"
    run 0 "$shardcoll" topo --hosts "$layout" --dtype f32 --min 64 --max 4M --json
    json_holds '.plans.all_reduce | first.algorithm != last.algorithm'
}

bf16_meets_f32() {
    is_a_mismatch "$1,$(($1 + 3))"
    says ' bf16 x 5000' ' f32 x 5000'
}

bf16_meets_f16_in_equal_numbers() {
    is_a_mismatch 0,1,2,3,4,5
    says ' bf16 x 4' ' f16 x 4'
}

a_rank_goes_to_destroy_past_a_barrier() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" shc_comm_destroy
    says "$(site mismatches.c a_rank_goes_to_destroy_past_a_barrier)"
}

two_ranks_skip_a_split() {
    is_a_mismatch "$1,$(($1 + 3))"
    says shc_comm_split "$(site mismatches.c two_ranks_skip_a_split)"
}

a_mismatch_in_a_group_fails_the_whole_job() {
    is_a_mismatch "$1"
    line_says '^shardcoll: ' "rank $1\b" '"tensor"'
}

a_mismatch_has_left_the_ring() {
    is_a_mismatch "$1,$(($1 + 3))"
    line_says '^shardcoll: ' '"pair"'
}

a_pending_call_has_left_the_ring() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" '"norm"'
}

a_program_gives_its_own_call_site() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" 'evaluate \(train.py:88\)'
    says "$(site mismatches.c generate_token)"
}

nobody_disagrees() {
    is_left_alone
}

scenarios=(
    a_rank_stops_generating_early:0
    buckets_are_reduced_in_opposite_orders:3
    counts_differ_by_two:5
    bf16_meets_f32:1
    bf16_meets_f16_in_equal_numbers:0
    a_rank_goes_to_destroy_past_a_barrier:4
    two_ranks_skip_a_split:2
    a_mismatch_in_a_group_fails_the_whole_job:5
    a_mismatch_has_left_the_ring:1
    a_pending_call_has_left_the_ring:3
    a_program_gives_its_own_call_site:2
    nobody_disagrees:0
)
play 6 "${scenarios[@]}"
play 3,1,2 "${scenarios[@]}" counts_differ_so_much_that_algorithms_do:{1,3}
finish
