#!/bin/bash
# Debian's own MPI programs under the plugin. .ci/programs installs them, and runs this.
# shellcheck source=test/preload/use/plugin.sh
. "${top_srcdir:?}/test/preload/use/plugin.sh"

export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1
python=/usr/bin/python3 # the one that has Debian's packages

# A program of small calls may leave them all to MPI.
ran_without_a_report() {
    says_only ' watched calls, of which '
    lacks "$err" 'made 0 watched'
}

# hpcc_input ORDER ROWS COLUMNS: of the matrix, and of the grid of ranks. hpcc reads the first word
# of each line but the first two, and these follow the order of its README.
hpcc_input() {
    printf '%s\n' - - unused 8 1 "$1" 1 32 0 1 "$2" "$3" 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 \
        - 0 0 0 0
}

# ACCELERATE ROWS COLUMNS
hpcc_verifies_its_results() {
    needs hpcc
    cd "$(mktemp -d -p "$scratch")"
    hpcc_input 256 "$2" "$3" >hpccinf.txt
    watch 0 $(($2 * $3)) "SHC_ACCELERATE=$1" hpcc
    ran_without_a_report
    has hpccoutf.txt 'Success=1'
    has hpccoutf.txt 'HPL_N=256'
    has hpccoutf.txt 'MPIRandomAccess_Errors=0'
    has hpccoutf.txt 'PASSED'
    lacks hpccoutf.txt 'FAILED'
    grep -qE '^MPIFFT_maxErr=[0-9.]+e-1[4-9]$' hpccoutf.txt
}

# The numbers that LAMMPS prints as it goes, one a line, without the time that it has taken.
thermo() {
    sed -n '/^Per MPI rank memory/,/^Loop time/{/^[PL][eo][ro]/d; s/CPU = .*//; p}' "$out" |
        grep -oE -- '-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?'
}

# EXAMPLE ACCELERATE LAYOUT. Sums in another order may change the last digits.
lammps_gives_its_usual_results() {
    local plain=$scratch/$1-$3 command=(lmp -log none -in "in.$1")
    needs lmp
    cd "/usr/share/lammps/examples/$1"
    if [[ ! -s $plain ]]; then
        prepare "$3"
        launch 0 "$3" "${command[@]}"
        thermo >"$plain"
    fi
    watch 0 "$3" "SHC_ACCELERATE=$2" "${command[@]}"
    ran_without_a_report
    thermo | paste "$plain" - | awk -v tolerance="$2e-6" '
        NF != 2 || ($1 - $2) ^ 2 > (tolerance * $1) ^ 2 { print "differs: " $0; is_wrong = 1 }
        END { exit is_wrong || NR < 30 }'
}

# SCRIPT ACCELERATE LAYOUT
an_mpi4py_script_is_right() {
    watch 0 "$3" "SHC_ACCELERATE=$2" "$python" -m mpi4py "$sources/scripts.py" "$1"
    has "$out" right
    was_only_watched "$2"
}

a_deadlock_in_an_mpi4py_script_is_suspected() {
    watch 86 "$1" SHC_TIMEOUT=10 "$python" "$sources/scripts.py" deadlock
    has "$err" 'shardcoll: suspected_deadlock: '
    has "$err" MPI_Mprobe
    lacks "$err" 'shardcoll: deadlock: '
    names suspected_deadlock 0,1 "$launched/report.json"
    is_explained suspected_deadlock 0,1 "$launched"/hosts/*/records
}

for accelerate in 0 1; do
    check hpcc_verifies_its_results "$accelerate" 1 2
    check lammps_gives_its_usual_results melt "$accelerate" 4
    check an_mpi4py_script_is_right buffers "$accelerate" 3
    check an_mpi4py_script_is_right pickles "$accelerate" 2,1
    if is_full; then
        check hpcc_verifies_its_results "$accelerate" 2 2
        check lammps_gives_its_usual_results melt "$accelerate" 3,1,2
        check lammps_gives_its_usual_results peptide "$accelerate" 4
    fi
done
check a_deadlock_in_an_mpi4py_script_is_suspected 3
finish
