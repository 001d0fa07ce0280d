#!/bin/bash
# Jobs whose ranks wait for each other, or for one that has finished.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

two_ranks_wait_on_another_communicator() {
    is_a_deadlock "$1,$(($1 + 1))"
    says '"world"' '"sparse"' "$(site deadlocks.c reduce_dense)" \
        "$(site deadlocks.c exchange_embeddings)"
}

two_stages_both_send_first() {
    is_a_deadlock "$1,$(($1 + 1))"
    says '"forward"' '"backward"' 'pass_activations (deadlocks.c:'
}

two_stages_both_receive_first() {
    is_a_deadlock "$1,$(($1 + 1))"
    says '"forward"' '"backward"' "$(site deadlocks.c pass_activations)"
}

a_cycle_runs_through_three_communicators() {
    is_a_deadlock "$1,$(($1 + 2)),$(($1 + 4))"
    says '"first"' '"second"' '"third"'
}

a_grid_has_no_common_communicator() {
    is_a_deadlock 1,5
    says '"row 0"' '"row 1"' '"column 1"' '"column 2"'
}

a_rank_goes_to_finalize_past_a_barrier() {
    is_a_deadlock "$1" "$1"
    says MPI_Finalize "$(site deadlocks.c reduce_dense)"
}

a_second_thread_releases_a_suspected_deadlock() {
    only_warns suspected_deadlock "$1"
    says '"world"' '"sparse"'
}

a_suspected_deadlock_times_out() {
    is_reported suspected_deadlock "$1" 2
    ranks_get SHC_ERR_TIMEOUT
    is_explained suspected_deadlock "$1"
}

scenarios=(
    two_ranks_wait_on_another_communicator:0
    two_stages_both_send_first:2
    a_cycle_runs_through_three_communicators:1
    a_grid_has_no_common_communicator:1
    a_second_thread_releases_a_suspected_deadlock:3
)
play 6 "${scenarios[@]}" a_rank_goes_to_finalize_past_a_barrier:0
play 3,1,2 "${scenarios[@]}" two_stages_both_receive_first:3 a_suspected_deadlock_times_out:4 \
    a_rank_goes_to_finalize_past_a_barrier:3
finish
