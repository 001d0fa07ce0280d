#!/bin/bash
# Starts test/mpi/job once for each layout, on this host or on test hosts, and reports its cases.
# CHECK_TRANSPORT keeps only the jobs of one transport between hosts: ucx, mpi or none.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

job=$top_builddir/test/mpi/job
! is_full || tap_deadline_seconds=3000

# The cases that only this harness has, and a few that cover the rest.
few_cases=$(grep -oP 'CASE\(\K\w+' "$top_srcdir/test/mpi/cases.c" | paste -sd '|')
few_cases+='|every_collective_is_right|a_step_is_right|different_operations_are_a_mismatch'
few_cases+='|an_abort_ends_all_pending|a_call_times_out|a_forked_child'

# Each layout has one transport, and the one on which most cases run has both.
transports_of() {
    case $1,${CHECK_FULL-} in
    *-funneled,*) echo mpi ;; # its cases are about the limits of that one
    3,1,2,* | *x*,1) echo ucx mpi ;;
    2x2,* | 2x8,* | *-by-node,* | *-small-shm,*) echo mpi ;;
    *x*) echo ucx ;;
    *) echo none ;;
    esac
}

# runs_few LAYOUT TRANSPORT: the thread programs run all cases of the small layouts. Unless it is
# asked for more, this repeats them all only on one host of 3, and on 3,1,2 over UCX.
runs_few() {
    ! is_full && [[ -z ${CHECK_ONLY-}${CHECK_LAYOUTS-} ]] &&
        [[ $1 =~ ^(1|2|7|2x1|2x2|5x1)$ || "$*" == '3,1,2 mpi' ]]
}

the_job_ends_well() {
    local layout=$1 slots=$2 transport=$3 chosen=${CHECK_ONLY-}
    ! runs_few "$layout" "$transport" || export CHECK_ONLY=$few_cases
    [[ $transport != ucx ]] || needs_ucx
    [[ $transport == none ]] || export SHC_TRANSPORT=$transport
    case $layout in
    *-by-node) run_hosts 0 "$slots" --map-by node "$job" "$layout" ;;
    *-small-shm) run_hosts 0 --shm 64m "$slots" "$job" "$layout" ;;
    *x* | *,*) run_hosts 0 "$slots" "$job" "$layout" ;;
    *) run_ranks 0 "$slots" "$job" "$layout" ;;
    esac
    [[ -n $chosen ]] || has "$out" 'done: '
}

layouts=$("$job" --list) || exit
while read -r layout slots; do
    [[ ${CHECK_ONLY-} != *"on "*: || $CHECK_ONLY == *"on $layout:" ]] || continue
    for transport in $(transports_of "$layout"); do
        [[ ${CHECK_TRANSPORT:-$transport} == "$transport" ]] || continue
        check the_job_ends_well "$layout" "$slots" "$transport"
        report_cases "$transport"
    done
done <<<"$layouts"
finish
