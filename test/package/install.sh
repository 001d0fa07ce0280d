#!/bin/bash
# Does what a user does with a release: builds it, installs it under a prefix, and uses only that.
# The scratch folder is not in /tmp, which may forbid running programs.
# shellcheck source=test/support/tap.sh
TMPDIR=${top_builddir:?} . "${top_srcdir:?}/test/support/tap.sh"

release=$scratch/release
prefix=$scratch/prefix
manuals=$prefix/share/man
tap_deadline_seconds=1200
unset MAKEFLAGS MFLAGS MAKELEVEL DESTDIR # those of `make check` are not for this build
export CONFIG_SITE=/dev/null
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}

# Of this build's options, those that find its tools. Any that says where to install is left out.
tool_options() {
    "$top_builddir/config.status" --config | xargs printf '%s\n' |
        sed -nE '/^(--with(out)?-|CC=|PKG_CONFIG_PATH=)/p'
}

# declared HEADER...: the functions of installed headers, as the preprocessor sees them.
declared() {
    (cd "$prefix/include" && sed '/^#include/d' "$@") | cc -E -P - |
        grep -oP '\bshc_\w+(?=\()' | sort
}

# exported LIBRARY: a line "NAME NODE" for each symbol.
exported() {
    nm -D --defined-only --with-symbol-versions "$prefix/lib/$1" |
        awk '$2 != "A" { sub(/@+/, " ", $3); print $3 }' | sort
}

