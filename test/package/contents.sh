# shellcheck shell=bash
# The tests of install.sh that look into the installed files: their symbols, and the manual.
# shellcheck disable=SC2154 # install.sh sets the variables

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

libshardcoll_does_not_link_mpi() {
    run 0 ldd "$prefix/lib/libshardcoll.so"
    has "$out" libhwloc
    lacks "$out" libmpi
    run 0 nm -D --undefined-only "$prefix/lib/libshardcoll.so"
    lacks "$out" MPI_
    lacks "$out" ompi_
}

libshardcoll_mpi_calls_only_pmpi_names() {
    run 0 nm -D --undefined-only "$prefix/lib/libshardcoll-mpi.so"
    has "$out" ' PMPI_'
    lacks "$out" ' MPI_'
}

# The private node is named for the release, so that the loader refuses a mix of two.
libshardcoll_exports_its_headers_and_the_private_node() {
    local node
    node=SHARDCOLL_PRIVATE_$(pkg-config --modversion shardcoll)
    exported libshardcoll.so >"$out"
    ! grep -v ^shc_ "$out" || fail "those names are not ours"
    has "$out" 'shc_all_gather SHARDCOLL_0.1'
    has "$out" " $node"
    diff <(declared shardcoll.h shardcoll_model.h) <(grep -v " $node$" "$out" | cut -d ' ' -f 1)
    diff <(sed -n "/^$node /,\$s/^ *\(shc_\w*\);$/\1/p" "$top_srcdir/src/libshardcoll.map" | sort) \
        <(sed -n "s/ $node$//p" "$out")
}

libshardcoll_mpi_exports_its_header() {
    exported libshardcoll-mpi.so >"$out"
    diff <(declared shardcoll_mpi.h) <(cut -d ' ' -f 1 "$out")
}

# abi.sh does the same for one compiler and one set of options.
libshardcoll_has_the_baselines_interface() {
    local abi=$top_srcdir/test/package/abi compiler
    needs abidiff
    needs python3
    read -ra compiler < <(sed -n 's/^CC = //p' "$work/hidden/build/Makefile")
    run 0 python3 "$abi/interface.py" compare "$abi/libshardcoll.abi" \
        "$prefix/include/shardcoll_model.h" "$prefix/lib/libshardcoll.so" "${compiler[@]}"
}

# Whatever it needs or exports is forced on every process of the job.
the_shim_needs_only_libc_and_exports_only_what_it_watches() {
    run 0 readelf --dynamic "$prefix/lib/libshardcoll-preload.so"
    has "$out" libc.so
    ! grep NEEDED "$out" | grep -vE '\[(libc|libdl|libpthread|ld-linux.*)\.so' ||
        fail "it needs more"
    exported libshardcoll-preload.so >"$out"
    ! grep -vE '^(MPIX?_|mpi_init|nccl|PMIx_Abort$)' "$out" || fail "it exports more"
    if is_with MPI; then has "$out" MPI_Init; else lacks "$out" MPI_; fi
    if is_with NCCL; then has "$out" ncclAllReduce; else lacks "$out" nccl; fi
}

each_module_exports_only_its_start() {
    local module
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

check_contents() {
    check libshardcoll_does_not_link_mpi
    check libshardcoll_exports_its_headers_and_the_private_node
    check libshardcoll_has_the_baselines_interface
    check the_shim_needs_only_libc_and_exports_only_what_it_watches
    if is_with MPI; then
        check libshardcoll_mpi_calls_only_pmpi_names
        check libshardcoll_mpi_exports_its_header
        check each_module_exports_only_its_start
    fi
    check every_function_has_a_manual_with_its_prototype
    check every_setting_is_in_the_manual
    check every_reference_to_our_manuals_resolves
}
