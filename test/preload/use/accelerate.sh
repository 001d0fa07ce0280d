#!/bin/bash
# SHC_ACCELERATE. It starts test/preload/use/job once for each layout, and reports its cases.
# shellcheck source=test/preload/use/plugin.sh
. "${top_srcdir:?}/test/preload/use/plugin.sh"

# The plugin's count of accelerated calls must be the program's own.
the_job_ends_well() {
    watch 0 "$1" "$2" "$programs/job" "${@:3}"
    has "$out" 'done: '
    says_only "of which $(sed -n 's/^accelerated: //p' "$out") ran on shardcoll"
}

# play LAYOUT SETTING THREADING [CASE...]
play() {
    check the_job_ends_well "$@"
    report_cases "on $1 with $2, $3"
}

# Across hosts, Open MPI 5.0's han component leaks some KiB for each communicator, plugin or not.
play_leaks() {
    OMPI_MCA_coll=^han play "$@" short_lived_communicators_leak_nothing
}

a_mismatch_is_reported_and_stays_in_bounds() {
    local buffers file
    buffers=$(mktemp -d -p "$scratch")
    watch 86 "$2" SHC_ACCELERATE=1 "$programs/mismatch" "$1" "$buffers"
    has_one_report mismatch
    for ((file = 0; file < $(rank_count); file++)); do
        cmp -n 1M "$buffers/$file" /dev/zero
        tail -c 1M "$buffers/$file" | cmp -n 1M - /dev/zero
    done
}

device_buffers_are_right_and_wait_for_no_stream() {
    [[ -x $programs/device ]] || skip "built without CUDA"
    watch 0 3 SHC_ACCELERATE=1 "$programs/device" "$top_builddir/test/cuda/sim/.libs/libcuda.so.1"
    says_only 'of which 25 ran on shardcoll'
}

mismatches=(count block blocks type gathered-type route call)

play 4 SHC_ACCELERATE=1 single
play 3,1,2 SHC_ACCELERATE=1 multiple
play 3 SHC_ACCELERATE=0 multiple
play_leaks 2 SHC_ACCELERATE=0 single
play_leaks 2,1 SHC_ACCELERATE=1 multiple
for how in "${mismatches[@]}"; do
    check a_mismatch_is_reported_and_stays_in_bounds "$how" 3
done
check a_mismatch_is_reported_and_stays_in_bounds block 2,2
check device_buffers_are_right_and_wait_for_no_stream

if is_full; then
    play 2 SHC_ACCELERATE=1 single
    play 7 SHC_ACCELERATE=1 multiple
    play 3,1,2 SHC_ACCELERATE=1 single
    play 1,1,1 SHC_ACCELERATE=1 single
    play 4,4 SHC_ACCELERATE=1 multiple
    play_leaks 3 SHC_ACCELERATE=1 single
    for how in "${mismatches[@]}"; do
        check a_mismatch_is_reported_and_stays_in_bounds "$how" 3,1,2
    done
fi
finish
