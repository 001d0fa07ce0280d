#!/bin/bash
# The plugin with the real NCCL, and with MPI beside the stand-in.
# shellcheck source=test/support/scenarios.sh
. "${top_srcdir:?}/test/support/scenarios.sh"

here=${top_builddir:?}/test/preload/nccl
preload=LD_PRELOAD=$top_builddir/.libs/libshardcoll-preload.so
unset "${!NCCL_@}"

the_real_library_answers_as_ever_and_has_room_in_its_id() {
    export NCCL_SOCKET_IFNAME=lo SHC_INTERFACE=lo SHC_DIR=$scratch/records
    run 0 "$here/real"
    ! grep '^no library' "$out" || skip "libnccl.so.2 is not installed"
    has "$out" 'result of ncclGetUniqueId: 0'
    has "$out" 'the id is zero'
    grep '^result' "$out" >"$scratch/usual"
    run 0 env "$preload" "$here/real"
    has "$out" 'the id is used'
    grep '^result' "$out" | diff "$scratch/usual" -
    lacks "$err" shardcoll
}

# beside_mpi STATUS LAYOUT SCENARIO
beside_mpi() {
    needs_mpi
    prepare "$2"
    focus job
    mkdir "$folder"
    [[ $2 == *,* ]] || export SHC_INTERFACE=lo
    STAND_IN_DIR=$folder SHC_DIR=$records/job SHC_REPORT=$folder/report-0.json \
        launch "$1" "$2" -x "$preload" "$here/with_mpi" "$3"
    grep '^shardcoll\|^ ' "$err" >"$folder/stderr" || true
}

mpi_and_nccl_end_in_either_order() {
    beside_mpi 0 "$1" correct
    lacks "$err" shardcoll
    leaves_no_records
}

a_mismatch_in_nccl_names_the_rank_in_mpi() {
    beside_mpi 86 "$1" nccl_mismatch
    is_reported mismatch 1
    line_says 'rank +1 ' 'ncclAllReduce +f32 x 7'
}

a_deadlock_in_mpi_is_proven_once_nccl_is_done() {
    beside_mpi 86 "$1" mpi_deadlock
    is_reported deadlock 0,1
}

check the_real_library_answers_as_ever_and_has_room_in_its_id
for where in 4 1,3; do
    check mpi_and_nccl_end_in_either_order "$where"
    check a_mismatch_in_nccl_names_the_rank_in_mpi "$where"
done
check a_deadlock_in_mpi_is_proven_once_nccl_is_done 2
finish
