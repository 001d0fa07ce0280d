#!/bin/bash
# Jobs in which a rank is late, or stopped.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

a_rank_compiles_for_long() {
    only_warns straggler "$1"
    line_says '^shardcoll: ' "rank $1\b" "$(host_of "$1")"
    says '"compile"' 'lower_graph (inductor.py:412)' 'blocked in wait4' \
        'compile_graph (stragglers.c:' "$(site stragglers.c reduce_gradients)"
}

two_ranks_are_late_for_a_split() {
    only_warns straggler "$1,$(($1 + 3))"
    says shc_comm_split
}

two_groups_have_a_straggler_each() {
    (($(first_lines | wc -l) == 2)) || fail "there are not two warnings"
    line_says '^shardcoll: straggler: ' "for rank $1\b" '"half 0"'
    line_says '^shardcoll: straggler: ' "for rank $(($1 + 3))\b" '"half 1"'
    ranks_get SHC_OK
}

a_latecomer_joins_a_wait_that_was_warned_of() {
    only_warns straggler "$1,$(($1 + 3))"
}

ranks_test_once_and_compute_on() {
    is_left_alone
}

ranks_poll_as_fast_as_they_can() {
    only_warns straggler "$1"
    says 'poll for rank'
}

a_rank_never_comes() {
    is_reported straggler "$1" 2
    ranks_get SHC_ERR_TIMEOUT
    is_explained straggler "$1"
}

a_rank_is_stopped_until_the_warning() {
    only_warns straggler "$1"
    line_says "rank +$1\b" 'stopped|frozen'
}

a_rank_is_stopped_until_the_timeout() {
    fails straggler "$1" SHC_ERR_TIMEOUT
    line_says "rank +$1\b" 'stopped|frozen'
}

a_rank_is_stopped_briefly() {
    is_left_alone
}

the_whole_job_is_suspended() {
    is_left_alone
}

the_whole_job_is_killed_after_a_warning() {
    is_reported straggler "$1"
    [[ ! -e $folder/outcomes ]] || fail "a rank was not killed"
    is_explained straggler "$1"
}

play 6 a_rank_compiles_for_long:4 two_ranks_are_late_for_a_split:0 \
    a_latecomer_joins_a_wait_that_was_warned_of:1 ranks_test_once_and_compute_on:2 \
    ranks_poll_as_fast_as_they_can:5 \
    a_rank_is_stopped_until_the_warning:0 a_rank_is_stopped_until_the_timeout:2 \
    the_whole_job_is_suspended:0 the_whole_job_is_killed_after_a_warning:1

# Rank 3 is alone on its host.
play 3,1,2 a_rank_compiles_for_long:3 two_ranks_are_late_for_a_split:1 a_rank_never_comes:5 \
    two_groups_have_a_straggler_each:1 \
    a_rank_is_stopped_until_the_warning:3 a_rank_is_stopped_until_the_timeout:0 \
    a_rank_is_stopped_briefly:3 the_whole_job_is_suspended:0 \
    the_whole_job_is_killed_after_a_warning:4

if [[ ${CHECK_FULL-} == 1 ]]; then
    play 6 a_rank_never_comes:0 a_rank_is_stopped_briefly:0
    play 3,1,2 a_rank_is_stopped_until_the_warning:0 a_rank_is_stopped_until_the_timeout:3
fi
finish
