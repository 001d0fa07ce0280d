#!/bin/bash
# Programs that were built against the baseline in abi/ run on these libraries. To show that the
# guard has teeth, it is also given libraries of empty functions, made from edited headers.
#
# With --renew, which `make abi-baseline` gives, it writes the baseline.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

baseline=$top_srcdir/test/package/abi
interface=(python3 "$baseline/interface.py")
declare -A headers=([libshardcoll]=shardcoll_model.h [libshardcoll-mpi]=shardcoll_mpi.h)
read -ra compiler < <(sed -nE 's/^(CC|MPI_CFLAGS) = //p' "$top_builddir/Makefile" | xargs)

# constants INCLUDE_FOLDER: the macros that are numbers, of which a library's file says nothing.
constants() {
    cc -dM -E "$1/shardcoll_model.h" | grep -E '^#define SHC_\w+ \(?-?[0-9]' | sort
}

renew() {
    local library
    for library in "${!headers[@]}"; do
        "${interface[@]}" describe "$top_srcdir/include/${headers[$library]}" \
            "$top_builddir/.libs/$library.so" "${compiler[@]}" >"$scratch/$library.abi" || return
    done
    constants "$top_srcdir/include" >"$scratch/constants.txt" &&
        cp "$scratch"/*.abi "$scratch/constants.txt" "$baseline"
}

# compare STATUS LIBRARY INCLUDE_FOLDER LIBRARY_FOLDER
compare() {
    needs abidiff
    needs python3
    run "$1" "${interface[@]}" compare "$baseline/$2.abi" "$3/${headers[$2]}" "$4/$2.so" \
        "${compiler[@]}"
}

the_interface_is_kept() {
    [[ $1 == libshardcoll ]] || needs_mpi
    compare 0 "$1" "$top_srcdir/include" "$top_builddir/.libs"
}

# lost_constants INCLUDE_FOLDER
lost_constants() {
    comm -23 "$baseline/constants.txt" <(constants "$1")
}

the_constants_are_kept() {
    lost_constants "$top_srcdir/include" >"$out"
    [[ ! -s $out ]] || fail "these have changed"
}

# A field that was added in such padding would not change the size, or be set by older programs.
no_struct_that_may_grow_ends_in_padding() {
    cd "$top_srcdir/include"
    cc -E -P shardcoll_model.h | tr -d '\n' | grep -oP 'struct \w+ \{\s*size_t size;[^}]*' |
        sed -E 's/^(struct \w+).*\W(\w+)(\[[0-9]+\])?;\s*$/ENDS_WITH(\1, \2);/' >"$out"
    has "$out" 'ENDS_WITH(struct shc_options, '
    cat - "$out" >"$scratch/ends.c" <<'C'
#include <shardcoll_model.h>
#define ENDS_WITH(type, last) \
    _Static_assert(offsetof(type, last) + sizeof(((type *)0)->last) == sizeof(type), #type)
C
    run 0 cc -fsyntax-only -I. "$scratch/ends.c"
}

# edit SED_SCRIPT: makes $scratch/edited from the headers and the version script, each as one line.
edit() {
    rm -rf "$scratch/edited"
    mkdir "$scratch/edited"
    cd "$scratch/edited"
    local file originals=("$top_srcdir"/{include/shardcoll{,_model}.h,src/libshardcoll.map})
    for file in "${originals[@]}"; do
        sed -zE "$1" "$file" >"${file##*/}"
    done
    ! cmp -s <(cat "${originals[@]}") <(cat "${originals[@]##*/}") || fail "$1 changes nothing"
}

# compare_edited STATUS SED_SCRIPT [MORE_SOURCE FLAG...]
compare_edited() {
    edit "$2"
    cat shardcoll{,_model}.h |
        sed -zE 's/(\nSHC_API [^;]*);/\1 {}/g; s/#include "[^"]*"//' >library.c
    echo "${3-}" >>library.c
    run 0 cc -w -shared -fPIC library.c -o libshardcoll.so "${@:4}" \
        -Wl,-soname,libshardcoll.so.0,--undefined-version,--version-script=libshardcoll.map
    compare "$1" libshardcoll . .
}

