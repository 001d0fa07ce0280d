#!/bin/bash
# Correct MPI programs: under the plugin they get the results that they expect, and no report.
# shellcheck source=test/preload/watch/jobs.sh
. "${top_srcdir:?}/test/preload/watch/jobs.sh"

# It comes after all the calls, none of which may leave the plugin blind or its counts wrong.
both_receive_first() {
    is_a_deadlock "$(pair "$1")"
}

# A rank may say that it has run out of room.
hundreds_of_communicators_live_at_once() {
    ! first_lines | grep -E '^[a-z_]+: ' | grep -v '^warning: ' || fail "there is a verdict"
    ! compgen -G "$folder/report-*" || fail "there is a report"
    has_a_line_for_each_rank "$folder/returned"
}

# An MPI whose collectives all synchronise would hang in these two.
a_broadcast_needs_only_its_late_root() {
    only_warns suspected_deadlock "$(pair "$1")"
}

a_gatherv_needs_only_the_late_rank() {
    only_warns suspected_deadlock "$(pair "$1")"
}

calls=(
    every_collective_in_every_form:1 every_neighbour_collective_in_every_form:1
    many_collectives_are_pending_at_once:1 persistent_collectives_start_in_any_order:1
    ranks_describe_ints_in_different_ways:1 ranks_describe_mixed_elements_in_different_ways:1
    integers_of_one_size_match:1 nothing_matches_nothing_of_any_type:1
    packed_bytes_match_their_elements:1 users_operators_match:1 every_send_mode_in_every_form:1
    every_wait_and_test:1 every_probe:1 ranks_exchange_with_others_and_themselves:1
    messages_go_to_the_null_process:1 null_and_inactive_requests_are_complete:1
    receives_are_cancelled:1 a_generalized_request_is_among_others:1
    thousands_of_messages_are_pending_at_once:1 communicators_are_duplicated:1
    communicators_are_split:1 communicators_are_made_of_groups:1 communicators_have_topologies:1
    only_some_ranks_free_a_communicator:1 a_communicator_is_freed_with_requests_pending:1
    callbacks_communicate_in_dup_and_free:1 communicators_keep_their_names:1
    hundreds_of_communicators_live_at_once:1 handlers_are_saved_and_restored:1
    ranks_fork_and_run_commands:1
    errors_are_returned:1 a_users_handler_is_called_once_for_each_error:1 ended_requests_are_freed:1
)
refused=one_rank_makes_calls_that_mpi_refuses:1 # a mismatch to SHC_CHECK=1, which comes before MPI
threads=(threads_communicate_at_once:0 short_lived_threads_end_the_requests_of_another:0)
late=(
    a_wildcard_waits_for_a_late_rank:0 waits_for_any_have_one_late_hope:1
    ranks_poll_for_each_other_and_give_up:2 eager_sends_rely_on_buffering:0
    a_message_waits_for_a_stopped_receiver:1 an_intercommunicator_has_a_late_rank:1
    a_file_has_a_late_rank:2 a_pending_collective_waits_for_a_late_rank:0
)
window=a_window_has_a_late_rank:0 # Debian's Open MPI makes no window over TCP
slow_op=an_operator_keeps_a_rank_in_a_finished_collective:1
last=a_callback_communicates_in_finalize:1

# The programs' expectations are those of MPI alone.
play_correct 3 LD_PRELOAD= JOB_THREADS=1 "${calls[@]}" "$refused" "${threads[@]}"

play_correct 3 "${late[@]}" "$window" a_random_program_is_correct:{1,2} "${calls[@]}" "$refused" \
    "$last"
play_correct 2,1,1 a_random_program_is_correct:3 "${calls[@]}" "$refused"
play_correct 3 JOB_THREADS=1 "${calls[@]}" "${threads[@]}"
play_correct 3 SHC_CHECK=1 a_random_program_is_correct:4 "${calls[@]}"
play 86 3 "${calls[@]}" "$refused" both_receive_first:0

if is_full; then
    play_correct 3 LD_PRELOAD= "${late[@]}" "$window" "$slow_op" a_random_program_is_correct:{1,2} \
        "$last"
    play_correct 2,1,1 "${late[@]}" "$slow_op" a_random_program_is_correct:{10..29} "$last"
    play_correct 5 a_random_program_is_correct:{30..49} "${calls[@]}"
    play_correct 2,1,1 SHC_CHECK=1 "${late[@]}" a_random_program_is_correct:{50..59} "${calls[@]}" \
        "$last"
    play_correct 2,1,1 JOB_THREADS=1 "${threads[@]}" "${late[@]}" "${calls[@]}" "$last"
    play_correct 3 JOB_THREADS=1 SHC_CHECK=1 "${threads[@]}"
    play 0 3 a_gatherv_needs_only_the_late_rank:0 a_broadcast_needs_only_its_late_root:0
fi

testbed_options=(--rate 8mbit)
play_correct 1,1 a_sender_awaits_the_answer_to_a_slow_message:0 \
    an_eager_send_is_queued_behind_a_slow_message:1
! is_full || play_correct 1,1 a_slow_send_has_a_posted_receive:1 \
    a_slow_message_was_probed_and_matched:0 a_broadcast_is_slow:1
finish
