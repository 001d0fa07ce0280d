#!/bin/bash
# Jobs in which a process ends without leaving.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

a_rank_is_killed_while_others_wait() {
    is_dead "$1"
}

a_rank_is_killed_while_nobody_waits() {
    is_dead "$1"
}

a_rank_exits_with_an_error_while_nobody_waits() {
    is_dead "$1"
    line_says 'status 3\b'
}

a_rank_exits_quietly_and_is_needed() {
    is_dead "$1"
    says '"step 2"'
}

a_rank_exits_quietly_and_is_not_needed() {
    is_left_alone
}

a_data_loader_outlives_its_killed_rank() {
    is_dead "$1"
}

data_loaders_come_and_go() {
    is_left_alone
}

# the_verdict_is_out_before_mpirun_kills_the_rest LAYOUT NAME:RANK STATUS
the_verdict_is_out_before_mpirun_kills_the_rest() {
    prepare "$1"
    focus "$2"
    launch "$3" "$1" "$job" "$launched" "$records" "$2"
    cp "$folder/stderr" "$err"
    has_once "$err" 'shardcoll: '
    line_says '^shardcoll: dead_rank: ' "rank ${2#*:}\b"
    is_explained dead_rank "${2#*:}"
}

play 6 data_loaders_come_and_go:1 a_rank_is_killed_while_others_wait:0
play 6 a_rank_exits_quietly_and_is_needed:4
play 6 a_rank_exits_quietly_and_is_not_needed:0
play 6 a_data_loader_outlives_its_killed_rank:2
check the_verdict_is_out_before_mpirun_kills_the_rest 6 a_rank_is_killed_while_nobody_waits:2 137

# Rank 3 is alone on its host.
play 3,1,2 data_loaders_come_and_go:3 a_rank_is_killed_while_others_wait:0
play 3,1,2 a_rank_is_killed_while_nobody_waits:3
play 3,1,2 a_rank_exits_with_an_error_while_nobody_waits:5
play 3,1,2 a_rank_exits_quietly_and_is_needed:3
play 3,1,2 a_rank_exits_quietly_and_is_not_needed:3
play 3,1,2 a_data_loader_outlives_its_killed_rank:3
check the_verdict_is_out_before_mpirun_kills_the_rest 3,1,2 \
    a_rank_exits_with_an_error_while_nobody_waits:3 3
finish
