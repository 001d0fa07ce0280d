#!/bin/bash
# Starts test/mpi/job once for each layout, on this host or on test hosts, and reports its cases.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

job=$top_builddir/test/mpi/job
[[ ${CHECK_FULL-} != 1 ]] || tap_deadline_seconds=3000

the_job_ends_well() {
    local layout=$1 slots=$2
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
        echo "ok $((++tap_count)) - $title"
    done < <(sed -n 's/^done: //p' "$out")
}

layouts=$("$job" --list) || exit
while read -r layout slots; do
    [[ ${CHECK_ONLY-} != *"on "*: || $CHECK_ONLY == *"on $layout:" ]] || continue
    check the_job_ends_well "$layout" "$slots"
    [[ ! -f $out ]] || report_cases
done <<<"$layouts"
finish
