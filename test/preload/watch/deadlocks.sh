#!/bin/bash
# MPI programs whose ranks wait for messages that never come.
# shellcheck source=test/preload/watch/jobs.sh
. "${top_srcdir:?}/test/preload/watch/jobs.sh"

both_receive_first() {
    is_a_deadlock "$(pair "$1")"
    shows deadlocks.c both_receive_first MPI_Recv
    says '"MPI_COMM_WORLD"' 'tag 7'
}

both_send_synchronously() {
    is_a_deadlock "$(pair "$1")"
    shows deadlocks.c both_send_synchronously MPI_Ssend
}

the_question_is_not_heard() {
    is_a_deadlock "$(pair "$1")"
    shows deadlocks.c converse MPI_Recv
    shows job.c receive_rank MPI_Recv
}

a_tag_is_wrong() {
    the_question_is_not_heard "$1"
}

a_communicator_is_wrong() {
    the_question_is_not_heard "$1"
}

a_tag_is_wrong_after_thousands_of_others() {
    the_question_is_not_heard "$1"
}

an_earlier_wildcard_takes_the_message() {
    the_question_is_not_heard "$1"
}

wildcards_wait_for_each_other() {
    is_a_deadlock "$(pair "$1")"
    shows deadlocks.c wildcards_wait_for_each_other MPI_Recv
    says '"pair"'
}

a_master_expects_one_result_too_many() {
    is_a_deadlock "$(all_but "$1")"
    shows job.c receive_rank MPI_Recv
    says MPI_Finalize
}

a_rank_finalizes_without_sending() {
    is_a_deadlock "$1"
    shows job.c receive_rank MPI_Recv
    says MPI_Finalize
}

a_rank_finalizes_without_receiving() {
    is_a_deadlock "$1"
    shows deadlocks.c a_rank_finalizes_without_receiving MPI_Send
    says MPI_Finalize
}

a_ring_of_probes() {
    is_a_deadlock 0,1,2,3
    shows deadlocks.c a_ring_of_probes MPI_Probe MPI_Mprobe MPI_Sendrecv MPI_Sendrecv_replace
}

a_ring_of_waits() {
    is_a_deadlock 0,1,2,3
    shows deadlocks.c a_ring_of_waits MPI_Waitany MPI_Waitsome
    says MPI_Issend "$(site deadlocks.c a_ring_of_waits MPI_Wait)"
    says MPI_Irecv "$(site deadlocks.c a_ring_of_waits MPI_Waitall)"
}

a_ring_of_persistent_requests() {
    is_a_deadlock 0,1,2,3
    says MPI_Recv_init MPI_Ssend_init
    says "$(site deadlocks.c a_ring_of_persistent_requests MPI_Waitall)"
}

a_shift_receives_from_the_wrong_side() {
    is_a_deadlock "$(all_ranks)"
    shows deadlocks.c a_shift_receives_from_the_wrong_side MPI_Sendrecv
}

a_wait_for_all_has_one_hopeless_request() {
    is_a_deadlock "$(pair "$1")"
    says "$(site deadlocks.c a_wait_for_all_has_one_hopeless_request MPI_Waitall)"
}

# is_kept_from RANK CALL: the rank alone is in a receive, and the others in the call.
is_kept_from() {
    is_a_deadlock "$1"
    shows job.c receive_rank MPI_Recv
    says "$2"
}

a_receive_comes_before_a_collective() {
    is_kept_from "$1" "$(site job.c sum_ranks MPI_Allreduce)"
}

a_receive_comes_before_a_nonblocking_collective() {
    is_kept_from "$1" MPI_Ibarrier
}

a_receive_comes_before_a_persistent_collective() {
    is_kept_from "$1" Barrier_init
}

a_receive_comes_before_a_dup() {
    is_kept_from "$1" MPI_Comm_dup
}

a_receive_comes_before_the_broadcast_of_its_sender() {
    fails suspected_deadlock "$(pair "$1")" 2
    says MPI_Bcast MPI_Recv
}

a_second_thread_releases_two_receives() {
    only_warns suspected_deadlock "$(pair "$1")"
    shows job.c receive_rank MPI_Recv
}

no_thread_releases_two_receives() {
    fails suspected_deadlock "$(pair "$1")" 2
    jq -e .timed_out "$folder"/report-*.json | grep -qx true
}

a_deadlock_is_only_reported() {
    is_a_deadlock "$(pair "$1")"
}

# One rank is blocked outside MPI, and one is in MPI_Finalize.
every_rank_exits_with_86() {
    is_a_deadlock "$(pair "$1")"
    [[ $(paste -sd , "$scratch/statuses") == 86,86,86,86 ]] ||
        fail "the statuses are $(paste -sd , "$scratch/statuses")"
}

on_one_host=(
    both_receive_first:1 a_tag_is_wrong:0 a_communicator_is_wrong:1 wildcards_wait_for_each_other:2
    a_master_expects_one_result_too_many:0 a_rank_finalizes_without_sending:0 a_ring_of_probes:0
    a_ring_of_persistent_requests:0 a_wait_for_all_has_one_hopeless_request:3
    a_receive_comes_before_a_collective:2 a_receive_comes_before_a_nonblocking_collective:0
)
on_several=(both_send_synchronously:1 a_ring_of_waits:0 a_tag_is_wrong_after_thousands_of_others:2)
others=(
    an_earlier_wildcard_takes_the_message:1 a_rank_finalizes_without_receiving:2
    a_shift_receives_from_the_wrong_side:0 a_receive_comes_before_a_persistent_collective:1
    a_receive_comes_before_a_dup:3
)
play_each 86 4 "${on_one_host[@]}"
play_each 86 2,1,1 "${on_several[@]}"
if is_full; then
    play_each 86 4 "${on_several[@]}" "${others[@]}"
    play_each 86 2,1,1 "${on_one_host[@]}" "${others[@]}"
    play_each 86 4 SHC_CHECK=1 both_receive_first:1 a_receive_comes_before_a_collective:2
    play 86 2,1,1 JOB_THREADS=1 SHC_TIMEOUT=5 no_thread_releases_two_receives:1
fi

play 0 3 JOB_THREADS=1 a_second_thread_releases_two_receives:0
play 86 3 SHC_TIMEOUT=4 a_receive_comes_before_the_broadcast_of_its_sender:1
! is_full || play 7 3 SHC_ON_FAULT=report a_deadlock_is_only_reported:0

# mpirun kills a job as soon as one process ends badly. This wrapper outlasts every rank.
# shellcheck disable=SC2016 # the inner shell expands them
wrapper=(sh -c 'exec 9>>"$0"; flock --shared 9; "$@"; echo $? >&9; flock --unlock 9
    flock "$0" sh -c "exit 86"' "$scratch/statuses")
play 86 2,1,1 every_rank_exits_with_86:1
finish
