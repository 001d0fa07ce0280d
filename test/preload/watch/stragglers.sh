#!/bin/bash
# MPI programs in which a rank keeps others waiting for longer than SHC_WARN_AFTER.
# shellcheck source=test/preload/watch/jobs.sh
. "${top_srcdir:?}/test/preload/watch/jobs.sh"

a_rank_compiles_for_long() {
    local call
    only_warns straggler "$1"
    line_says '^shardcoll: ' "rank $1\b" "$(host_of "$1")"
    says 'compile_graph (stragglers.c:'
    for call in poll epoll_wait read; do
        grep -q "block_in_$call" "$folder"/report-*.json || fail "no stack is in $call"
    done
    shows stragglers.c reduce_gradients MPI_Allreduce
}

a_chain_of_receives_waits_for_a_rank_that_computes() {
    only_warns straggler "$1"
    shows job.c receive_rank MPI_Recv
}

a_rank_polls_for_a_late_sender() {
    only_warns straggler "$1"
    says poll
}

a_rank_is_late_for_a_split() {
    only_warns straggler "$1"
    shows job.c open_group MPI_Comm_split
}

a_rank_never_comes() {
    fails straggler "$1" 2
}

others=(a_chain_of_receives_waits_for_a_rank_that_computes:2 a_rank_polls_for_a_late_sender:1
    a_rank_is_late_for_a_split:0)
play 0 3 SHC_WARN_AFTER=1.5 a_rank_compiles_for_long:1 "${others[@]}"
play 0 2,1,1 SHC_WARN_AFTER=1.5 a_rank_compiles_for_long:3
if is_full; then
    play 0 2,1,1 SHC_WARN_AFTER=1.5 "${others[@]}"
    play 0 3 SHC_WARN_AFTER=1.5 SHC_CHECK=1 a_rank_compiles_for_long:0
    play 86 2,1,1 SHC_WARN_AFTER=1.5 SHC_TIMEOUT=5 a_rank_never_comes:2
fi
finish
