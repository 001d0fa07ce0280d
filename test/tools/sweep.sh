#!/bin/bash
# shardcoll bench: the size sweep. No test looks at how long anything took.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

quick=(--iterations 2 --rounds 2)
all=(reduce_scatter all_gather all_reduce broadcast)
faulty=$top_builddir/test/tools/faulty

sweeps_two_collectives_by_default() {
    run_ranks 0 2 "$shardcoll" bench --max 64K --batch-ms 1 --json
    json_holds '.ranks == 2 and .hosts == 1 and .dtype == "f32" and .wrong_elements == 0'
    json_holds '.mpi_thread_level == "MPI_THREAD_SINGLE"'
    json_holds '[.collectives[].name] == ["reduce_scatter", "all_gather"]'
    json_holds 'all(.collectives[]; [.sizes[].bytes] == [16384, 32768, 65536])'
    json_holds 'all(.collectives[].sizes[]; .shardcoll.iterations >= 2 and .mpi.iterations >= 2)'
}

derives_its_figures_from_the_times() {
    run_ranks 0 4 "$shardcoll" bench all_reduce --min 1K --max 16K --factor 16 "${quick[@]}" --json
    local near='def near(a; b): (a / b - 1 | fabs) < 1e-6;'
    json_holds "$near"' all(.collectives[0].sizes[]; near(.speedup; .mpi.seconds / .shardcoll.seconds)
        and near(.mpi.bus_bytes_per_s; 1.5 * .bytes / .mpi.seconds))'
    json_holds "$near"' .collectives[0] |
        near(.geometric_mean_speedup; .sizes[0].speedup * .sizes[1].speedup | sqrt)'
}

prints_one_table_for_each_collective() {
    run_ranks 0 3 "$shardcoll" bench broadcast all_gather --min 1 --max 3K "${quick[@]}"
    has_once "$out" '3 ranks on 1 host'
    has_once "$out" 'Baseline  '
    [[ $(grep -c 'geometric mean' "$out") == 2 && $(grep -c '^ *12 B ' "$out") == 1 ]]
    is_plain_text "$out"
}

times_a_copy_without_spoiling_the_checks() {
    run_ranks 0 3 "$shardcoll" bench all_gather all_reduce --min 1K --max 1K "${quick[@]}" --copy --json
    json_holds '.wrong_elements == 0 and ([.collectives[].sizes[].copy_seconds > 0] == [true, true])'
}

finds_both_sides_right() {
    run_ranks 0 3 "$shardcoll" bench "${all[@]}" --min 1 --max 300K --factor 512 "${quick[@]}" \
        --json "$@"
    json_holds '.wrong_elements == 0 and ([.collectives[].sizes[] | .mpi, .shardcoll] | length) == 24'
}

runs_one_side_alone() {
    run 0 "$shardcoll" bench --max 1K "${quick[@]}" --only "$1" --json
    json_holds ".ranks == 1 and all(.collectives[].sizes[];
        has(\"$1\") and (has(\"$2\") | not) and .speedup == null)"
}

names_the_forced_algorithm() {
    SHC_ALGORITHM=ring run_ranks 0 2 "$shardcoll" bench --max 1K "${quick[@]}" --json
    json_holds 'all(.collectives[].sizes[]; .shardcoll.algorithm == "ring")'
}

times_forced_algorithms_in_turn() {
    local sweep=("$shardcoll" bench all_gather --max 4K "${quick[@]}" --only shardcoll)
    run_ranks 0 3 "${sweep[@]}" --algorithms log,ring --json
    json_holds '.collectives[0].sizes[0] | (.forced | keys) == ["log", "ring"]
        and .forced.ring.predicted_seconds > .shardcoll.predicted_seconds
        and (.over_best_forced * ([.forced[].seconds] | min) / .shardcoll.seconds - 1 | fabs) < 1e-6'
    run_ranks 0 2 "${sweep[@]}" --algorithms all
    [[ $(sed '1,/chosen.best/d' "$out" | grep -cwE 'chosen|direct|ring|hier|log') == 5 ]]
}

compares_with_the_wire_between_hosts() {
    local sweep=("$shardcoll" bench reduce_scatter --max 4000 --link-rate 8mbit "${quick[@]}" --json)
    SHC_TRANSPORT=mpi run_ranks 0 1 env SHC_HOST=a "${sweep[@]}" : -np 3 env SHC_HOST=b "${sweep[@]}"
    json_holds '.hosts == 2 and .transport == "mpi" and (.collectives[0].sizes[0] |
        .least_sent_bytes == 3000 and .wire_seconds == 0.003 and .mpi.wire_ratio > 0)'
}

