# shellcheck shell=bash
# The two forms in which users get the sources. This also starts the tests, whose scratch folder is
# not in /tmp, since that may forbid running programs.
# shellcheck source=test/support/tap.sh
TMPDIR=${top_builddir:?} . "${top_srcdir:?}/test/support/tap.sh"

work=${CHECK_FOLDER:-$scratch} # directly in the build's folder
sources=$work/sources
tap_deadline_seconds=1200
unset MAKEFLAGS MFLAGS MAKELEVEL DESTDIR # those of `make check` are not for these builds
export CONFIG_SITE=/dev/null
export CONFIG_SHELL=/bin/sh # libtool is quicker under dash than under bash

needs_checkout() {
    needs git
    [[ -e $top_srcdir/.git ]] || skip "the sources are not a git checkout"
}

# Under a name of its own, since several suites may make one at once.
unpack_tarball() {
    run 0 make -C "$top_builddir" dist distdir="${sources#"$top_builddir/"}"
    run 0 tar -xzf "$sources.tar.gz" -C "$work" --strip-components=1
}

# It has only what is committed.
clone_checkout() {
    needs_checkout
    run 0 git clone --quiet "$top_srcdir" "$sources"
}
