#!/bin/bash
# `shardcoll run`: what the command gets, what comes back from it, and what is said afterwards.
# shellcheck disable=SC2016 # inner shells expand them
# shellcheck source=test/tools/scenes.sh
. "${top_srcdir:?}/test/tools/scenes.sh"
# shellcheck source=test/support/hosts.sh
. "$top_srcdir/test/support/hosts.sh"

libraries=$(cd "$top_builddir/.libs" && pwd -P)
plugin=$libraries/libshardcoll-preload.so
plain=$top_builddir/test/tools/plain
mpirun=("${MPIRUN:-mpirun}" --oversubscribe --bind-to none)
unset LD_PRELOAD
use_folder records

# write_script NAME: from standard input.
write_script() {
    { echo '#!/bin/bash' && cat; } >"$scratch/$1"
    chmod +x "$scratch/$1"
}

says_nothing() {
    [[ ! -s $err ]]
}

# ---- What the command gets ----

# preloads EARLIER EXPECTED, where PLUGIN stands for its path.
preloads() {
    LD_PRELOAD=${1/PLUGIN/$plugin} run 0 "$shardcoll" run -- printenv LD_PRELOAD
    [[ $(<"$out") == "${2/PLUGIN/$plugin}" ]]
    says_nothing
}

# with_library_in FOLDER: the command loads a copy of libshardcoll.so from there.
with_library_in() {
    mkdir -p "$scratch/$1"
    cd "$scratch/$1"
    cp "$libraries/libshardcoll.so.0" .
    moved=(env LD_PRELOAD=./libshardcoll.so.0 "$shardcoll")
}

finds_the_plugin_beside_the_library() {
    with_library_in prefix
    run 1 "${moved[@]}" run touch ran
    has_once "$err" "/prefix/libshardcoll-preload.so: No such file"
    [[ ! -e ran ]]
    cp "$plugin" .
    run 0 "${moved[@]}" run printenv LD_PRELOAD
    [[ $(<"$out") == "$(pwd -P)/libshardcoll-preload.so:./libshardcoll.so.0" ]]
}

refuses_a_plugin_in() {
    with_library_in "$1"
    cp "$plugin" .
    run 1 "${moved[@]}" run touch ran
    has_once "$err" 'a space or a colon'
    [[ ! -e ran ]]
}

refuses_a_bad_setting() {
    run 1 env "$@" "$shardcoll" run echo ran
    has_once "$err" "${1%%=*}"
    [[ ! -s $out ]]
}

# Another MPI's launcher would refuse -x.
leaves_the_arguments_alone() {
    write_script mpirun <<<'printf "[%s]" "$@"'
    run 0 "$shardcoll" run "$scratch/mpirun" --help -- '' 'a b' : -n 2
    [[ $(<"$out") == '[--help][--][][a b][:][-n][2]' ]]
}

leaves_input_and_descriptors_alone() {
    run 0 "$shardcoll" run cat <<<'some input'
    [[ $(<"$out") == 'some input' ]]
    run 0 ls /proc/self/fd
    mv "$out" "$scratch/expected"
    run 0 "$shardcoll" run ls /proc/self/fd
    cmp "$out" "$scratch/expected"
}

# libtool's script would change them by itself.
leaves_the_mask_and_ignored_signals_alone() {
    local start=(env "LD_LIBRARY_PATH=$libraries" "$@")
    local list=(grep -E '^Sig(Blk|Ign)' /proc/self/status)
    run 0 "${start[@]}" "${list[@]}"
    mv "$out" "$scratch/expected"
    run 0 "${start[@]}" "$top_builddir/tools/.libs/shardcoll" run "${list[@]}"
    cmp "$out" "$scratch/expected"
    run 3 "${start[@]}" "$top_builddir/tools/.libs/shardcoll" run sh -c 'exit 3'
}

# ---- Other hosts ----

