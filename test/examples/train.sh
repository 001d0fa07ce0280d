#!/bin/bash
# examples/train.c, step by step against reference.c. Adam hides a gradient that is wrong by a
# constant factor, so the gradient's norm is compared as well as the loss.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

export OMPI_MCA_mpi_yield_when_idle=1
checkpoint=$scratch/run.safetensors
tolerance=1e-5 # relative: floats against doubles
max_norm=inf

# train STATUS LAYOUT ARG...: a layout is this host's ranks, as in 3, or test hosts', as in 2,2.
train() {
    local launch=run_ranks
    needs_mpi
    [[ $2 != *,* ]] || launch=run_hosts
    "$launch" "$1" "$2" "$top_builddir/examples/train" "${@:3}"
}

# printed_steps FIRST LAST: the job printed just those, with the reference's figures.
printed_steps() {
    local expected=$scratch/expected-$2-$max_norm
    [[ -s $expected ]] || "$top_builddir/test/examples/reference" "$2" "$max_norm" >"$expected"
    paste <(tail -n "+$1" "$expected") <(grep '^step' "$out") | tr -d ':,' |
        awk -v tolerance="$tolerance" -v steps=$(($2 - $1 + 1)) '
            function differs(expected, printed) {
                return printed !~ /^[0-9]/ || (printed / expected - 1) ^ 2 > tolerance ^ 2
            }
            NF != 18 || $2 != $9 || differs($4, $11) || differs($7, $14) { print; wrong++ }
            END { exit wrong || NR != steps }' ||
        fail "the reference, on the left, differs from the example"
}

# gathered STAGE LEAST: stage 3 made at least that many gathers, and any other made none.
gathered() {
    local gathers
    gathers=$(awk '/^step/ { gathers = $8 } END { print gathers }' "$out")
    (($1 == 3 ? gathers >= $2 : gathers == 0)) || fail "it made $gathers gathers"
}

# A network that learnt only to answer 0 would have a loss of 0.25.
the_loss_fell() {
    awk '$2 == "1:" { first = $4 + 0 } $2 == "40:" { last = $4 + 0 }
        END { exit !(first > 0.5 && last > 0 && last < 0.1) }' "$out" || fail "the loss is too high"
}

# losses_match STAGE LAYOUT STEPS
losses_match() {
    train 0 "$2" "$1" "$3"
    printed_steps 1 "$3"
    gathered "$1" $((3 * $3))
    (($3 < 40)) || the_loss_fell
}

# a_run_resumes STAGE LAYOUT STAGE LAYOUT: saved by the first job, and loaded by the second.
a_run_resumes() {
    rm -f "$checkpoint"
    train 0 "$2" "$1" 15 "$checkpoint"
    printed_steps 1 15
    train 0 "$4" "$3" 40 "$checkpoint"
    has "$out" 'resuming after step 15'
    printed_steps 16 40
}

# The first steps are clipped, and no layer stays gathered. The example has no use for fp16.
a_config_is_followed() {
    cat >"$scratch/ds.json" <<EOF
{
  "optimizer": {"type": "Adam"},
  "fp16": {"enabled": true, "initial_scale_power": 8, "loss_scale_window": 4},
  "data_types": {"grad_accum_dtype": "fp16"},
  "gradient_accumulation_steps": 2,
  "gradient_clipping": 0.1,
  "zero_optimization": {
    "stage": $1,
    "mics_shard_size": 2,
    "reduce_bucket_size": "auto",
    "stage3_param_persistence_threshold": "auto",
    "stage3_prefetch_bucket_size": 0,
    "stage3_max_reuse_distance": 0,
  },
}
EOF
    max_norm=0.1
    train 0 "$2" "$scratch/ds.json" 20
    printed_steps 1 20
    gathered "$1" $((6 * 20))
}

# refuses TEXT ARG...
refuses() {
    cd "$scratch"
    echo 'not a checkpoint' >notes.txt
    train 1 2 "${@:2}"
    has "$err" "$1"
    lacks "$out" loss
}

steps_on_4x8=5
[[ ${CHECK_FULL-} != 1 ]] || steps_on_4x8=40
for stage in 0 1 2 3; do
    check losses_match "$stage" 1 40
    check losses_match "$stage" 3 40
    check losses_match "$stage" 8,8,8,8 "$steps_on_4x8"
done
check a_run_resumes 3 4 3 3
check a_config_is_followed 3 4
if [[ ${CHECK_FULL-} == 1 ]]; then
    for stage in 0 1 2 3; do
        check losses_match "$stage" 3,1,2 40
        check a_config_is_followed "$stage" 1,3
    done
    for stage in 0 1 2; do
        check a_run_resumes "$stage" 4 "$stage" 3
        check a_run_resumes 3 4 "$stage" 3
    done
    check a_run_resumes 1 1 3 8,8,8,8
    check refuses 'usage: train'
    check refuses 'usage: train' 3 many
    check refuses 'stage is 4' 4 1
    check refuses 'none.json: cannot open it' none.json 1
    check refuses 'x: cannot open it' x 1
    check refuses notes.txt 3 1 notes.txt
fi
finish
