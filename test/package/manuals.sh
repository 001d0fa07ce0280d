#!/bin/bash
# What the manual must say, and that its examples compile. install.sh checks that it is installed,
# with the headers' prototypes.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

# section NAME PAGE
section() {
    awk -v name=".Sh $1" '/^\.Sh / { inside = $0 == name; next } inside' "$2"
}

# The names of the arguments in a page's synopsis.
arguments_in() {
    section SYNOPSIS "$1" | grep -oP '[ *]\K\w+(?=(\[\])?")' | sort -u
}

a_functions_page_is_complete() {
    local page=$top_srcdir/man/$1 argument text
    text=$(section DESCRIPTION "$page" | tr '\n' ' ')
    grep -qi collective <<<"$text" || fail "it does not say whether they are collective"
    grep -qiE '(any|one|other) thread|threads may' <<<"$text" ||
        fail "it does not say which threads may call"
    if section SYNOPSIS "$page" | grep -qx '.Ft shc_status'; then
        [[ -n $(section 'RETURN VALUES' "$page") && -n $(section ERRORS "$page") ]] ||
            fail "it lacks RETURN VALUES or ERRORS"
    fi
    for argument in $(arguments_in "$page"); do
        section DESCRIPTION "$page" | grep -E "\bFa .*\b$argument\b" || fail "it lacks $argument"
    done
}

every_function_has_a_page() {
    local function functions
    functions=$(cat "$top_srcdir"/include/*.h | tr '\n' ' ' |
        grep -oP '\bSHC_API [\w *]*?\K\bshc_\w+(?=\()')
    [[ $functions == *shc_comm_create_mpi* ]] || fail "the headers declare no functions"
    for function in $functions; do
        grep -qxE "\.Nm $function( ,)?" "$top_srcdir"/man/*.3 || fail "no page names $function"
    done
}

# The build makes that page from the settings' help.
every_setting_is_explained() {
    needs jq
    run 0 "$shardcoll" info --json
    has "$out" SHC_TIMEOUT
    ! jq -r '.settings[] | select(.help | endswith(".") | not).name' "$out" | grep . ||
        fail "those settings have no sentence of help"
}

every_subcommand_has_a_page() {
    local name names option
    run 0 "$shardcoll" --help
    names=$(grep -oP '^  \K[a-z]+(?=  )' "$out")
    [[ $names == *explain* ]] || fail "the help lists no subcommands"
    for name in $names; do
        [[ -f $top_srcdir/man/shardcoll-$name.1 ]] || fail "$name has no page"
        run 0 "$shardcoll" "$name" --help
        [[ $name != bench ]] ||
            xargs -I PART "$shardcoll" bench PART --help >>"$out" <<<$'step\ndiagnostics\nplugin'
        while read -r option; do
            grep -qE -- "Fl $option\b" "$top_srcdir/man/shardcoll-$name.1" ||
                fail "shardcoll-$name(1) lacks -$option"
        done < <(grep -oP '^ +-\K-[a-z-]+' "$out" | grep -vx -- -help)
    done
}

# Each example in C, as a block. A kernel's launch is not C, and is left out.
examples_in() {
    awk '/^```c$|^\.Bd -literal/ { inside = 1; code = ""; next }
        inside && /^```|^\.Ed/ {
            inside = 0
            if (code ~ /shc_[a-z_]+\(.*;/) printf "#line %d \"%s\"\n{%s\n}\n", first - 1, FILENAME, code
        }
        !inside { first = FNR + 2; next }
        /^#include|<<<|^\\&\.\.\./ { $0 = "" }
        { gsub(/\\e/, "\\"); code = code "\n" $0 }' "$@"
}

the_examples_compile() {
    local flags
    needs_mpi
    read -ra flags < <(sed -n 's/^MPI_CFLAGS = //p' "$top_builddir/Makefile")
    examples_in "$top_srcdir"/{README.md,docs/*.md,man/*.[37]} >"$scratch/examples.h"
    has "$scratch/examples.h" shc_comm_create_mpi
    has "$scratch/examples.h" shc_model_save
    cat >"$scratch/examples.c" <<'C'
#include <shardcoll_model.h>
#include <shardcoll_mpi.h>
#include <stdio.h>

/* What the examples take for granted. */
extern shc_comm *comm;
extern shc_model *model;
extern shc_status status;
extern float *gradients, *shard, *fused;
extern void *stream, *means[], *variances[];
extern size_t count, h, t, parallel_size, step;
extern int qkv[3];

void examples(void)
{
#include "examples.h"
}
C
    run 0 cc -std=c11 -Wall -Wextra -Werror -fsyntax-only -I"$top_srcdir/include" "${flags[@]}" \
        "$scratch/examples.c"
}

for page in "$top_srcdir"/man/*.3; do
    check a_functions_page_is_complete "${page##*/}"
done
check every_function_has_a_page
check every_setting_is_explained
check every_subcommand_has_a_page
check the_examples_compile
finish
