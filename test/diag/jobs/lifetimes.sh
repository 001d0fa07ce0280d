#!/bin/bash
# Jobs that go wrong, or seem to, as communicators or MPI start or end.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

a_rank_skips_a_creation() {
    is_a_deadlock "$1"
    says 'shc_comm_create on "tensor"' "$(site lifetimes.c create_tensor_group)"
}

a_rank_is_late_for_a_creation() {
    only_warns straggler "$1"
    says 'shc_comm_create on "tensor"' await_report
}

a_rank_never_comes_to_a_creation() {
    fails straggler "$1" SHC_ERR_TIMEOUT
}

a_job_starts_afresh_after_each_fault() {
    is_reported mismatch "$1" 12
    (($(wc -l <"$folder/recovered") == $(rank_count))) || fail "a new communicator failed"
}

a_rank_comes_back_and_is_late() {
    only_warns straggler "$1"
    says 'has not made the call'
}

a_framework_cleans_up_inside_finalize() {
    is_left_alone
}

calls_come_after_finalize() {
    lacks "$folder/stderr" 'shardcoll'
    [[ $(cut -f 2,4 "$folder/outcomes" | sort -u) == SHC_ERR_STATE$'\t'"MPI_Finalize has"* ]] ||
        fail "the calls were not refused"
    (($(wc -l <"$folder/outcomes") == 2 * $(rank_count))) || fail "a rank did not come to an end"
    leaves_no_records
}

scenarios=(
    a_rank_skips_a_creation:2
    a_rank_is_late_for_a_creation:0
    a_job_starts_afresh_after_each_fault:4
    a_rank_comes_back_and_is_late:3
)
play 6 "${scenarios[@]}" calls_come_after_finalize:1
play 3,1,2 "${scenarios[@]}" a_rank_never_comes_to_a_creation:3 calls_come_after_finalize:3
play 3,1,2 a_framework_cleans_up_inside_finalize:1
finish