# Like ssh, it passes on no environment.
write_script agent <<'EOF'
exec env -i HOME="$HOME" PATH="$PATH" TMPDIR="$TMPDIR" "$TESTBED" --enter "$@"
EOF

# In place of the testbed's mpirun. It runs the command that the test gives, with our agent.
write_script head <<'EOF'
export OMPI_MCA_plm_rsh_agent=${0%/*}/agent PRTE_MCA_plm_ssh_agent=${0%/*}/agent
shift 6
exec "$@"
EOF

write_script show <<'EOF'
echo "$HOSTNAME|$LD_PRELOAD|$SHC_TIMEOUT|$SHC_REPORT|$SHC_HOST|$OWN|${SHARDCOLL_RUN:+run}"
EOF

write_script wrapper <<'EOF'
SHC_TIMEOUT=12 "$@"
EOF

afar=("${mpirun[0]}" --bind-to none --hostfile /run/hostfile)
show=$scratch/show

# run_afar RUN_ARGUMENT...: on two hosts that get no environment but what mpirun forwards.
run_afar() {
    needs_mpi
    SHC_TIMEOUT=${timeout-12} SHC_REPORT='/a b/c=d,"e"' SHC_HOST='$f;g' OWN=own \
        MPIRUN=$scratch/head run_hosts 0 1,1 "$shardcoll" run "$@"
}

# both_hosts_got LD_PRELOAD OWN
both_hosts_got() {
    diff <(sort "$out") <(printf 'node%d|%s|12|/a b/c=d,"e"|$f;g|%s|run\n' 0 "$1" "$2" 1 "$1" "$2")
}

nothing_reaches_other_hosts_without_forwarding() {
    run_afar --no-forward "${afar[@]}" -np 2 "$show"
    diff <(sort "$out") <(printf 'node%d||||||\n' 0 1)
}

forwards_to_every_program() {
    run_afar "${afar[@]}" -np 1 "$show" : -np 1 "$show"
    both_hosts_got "$plugin" ''
}

forwards_what_a_script_gives_to_mpirun() {
    timeout=99 run_afar "$scratch/wrapper" "${afar[@]}" -np 2 -x OWN "$show"
    both_hosts_got "$plugin" own
}

forwards_beside_the_users_own_preload() {
    run_afar "${afar[@]}" -np 2 -x LD_PRELOAD=libm.so.6 "$show"
    both_hosts_got "$plugin:libm.so.6" ''
}

forwards_beside_a_list_in() {
    local options=()
    export HOME=$scratch/home-$1
    mkdir -p "$HOME/.openmpi"
    case $1 in
    arguments) options=(--mca mca_base_env_list OWN) ;;
    environment) export OMPI_MCA_mca_base_env_list=OWN ;;
    parameter_file) echo 'mca_base_env_list = OWN' >"$HOME/.openmpi/mca-params.conf" ;;
    tune_file) echo '-x OWN' >"$HOME/tune" && options=(--tune "$HOME/tune") ;;
    esac
    run_afar "${afar[@]}" "${options[@]}" -np 2 "$show"
    both_hosts_got "$plugin" own
}

keeps_the_users_delimiter() {
    OMPI_MCA_mca_base_env_list=A+B OMPI_MCA_mca_base_env_list_delimiter=+ \
        run 0 "$shardcoll" run printenv OMPI_MCA_mca_base_env_list
    diff <(tr + '\n' <"$out" | sort) <(printf '%s\n' A B LD_PRELOAD SHARDCOLL_RUN SHC_DIR)
}

warns_of_a_value_that_cannot_be_forwarded() {
    SHC_HOST='a=b;c' run 0 "$shardcoll" run true
    has_once "$err" 'cannot forward SHC_HOST,'
}

# ---- The exit status ----

passes_on_the_status() {
    run "$1" "$shardcoll" run sh -c "exit $1"
    says_nothing
}

# xargs tells a death (125) from an exit status (123), which a shell cannot.
dies_as_the_command_did() {
    run 125 xargs "$shardcoll" run env --default-signal sh -c "ulimit -c 0; kill -$1 \$\$"
    has "$err" "terminated by signal $(kill -l "$1")"
}

says_why_it_cannot_run_a_file() {
    printf '#!/no/such/shell\n' >"$scratch/file"
    command_refuses 126 'file": Permission denied' run "$scratch/file"
    chmod +x "$scratch/file"
    command_refuses 127 'file": its interpreter is missing' run "$scratch/file"
}

# ---- Signals ----

signals=$scratch/signals

# Lists the signals that it gets, and ends after USR2.
write_script listener <<'EOF'
for name in INT TERM HUP QUIT USR1; do trap "echo $name" "$name"; done
trap 'ending=1' USR2
exec >"${0%/*}/signals" 3<>"${0%/*}/silence"
echo "$PPID $$"
until [[ -n ${ending-} ]] || ((SECONDS > 120)); do read -rt 0.02 -u 3; done
echo "${ending:+USR2}"
EOF
mkfifo "$scratch/silence"

# start COMMAND...: in the background, as the leader of a process group. It ends with the test.
started=()
start() {
    setsid env --default-signal "$@" <&0 >"${log-$out}" 2>"${log-$err}" &
    started+=($!)
    trap 'kill -KILL -- "${started[@]/#/-}" 2>/dev/null || true' EXIT
}

# ends_with STATUS: the command that was started last.
ends_with() {
    local status=0
    eventually is_in_state Z "${started[-1]}"
    wait "${started[-1]}" || status=$?
    [[ $status == @($1) ]] || fail "exit status $status, not $1"
}

# listen COMMAND...: sets $runner and $listener to their process ids.
listen() {
    rm -f "$signals"
    start "$@"
    eventually test -s "$signals"
    read -r runner listener <"$signals"
}

# has_got SIGNAL...: waits for the last. A second copy of it would come before the USR2.
has_got() {
    eventually grep -qx "${!#}" "$signals"
    kill -USR2 "$runner"
    ends_with 0
    diff <(tail -n +2 "$signals") <(printf '%s\n' "$@" USR2)
}

# has_idled PID: it has slept several times since this began, so it has caught up with all events.
has_idled() {
    local before
    before=$(count_sleeps "$1")
    eventually has_slept "$1" $((before + 10))
}

count_sleeps() {
    sed -n 's/^voluntary_ctxt_switches:\t//p' "/proc/$1/status"
}

has_slept() {
    (($(count_sleeps "$1") >= $2))
}

passes_on_once() {
    listen "$shardcoll" run "$scratch/listener"
    kill "-$1" "$runner"
    has_got "$1"
    says_nothing
}

does_not_repeat_what_the_group_got() {
    listen "$shardcoll" run "$scratch/listener"
    kill "-$1" -- "-$runner"
    has_got "$1"
}

passes_on_a_signal_that_the_group_got_earlier() {
    listen "$shardcoll" run "$scratch/listener"
    kill -INT -- "-$runner"
    eventually grep -q INT "$signals"
    has_idled "$runner"
    kill -INT "$runner"
    eventually awk 'END { exit NR < 3 }' "$signals"
    has_got INT INT
}

passes_on_the_groups_signal_to_a_command_that_has_left_it() {
    listen "$shardcoll" run setsid "$scratch/listener"
    kill -TERM -- "-$runner"
    has_got TERM
}

does_not_repeat_the_terminals_interrupt() {
    needs script
    mkfifo "$scratch/keys"
    exec 3<>"$scratch/keys"
    SHELL=/bin/bash listen script -qec "exec ${shardcoll@Q} run ${scratch@Q}/listener" /dev/null <&3
    printf '\003' >&3
    has_got INT
}

ends_the_command_if_it_is_killed_itself() {
    listen "$shardcoll" run "$scratch/listener"
    kill -KILL "$runner"
    eventually grep -qx TERM "$signals"
    kill -USR2 "$listener"
}

# ---- Afterwards ----

says_nothing_of_a_job_that_ends_well() {
    needs_mpi
    use_folder well
    run 0 "$shardcoll" run "${mpirun[@]}" -np 2 "$plain" well
    lacks "$err" shardcoll
}

says_how_to_see_a_report_again() {
    needs_mpi
    use_folder 'mis[m]atch'
    run 86 "$shardcoll" run "${mpirun[@]}" -np 3 "$plain" mismatch
    has_once "$err" 'shardcoll: mismatch: rank 2 '
    local line words
    line=$(tail -n 1 "$err")
    [[ $line =~ ^'shardcoll: the job ended with status 86: `shardcoll '(.*)'` shows' ]]
    read -ra words <<<"${BASH_REMATCH[1]}"
    SHC_DIR='' run 0 "$shardcoll" "${words[@]}"
    has "$out" 'shardcoll: mismatch: rank 2 '
}

# Each test host has its own /run/tmp.
watches_ranks_on_other_hosts() {
    needs_mpi
    SHC_DIR=/run/tmp/records MPIRUN=$scratch/head \
        run_hosts 86 1,2 "$shardcoll" run "${afar[@]}" -np 3 "$plain" mismatch
    has_once "$err" 'shardcoll: mismatch: rank 2 (node1) '
    has_once "$err" 'the job ended with status 86, and left no record in /run/tmp/records'
}

# explanation_starts ENDING PATTERN: the ending is one line, and the verdict is the next.
explanation_starts() {
    grep -A 1 -F "shardcoll: the job $1" "$err" >"$scratch/opening"
    [[ $(tail -n 1 "$scratch/opening") == 'shardcoll: '$2* ]]
}

explains_a_crash() {
    needs_mpi
    use_folder crash
    run 137 "$shardcoll" run "${mpirun[@]}" -np 3 "$plain" crash
    explanation_starts 'ended with status 137. ' 'dead_rank: rank 2 '
    lacks "$out" shardcoll
}

# is_stuck RANKS: the latest job's ranks wait for the last.
is_stuck() {
    "$shardcoll" status --json |
        jq -e "[.ranks[].state] == [range($1 - 1) | \"waiting\"] + [\"outside\"]" >/dev/null
}

explains_a_hang_that_is_interrupted() {
    needs_mpi
    needs jq
    use_folder "hang-$1"
    start "$shardcoll" run "${mpirun[@]}" -np 3 "$plain" late
    eventually is_stuck 3
    has_idled "${started[0]}"
    kill "-$1" "${started[0]}"
    ends_with '*'
    explanation_starts '' 'straggler: *for rank 2 '
    has "$scratch/opening" 'Its records on this host say'
}

says_that_an_interrupted_job_has_no_records() {
    start "$shardcoll" run sh -c 'echo ready; exec sleep 300'
    eventually test -s "$out"
    kill -INT "${started[0]}"
    ends_with 130
    has_once "$err" "the job was killed by signal 2 (Interrupt), and left no record in $SHC_DIR"
}

ignores_an_earlier_job() {
    needs_mpi
    use_folder earlier
    run 86 "$shardcoll" run "${mpirun[@]}" -np 2 "$plain" mismatch
    run 1 "$shardcoll" run false
    says_nothing
}

# The other job starts after ours, and has left its records when ours fails.
ignores_a_job_that_ran_meanwhile() {
    needs_mpi
    needs jq
    use_folder meanwhile
    mkfifo "$scratch/gate"
    exec 3<>"$scratch/gate"
    start "$shardcoll" run sh -c 'echo ready; read -r line <&3; exit 5'
    eventually test -s "$out"
    log=$scratch/other.log start "$shardcoll" run "${mpirun[@]}" -np 2 "$plain" late
    eventually is_stuck 2
    has_idled "${started[0]}"
    kill -TERM "${started[1]}"
    ends_with '*'
    compgen -G "$SHC_DIR/job-*/*.shc"
    unset 'started[1]'
    echo >&3
    ends_with 5
    says_nothing
}

