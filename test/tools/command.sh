#!/bin/bash
# The shardcoll command itself, and `shardcoll info`.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

version=$(sed -n 's/^AC_INIT(\[shardcoll\], \[\(.*\)\])$/\1/p' "$top_srcdir/configure.ac")
mapfile -t settings < <(sed -n 's/.*\.name = "\(SHC_[A-Z0-9_]*\)".*/\1/p' \
    "$top_srcdir/src/base/settings.c")

prints_the_version_of_the_package() {
    run 0 "$shardcoll" --version
    [[ $(<"$out") == "shardcoll $version" ]]
}

lists_commands_that_have_help() {
    run 0 "$shardcoll" --help
    mapfile -t commands < <(sed -n 's/^  \([a-z][a-z]*\) .*/\1/p' "$out")
    ((${#commands[@]} > 0))
    for command in "${commands[@]}"; do
        run 0 "$shardcoll" "$command" --help
        has "$out" "usage: shardcoll $command"
    done
}

speaks_once_under_mpirun() {
    needs_mpi
    run_ranks 0 3 "$shardcoll" --help
    has_once "$out" 'usage:'
    run_ranks 2 3 "$shardcoll" info --colour
    has_once "$err" '"--colour" is not an option'
}

has_bench_or_says_why_not() {
    run 0 "$shardcoll" info --json
    if grep -q '"mpi": true' "$out"; then
        run 0 "$shardcoll" bench --help
        lacks "$out" 'no MPI'
    else
        command_refuses 1 'this build has no MPI' bench step
    fi
}

bench_checks_the_analysis_of_made_up_hangs() {
    SHC_DIR=$scratch/bench run 0 "$shardcoll" bench diagnostics --ranks 100 --json
    json_holds '.call_seconds > 0 and (.hangs | length == 4 and all(.right and .lines <= 40))'
    json_holds '.hangs[0].summary | startswith("mismatch: rank 60 (node7) disagrees with 99 others")'
    [[ -z $(ls "$scratch/bench") ]]
}

fails_if_its_output_is_lost() {
    out=/dev/full run 1 "$shardcoll" info
    has "$err" 'cannot write the output'
}

info_shows_every_setting() {
    ((${#settings[@]} > 0))
    SHC_TIMEOUT=12.5 run 0 "$shardcoll" info
    for setting in "${settings[@]}"; do
        has_once "$out" "$setting="
    done
    has "$out" 'SHC_TIMEOUT=12.5'
    has "$out" 'Default: 1800.'
}

info_has_a_json_form() {
    SHC_ALGORITHM=ring SHC_KERNEL=portable run 0 "$shardcoll" info --json
    json_holds ".version == \"$version\" and (.settings | length) == ${#settings[@]}"
    json_holds '.kernel == "portable" and any(.kernels[]; .name == "portable" and .runs_here)'
    json_holds 'any(.settings[]; .name == "SHC_ALGORITHM" and .value == "ring" and .default == "auto")'
}

info_names_a_bad_setting() {
    run 1 env "$@" "$shardcoll" info
    has "$err" "${1%%=*}"
    [[ ! -s $out ]]
}

info_accepts_a_good_topology() {
    SHC_TOPOLOGY=$top_srcdir/test/topo/made-up.xml run 0 "$shardcoll" info
    has "$out" made-up.xml
}

info_keeps_a_setting_as_plain_text() {
    export SHC_HOST=$'a\e[2J"\xff\xc2\x9b\n'
    run 0 "$shardcoll" info
    is_plain_text "$out"
    run 0 "$shardcoll" info --json
    is_plain_text "$out"
    json_holds 'any(.settings[]; .value == "a?[2J\"????")'
}

settings_are_valid_mdoc() {
    needs mandoc
    run 0 "$top_builddir/tools/settings_mdoc"
    for setting in "${settings[@]}"; do
        has_once "$out" ".It Ev $setting "
    done
    printf '%s\n' '.Dd January 1, 2026' '.Dt A 7' .Os '.Sh NAME' '.Nm a' '.Nd b' '.Sh DESCRIPTION' \
        '.Bl -tag -width Ds' "$(<"$out")" .El | mandoc -Tlint
}

check prints_the_version_of_the_package
check lists_commands_that_have_help
check command_refuses 2 'a command is needed'
check command_refuses 2 '"bnech" is not a command' bnech
check command_refuses 2 '"?[2J" is not a command' $'\e[2J'
check command_refuses 2 '"extra" is not an option' info extra
check command_refuses 2 '--json takes no value' info --json=1
check speaks_once_under_mpirun
check has_bench_or_says_why_not
check bench_checks_the_analysis_of_made_up_hangs
check fails_if_its_output_is_lost
check info_shows_every_setting
check info_has_a_json_form
check info_names_a_bad_setting SHC_TIMEOUT=soon
check info_names_a_bad_setting SHC_KERNEL=mmx
check info_names_a_bad_setting SHC_TRANSPORT=nccl
check info_names_a_bad_setting SHC_FIXED_ORDER=1 SHC_ALGORITHM=ring
check info_names_a_bad_setting SHC_TOPOLOGY=/no/such.xml
check info_accepts_a_good_topology
check info_keeps_a_setting_as_plain_text
check settings_are_valid_mdoc
finish
