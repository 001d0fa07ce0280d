#!/bin/bash
# The kernels' machine code, for each architecture.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

image=$top_builddir/cuda/kernels.fatbin
cuobjdump=${CUOBJDUMP:-cuobjdump}
mapfile -t kernels < <(grep -oP 'EACH\(\Kshc_\w+' "$top_srcdir/cuda/parameters.h")

# disassemble ARCHITECTURE: writes each kernel to $scratch/NAME. It leaves out the subroutines, which
# follow the kernel's own code: they divide, and that takes fused multiply-adds. A call with a condition
# is only a branch.
disassemble() {
    run 0 "$cuobjdump" -sass -arch "$1" "$image"
    awk -v folder="$scratch" '
        $1 == "Function" { file = folder "/" $3; split("", called); is_own = 1 }
        $2 ~ /^CALL/ { match($0, /0x[0-9a-f]+/); called[substr($0, RSTART + 2, RLENGTH - 2)] }
        $1 ~ /^\/\*[0-9a-f]+\*\/$/ {
            address = $1
            gsub(/^\/\*0*|\*\/$/, "", address)
            if (address in called) is_own = 0
            if (is_own) print >file
        }' "$out"
    rm "$out"
}

kernels_move_128_bits_and_fuse_nothing() {
    local kernel
    ((${#kernels[@]} > 0))
    disassemble "$1"
    for kernel in "${kernels[@]}"; do
        has "$scratch/$kernel" LDG.E.128
        [[ $kernel == shc_s* ]] || has "$scratch/$kernel" STG.E.128
        lacks "$scratch/$kernel" FFMA
        lacks "$scratch/$kernel" DFMA
        lacks "$scratch/$kernel" ADD.FTZ
        lacks "$scratch/$kernel" MUL.FTZ
    done
}

# With 64 registers, half of a multiprocessor's threads can be resident.
kernels_use_no_local_memory_and_few_registers() {
    local kernel usage
    run 0 "$cuobjdump" -res-usage -arch "$1" "$image"
    for kernel in "${kernels[@]}"; do
        usage=$(grep -A 1 -F "Function $kernel:" "$out")
        [[ $usage =~ REG:([0-9]+)\ STACK:0\ .*LOCAL:0 ]] || fail "$usage"
        [[ $kernel == shc_reduce_integers ]] || ((BASH_REMATCH[1] <= 64)) || fail "$usage"
    done
}

for architecture in sm_80 sm_90; do
    check kernels_move_128_bits_and_fuse_nothing "$architecture"
    check kernels_use_no_local_memory_and_few_registers "$architecture"
done
finish
