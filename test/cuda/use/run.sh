#!/bin/bash
# Tests shardcoll on this machine's first GPU, which several processes share.
#
#   run [--sanitizer[=TOOL]] [--simulator FOLDER] [--logs FOLDER] [PART]...
#
# PART is kernels, loading, cases, ipc, buffers, staging, mixed or bench. The default is all.
#   --sanitizer   runs under compute-sanitizer, with memcheck or TOOL
#   --simulator   runs on the simulated libcuda.so.1 in FOLDER, and not on a GPU
#   --logs        keeps each part's whole output in FOLDER
# CHECK_ONLY, CHECK_LAYOUTS, CHECK_FULL and CHECK_DEADLINE are passed on.
set -u -o pipefail
here=$(dirname "$(readlink -f "$0")")
all_parts=(kernels loading cases ipc buffers staging mixed bench)
part_deadline_seconds=7200 # it only has to end a hang
parts=() tool='' simulator='' logs=''
passed=0 failed=0 skipped=0

die() {
    echo "${0##*/}: $2" >&2
    exit "$1"
}

read_arguments() {
    while (($# > 0)); do
        case $1 in
        --sanitizer) tool=memcheck ;;
        --sanitizer=?*) tool=${1#*=} ;;
        --simulator | --logs)
            [[ -d ${2-} ]] || die 2 "$1 needs a folder that exists"
            printf -v "${1#--}" %s "$(readlink -f "$2")"
            shift
            ;;
        --help) sed -n '2,/^set /s/^# \?//p' "$0" && exit ;;
        *)
            [[ $1 != *' '* && " ${all_parts[*]} " == *" $1 "* ]] ||
                die 2 "there is no option or part $(printf %q "$1"): try --help"
            parts+=("$1")
            ;;
        esac
        shift
    done
    ((${#parts[@]} > 0)) || parts=("${all_parts[@]}")
}

# launch PROGRAM: only the bundle's programs get its libraries.
launch() {
    LD_LIBRARY_PATH=$libraries "$here/bin/$1"
}

find_gpu() {
    gpu=$(launch probe 2>&1)
    case $?:$simulator in
    0:) ;;
    3:?*) gpu="the simulated driver, and so on no GPU" ;;
    3:) die 1 "there is no GPU: the driver is the simulated one (--simulator allows that)" ;;
    0:?*) die 1 "there is no simulated driver in $simulator" ;;
    *) die 1 "there is no GPU: $gpu" ;;
    esac
}

# run_part PART PROGRAM: counts its TAP lines. One that fails with none to show for it counts too.
run_part() {
    local log=${logs:-$scratch}/$1.log status=0 start=$SECONDS good bad skips
    timeout --foreground -s KILL "$part_deadline_seconds" env LD_LIBRARY_PATH="$libraries" \
        "${wrapper[@]}" "$here/bin/$2" >"$log" 2>&1 </dev/null || status=$?
    skips=$(grep -c '^ok .* # SKIP' "$log")
    good=$(($(grep -c '^ok ' "$log") - skips))
    bad=$(grep -c '^not ok ' "$log")
    # compute-sanitizer can exit with 0 after its program has crashed.
    grep -qE '^(1\.\.[1-9][0-9]*|Every result was right\.)$' "$log" || status=1
    [[ $1 == staging ]] || [[ $2 != suites ]] || ! grep -q 'cannot use CUDA IPC' "$log" || status=1
    ((status == 0 || bad > 0)) || bad=1
    if [[ $1 == bench ]]; then
        cat "$log"
        good=$((status == 0))
    elif ((bad > 0)); then
        grep -v '^ok ' "$log" | tail -n 60
    fi
    echo "$1: $good passed, $bad failed, $skips skipped, in $((SECONDS - start)) s"
    passed=$((passed + good)) failed=$((failed + bad)) skipped=$((skipped + skips))
}

read_arguments "$@"
libraries=${simulator:+$simulator:}$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
find_gpu
wrapper=()
if [[ -n $tool ]]; then
    command -v compute-sanitizer >/dev/null || die 1 "compute-sanitizer is not on the PATH"
    # Some cases make calls that must fail, and some processes make none.
    wrapper=(compute-sanitizer --tool "$tool" --target-processes all --error-exitcode 1
        --report-api-errors no --require-cuda-init no)
    export CHECK_OWN_ALLOCATIONS=1 CHECK_DEADLINE=${CHECK_DEADLINE:-1800}
fi

scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit # the cases of checkpoints write here
export SHC_DIR=$scratch/records

echo "Running on $gpu${tool:+, under $tool}."
for part in "${parts[@]}"; do
    case $part in
    ipc) CHECK_MEMORY=device run_part "$part" suites ;;
    staging) CHECK_MEMORY=device SHC_CUDA_IPC=off run_part "$part" suites ;;
    buffers) CHECK_MEMORY=device SHC_CUDA_IPC=buffers run_part "$part" suites ;;
    # Streams that share a connection wait for each other, and some of these hold one.
    cases) CUDA_DEVICE_MAX_CONNECTIONS=32 run_part "$part" "$part" ;;
    mixed) CHECK_MEMORY=$part run_part "$part" suites ;;
    *) run_part "$part" "$part" ;;
    esac
done
echo "$passed passed, $failed failed, $skipped skipped, on $gpu"
((failed == 0))
