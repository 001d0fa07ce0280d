#!/bin/bash
# One rank of several scenarios, which run side by side, each in a process of its own.
#
#   rank.sh LAUNCHED RECORDS NAME:NUMBER...
set -u
here=${top_builddir:?}/test/preload/nccl
rank=${OMPI_COMM_WORLD_RANK-$RANK} ranks=${OMPI_COMM_WORLD_SIZE-$WORLD_SIZE}
launched=$1 records=$2

play() {
    local folder=$launched/$1 program=("$here/job") status=0
    local settings=("LD_PRELOAD=$top_builddir/.libs/libshardcoll-preload.so")
    case $1 in
    a_privately_loaded_*) program=("$here/loader" "$here/.libs/scenarios.so") ;;
    ranks_are_numbered_*) settings=(-u RANK -u OMPI_COMM_WORLD_RANK "${settings[@]}" SLURM_PROCID=0
        SLURM_NTASKS=1) ;;
    a_rank_lacks_the_plugin:"$rank") settings=() ;;
    esac
    mkdir -p "$folder"
    timeout -s KILL 90 env "${settings[@]}" STAND_IN_DIR="$folder" SHC_DIR="$records/$1" \
        SHC_REPORT="$folder/report-$rank.json" "${program[@]}" "$folder" "$1" "$rank" "$ranks" \
        >>"$folder/output" 2>&1 || status=$?
    echo "$rank $status" >>"$folder/statuses"
}

for title in "${@:3}"; do
    play "$title" 2>/dev/null &
done
wait
