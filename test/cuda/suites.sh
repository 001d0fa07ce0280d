#!/bin/bash
# Runs the suites of the collectives and the model on the simulated driver. A row is
#
#   CASES LAYOUT HARNESS MEMORY [VARIABLE=VALUE]...
#
# The harness is threads; direct, which is threads on a network that takes device memory; or an MPI
# job, named for its transport between hosts: none, mpi or ucx. Only there is IPC really used.
# CHECK_ROWS keeps the rows that match a regular expression, and CHECK_ONLY replaces their cases.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

export LD_LIBRARY_PATH=$top_builddir/test/cuda/sim/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
is_full=${CHECK_FULL-}
unset CHECK_FULL CHECK_TRANSPORT # the rows multiply the cases already
[[ $is_full != 1 ]] || tap_deadline_seconds=3000

declare -A cases
cases[least]='every_collective_is_right|destroy_finishes_pending|views_are_aligned'
cases[few]="${cases[least]}|random_mixtures|a_buffer_may_be_overwritten|a_call_that_meets_an_abort"
cases[few]+='|a_step_is_right|a_read_never_sees|rows_or_columns|gradients_are_unscaled'
cases[few]+='|any_number_of_ranks_loads|floats_convert|calls_of_all_kinds|a_ring_of_messages'
cases[few]+='|a_closed_model'
cases[all]=' on '

# A row that means to use IPC must not pass by falling back on staging.
check_warnings() {
    lacks "$err" 'simulated CUDA'
    [[ -v SIM_CUDA_PEER_GROUP ]] || lacks "$err" 'cannot use CUDA IPC'
}

run_threads() {
    local suite
    for suite in engine model; do
        CHECK_LAYOUTS=$1 run 0 "$top_builddir/test/$suite/threads"
        check_warnings
    done
}

run_job() {
    local layout=$1 transport=$2 job=$top_builddir/test/mpi/job slots
    needs_mpi
    [[ $transport != ucx ]] || needs_ucx
    read -r _ slots < <(CHECK_LAYOUTS=$layout "$job" --list)
    export SIM_CUDA_GPUS=${SIM_CUDA_GPUS-8}
    if [[ $transport == none ]]; then
        run_ranks 0 "$slots" "$job" "$layout"
    else
        SHC_TRANSPORT=$transport run_hosts 0 "$slots" "$job" "$layout"
    fi
    has "$out" 'done: '
    check_warnings
}

cases_pass() {
    local layout=$2 harness=$3
    export CHECK_ONLY=${CHECK_ONLY-${cases[$1]}} CHECK_MEMORY=$4 "${@:5}"
    case $harness in
    threads) run_threads "$layout" ;;
    direct) CHECK_TRANSPORT=direct run_threads "$layout" ;;
    *) run_job "$layout" "$harness" ;;
    esac
}

row() {
    [[ ! $* =~ ${CHECK_ROWS-} ]] || check cases_pass "$@"
}

# With slices for a GPU, each of 32 ranks would have 64 MiB of scratch for each communicator.
small=SHC_SLICES=host

if [[ $is_full != 1 ]]; then
    row least 3 none device
    row few 3 none device SHC_CUDA_IPC=buffers
    row few 3 threads device SHC_CUDA_IPC=off $small
    row least 3 threads pinned
    row least 3 none managed
    row least 3 none pool SHC_CUDA_IPC=buffers
    row few 3,1,2 direct device $small
    row few 3,1,2 threads mixed
    row least 4x8 ucx device $small
    row least 4x8 threads device SHC_CUDA_IPC=off $small
else
    for layout in 1 2 3 7; do
        row all $layout none device
    done
    for layout in 2 3 2x1 2x2 2x2-funneled 3,1,2; do
        row all $layout threads device
    done
    for memory in pinned managed pool mixed; do
        row all 3 none $memory
        row all 3,1,2 direct $memory
    done
    for setting in SHC_CUDA_IPC=buffers SHC_CUDA_IPC=off $small SIM_CUDA_PEER_GROUP=2; do
        row all 3 none device "$setting"
    done
    row all 3,1,2 ucx device
    row all 3,1,2 mpi mixed SHC_SLICES=gpu SHC_CUDA_IPC=buffers
    row all 2x2 mpi device $small
    row all 2x2 direct device
    row all 3,1,2 direct device $small
    row all 3,1,2 direct device SHC_CUDA_IPC=off
    row few 3,1,2 direct device SHC_CUDA_DIRECT=0
    row all 4x4 direct device $small
    for setting in SHC_CUDA_IPC=buffers SHC_CUDA_IPC=scratch SHC_CUDA_IPC=off; do
        row all 4x8 ucx device "$setting" $small
    done
    row all 4x8 threads device $small
    row all 4x8 direct device $small
    row all 4x8 direct mixed
    row all 4x8-by-node direct device $small
    row least 4x8 direct device SHC_SLICES=gpu
fi
finish
