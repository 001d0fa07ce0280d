#!/bin/bash
# shardcoll bench step, on small made-up models. No test looks at how long anything took.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

faulty=$top_builddir/test/tools/faulty

# list NAME SHAPE [NAME SHAPE...]: prints a parameter list.
list() {
    printf '{%s}' "$(printf '"%s": {"dtype": "F32", "shape": [%s]},' "$@" | sed 's/,$//')"
}

# The embedding takes more than one of the baseline's calls. There are 903,110 elements.
small=$scratch/small.json
list head.weight 33,61 h.10.weight 3000 h.10.bias 3 h.2.weight 41,100 h.2.scale '' h.2.none 0,8 \
    h.3.bias 7 embed.weight 893,1001 norm.weight 93 >"$small"
step=(bench step --model "$small" --persistence 100 --steps 1)

# all_checked RANKS ELEMENTS: two steps, each with two passes on every rank.
all_checked() {
    json_holds ".wrong_elements == 0 and all(.shardcoll, .mpi; .peak_memory_bytes > 0 and
        .gathered == {checked: $((4 * $1 * $2)), wrong: 0} and
        .gradients == {checked: $((2 * $2)), wrong: 0})"
}

checks_every_value_on_both_sides() {
    run_ranks 0 "$1" "$shardcoll" "${step[@]}" --json "${@:2}"
    all_checked "$1" 903110
}

# From the end, embed has 1,787,786 bytes, h.10 6,000 and h.2 8,200, each padded to 256.
keeps_the_last_groups_that_fit() {
    checks_every_value_on_both_sides 2 --host-copy "$1"
    json_holds ".plan.host_copy_bytes == $1 and .plan.kept_bytes == $2"
}

prints_the_plan_the_check_and_the_comparison() {
    run_ranks 0 2 "$shardcoll" "${step[@]}" --bucket 12000
    has_once "$out" '9 tensors, 903,110 elements'
    has_once "$out" '5 tensors of at most 100 elements, 104 elements in all'
    has_once "$out" 'the largest gather is "embed"'
    has_once "$out" 'as fast as MPI'
    has_once "$err" 'MPI: ran 1 timed step'
    is_plain_text "$out"
    is_plain_text "$err"
}

# A sleep is never short, so this holds on any machine.
sleeps_as_long_as_it_communicates() {
    run_ranks 0 2 "$shardcoll" "${step[@]}" --overlap --json
    all_checked 2 903110
    json_holds 'all(.shardcoll, .mpi; .overlapped_seconds > .seconds and
        ((1 - .hidden_fraction) * .seconds + .seconds - .overlapped_seconds | fabs) < 1e-5)'
}

runs_one_side_alone() {
    run 0 "$shardcoll" "${step[@]}" --only "$1" --json
    json_holds "has(\"$1\") and (has(\"$2\") | not) and .speedup == null and
        .$1.hidden_fraction == null"
}

reads_a_safetensors_file() {
    local header
    header=$(list h.1.w 500 h.10.w 500 h.2.w 500)
    printf "\\x$(printf %02x ${#header})\\0\\0\\0\\0\\0\\0\\0%s" "$header" >"$scratch/m.safetensors"
    head -c 6000 /dev/zero >>"$scratch/m.safetensors"
    run 0 "$shardcoll" bench step --model "$scratch/m.safetensors" --persistence 0 --bucket 2K --json
    json_holds '[.plan.groups[] | [.name, .bucket]] == [["h.1", 1], ["h.2", 0], ["h.10", 0]]'
    all_checked 1 1500
}

reads_the_index_and_the_folder_of_several_files() {
    local path
    mkdir "$scratch/set"
    list h.0.w 500 >"$scratch/set/a.json"
    list h.1.w 200 unlisted 7 >"$scratch/set/b.json"
    echo '{"weight_map": {"h.1.w": "b.json", "h.0.w": "a.json"}}' \
        >"$scratch/set/model.safetensors.index.json"
    for path in set set/model.safetensors.index.json; do
        run 0 "$shardcoll" bench step --model "$scratch/$path" --persistence 0 --steps 1 --json
        all_checked 1 700
    done
}