# build_with PACKAGE COMPILER ARG...: makes $scratch/program, with no path but pkg-config's.
build_with() {
    local flags
    read -ra flags < <(pkg-config --cflags --libs "$1")
    run 0 "${@:2}" -Wall -Wextra -Werror -o "$scratch/program" "${flags[@]}"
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

the_release_builds_and_installs() {
    local options
    mapfile -t options < <(tool_options)
    run 0 make -C "$top_builddir" distdir distdir="$release"
    mkdir "$scratch/build"
    cd "$scratch/build"
    run 0 ../release/configure "${options[@]}" --prefix="$prefix" CFLAGS=-O0 \
        --disable-dependency-tracking
    is_full || borrow_objects "$scratch/build"
    run 0 make -j "$(nproc)" install
    run 0 "$prefix/bin/shardcoll" --version
    has "$out" "shardcoll $(pkg-config --modversion shardcoll)"
}

# By default few are compiled, so a missing one might not be missed.
the_release_has_every_source() {
    local file
    cd "$top_srcdir"
    while read -r file; do
        [[ -e $release/$file ]] || fail "no Makefile.mk lists $file"
    done < <(find include src cuda tools examples man python test pyproject.toml -type f \
        \( -name '*.[ch1357]' -o -name '*.sh' -o -name '*.json' -o -name '*.xml' \
        -o -name '*.def' -o -name '*.py' -o -name py.typed -o -name '*.toml' -o -name requirements.txt \
        -o -iname '*.f90' -o -name '*.cu' -o -name '*.cuh' -o -name '*.[ch]pp' \))
    [[ -x $release/quickstart && -x $release/test/testbed ]]
}

# an_example_builds_and_runs NAME TEXT ARG...
an_example_builds_and_runs() {
    needs_mpi
    build_with shardcoll-mpi cc -std=c11 -pedantic "$release/examples/$1.c" -lm
    run_ranks 0 3 -x LD_LIBRARY_PATH="$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
        "$scratch/program" "${@:3}"
    has "$out" "$2"
}

# The README shows this report.
the_example_of_a_hang_is_explained() {
    needs_mpi
    build_with shardcoll-mpi cc -g "$release/examples/hang.c"
    run_ranks 1 4 -x LD_LIBRARY_PATH="$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
        "$scratch/program" mismatch
    has_once "$err" 'disagrees with 3 others at call 46 on "world"'
    if grep -q 'define HAVE_LIBDW' "$top_builddir/config.h"; then
        has "$err" "$(grep -o 'f32 x 1 .*' "$top_srcdir/README.md")"
    fi
}

# Nothing but LD_PRELOAD leads to the prefix, and the program knows only MPI.
the_plugin_works_from_the_prefix() {
    local plugin=LD_PRELOAD=$prefix/lib/libshardcoll-preload.so
    needs_mpi
    run 0 make -C "$scratch/build" test/preload/use/sum
    cp "$scratch/build/test/preload/use/sum" "$scratch/program"
    cd /
    run_ranks 0 3 -x "$plugin" -x SHC_ACCELERATE=1 -x SHC_VERBOSE=1 -x LD_DEBUG=libs \
        -x LD_DEBUG_OUTPUT="$scratch/loaded" "$scratch/program"
    has "$out" 'right on 3 ranks'
    has_once "$err" 'of which 1 ran on shardcoll'
    diff <(printf '%s\n' "$prefix"/lib/libshardcoll{-mpi.so.0,-preload.so,-watch-mpi.so.0,.so.0}) \
        <(sed -n 's/.*calling init: \(.*libshardcoll\)/\1/p' "$scratch"/loaded.* | sort -u)
    run_ranks 86 3 -x "$plugin" "$scratch/program" mismatch
    has_once "$err" 'shardcoll: mismatch: '
}

# It takes the address of every function, so one with C++ linkage would not link.
the_headers_work_in_cplusplus() {
    needs g++
    [[ $1 == shardcoll ]] || needs_mpi
    {
        printf '#include <%s>\n' "${@:2}"
        declared "${@:2}" | sed 's/.*/auto *address_of_& = &;/'
        (cd "$prefix/include" && sed -n 's/^#define SHC_\(.*\)_INIT .*/shc_\L\1 \1\E = SHC_\1_INIT;/p' "${@:2}")
        echo 'int main() { return shc_dtype_size(SHC_BF16) != 2; }'
    } >"$scratch/program.cc"
    build_with "$1" g++ -std=c++11 -pedantic "$scratch/program.cc"
    run 0 env LD_LIBRARY_PATH="$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$scratch/program"
}

libshardcoll_does_not_link_mpi() {
    run 0 ldd "$prefix/lib/libshardcoll.so"
    has "$out" libhwloc
    lacks "$out" libmpi
    run 0 nm -D --undefined-only "$prefix/lib/libshardcoll.so"
    lacks "$out" MPI_
    lacks "$out" ompi_
}

libshardcoll_mpi_calls_only_pmpi_names() {
    needs_mpi
    run 0 nm -D --undefined-only "$prefix/lib/libshardcoll-mpi.so"
    has "$out" ' PMPI_'
    lacks "$out" ' MPI_'
}

libshardcoll_exports_its_headers_and_the_private_node() {
    exported libshardcoll.so >"$out"
    has "$out" 'shc_all_gather SHARDCOLL_0.1'
    diff <(declared shardcoll.h shardcoll_model.h) \
        <(awk '$2 !~ /^SHARDCOLL_PRIVATE/ { print $1 }' "$out")
    diff <(sed -n '/^SHARDCOLL_PRIVATE/,$s/^ *\(shc_\w*\);$/\1/p' "$release/src/libshardcoll.map" | sort) \
        <(awk '$2 ~ /^SHARDCOLL_PRIVATE/ { print $1 }' "$out")
}

libshardcoll_mpi_exports_its_header() {
    needs_mpi
    exported libshardcoll-mpi.so >"$out"
    diff <(declared shardcoll_mpi.h) <(cut -d ' ' -f 1 "$out")
}

# Whatever it needs or exports is forced on every process of the job.
the_shim_needs_only_libc_and_exports_only_what_it_watches() {
    run 0 readelf --dynamic "$prefix/lib/libshardcoll-preload.so"
    has "$out" libc.so
    ! grep NEEDED "$out" | grep -vE '\[(libc|libdl|libpthread|ld-linux.*)\.so' ||
        fail "it needs more"
    exported libshardcoll-preload.so >"$out"
    ! grep -vE '^(MPIX?_|mpi_init|nccl|PMIx_Abort$)' "$out" || fail "it exports more"
}

each_module_exports_only_its_start() {
    local module
    needs_mpi
    for module in "$prefix"/lib/libshardcoll-watch-*.so.0; do
        exported "${module##*/}" >"$out"
        [[ $(<"$out") =~ ^shc_[a-z_]+\ ?$ ]] || fail "${module##*/} exports more, or nothing"
    done
    run 0 nm -D --undefined-only "$prefix/lib/libshardcoll-watch-mpi.so.0"
    has "$out" ' PMPI_'
    lacks "$out" ' MPI_'
}

# synopsis PAGE...: the prototypes of mdoc pages, as C.
synopsis() {
    awk '$1 == ".Sh" { inside = $2 == "SYNOPSIS" }
        !inside { next }
        { macro = $1; sub(/^[^ ]* ?/, "") }
        macro == ".Ft" { printf "%s ", $0 }
        macro == ".Fn" { sub(/ /, "("); gsub(/" "/, ", "); gsub(/"/, ""); print $0 ");" }
        macro == ".Fo" { printf "%s", $0; before = "(" }
        macro == ".Fa" { gsub(/"/, ""); printf "%s%s", before, $0; before = ", " }
        macro == ".Fc" { print ");" }' "$@"
}

# The compiler refuses a second prototype that differs from the header's.
every_function_has_a_manual_with_its_prototype() {
    local headers function flags
    mapfile -t headers < <(ls "$prefix/include")
    printf '#include <%s>\n' "${headers[@]}" >"$scratch/manuals.c"
    for function in $(declared "${headers[@]}"); do
        synopsis "$manuals/man3/$function.3" | grep -F " $function(" >>"$scratch/manuals.c" ||
            fail "$function(3) does not declare $function"
    done
    has "$scratch/manuals.c" 'shc_model_commit(shc_model *model);'
    read -ra flags < <(pkg-config --cflags "$prefix"/lib/pkgconfig/*.pc)
    run 0 cc -fsyntax-only "${flags[@]}" "$scratch/manuals.c"
}

every_setting_is_in_the_manual() {
    local setting
    needs jq
    run 0 "$prefix/bin/shardcoll" info --json
    has "$out" SHC_TIMEOUT
    for setting in $(jq -r '.settings[].name' "$out"); do
        has_once "$manuals/man7/shardcoll-settings.7" ".It Ev $setting "
    done
}

every_reference_to_our_manuals_resolves() {
    local name section
    grep -rohP '\bXr \K(shc_|shardcoll)\S* \d' "$manuals" | sort -u >"$out"
    while read -r name section; do
        [[ -f $manuals/man$section/$name.$section ]] || fail "$name($section) is not installed"
    done <"$out"
}

uninstall_leaves_no_file() {
    run 0 make -C "$scratch/build" uninstall
    run 0 find "$prefix" ! -type d
    [[ ! -s $out ]]
}

check the_release_builds_and_installs
check the_release_has_every_source
check an_example_builds_and_runs collectives '3 ranks: 0 wrong weights'
check an_example_builds_and_runs train 'step 10: loss' 3 10
check the_example_of_a_hang_is_explained
check the_plugin_works_from_the_prefix
check the_headers_work_in_cplusplus shardcoll shardcoll.h shardcoll_model.h
check the_headers_work_in_cplusplus shardcoll-mpi shardcoll_mpi.h
check libshardcoll_does_not_link_mpi
check libshardcoll_mpi_calls_only_pmpi_names
check libshardcoll_exports_its_headers_and_the_private_node
check libshardcoll_mpi_exports_its_header
check the_shim_needs_only_libc_and_exports_only_what_it_watches
check each_module_exports_only_its_start
check every_function_has_a_manual_with_its_prototype
check every_setting_is_in_the_manual
check every_reference_to_our_manuals_resolves
check uninstall_leaves_no_file
finish
