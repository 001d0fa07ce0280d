#!/bin/bash
# Programs that the plugin cannot watch, or only in part: those of MPICH, and those in Fortran.
# .ci/programs installs their compilers, and runs this.
# shellcheck source=test/preload/use/plugin.sh
. "${top_srcdir:?}/test/preload/use/plugin.sh"

# /tmp may forbid running programs.
built=$(mktemp -d -p "$top_builddir")
trap 'rm -rf "$scratch" "$built"' EXIT
cd "$built" || exit

# COMPILER ARGUMENT...
a_program_of_mpich_runs_and_is_told() {
    needs "$1"
    run 0 "$1" "${@:3}" "$sources/$2" -o program
    prepare 3
    run 0 env "LD_PRELOAD=$plugin" "SHC_DIR=$records" SHC_ACCELERATE=1 \
        mpirun.mpich -launcher fork -hosts localhost -np 3 ./program
    has "$out" 'right on 3 ranks'
    says_only 'MPI is not watched: the program uses "MPICH'
}

a_fortran_program_runs_and_is_told() {
    local -A bindings=([mpif.h]=1 [mpi]=2 [mpi_f08]=3)
    local argument
    needs mpifort.openmpi
    run 0 mpifort.openmpi "-DBINDING=${bindings[$1]}" "$sources/sum.F90" -o program
    for argument in '' threads; do
        watch 0 3 SHC_ACCELERATE=1 ./program $argument
        has "$out" 'right on 3 ranks'
        says_only 'MPI is not watched: the program has started it from Fortran'
    done
}

build_mixed() {
    needs mpifort.openmpi
    [[ ! -x mixed ]] || return 0
    run 0 mpicc.openmpi -c "$sources/mixed.c" -o in-c.o
    run 0 mpifort.openmpi "$sources/mixed.f90" in-c.o -o mixed
}

a_mixed_program_runs_and_is_told() {
    build_mixed
    watch 0 3 "$1" SHC_VERBOSE=0 ./mixed
    has "$out" 'right on 3 ranks'
    says_only 'MPI calls from Fortran are not watched'
}

a_mismatch_in_the_c_of_a_mixed_program_is_reported() {
    build_mixed
    watch 86 3 ./mixed mismatch
    has_once "$err" 'shardcoll: mismatch: '
    blames_rank_1 mismatch "$launched/report.json"
}

check a_program_of_mpich_runs_and_is_told mpicc.mpich sum.c
check a_program_of_mpich_runs_and_is_told mpifort.mpich sum.F90 -DBINDING=2
check a_program_of_mpich_runs_and_is_told mpifort.mpich sum.F90 -DBINDING=3
check a_fortran_program_runs_and_is_told mpif.h
check a_fortran_program_runs_and_is_told mpi
check a_fortran_program_runs_and_is_told mpi_f08
check a_mixed_program_runs_and_is_told SHC_ACCELERATE=0
check a_mixed_program_runs_and_is_told SHC_ACCELERATE=1
check a_mixed_program_runs_and_is_told SHC_CHECK=1
check a_mismatch_in_the_c_of_a_mixed_program_is_reported
finish
