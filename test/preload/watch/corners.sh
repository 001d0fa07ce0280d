#!/bin/bash
# Programs that lean on what Open MPI allows, or that go wrong where it is hard to see.
# shellcheck source=test/preload/watch/jobs.sh
. "${top_srcdir:?}/test/preload/watch/jobs.sh"

a_message_is_truncated_in_a_wait_for_any() {
    is_a_mismatch "$(pair "$1")"
    says 'with tag 7' "$(site corners.c a_message_is_truncated_in_a_wait_for_any MPI_Waitany)"
}

rare_types_leave_the_others_compared() {
    is_a_mismatch "$1"
    says 'dtype f32 against i32'
}

a_rank_stops_its_own_listener() {
    only_warns suspected_deadlock "$(all_but "$1")"
}

acceleration_starts_while_a_copy_is_being_made() {
    lacks "$folder/stderr" shardcoll
    has_a_line_for_each_rank "$folder/returned"
}

one_buffer_is_both_sent_and_received() {
    has_once "$folder/stderr" shardcoll
    says 'of which 3 ran on shardcoll'
}

acceleration_outlasts_a_report() {
    has_once "$folder/stderr" "shardcoll: mismatch: rank $1 "
    says 'of which 2 ran on shardcoll'
}

play_correct 3 a_refused_collective_shifts_no_later_one:0 a_handler_jumps_out_of_a_receive:1 \
    waitall_returns_at_its_first_error:2 a_copy_is_used_before_its_request_is_freed:0
play_correct 3 SHC_CHECK=1 a_root_frees_a_communicator_before_the_others_come:0
play_each 86 3 a_message_is_truncated_in_a_wait_for_any:1 rare_types_leave_the_others_compared:2
play 0 3 JOB_THREADS=1 a_rank_stops_its_own_listener:1
play 0 3 SHC_ACCELERATE=1 SHC_VERBOSE=1 acceleration_starts_while_a_copy_is_being_made:0 \
    one_buffer_is_both_sent_and_received:0
play 0 3 SHC_ACCELERATE=1 SHC_VERBOSE=1 SHC_ON_FAULT=report acceleration_outlasts_a_report:1
finish