# A test host's interface says 10 Gbit/s, of which UCX takes off the packets' headers.
plans_with_the_speed_that_ucx_reports() {
    run_hosts 0 1,1 "$shardcoll" topo --min 1M --max 1M --dtype f32 --json
    [[ $(jq -r .transport "$out") == ucx ]] || skip "no UCX"
    json_holds '.speeds.link_bytes_per_s | .origin == "detected" and .value > 1e9 and .value < 1.25e9'
    local seconds
    seconds=$(jq '.plans.all_gather[0].predicted_seconds.ring.total' "$out")
    run_hosts 0 1,1 "$shardcoll" bench all_gather --min 1M --max 1M --algorithms ring "${quick[@]}" --json
    json_holds ".transport == \"ucx\" and .collectives[0].sizes[0].forced.ring.predicted_seconds == $seconds"
}

notices_an_output_that_was_not_written() {
    FAULT=shardcoll-works-once run_ranks 1 2 "$faulty" bench --max 800 "${quick[@]}" --json
    json_holds '.collectives[0].sizes[0] | .shardcoll.wrong_elements == 100 and .mpi.wrong_elements == 0'
    has_once "$err" 'the check failed: 100 wrong elements'
}

notices_one_flipped_bit_from_mpi() {
    FAULT=mpi-flips-a-bit run_ranks 1 2 "$faulty" bench --max 800 "${quick[@]}" --json
    json_holds '.collectives[1].sizes[0] | .shardcoll.wrong_elements == 0 and .mpi.wrong_elements == 2'
}

names_a_bad_setting_once() {
    SHC_ALGORITHM=fast run_ranks 1 3 "$shardcoll" bench
    has_once "$err" 'SHC_ALGORITHM is "fast"'
}

times_the_plugin_and_checks_its_results() {
    local job=("$shardcoll" run -- "$MPIRUN" --oversubscribe --bind-to none -np 2 "$shardcoll" bench)
    export OMPI_MCA_mpi_yield_when_idle=1 SHC_DIR=$scratch/records SHC_VERBOSE=1
    run 0 "${job[@]}" plugin --json
    json_holds '.watching | length == 8 and all(.plain_seconds > 0 and .watched_seconds > 0)'
    has "$err" 'of which 0 ran on shardcoll'
    SHC_ACCELERATE=1 run 0 "${job[@]}" plugin --max 8K --json
    json_holds '.right and (.acceleration | length == 55 and all(.speed_up > 0))'
    lacks "$err" 'of which 0 ran'
    command_refuses 1 'the plugin is not loaded' bench plugin
}

check times_the_plugin_and_checks_its_results
check sweeps_two_collectives_by_default
check derives_its_figures_from_the_times
check prints_one_table_for_each_collective
check finds_both_sides_right --dtype bf16 --op avg
check finds_both_sides_right --dtype f16 --op max --in-place
check finds_both_sides_right --dtype f64 --op prod --shared
check finds_both_sides_right --dtype i8 --op avg --in-place --shared
if [[ ${CHECK_FULL-} == 1 ]]; then
    for dtype in f32 f64 bf16 f16 i8 u8 i32 i64; do
        for op in sum avg min max prod; do
            check finds_both_sides_right --dtype "$dtype" --op "$op"
        done
    done
fi
check times_a_copy_without_spoiling_the_checks
check runs_one_side_alone shardcoll mpi
check runs_one_side_alone mpi shardcoll
check names_the_forced_algorithm
check times_forced_algorithms_in_turn
check compares_with_the_wire_between_hosts
check plans_with_the_speed_that_ucx_reports
check notices_an_output_that_was_not_written
check notices_one_flipped_bit_from_mpi
check names_a_bad_setting_once
check command_refuses 2 'must be one of reduce_scatter, all_gather' bench gather
check command_refuses 2 'all_gather is named twice' bench all_gather all_gather
check command_refuses 2 '--max needs a value' bench --max
check command_refuses 2 '--max is "1Q"' bench --max=1Q
check command_refuses 2 'more than --max' bench --min 2M --max 1M
check command_refuses 2 'give only one' bench --iterations 2 --batch-ms 40
check command_refuses 2 'from 2 to 1024' bench --factor 1
check command_refuses 2 '--dtype is "fp8"' bench --dtype fp8
check command_refuses 2 '--only is "nccl"' bench --only nccl
check command_refuses 2 '--algorithms is "ring,"' bench --algorithms ring,
check command_refuses 2 'cannot go with --shared' bench --algorithms all --shared
check command_refuses 2 '--copy needs an input' bench broadcast --copy
check command_refuses 2 'MPI counts at most' bench --max 8G
check command_refuses 1 'is available: lower --max' bench --max 1e6G --only shardcoll
finish