keeps_hostile_names_as_plain_text() {
    local model=$scratch/$'\e[31m\xff.json'
    list '\u001b]0;x\u0007\"%n\\\u009b\n.w' 500 "$(printf 'é%.0s' {1..500})" 5 >"$model"
    run 0 "$shardcoll" bench step --model "$model" --persistence 0 --steps 1
    has "$out" '"?]0;x?"%n\???"'
    is_plain_text "$out"
    is_plain_text "$err"
    run 0 "$shardcoll" bench step --model "$model" --persistence 0 --steps 1 --json
    is_plain_text "$out"
    json_holds '.plan.groups[0].name == "?]0;x?\"%n\\???"'
}

# notices FAULT FILTER TEXT
notices() {
    list first 1000 second 1000 >"$scratch/two.json"
    FAULT=$1 run_ranks 1 2 "$faulty" bench step --model "$scratch/two.json" --persistence 0 --json
    json_holds "$2"
    has "$err" "$3"
    has_once "$err" 'the check failed'
}

notices_a_missing_gradient() {
    notices gradient-is-missing '.shardcoll.gradients.wrong == 2000 and .wrong_elements == 2000' \
        'shardcoll: wrong elements in the reduced gradient of "first"'
}

notices_stale_parameters() {
    notices update-is-lost '.shardcoll.gathered.wrong > 1000 and .mpi.gathered.wrong == 0' \
        'shardcoll: wrong elements in the gathered copy of "first"'
}

notices_one_flipped_bit_from_mpi() {
    notices mpi-flips-a-bit '.mpi.gathered.wrong > 0 and .shardcoll.gathered.wrong == 0' \
        'rank 1: MPI: wrong elements in the gathered copy of "first": 1 of 1000'
}

refuses_a_model_that_cannot_fit() {
    list huge.weight 1000000,100000000 >"$scratch/huge.json"
    run_ranks 1 2 "$shardcoll" bench step --model "$scratch/huge.json"
    has_once "$err" 'this model needs about'
    has "$err" 'is available'
    [[ ! -s $out ]]
}

refuses_a_broken_file_once_under_mpirun() {
    head -c 100 "$small" >"$scratch/cut.json"
    run_ranks 1 3 "$shardcoll" bench step --model "$scratch/cut.json"
    has_once "$err" 'cut.json": its JSON is cut short after 100 bytes'
}

refuses_what_is_not_a_model_file() {
    mkfifo "$scratch/pipe"
    echo 'version https://git-lfs.github.com/spec/v1' >"$scratch/pointer.safetensors"
    truncate -s 33M "$scratch/large.json"
    printf '%-16s' '{' | dd of="$scratch/large.json" conv=notrunc status=none
    command_refuses 1 'No such file or directory' bench step --model "$scratch/absent"
    command_refuses 1 'a folder with 0 .safetensors files' bench step --model "$TMPDIR"
    command_refuses 1 'not a regular file' bench step --model "$scratch/pipe"
    command_refuses 1 'it is a Git LFS pointer' bench step --model "$scratch/pointer.safetensors"
    command_refuses 1 'the limit is 32 MiB' bench step --model "$scratch/large.json"
}

runs_gpt2() {
    run_ranks 0 2 "$shardcoll" bench step --steps 1 --json
    json_holds '.dtype == "bf16" and .plan.bucket_bytes == 25000000 and .plan.persistent_tensors == 98'
    all_checked 2 124439808
}

check checks_every_value_on_both_sides 2
check checks_every_value_on_both_sides 3 --bucket 12000 --host-copy 0
check checks_every_value_on_both_sides 7 --bucket 1 --dtype f16 --persistence 0 --host-copy 16K
check checks_every_value_on_both_sides 3 --bucket 1M --dtype f64 --persistence 1e9
check keeps_the_last_groups_that_fit 1800000 1794048
check prints_the_plan_the_check_and_the_comparison
check sleeps_as_long_as_it_communicates
check runs_one_side_alone shardcoll mpi
check runs_one_side_alone mpi shardcoll
check reads_a_safetensors_file
check reads_the_index_and_the_folder_of_several_files
check keeps_hostile_names_as_plain_text
check notices_a_missing_gradient
check notices_stale_parameters
check notices_one_flipped_bit_from_mpi
check refuses_a_model_that_cannot_fit
check refuses_a_broken_file_once_under_mpirun
check refuses_what_is_not_a_model_file
check command_refuses 2 '--dtype is i8, which has no gradients' bench step --dtype i8
check command_refuses 2 '--steps is "0"' bench step --steps 0
check command_refuses 2 '--bucket is "-1"' bench step --bucket -1
check command_refuses 2 '"--max" is not an option' bench step --max 1M
if [[ ${CHECK_FULL-} == 1 ]]; then
    check runs_gpt2
fi
finish