# As with srun, whose ranks a daemon starts.
knows_ranks_that_are_not_its_descendants() {
    needs_mpi
    needs jq
    use_folder adopted
    mkfifo "$scratch/adopted.gate"
    exec 3<>"$scratch/adopted.gate"
    start "$shardcoll" run sh -c '("$@" &); read -r line <&3; exit 5' sh \
        "${mpirun[@]}" -np 2 "$plain" late
    trap 'kill -TERM -- "-${started[0]}"' EXIT
    eventually is_stuck 2
    echo >&3
    ends_with 5
    explanation_starts 'ended with status 5. Its records' 'straggler: *for rank 1 '
}

doubts_records_whose_process_it_never_saw() {
    needs_mpi
    use_folder source
    run 86 "$shardcoll" run "${mpirun[@]}" -np 2 "$plain" mismatch
    use_folder unseen
    run 4 "$shardcoll" run sh -c 'cp -r "$0" "$SHC_DIR"; exit 4' "$scratch/source"
    explanation_starts 'ended with status 4. ' 'mismatch: '
    has "$scratch/opening" 'probably'
}

check command_refuses 2 'a command to run is needed' run
check command_refuses 2 'a command to run is needed' run --
check command_refuses 2 '"-np" is not an option' run -np 2 true
check preloads '' PLUGIN
check preloads libm.so.6 PLUGIN:libm.so.6
check preloads 'PLUGIN libm.so.6' 'PLUGIN libm.so.6'
check finds_the_plugin_beside_the_library
check refuses_a_plugin_in 'a b'
check refuses_a_plugin_in a:b
check refuses_a_bad_setting SHC_TIMEOUT=soon
check refuses_a_bad_setting SHC_FIXED_ORDER=1 SHC_ALGORITHM=ring
check leaves_the_arguments_alone
check leaves_input_and_descriptors_alone
check leaves_the_mask_and_ignored_signals_alone
check leaves_the_mask_and_ignored_signals_alone --block-signal=TERM,ALRM --ignore-signal=HUP,CHLD

