#!/bin/bash
# Seeded random programs: correct ones draw no report, and a planted fault gets its culprit.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

culprit() {
    cat "$folder/culprit"
}

a_random_program_is_left_alone() { is_left_alone; }
a_random_rank_has_a_wrong_count() { is_a_mismatch "$(culprit)"; }
a_random_rank_has_a_wrong_dtype() { is_a_mismatch "$(culprit)"; }
a_random_rank_has_a_wrong_label() { is_a_mismatch "$(culprit)"; }
a_random_rank_has_a_wrong_op() { is_a_mismatch "$(culprit)"; }
a_random_rank_skips_a_call() { is_a_mismatch "$(culprit)"; }
a_random_rank_swaps_two_calls() { is_a_deadlock "$(culprit)"; }
a_random_rank_sleeps() { only_warns straggler "$(culprit)"; }
a_random_rank_finalizes_early() { is_a_deadlock "$(culprit)" "$(culprit)"; }
a_random_rank_dies() { is_dead "$(culprit)"; }

seed=0

# play_round LAYOUT LAST: each kind of program that leaves MPI usable, and then one that does not.
play_round() {
    local name seeded=()
    for name in a_random_program_is_left_alone a_random_rank_has_a_wrong_{count,dtype,label,op} \
        a_random_rank_{skips_a_call,swaps_two_calls,sleeps,"$2"}; do
        seeded+=("$name:$((++seed))")
    done
    play "$1" "${seeded[@]}"
}

play_round 6 finalizes_early
play_round 3,1,2 dies
if [[ ${CHECK_FULL-} == 1 ]]; then
    for slots in {6,8,'3,1,2','2,2,2,2','1,1,1,1,1'}{,}; do
        play_round "$slots" dies
        play_round "$slots" finalizes_early
    done
fi
finish
