#!/bin/bash
# Starts test/mpi/job once for each layout, on this host or on test hosts, and reports its cases.
# CHECK_TRANSPORT keeps only the jobs of one transport between hosts: ucx, mpi or none.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

job=$top_builddir/test/mpi/job
[[ ${CHECK_FULL-} != 1 ]] || tap_deadline_seconds=3000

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

the_job_ends_well() {
    local layout=$1 slots=$2 transport=$3
    [[ $transport != ucx ]] || needs_ucx
    [[ $transport == none ]] || export SHC_TRANSPORT=$transport
    case $layout in
    *-by-node) run_hosts 0 "$slots" --map-by node "$job" "$layout" ;;
    *-small-shm) run_hosts 0 --shm 64m "$slots" "$job" "$layout" ;;
    *x* | *,*) run_hosts 0 "$slots" "$job" "$layout" ;;
    *) run_ranks 0 "$slots" "$job" "$layout" ;;
    esac
    [[ -n ${CHECK_ONLY-} ]] || has "$out" 'done: '
}

report_cases() {
    local title
    while read -r title; do
        echo "ok $((++tap_count)) - $1: $title"
    done < <(sed -n 's/^done: //p' "$out")
}

layouts=$("$job" --list) || exit
while read -r layout slots; do
    [[ ${CHECK_ONLY-} != *"on "*: || $CHECK_ONLY == *"on $layout:" ]] || continue
    for transport in $(transports_of "$layout"); do
        [[ ${CHECK_TRANSPORT:-$transport} == "$transport" ]] || continue
        check the_job_ends_well "$layout" "$slots" "$transport"
        [[ ! -f $out ]] || report_cases "$transport"
    done
done <<<"$layouts"
finish
