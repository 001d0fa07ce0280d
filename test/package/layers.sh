#!/bin/bash
# No folder includes one that comes after it in the list of docs/architecture.md.
# shellcheck source=test/support/tap.sh
. "${top_srcdir:?}/test/support/tap.sh"

# shellcheck disable=SC2016 # Markdown's backquotes
mapfile -t layers < <(sed -n '/^## Layers/,/^## From/s/^| `\([a-z/]*\)` |.*/\1/p' \
    "$top_srcdir/docs/architecture.md")

every_folder_is_listed() {
    local folder
    cd "$top_srcdir"
    for folder in src/*/ cuda tools; do
        [[ " ${layers[*]} " == *" ${folder%/} "* ]] || fail "the list lacks $folder"
    done
}

includes_only_those_above() {
    local later
    for later in "${layers[@]:$2+1}"; do
        ! grep -rnE "^# *include [\"<](\.\./)*(src/)?${later#src/}/" "$top_srcdir/$1" ||
            fail "$1 includes $later"
    done
}

check every_folder_is_listed
for place in "${!layers[@]}"; do
    check includes_only_those_above "${layers[place]}" "$place"
done
finish
