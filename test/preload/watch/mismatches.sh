#!/bin/bash
# MPI programs whose ranks disagree about a call.
# shellcheck source=test/preload/watch/jobs.sh
. "${top_srcdir:?}/test/preload/watch/jobs.sh"

# reduces_differently RANK OWN OTHERS
reduces_differently() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" "\b$2\b"
    line_says 'ranks ' "\b$3\b"
    shows mismatches.c reduce_few MPI_Allreduce
    buffers_are_untouched_if_checked
}

a_float_meets_ints() {
    reduces_differently "$1" f32 i32
}

an_unsigned_meets_ints() {
    reduces_differently "$1" u32 i32
}

a_max_meets_sums() {
    reduces_differently "$1" max sum
    # That shows that the check of the buffers can fail.
    has_setting SHC_CHECK=1 || grep -qaP '[^\x00]' "$folder"/buffer-*
}

a_second_rank_takes_itself_for_the_root() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" "root $1\b"
    shows mismatches.c a_second_rank_takes_itself_for_the_root MPI_Bcast
}

the_fields_of_a_struct_are_swapped() {
    is_a_mismatch "$1"
    line_says MPI_Bcast mixed
}

a_mismatch_shows_within_a_thousand_calls() {
    reduces_differently "$1" max sum
    line_says '^shardcoll: ' 'call 2001\b'
}

a_mismatch_was_thousands_of_calls_ago() {
    is_a_mismatch "$1"
    line_says '^shardcoll: ' '"setup"'
}

a_mismatch_was_on_a_freed_communicator() {
    a_mismatch_was_thousands_of_calls_ago "$1"
}

a_rank_frees_a_communicator_past_a_barrier() {
    is_a_mismatch "$1"
    line_says '^shardcoll: ' '"solver"'
    shows mismatches.c a_rank_frees_a_communicator_past_a_barrier MPI_Barrier MPI_Comm_free
}

# the_pair_disagrees_in RANK CALL
the_pair_disagrees_in() {
    is_a_mismatch "$(pair "$1")"
    says "$2"
    buffers_are_untouched_if_checked
}

a_gatherv_gets_too_little() {
    the_pair_disagrees_in "$1" MPI_Gatherv
}

a_scatterv_gives_too_little() {
    the_pair_disagrees_in "$1" MPI_Scatterv
}

an_alltoallv_gives_too_little() {
    the_pair_disagrees_in "$1" MPI_Alltoallv
}

an_alltoallw_gives_floats_for_ints() {
    the_pair_disagrees_in "$1" MPI_Alltoallw
}

a_reduce_scatter_is_cut_differently() {
    is_a_mismatch "$1"
    shows mismatches.c a_reduce_scatter_is_cut_differently MPI_Reduce_scatter
    buffers_are_untouched_if_checked
}

a_nonblocking_max_meets_sums() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" '\bmax\b'
    shows mismatches.c a_nonblocking_max_meets_sums MPI_Iallreduce
}

a_blocking_barrier_meets_nonblocking_ones() {
    is_a_mismatch "$1"
    shows mismatches.c a_blocking_barrier_meets_nonblocking_ones MPI_Barrier MPI_Ibarrier
}

# In the order of collectives.h. A barrier has no elements.
kinds=(Allgather Allgatherv Allreduce Alltoall Alltoallv Alltoallw Bcast Exscan Gather Gatherv
    Reduce Reduce_scatter Reduce_scatter_block Scan Scatter Scatterv)

# Where each pair has its own amount, rank 1 has none for rank 2.
floats_meet_ints_in_collective() {
    local kind=${kinds[$1 / 10]}
    local forms=("MPI_$kind" "MPI_I${kind,}" "MPIX?_${kind}_init")
    case $kind in
    Gatherv | Scatterv | Alltoallv | Alltoallw) is_a_mismatch 0,1 ;;
    *) is_a_mismatch 1 ;;
    esac
    line_says "\b${forms[$1 % 10]}\b"
}

a_broadcast_is_truncated() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" 'i32 x 100'
    says 'i32 x 200'
    shows mismatches.c a_broadcast_is_truncated MPI_Bcast
}

a_message_is_truncated() {
    is_a_mismatch "$(pair "$1")"
    shows mismatches.c a_message_is_truncated MPI_Recv
}

a_message_is_truncated_in_a_wait() {
    is_a_mismatch "$(pair "$1")"
}

a_message_goes_to_no_rank() {
    [[ ! -e $folder/survived ]] || fail "the error was not fatal"
    ! first_lines | grep -E '^(mismatch|deadlock)' || fail "the verdict is false"
}

a_mismatch_is_only_reported() {
    is_a_mismatch "$1"
    has_a_line_for_each_rank "$folder/returned"
}

on_one_host=(
    a_float_meets_ints:1 a_max_meets_sums:0 a_second_rank_takes_itself_for_the_root:2
    the_fields_of_a_struct_are_swapped:1 a_mismatch_shows_within_a_thousand_calls:1
    a_mismatch_was_thousands_of_calls_ago:2 a_gatherv_gets_too_little:1
    an_alltoallw_gives_floats_for_ints:3 a_nonblocking_max_meets_sums:1 a_broadcast_is_truncated:2
    a_message_is_truncated:0
)
on_several=(a_mismatch_was_on_a_freed_communicator:2 an_alltoallv_gives_too_little:1)
others=(
    an_unsigned_meets_ints:3 a_rank_frees_a_communicator_past_a_barrier:1
    a_scatterv_gives_too_little:2 a_reduce_scatter_is_cut_differently:0
    a_blocking_barrier_meets_nonblocking_ones:2 a_message_is_truncated_in_a_wait:1
)
play_each 86 4 "${on_one_host[@]}"
play_each 86 2,1,1 "${on_several[@]}"
play 86 3 floats_meet_ints_in_collective:22
play_each 86 3 SHC_CHECK=1 a_max_meets_sums:1 a_scatterv_gives_too_little:0
play 0 3 SHC_ON_FAULT=report a_mismatch_is_only_reported:1
play 6 3 a_message_goes_to_no_rank:1 # MPI_ERR_RANK

if is_full; then
    play_each 86 4 "${on_several[@]}" "${others[@]}"
    play_each 86 2,1,1 "${on_one_host[@]}" "${others[@]}"
    play_each 86 2,1,1 SHC_CHECK=1 a_float_meets_ints:1 a_second_rank_takes_itself_for_the_root:2 \
        a_gatherv_gets_too_little:1 an_alltoallv_gives_too_little:2 \
        an_alltoallw_gives_floats_for_ints:3 a_reduce_scatter_is_cut_differently:0 \
        a_nonblocking_max_meets_sums:1 a_broadcast_is_truncated:2
    play 86 3 JOB_THREADS=1 a_max_meets_sums:1
    for index in "${!kinds[@]}"; do
        for form in 0 1 2; do
            play 86 3 floats_meet_ints_in_collective:$((index * 10 + form))
        done
    done
fi
finish