# The optimiser merges functions that are identical, as these are.
it_allows_other_insides() {
    compare_edited 0 's/shc_warn;/shc_inner;/; s/PRIVATE_[0-9.]+/PRIVATE_9/' \
        'struct shc_comm { char other[3]; }; int shc_inner(shc_comm *c) { return c->other[1]; }' \
        -O2 -g
    run 0 nm -D --with-symbol-versions libshardcoll.so
    has "$out" shc_inner@@SHARDCOLL_PRIVATE_9
}

# it_allows EDIT
it_allows() {
    compare_edited 0 "${edits[$1]}"
}

# it_refuses EDIT TEXT: the report must have that.
it_refuses() {
    compare_edited 1 "${edits[$1]}"
    has "$out" "$2"
}

it_refuses_another_value_of_a_constant() {
    edit 's/(SHC_NO_COLOR) \(-1\)/\1 (-2)/'
    lost_constants . >"$out"
    has_once "$out" SHC_NO_COLOR
}

declare -A edits=(
    [a new function]='s/\nSHC_API void shc_set_phase/\nSHC_API int shc_new(int);&/
        s/shc_wait;/& shc_new;/'
    [appended fields]='s/\} shc_(options|model_info|config);/int a; int b; void *c; &/g'
    [a renamed argument]='s/(shc_set_phase\(const char \*)name/\1const title/'
    [a removed function]='s/\nSHC_API shc_status shc_barrier[^;]*;//'
    [a hidden function]='s/ shc_barrier;//'
    [a function in another version]='s/SHARDCOLL_0\.1 /SHARDCOLL_9 /'
    [a changed argument]='s/(shc_broadcast\(void \*buffer, )size_t/\1int/'
    [a new argument]='s/shc_model_commit\(shc_model \*model/&, int flags/'
    [a changed result]='s/SHC_API int shc_comm_rank/SHC_API long shc_comm_rank/'
    [a changed callback]='s/(\*shc_persistence_rule\)\()void \*context, /\1/'
    [an inserted field]='s/    double scale;/double first; &/'
    [a field in padding]='s/    shc_dtype output_dtype;/& int flags;/'
    [a removed field]='s/    uint64_t peak_bytes;//'
    [swapped fields]='s/    int rank;([^;]*)int ranks;/int ranks;\1int rank;/'
    [a changed field beside an appended one]='s/double scale;/long scale;/
        s/\} shc_options;/long a; &/'
    [a field appended to an element]='s/\} shc_buffer;/size_t stride; &/'
    [a longer array]='s/(SHC_MAX_DIMENSIONS) 8/\1 9/'
    [another value in an enum]='s/SHC_MAX = 4/SHC_MAX = 40/'
    [a new value in an enum]='s/SHC_MEMORY_CUDA = 1/&, SHC_MEMORY_OTHER = 99/'
)

if [[ ${1-} == --renew ]]; then
    renew
    exit
fi
check the_interface_is_kept libshardcoll
check the_interface_is_kept libshardcoll-mpi
check the_constants_are_kept
check no_struct_that_may_grow_ends_in_padding
check it_allows 'a new function'
check it_allows 'appended fields'
check it_allows 'a renamed argument'
check it_allows_other_insides
check it_refuses 'a removed function' shc_barrier
check it_refuses 'a hidden function' shc_barrier
check it_refuses 'a function in another version' shc_barrier
check it_refuses 'a changed argument' shc_broadcast
check it_refuses 'a new argument' shc_model_commit
check it_refuses 'a changed result' shc_comm_rank
check it_refuses 'a changed callback' shc_persistence_rule
check it_refuses 'an inserted field' 'double first'
check it_refuses 'a field in padding' 'int flags'
check it_refuses 'a removed field' peak_bytes
check it_refuses 'swapped fields' 'int ranks'
check it_refuses 'a changed field beside an appended one' 'double scale'
check it_refuses 'a field appended to an element' 'size_t stride'
check it_refuses 'a longer array' shape
check it_refuses 'another value in an enum' SHC_MAX
check it_refuses 'a new value in an enum' SHC_MEMORY_OTHER
check it_refuses_another_value_of_a_constant
finish
