#!/bin/bash
# Hangs that people have reported, as plain MPI programs under the plugin.
# shellcheck source=test/preload/watch/jobs.sh
. "${top_srcdir:?}/test/preload/watch/jobs.sh"

a_rank_stops_generating_early() {
    is_a_mismatch "$1"
    line_says '^shardcoll: ' "rank $1\b" 'call 3\b' '"MPI_COMM_WORLD"'
    line_says "rank +$1\b" "$(host_of "$1")" MPI_Allreduce
    shows hangs.c reduce_loss MPI_Allreduce
    shows hangs.c generate_token MPI_Allgather
}

counts_differ_by_two() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" 'f32 x 409600'
    says 'f32 x 409598'
    buffers_are_untouched_if_checked
}

doubles_meet_floats() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" 'f64 x 5000'
    says 'f32 x 5000'
    buffers_are_untouched_if_checked
}

ints_meet_floats_in_equal_numbers() {
    is_a_mismatch "$(all_ranks)"
    says 'i32 x 4' 'f32 x 4'
}

two_ranks_wait_on_another_communicator() {
    is_a_deadlock "$(pair "$1")"
    says '"MPI_COMM_WORLD"' '"sparse"'
    shows hangs.c reduce_dense MPI_Allreduce
    shows hangs.c exchange_embeddings MPI_Alltoall
}

two_stages_both_send_first() {
    is_a_deadlock "$(pair "$1")"
    shows hangs.c two_stages_both_send_first MPI_Send
}

# mpirun may kill the others before the JSON report is out.
is_dead() {
    has_once "$folder/stderr" 'shardcoll: '
    line_says '^shardcoll: dead_rank: ' "rank $1\b" "$(host_of "$1")"
    is_explained dead_rank "$1"
}

a_rank_is_killed_while_others_wait() {
    is_dead "$1"
}

a_rank_exits_with_an_error_while_others_receive() {
    is_dead "$1"
}

a_rank_goes_to_finalize_past_a_barrier() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" MPI_Finalize
    shows job.c main MPI_Finalize
    shows hangs.c a_rank_goes_to_finalize_past_a_barrier MPI_Barrier
}

two_ranks_skip_a_split() {
    is_a_mismatch "$(pair "$1")"
    shows hangs.c two_ranks_skip_a_split MPI_Comm_split MPI_Barrier
}

a_rank_has_no_gradient_for_one_parameter() {
    is_a_mismatch "$1"
    line_says '^shardcoll: ' 'call 10\b'
    line_says "rank +$1\b" MPI_Finalize
}

a_rank_uses_another_expert() {
    is_a_mismatch "$1"
    line_says "rank +$1\b" MPI_Bcast "root $((($1 + 1) % $(rank_count)))\b"
}

# Each side may warn, and then report the timeout. The rank is alone on node2.
a_host_is_cut_off() {
    fails network "$1" 2 4
    says node2 198.18.0.3
}

a_host_is_cut_off_and_comes_back() {
    only_warns network "$1" 1 2
    says node2 198.18.0.3
}

nftables_is_installed() {
    PATH=$PATH:/usr/sbin:/sbin needs nft
}

# play_rows LAYOUT LARGER_LAYOUT RANK: two ranks are a minority only among five.
play_rows() {
    play_each 86 "$1" a_rank_stops_generating_early:"$3" counts_differ_by_two:"$3" \
        two_stages_both_send_first:"$3" a_rank_goes_to_finalize_past_a_barrier:"$3" \
        a_rank_has_no_gradient_for_one_parameter:"$3" a_rank_uses_another_expert:"$3"
    play_each 86 "$2" two_ranks_wait_on_another_communicator:"$3" two_ranks_skip_a_split:"$3"
    # Unchecked, this one makes Open MPI write over its own heap.
    play 86 "$1" SHC_CHECK=1 doubles_meet_floats:"$3"
    play 137 "$1" a_rank_is_killed_while_others_wait:"$3"
}

play_rows 3 5 1
play_rows 2,1,1 3,1,1 0
play 86 4 ints_meet_floats_in_equal_numbers:0
play 86 2,1,1 SHC_CHECK=1 counts_differ_by_two:3
play 3 2,1,1 a_rank_exits_with_an_error_while_others_receive:3
if is_full; then
    play_rows 4 5 0
    play_rows 2,1,1 3,1,1 3
fi

if (nftables_is_installed >/dev/null); then
    play 0 2,1,1 SHC_WARN_AFTER=1.5 a_host_is_cut_off_and_comes_back:3
    ! is_full || play 86 2,1,1 SHC_WARN_AFTER=1.5 SHC_TIMEOUT=8 a_host_is_cut_off:3
else
    check nftables_is_installed
fi
finish
