#!/bin/bash
# Checkpoints on disks that are full or not shared, and the sample that must always load.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

job=$top_builddir/test/model/checkpoint/job
sample=$top_srcdir/test/model/checkpoint/version-1.safetensors
export SHC_DIR=$scratch/records

# The folders `here` and `there` start empty, and the test works in the first.
begin() {
    cd "$(mktemp -d)"
    mkdir here there
    cd here
}

# mounted STATUS SCRIPT: runs it with mounts of its own, and the job as $0.
mounted() {
    local namespaces=(unshare --mount)
    ((EUID == 0)) || namespaces+=(--user --map-root-user)
    "${namespaces[@]}" true || skip "it needs a mount namespace"
    run "$1" "${namespaces[@]}" bash -ec "$2" "$job"
}

holds_only_step_1() {
    [[ $(ls -A) == model ]] || fail "the folder has: $(ls -A)"
    run 0 "$job" 2 load model
    has "$out" 'step 1'
}

the_sample_of_version_1_loads() {
    run 0 "$job" 3 load "$sample"
    has "$out" 'step 7'
}

a_truncated_newer_or_unscalable_file_is_refused() {
    begin
    head -c -1 "$sample" >short
    run 1 "$job" 2 load short
    has "$err" 'cannot load "short": it is cut short'
    sed 's/"shardcoll.version":"1"/"shardcoll.version":"2"/' "$sample" >newer
    run 1 "$job" 2 load newer
    has "$err" 'it has format version 2'
    sed 's/"7.0999999999999996"/"7.0999999999999e96"/' "$sample" >unscalable
    run 1 "$job" 2 load unscalable
    has "$err" 'its loss scale is 7.1e+96'
}

# The disk has room for one checkpoint, and not for two.
a_full_disk_leaves_the_previous_file() {
    begin
    # shellcheck disable=SC2016 # the inner shell expands it
    mounted 1 'mount -t tmpfs -o size=24k small ../there
        "$0" 3 save ../there/model 1
        trap "cp -a ../there/. ." EXIT
        "$0" 3 save ../there/model 2'
    has "$err" 'No space left on device'
    holds_only_step_1
}

a_rank_that_sees_another_folder_fails_the_save() {
    begin
    run 0 "$job" 3 save model 1
    LAST_RANK_IN=../there run 1 "$job" 3 save model 2
    has "$err" 'rank 2 ('
    has "$err" 'is not here: all ranks must share one file system'
    holds_only_step_1
    [[ -z $(ls -A ../there) ]]
}

a_rank_that_writes_to_a_copy_fails_the_save() {
    begin
    run 0 "$job" 3 save model 1
    mkdir ../layers
    # shellcheck disable=SC2016 # the inner shell expands it
    mounted 1 'mount -t tmpfs layers ../layers
        mkdir ../layers/upper ../layers/work
        mount -t overlay -o lowerdir=.,upperdir=../layers/upper,workdir=../layers/work copy ../there
        LAST_RANK_IN=../there "$0" 3 save model 2'
    has "$err" 'what rank 2 of the model wrote has not arrived here'
    holds_only_step_1
}

ranks_may_load_copies_of_one_checkpoint_and_not_of_two() {
    begin
    cp "$sample" model
    cp "$sample" ../there/model
    LAST_RANK_IN=../there run 0 "$job" 3 load model
    run 0 "$job" 1 save ../there/model 8
    LAST_RANK_IN=../there run 1 "$job" 3 load model
    has "$err" 'it is another checkpoint here than on rank 0'
}

check the_sample_of_version_1_loads
check a_truncated_newer_or_unscalable_file_is_refused
check a_full_disk_leaves_the_previous_file
check a_rank_that_sees_another_folder_fails_the_save
check a_rank_that_writes_to_a_copy_fails_the_save
check ranks_may_load_copies_of_one_checkpoint_and_not_of_two
finish