check nothing_reaches_other_hosts_without_forwarding
check forwards_to_every_program
check forwards_what_a_script_gives_to_mpirun
check forwards_beside_the_users_own_preload
for place in arguments environment parameter_file tune_file; do
    check forwards_beside_a_list_in "$place"
done
check keeps_the_users_delimiter
check warns_of_a_value_that_cannot_be_forwarded

check passes_on_the_status 0
check passes_on_the_status 3
check dies_as_the_command_did INT
check dies_as_the_command_did SEGV
check dies_as_the_command_did PIPE
check command_refuses 127 'cannot run "no-such?[2J": there is no such command' run $'no-such\e[2J'
check command_refuses 127 'cannot run "--help"' run -- --help
check says_why_it_cannot_run_a_file

for signal in INT TERM HUP QUIT USR1; do
    check passes_on_once "$signal"
    check does_not_repeat_what_the_group_got "$signal"
done
check passes_on_a_signal_that_the_group_got_earlier
check passes_on_the_groups_signal_to_a_command_that_has_left_it
check does_not_repeat_the_terminals_interrupt
check ends_the_command_if_it_is_killed_itself

check says_nothing_of_a_job_that_ends_well
check says_how_to_see_a_report_again
check watches_ranks_on_other_hosts
check explains_a_crash
check explains_a_hang_that_is_interrupted INT
check explains_a_hang_that_is_interrupted TERM
check says_that_an_interrupted_job_has_no_records
check ignores_an_earlier_job
check ignores_a_job_that_ran_meanwhile
check knows_ranks_that_are_not_its_descendants
check doubts_records_whose_process_it_never_saw
finish
