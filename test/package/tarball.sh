#!/bin/bash
# What `make dist` packs. install.sh builds it.
# shellcheck source=test/package/sources.sh
. "${top_srcdir:?}/test/package/sources.sh"

packed() {
    find "$sources" ! -type d -printf '%P\n' | sort
}

# Only what begins with a dot, which is for CI, git and the linters, stays behind.
it_has_every_tracked_file() {
    local file count=0
    needs_checkout
    cd "$top_srcdir"
    while read -r file; do
        [[ -e $file ]] || continue # deleted, but not committed
        cmp "$file" "$sources/$file" || fail "no Makefile.mk lists $file"
        [[ ! -x $file || -x $sources/$file ]] || fail "$file is no longer executable"
        count=$((count + 1))
    done < <(git ls-files | grep -vE '(^|/)\.')
    ((count > 0))
}

it_has_nothing_else_but_the_autotools_output() {
    local generated='^(aclocal\.m4|build-aux/.*|config\.h\.in|configure|m4/l.*\.m4|Makefile\.in)$'
    needs_checkout
    git -C "$top_srcdir" ls-files --cached --others --exclude-standard | sort >"$scratch/known"
    packed | comm -23 - "$scratch/known" >"$out"
    has "$out" configure
    ! grep -vE "$generated" "$out" || fail "those are not sources"
}

# The paths that pyproject.toml names, and those that the wheel's hook copies.
it_has_what_pip_reads() {
    local path
    cd "$sources"
    {
        grep -E '^(readme|license-files|path|packages) = ' pyproject.toml
        sed -n '/^only-include = /,/]/p' pyproject.toml
        grep -E '^(FOLDERS|FILES) = ' python/wheel_build/hook.py
    } | grep -oP '"\K[^" ,]+(?=")' >"$out"
    has "$out" python/wheel_build/hook.py
    has "$out" shardcoll.pc.in
    while read -r path; do
        [[ -e $path ]] || fail "it lacks $path"
    done <"$out"
}

# pip fetches the build's packages from PyPI.
pip_installs_it() {
    local environment=$scratch/environment
    needs python3
    run 0 tar -czf "$scratch/release.tar.gz" -C "$work" sources # one folder deep, as a release is
    run 0 python3 -m venv "$environment"
    run 0 env CFLAGS=-O0 "$environment/bin/pip" wheel --no-cache-dir --wheel-dir "$scratch" \
        "$scratch/release.tar.gz"
    run 0 "$environment/bin/pip" install --no-index "$scratch"/shardcoll-*.whl
    run 0 "$environment/bin/python" -I -c 'import shardcoll'
    run 0 "$environment/bin/shardcoll" topo --hosts 2x2
}

check unpack_tarball
check it_has_every_tracked_file
check it_has_nothing_else_but_the_autotools_output
check it_has_what_pip_reads
! is_full || check pip_installs_it
finish
