#!/bin/bash
# Does what a user does: builds the sources, installs them under a prefix, and uses only that.
#
#   CHECK_SOURCES    tarball, the default, or clone
#   CHECK_CONFIGURE  more for configure, such as "CC=clang --without-ucx"
#   CHECK_FOLDER     where to work. With --build it only builds there, for the next run to go on.
system_tmp=${TMPDIR:-/tmp} # the tests get their own
# shellcheck source=test/package/sources.sh
. "${top_srcdir:?}/test/package/sources.sh"
# shellcheck source=test/package/contents.sh
. "$top_srcdir/test/package/contents.sh"

# Outside the checkout, unless the system's temporary folder forbids running programs.
make_prefix() {
    local folder=$system_tmp probe
    probe=$(mktemp -p "$folder")
    chmod +x "$probe"
    [[ -x $probe ]] || folder=$top_builddir
    rm "$probe"
    mktemp -d -p "$folder" shardcoll-prefix.XXXXXX
}

read -ra more_options <<<"${CHECK_CONFIGURE-}"
build=$sources/build
prefix=$(cat "$work/is-built" 2>/dev/null || make_prefix)
: "${prefix:?cannot be made}"
trap '[[ -e $work/is-built ]] || rm -rf "$prefix"; rm -rf "$scratch"' EXIT
manuals=$prefix/share/man
libraries=LD_LIBRARY_PATH=$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
export SHC_DIR=$scratch/records

is_left_out() {
    [[ " ${more_options[*]} " == *" --without-${1,,} "* ]]
}

# is_with MPI | UCX | CUDA | NCCL | LIBDW: whether it should be, going by this build.
is_with() {
    grep -q "define HAVE_$1 " "$top_builddir/config.h" && ! is_left_out "$1"
}

# ---- Installing ----

# Of this build's options, those that find its tools. Any that says where to install is left out.
tool_options() {
    "$top_builddir/config.status" --config | xargs printf '%s\n' |
        sed -nE '/^(--with(out)?-|CC=|PKG_CONFIG_PATH=)/p'
}

# Saves compiling what this build has compiled, so that make mostly links. Objects of other flags,
# such as a sanitizer's, might not link.
borrow_objects() {
    local pattern
    [[ $("$top_builddir/config.status" --config) != *FLAGS=* ]] || return 0
    for pattern in '*/.dirstamp' '*/.libs/*.o' '*.lo'; do # in the order of their dependencies
        (cd "$top_builddir" && find src cuda tools -path "$pattern" -exec cp --parents -t "$1" {} +)
    done
}

forbid_autotools() {
    local name version
    version=$(sed -n "s/^am__api_version='\(.*\)'/\1/p" "$sources/configure")
    mkdir "$scratch/forbidden"
    for name in {aclocal,automake}{,"-$version"} auto{conf,header,m4te,reconf} libtoolize m4; do
        ln -s "$(type -P false)" "$scratch/forbidden/$name"
    done
    PATH=$scratch/forbidden:$PATH
}

