#!/bin/sh
# Checks the NEON kernel from another architecture: cross-compiles bits.c, and runs it under QEMU.
set -eu
: "${top_srcdir:?run this through make check}" "${top_builddir:?}"

if ! command -v aarch64-linux-gnu-gcc >/dev/null || ! command -v qemu-aarch64 >/dev/null ||
    ! echo '#include <stdio.h>' | aarch64-linux-gnu-gcc -E - >/dev/null 2>&1; then
    echo "1..0 # SKIP emulating NEON needs a cross compiler and QEMU" \
        "(Debian: gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)"
    exit 0
fi

# Not in /tmp, which may forbid running programs.
scratch=$(mktemp -d "$top_builddir/neon.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

cd "$top_srcdir"
aarch64-linux-gnu-gcc -std=c11 -O2 -ffp-contract=off -Wall -Wextra -static \
    -D_GNU_SOURCE -Iinclude -Isrc -Itest -o "$scratch/bits" \
    src/kernel/*.c src/base/dtype.c src/base/error.c src/base/util.c \
    test/kernel/bits.c test/kernel/compare.c test/kernel/reference.c test/kernel/sample.c -lm
timeout -s KILL 900 qemu-aarch64 "$scratch/bits" neon
