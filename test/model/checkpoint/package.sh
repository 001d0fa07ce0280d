#!/bin/bash
# Checkpoints against the safetensors package. .ci/safetensors runs this, and sets CHECK_PYTHON to a
# Python that has it. CHECK_FULL=1 adds GPT-2's published weights, a download of 550 MB.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

export SHC_DIR=$scratch/records

with_the_package() {
    [[ -n ${CHECK_PYTHON-} ]] || skip "run it with .ci/safetensors"
    cd "$(mktemp -d)"
    run 0 "$CHECK_PYTHON" "$top_srcdir/test/model/checkpoint/package.py" \
        "$top_builddir/test/model/checkpoint/job" "$top_srcdir" "$1"
}

check with_the_package it_reads_what_we_save
check with_the_package it_reads_the_sample
check with_the_package we_load_what_it_saves
check with_the_package we_round_as_numpy_does
check with_the_package we_load_its_shards
if [[ ${CHECK_FULL-} == 1 ]]; then
    tap_deadline_seconds=1800
    check with_the_package we_load_the_published_gpt2
fi
finish