# it_builds_from_a tarball | clone OPTION...
it_builds_from_a() {
    local options
    [[ ! -e $work/is-built ]] || return 0
    rm -rf "$sources"
    mkdir -p "$work"
    mapfile -t options < <(tool_options)
    case $1 in
    tarball)
        unpack_tarball
        forbid_autotools
        ;;
    clone)
        clone_checkout
        run 0 "$sources/autogen.sh"
        ;;
    *) fail "CHECK_SOURCES is neither tarball nor clone" ;;
    esac
    mkdir "$build"
    cd "$build"
    run 0 ../configure "${options[@]}" --prefix="$prefix" CFLAGS=-O0 --disable-dependency-tracking \
        "${@:2}"
    is_full || (($# > 1)) || [[ $1 == clone ]] || borrow_objects "$build"
    run 0 make -j "$(nproc)"
    echo "$prefix" >"$work/is-built"
}

it_installs() {
    rm "$work/is-built"
    run 0 make -C "$build" install
}

make_check_asks_for_check() {
    run 2 make -C "$build" check
    has "$err" 'this needs Check: install it'
}

no_installed_file_leads_to_the_build() {
    mv "$sources" "$work/hidden"
    run 1 grep -rlF "$sources" "$prefix"
}

uninstall_leaves_no_file() {
    mv "$work/hidden" "$sources"
    run 0 make -C "$build" uninstall
    run 0 find "$prefix" ! -type d
    [[ ! -s $out ]]
}

# ---- Using it ----

# build_with PACKAGE COMPILER ARG...: makes $scratch/program, with no path but pkg-config's.
build_with() {
    local flags
    read -ra flags < <(pkg-config --cflags --libs "$1")
    run 0 "${@:2}" -Wall -Wextra -Werror -o "$scratch/program" "${flags[@]}"
}

# own_program STATUS [TASK]: see program.c.
own_program() {
    [[ -x $scratch/own ]] || fail "the program in C has not been built"
    run "$1" env "$libraries" UCX_NET_DEVICES=lo "$scratch/own" "${@:2}"
}

a_program_builds_and_runs_with() {
    needs "$1"
    build_with shardcoll "$@" -pedantic -g "$top_srcdir/test/package/program.c" -x none
    mv "$scratch/program" "$scratch/own"
    own_program 0
    has "$out" 'right on 2 ranks'
}

hosts_meet_over_ucx_or_it_is_missed() {
    if is_with UCX; then
        own_program 0 hosts
    else
        own_program 1 hosts
        has "$out" 'built without UCX'
    fi
}

a_model_on_a_gpu_misses_the_driver_or_cuda() {
    own_program 1 gpu
    if is_with CUDA; then
        has "$out" 'has not loaded the CUDA driver'
    else
        has "$out" 'this build has no CUDA'
    fi
}

a_mismatch_is_reported_at_a_line_or_an_address() {
    own_program 1 mismatch
    has_once "$err" 'operator sum against max'
    if is_with LIBDW; then has "$err" '(program.c:'; else has "$err" 'own+0x'; fi
}

# With no library path.
the_command_runs_and_says_what_it_has() {
    local name
    run 0 "$prefix/bin/shardcoll" info
    has "$out" "shardcoll $(pkg-config --modversion shardcoll), built"
    for name in MPI UCX CUDA; do
        if is_with "$name"; then has "$out" "with $name"; else has "$out" "without $name"; fi
    done
    run 0 "$prefix/bin/shardcoll" topo --hosts 2x2
}

the_benchmark_misses_mpi() {
    run 1 "$prefix/bin/shardcoll" bench
    has "$err" 'this build has no MPI'
    run 1 pkg-config --exists "$prefix/lib/pkgconfig/shardcoll-mpi.pc"
}

# an_example_builds_and_runs NAME TEXT ARG...
an_example_builds_and_runs() {
    build_with shardcoll-mpi cc -std=c11 -pedantic "$top_srcdir/examples/$1.c" -lm
    run_ranks 0 3 -x "$libraries" "$scratch/program" "${@:3}"
    has "$out" "$2"
}

# The README shows this report.
the_example_of_a_hang_is_explained() {
    build_with shardcoll-mpi cc -g "$top_srcdir/examples/hang.c"
    run_ranks 1 4 -x "$libraries" "$scratch/program" mismatch
    has_once "$err" 'disagrees with 3 others at call 46 on "world"'
    ! is_with LIBDW || has "$err" "$(grep -o 'f32 x 1 .*' "$top_srcdir/README.md")"
}

# Nothing but LD_PRELOAD or the command leads to the prefix, and the program knows only MPI.
the_plugin_works_from_the_prefix() {
    local flags plugin=LD_PRELOAD=$prefix/lib/libshardcoll-preload.so
    read -ra flags < <(sed -nE 's/^MPI_(CFLAGS|LIBS) = //p' "$top_builddir/Makefile" | xargs)
    run 0 cc -o "$scratch/program" "$top_srcdir/test/preload/use/sum.c" "${flags[@]}"
    cd /
    run_ranks 0 3 -x "$plugin" -x SHC_ACCELERATE=1 -x SHC_VERBOSE=1 -x LD_DEBUG=libs \
        -x LD_DEBUG_OUTPUT="$scratch/loaded" "$scratch/program"
    has "$out" 'right on 3 ranks'
    has_once "$err" 'of which 1 ran on shardcoll'
    diff <(printf '%s\n' "$prefix"/lib/libshardcoll{-mpi.so.0,-preload.so,-watch-mpi.so.0,.so.0}) \
        <(sed -n 's/.*calling init: \(.*libshardcoll\)/\1/p' "$scratch"/loaded.* | sort -u)
    run 86 "$prefix/bin/shardcoll" run -- "${MPIRUN:-mpirun}" --oversubscribe --bind-to none -np 3 \
        "$scratch/program" mismatch
    has_once "$err" 'shardcoll: mismatch: '
}

# It takes the address of every function, so one with C++ linkage would not link.
the_headers_work_in_cplusplus() {
    needs g++
    {
        printf '#include <%s>\n' "${@:2}"
        declared "${@:2}" | sed 's/.*/auto *address_of_& = &;/'
        (cd "$prefix/include" && sed -n 's/^#define SHC_\(.*\)_INIT .*/shc_\L\1 \1\E = SHC_\1_INIT;/p' "${@:2}")
        echo 'int main() { return shc_dtype_size(SHC_BF16) != 2; }'
    } >"$scratch/program.cc"
    build_with "$1" g++ -std=c++11 -pedantic "$scratch/program.cc"
    run 0 env "$libraries" "$scratch/program"
}

check it_builds_from_a "${CHECK_SOURCES:-tarball}" "${more_options[@]}"
if [[ ${1-} == --build || ! -e $work/is-built ]]; then
    finish
    exit
fi
check it_installs
! is_left_out check || check make_check_asks_for_check
check no_installed_file_leads_to_the_build
check a_program_builds_and_runs_with g++ -x c++ -std=c++11
check a_program_builds_and_runs_with cc -std=c11
check the_headers_work_in_cplusplus shardcoll shardcoll.h shardcoll_model.h
check hosts_meet_over_ucx_or_it_is_missed
check a_model_on_a_gpu_misses_the_driver_or_cuda
check a_mismatch_is_reported_at_a_line_or_an_address
check the_command_runs_and_says_what_it_has
if is_with MPI; then
    check the_headers_work_in_cplusplus shardcoll-mpi shardcoll_mpi.h
    check an_example_builds_and_runs collectives '3 ranks: 0 wrong weights'
    check an_example_builds_and_runs train 'step 10: loss' 3 10
    check the_example_of_a_hang_is_explained
    check the_plugin_works_from_the_prefix
else
    check the_benchmark_misses_mpi
fi
check_contents
check uninstall_leaves_no_file
finish
