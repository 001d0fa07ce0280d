#!/bin/bash
# The folder of `make gpu-bundle`, moved elsewhere, on the simulated driver and on none.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
simulator=$top_builddir/test/cuda/sim/.libs
pack=$top_srcdir/test/cuda/use/pack.sh
programs=("$top_builddir"/test/cuda/use/{bench,cases,kernels,loading,probe,suites})
bundle="$scratch/another path"

it_is_small_and_has_no_driver() {
    run 0 "$pack" "$scratch/bundle" "${programs[@]}"
    mv "$scratch/bundle" "$bundle"
    (($(du -sm "$bundle" | cut -f 1) < 60))
    [[ -z $(find "$bundle" -name '*cuda*' -o -name '*mpi*' -o -name '*check*' -o -type l) ]]
    readelf -d "$bundle"/bin/* >"$out"
    lacks "$out" PATH
}

it_needs_only_glibc_and_a_driver() {
    LD_LIBRARY_PATH=$simulator:$bundle/lib ldd "$bundle"/bin/* >"$out"
    has "$out" "$bundle/lib/libhwloc"
    grep -F '=>' "$out" | grep -vF "=> $bundle/lib/" >"$err"
    if grep -vE '^\s(libcuda|libc|libm|libdl|librt|libpthread)\.so' "$err"; then
        fail "those come from this machine"
    fi
}

a_driver_is_never_packed() {
    cp "$simulator/libcuda.so.1" "$scratch/innocent"
    run 1 "$pack" "$scratch/other" "$top_builddir/test/cuda/use/probe" "$scratch/innocent"
    has "$err" 'innocent holds a CUDA driver'
    [[ -z $(find "$scratch" -name 'other*') ]]
}

another_folder_is_never_replaced() {
    mkdir "$scratch/precious"
    run 1 "$pack" "$scratch/precious" "${programs[@]}"
    has "$err" 'is not a bundle'
}

with_no_gpu_it_says_so_and_fails() {
    CUDA_VISIBLE_DEVICES='' run 1 "$bundle/run"
    has "$err" 'there is no GPU'
    SIM_CUDA_GPUS=0 run 1 "$bundle/run" --simulator "$simulator"
    has "$err" 'there is no GPU: the driver says CUDA_ERROR_NO_DEVICE'
}

the_simulator_does_not_pass_for_a_gpu() {
    LD_LIBRARY_PATH=$simulator run 1 "$bundle/run"
    has "$err" 'there is no GPU: the driver is the simulated one'
}

it_runs_the_suites_and_the_benchmark() {
    CHECK_LAYOUTS=2 CHECK_ONLY=a_bucket_may_be_sized run 0 "$bundle/run" --simulator "$simulator" \
        ipc buffers staging mixed bench
    has "$out" '5 passed, 0 failed, 0 skipped, on the simulated driver, and so on no GPU'
    has "$out" 'THESE FIGURES MEAN NOTHING'
    has "$out" 'Every result was right'
}

a_part_that_fails_fails_the_run() {
    mkdir "$scratch/logs"
    SIM_CUDA_NO_IPC=1 CHECK_ONLY=a_buffer_is_mapped_once run 1 "$bundle/run" \
        --simulator "$simulator" --logs "$scratch/logs" cases loading
    has "$out" 'not ok 1 - a_buffer_is_mapped_once'
    has "$scratch/logs/loading.log" 'Bail out!'
    has "$out" '0 passed, 2 failed'
}

# One stand-in reports an error after the cases have passed. The other hides that none has run.
the_sanitizer_can_fail_the_run() {
    mkdir "$scratch/tools"
    # shellcheck disable=SC2016 # the stand-in expands them
    printf '#!/bin/bash\n"${@: -1}"\necho "$1 $2 found an error"\nexit 1\n' \
        >"$scratch/tools/compute-sanitizer"
    chmod +x "$scratch/tools/compute-sanitizer"
    PATH=$scratch/tools:$PATH run 1 "$bundle/run" --simulator "$simulator" --sanitizer=racecheck \
        loading
    has "$out" '--tool racecheck found an error'
    has "$out" '2 passed, 1 failed'
    echo '#!/bin/bash' >"$scratch/tools/compute-sanitizer"
    PATH=$scratch/tools:$PATH run 1 "$bundle/run" --simulator "$simulator" --sanitizer bench
    has "$out" '0 passed, 1 failed'
}

bad_arguments_are_refused() {
    run 2 "$bundle/run" kernel
    has "$err" 'there is no option or part kernel'
    run 2 "$bundle/run" --logs "$scratch/absent"
    has "$err" '--logs needs a folder'
    LD_LIBRARY_PATH=$simulator run 2 "$top_builddir/test/cuda/use/bench" 1
    has "$err" 'usage: bench'
}

the_kernels_pass_through_the_driver() {
    run 0 "$bundle/run" --simulator "$simulator" kernels
}

check it_is_small_and_has_no_driver
check it_needs_only_glibc_and_a_driver
check a_driver_is_never_packed
check another_folder_is_never_replaced
check with_no_gpu_it_says_so_and_fails
check the_simulator_does_not_pass_for_a_gpu
check it_runs_the_suites_and_the_benchmark
check a_part_that_fails_fails_the_run
check the_sanitizer_can_fail_the_run
check bad_arguments_are_refused
[[ ${CHECK_FULL-} != 1 ]] || check the_kernels_pass_through_the_driver
finish
