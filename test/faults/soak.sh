#!/bin/bash
# Long mixes of operations, after which no rank may hold more memory or descriptors than before.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

soak=$top_builddir/test/faults/soak
operations=2000
[[ ${CHECK_FULL-} != 1 ]] || operations=100000 tap_deadline_seconds=1800
export SHC_DIR=$scratch/records
# malloc counts what lies in its threads' caches as in use, and those fill slowly.
export GLIBC_TUNABLES=glibc.malloc.tcache_count=0
# The library sleeps by itself. Beside a busy process, each yield of MPI's would cost a time slice.
job=(--mca mpi_yield_when_idle 0 "$soak" "$operations")

nothing_grows_on_one_host() {
    run_ranks 0 4 "${job[@]}"
    has "$out" "$operations operations on 4 ranks were right"
}

nothing_grows_on_test_hosts_with() {
    SHC_TRANSPORT=$1 run_hosts 0 2,1,1 "${job[@]}"
    has "$out" "$operations operations on 4 ranks were right"
}

leaks_are_found() {
    run_ranks 1 1 "$soak" 100 leak
    for figure in 'heap KiB' 'resident KiB' mappings descriptors; do
        grep -q "^$figure .* GROWN" "$out" || fail "no growth of $figure is seen"
    done
}

check nothing_grows_on_one_host
sed 's/^/# /' "$out"
transports=(mpi)
! grep -q 'define HAVE_UCX' "$top_builddir/config.h" || transports+=(ucx)
for transport in "${transports[@]}"; do
    check nothing_grows_on_test_hosts_with "$transport"
    sed 's/^/# /' "$out"
done
check leaks_are_found
finish
