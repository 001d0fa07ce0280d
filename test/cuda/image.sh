#!/bin/bash
# What the library holds for the GPU, read without CUDA's tools.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

library=$top_builddir/.libs/libshardcoll.so
image=$scratch/image
objcopy -O binary --only-section=.nv_fatbin "$library" "$image"

# number_at OFFSET BYTES
number_at() {
    od -An -j "$1" -N "$2" -t "u$2" "$image" | tr -d ' '
}

# A fatbin is a header of 16 bytes and a list of entries. An entry's header has its kind at byte 0,
# its own size at 4, that of what follows it at 8, and the architecture at 28.
list_entries() {
    local kinds=([1]=ptx [2]=sm) at=16 end
    end=$((16 + $(number_at 8 8)))
    while ((at < end)); do
        echo "${kinds[$(number_at "$at" 2)]}_$(number_at $((at + 28)) 4)"
        at=$((at + $(number_at $((at + 4)) 4) + $(number_at $((at + 8)) 8)))
    done
}

the_library_holds_sm80_sm90_and_ptx() {
    cmp "$image" "$top_builddir/cuda/kernels.fatbin"
    list_entries >"$out"
    has_once "$out" sm_80
    has_once "$out" sm_90
    has_once "$out" ptx_80
}

the_library_links_nothing_of_cuda() {
    run 0 objdump -p "$library"
    has "$out" NEEDED
    lacks "$out" libcuda
    lacks "$out" libstdc++
}

# Neither ptxas nor the driver may contract an operation that names its rounding.
the_ptx_rounds_every_operation_and_keeps_denormals() {
    grep -aoE '\<(add|sub|mul|div|rcp|fma|mad)(\.[a-z]+)*\.f(32|64)\>' "$image" | sort -u >"$out"
    diff "$out" <(printf '%s\n' {add,div,mul}.rn.f{32,64})
    lacks "$image" .ftz
}

check the_library_holds_sm80_sm90_and_ptx
check the_library_links_nothing_of_cuda
check the_ptx_rounds_every_operation_and_keeps_denormals
finish
